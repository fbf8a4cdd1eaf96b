//! `doctor`. A check is a function that adds its findings to the [`Checkup`], under a subject.

pub mod agreement;
mod cluster;
pub mod inventory;

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use console::style;
use poolkeeper_model::{Finding, names};
use serde_json::json;

use self::agreement::Pairing;
use self::inventory::Patient;
use super::Global;
use crate::error::{Exit, Result};
use crate::files::site::{self, SiteFile};
use crate::output::table::lines;
use crate::output::{Stream, inert};

/// The rest of a kind are counted.
const MOST_OF_A_KIND: usize = 10;

/// Look for what is broken or silently does nothing, and change nothing
///
/// Checks that the cluster, the providers and the joiners answer, what stands in the pools' way, and
/// the Kubespray inventory, alone and against the Nodes. Exits 3 if it finds a blocker.
#[derive(Args)]
pub struct Doctor {
    /// A Kubespray inventory, which needs no site [default: that of the site's joiner]
    #[arg(long, short, value_name = "PATH")]
    inventory: Option<PathBuf>,
}

/// What was looked at, and what was found there.
#[derive(Default)]
struct Checkup(Vec<(String, Vec<Finding>)>);

impl Doctor {
    pub async fn run(self, global: &Global) -> Result {
        let alone = self.inventory.is_some() && site::find(global.site.as_deref()).is_none();
        let site = if alone { None } else { Some(global.site()?) };
        let patients = self.patients(site.as_ref())?;

        let mut checkup = Checkup::default();
        let mut session = match site {
            Some(site) => cluster::connect(site, &mut checkup).await,
            None => None,
        };
        if let Some(session) = &mut session {
            cluster::pools_and_providers(session, &mut checkup).await?;
            cluster::joiners(session, &mut checkup).await;
        }
        for patient in &patients {
            let (survey, name) = (patient.survey()?, patient.path.display());
            checkup.add(format!("the inventory {name}"), inventory::flaws(&survey));
            if let Some(session) = &session {
                let findings = Pairing::new(&survey, &session.snapshot).disagreements();
                checkup.add("its hosts against the Nodes", findings);
            }
        }

        let result = json!({"findings": checkup.findings().collect::<Vec<_>>()});
        global.output.print(&result, || checkup.describe())?;
        Ok(if checkup.findings().any(Finding::is_blocker) { Exit::Blocked } else { Exit::Done })
    }

    fn patients(&self, site: Option<&SiteFile>) -> Result<Vec<Patient>> {
        let here = std::env::current_dir().unwrap_or_default();
        let of_site = site.into_iter().flat_map(SiteFile::kubespray_inventories).map(|joiner| {
            let path = &joiner.settings.inventory;
            path.strip_prefix(&here).ok().filter(|rest| rest.exists()).unwrap_or(path).to_owned()
        });
        let paths: BTreeSet<PathBuf> = match &self.inventory {
            Some(path) => [path.clone()].into(),
            None => of_site.collect(),
        };
        paths.iter().map(|path| Patient::load(path, site)).collect()
    }
}

impl Checkup {
    fn add(&mut self, subject: impl Into<String>, findings: impl IntoIterator<Item = Finding>) {
        self.0.push((subject.into(), findings.into_iter().collect()));
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter().flat_map(|(_, findings)| findings)
    }

    fn describe(&self) -> String {
        let subjects = self.0.iter().map(|(subject, findings)| {
            let mark = match findings.iter().any(Finding::is_blocker) {
                true => style("fail").red(),
                false if findings.is_empty() => style("ok  ").green(),
                false => style("warn").yellow(),
            };
            format!("{}  {}", mark.bold(), inert(subject))
        });
        let mut parts = vec![lines(subjects)];
        let findings: Vec<Finding> = self.findings().cloned().collect();
        parts.extend((!findings.is_empty()).then(|| listed(&findings, Stream::Results)));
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
