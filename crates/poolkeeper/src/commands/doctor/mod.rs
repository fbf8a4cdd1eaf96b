//! `doctor`. A check is a function that adds its findings to the [`Checkup`], under a subject.

pub mod agreement;
mod cluster;
mod hosts;
pub mod inventory;
mod readiness;

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use console::style;
use poolkeeper_model::{ExpressJoin, Finding, FindingKind, Severity, names};
use serde_json::{Value, json};

use self::agreement::Pairing;
use self::inventory::SiteInventory;
use super::Global;
use crate::error::{Exit, Result};
use crate::files::site::{self, SiteFile};
use crate::output::table::lines;
use crate::output::{self, Stream, inert};

/// The rest of a kind are counted.
const MOST_OF_A_KIND: usize = 10;

/// Look for what is broken or silently does nothing, and change nothing
///
/// Checks the records, the providers, the inventory and the Nodes, and over SSH each host, etcd,
/// certificates and clocks. It needs no API server for those. Exits 3 if it finds a fault.
#[derive(Args, Default)]
pub struct Doctor {
    /// A Kubespray inventory, which needs no site [default: that of the site's joiner]
    #[arg(long, short, value_name = "PATH")]
    inventory: Option<PathBuf>,
    /// A control-plane host to look at, where the API server is down and none is known; may be repeated
    #[arg(long, value_name = "ADDRESS", value_parser = super::node::rejoin::parse_address)]
    host: Vec<String>,
    /// Also try the network from every Ready node, with a probe pod that is removed afterwards
    #[arg(long)]
    network: bool,
}

/// What was looked at, and what was found there.
#[derive(Default)]
struct Checkup {
    subjects: Vec<(String, Vec<Finding>)>,
    /// The API server did not answer.
    is_outage: bool,
    certificates: Vec<hosts::Expiry>,
    /// The steps back from a lost quorum.
    recovery: Vec<String>,
    express: Vec<ExpressJoin>,
}

/// Whether something is broken, rather than only worth knowing.
fn is_fault(finding: &Finding) -> bool {
    use FindingKind::*;
    let is_advice = matches!(
        finding.kind,
        LocalState
            | OldGroupName
            | UnpinnedVersion
            | UnusedVariables
            | CertificateExpiring
            | SizeOwner
            | Outdated
            | Paused
            | AwaitingPromotion
            | RolledBack
            | TaintEvicts
            | BudgetWaits
            | JobInterrupted
            | VolumeCopies
            | LoadBalancer
            | HandSetting
            | DaemonSetKeptOut
            | Unknown
    );
    finding.is_blocker() || !is_advice
}

impl Doctor {
    pub async fn run(self, global: &Global) -> Result {
        let alone = self.inventory.is_some() && site::find(global.site.as_deref()).is_none();
        let site = if alone { None } else { Some(global.site()?) };
        let checkup = self.examine(site).await?;
        global.output.print(&checkup.to_json(), || checkup.describe())?;
        Ok(if checkup.findings().any(Finding::is_blocker) { Exit::Blocked } else { Exit::Done })
    }

    /// The JSON that the command would print with no options.
    pub async fn report(site: SiteFile) -> Result<Value> {
        Ok(Self::default().examine(Some(site)).await?.to_json())
    }

    async fn examine(&self, site: Option<SiteFile>) -> Result<Checkup> {
        let sources = self.sources(site.as_ref())?;

        let mut checkup = Checkup::default();
        let mut session = match &site {
            Some(site) => cluster::connect(site.clone(), &mut checkup).await,
            None => None,
        };
        if let Some(session) = &mut session {
            cluster::pools_and_providers(session, &mut checkup).await?;
            cluster::joiners(session, &mut checkup).await;
            readiness::spare_hosts(session, &mut checkup).await?;
            readiness::site_file(session, &mut checkup).await;
            if self.network {
                readiness::network(session, &mut checkup).await;
            }
            cluster::gates(session, &mut checkup).await;
            cluster::join_tokens(session, &mut checkup).await;
        }
        // Another cluster's API server is no reason to look at this one's hosts.
        if let Some(site) = site.as_ref().filter(|_| session.is_some() || checkup.is_outage) {
            let (known, examination) = hosts::examine(site, session.as_ref(), &self.host).await?;
            hosts::judge(
                &known,
                &examination,
                session.as_ref().map(|it| &it.snapshot),
                &mut checkup,
            );
            if known.is_empty() && session.is_none() {
                output::tell(
                    "No host is known to look at over SSH; name a control-plane host with --host.",
                );
            }
        }
        if let Some(session) = &session {
            checkup.add("versions", poolkeeper_planner::health::versions(&session.snapshot));
        }
        for source in &sources {
            let (survey, name) = (source.survey()?, source.path.display());
            checkup.add(format!("the inventory {name}"), inventory::flaws(&survey));
            if let Some(session) = &session {
                let findings = Pairing::new(&survey, &session.snapshot).disagreements();
                checkup.add("its hosts against the Nodes", findings);
            }
        }

        Ok(checkup)
    }

    fn sources(&self, site: Option<&SiteFile>) -> Result<Vec<SiteInventory>> {
        let here = std::env::current_dir().unwrap_or_default();
        let of_site = site.into_iter().flat_map(SiteFile::kubespray_inventories).map(|joiner| {
            let path = &joiner.settings.inventory;
            path.strip_prefix(&here).ok().filter(|rest| rest.exists()).unwrap_or(path).to_owned()
        });
        let paths: BTreeSet<PathBuf> = match &self.inventory {
            Some(path) => [path.clone()].into(),
            None => of_site.collect(),
        };
        paths.iter().map(|path| SiteInventory::load(path, site)).collect()
    }
}

impl Checkup {
    fn add(&mut self, subject: impl Into<String>, findings: impl IntoIterator<Item = Finding>) {
        let judged = findings.into_iter().map(|finding| match is_fault(&finding) {
            true => Finding { severity: Severity::Blocker, ..finding },
            false => finding,
        });
        self.subjects.push((subject.into(), judged.collect()));
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.subjects.iter().flat_map(|(_, findings)| findings)
    }

    fn to_json(&self) -> Value {
        json!({
            "checked": self.subjects.iter().map(|(subject, _)| subject).collect::<Vec<_>>(),
            "findings": self.findings().collect::<Vec<_>>(),
            "certificates": self.certificates,
            "recovery": self.recovery,
            "express": self.express,
        })
    }

    fn describe(&self) -> String {
        let subjects = self.subjects.iter().map(|(subject, findings)| {
            let mark = match findings.iter().any(Finding::is_blocker) {
                true => style("fail").red(),
                false if findings.is_empty() => style("ok  ").green(),
                false => style("warn").yellow(),
            };
            format!("{}  {}", mark.bold(), inert(subject))
        });
        let mut parts = vec![lines(subjects)];
        parts.extend((!self.express.is_empty()).then(|| lines(self.express.iter().map(outlook))));
        let findings: Vec<Finding> = self.findings().cloned().collect();
        parts.extend((!findings.is_empty()).then(|| listed(&findings, Stream::Results)));
        let steps = (1..)
            .zip(&self.recovery)
            .map(|(n, step)| Stream::Results.wrap(&format!("{n}. {}", inert(step)), 3));
        let heading = "To recover etcd (poolkeeper has changed nothing):".to_owned();
        parts
            .extend((!self.recovery.is_empty()).then(|| lines([heading].into_iter().chain(steps))));
        let blockers = findings.iter().filter(|finding| finding.is_blocker()).count();
        parts.push(match findings.len() {
            0 => "Nothing was found.".into(),
            all => format!(
                "{} and {}.",
                names::count(blockers, "blocker"),
                names::count(all - blockers, "warning")
            ),
        });
        parts.join("\n\n")
    }
}

fn outlook(join: &ExpressJoin) -> String {
    let verdict = match (join.enabled, join.applies) {
        (true, true) => "applies",
        (true, false) => "does not apply",
        (false, true) => "is off, and with `express: auto` would apply",
        (false, false) => "is off, and would not apply",
    };
    let text = format!("Express join in pool {} {verdict}: {}.", join.pool, inert(&join.detail));
    Stream::Results.wrap(&text, 2)
}

/// Every kind is shown, however many there are of another.
pub fn listed(findings: &[Finding], stream: Stream) -> String {
    let mut findings: Vec<&Finding> = findings.iter().collect();
    findings.sort_by_key(|finding| (finding.severity, finding.kind));
    let kinds = findings.chunk_by(|a, b| a.kind == b.kind);
    lines(kinds.flat_map(|alike| {
        let more = alike.len().checked_sub(MOST_OF_A_KIND).filter(|more| *more > 0);
        let more = more.map(|more| format!("and {more} more of that kind; -o json shows all"));
        alike.iter().take(MOST_OF_A_KIND).map(|finding| stream.finding(finding)).chain(more)
    }))
}
