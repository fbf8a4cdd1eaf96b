//! Repairs in place for which no Run can be written: the API server is down, or the host is no Node.

use std::time::Duration;

use poolkeeper_engine::Diagnostics;
use poolkeeper_model::{HostAction, HostReport, Repair, Role};
use poolkeeper_planner::health::Subject;
use serde_json::json;
use tokio::time::Instant;

use super::{Case, Global, Rejoin};
use crate::change::confirm;
use crate::error::{Error, Exit, Result};
use crate::files::roster::Roster;
use crate::files::site::SiteFile;
use crate::output::{self, Stream, table};
use crate::session::Session;

/// For an API server or an etcd member whose host has just been repaired.
const PATIENCE: Duration = Duration::from_mins(3);

enum Outcome {
    Repaired(Box<HostReport>),
    OnlyShown,
    /// With whether anything is wrong that would take more.
    Nothing {
        is_ailing: bool,
    },
}

async fn awaited<T>(mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look().await {
            None if Instant::now() < deadline => tokio::time::sleep(Duration::from_secs(1)).await,
            found => return found,
        }
    }
}

impl Rejoin {
    pub(super) async fn without_the_api(
        &self,
        global: &Global,
        site: &SiteFile,
        outage: Error,
    ) -> Result {
        let name = self.node.as_str();
        let mut diagnostics =
            Diagnostics::new(&site.backends, None, Roster::read(site).hosts(site).await)?;
        let role = match diagnostics.find(name) {
            Some(known) => known.role,
            None if self.address.is_some() => Role::ControlPlane,
            None => {
                return Err(
                    outage.and(format!("to repair {name} over SSH alone, give its --address"))
                );
            }
        };
        output::tell("The API server does not answer, so this goes by SSH alone.");
        let report = match self.repair_in_place(global, &mut diagnostics, role).await? {
            Outcome::Repaired(report) => report,
            Outcome::OnlyShown => return Ok(Exit::Done),
            Outcome::Nothing { .. } => {
                return Err(outage.and(format!(
                    "nothing can be repaired on {name} without it; run: poolkeeper doctor"
                )));
            }
        };
        output::tell(format!("{name}: waiting for the API server"));
        let session = awaited(async || {
            let server = diagnostics.host_ops.examine(&report.host).await.ok()?.api_server;
            server.is_none_or(|server| server.is_ready).then_some(())?;
            Session::open(site.clone()).await.ok()
        });
        match session.await {
            Some(session) if session.snapshot.machines.contains_key(name) => {
                self.through_the_api(global, session, true).await
            }
            Some(_) => self.done(global, "is repaired, and the API server is back"),
            None => Err(Error::blocked(format!(
                "{name} is repaired, and the API server is still down; run: poolkeeper doctor"
            ))),
        }
    }

    pub(super) async fn bare_etcd_host(
        &self,
        global: &Global,
        mut diagnostics: Diagnostics<'_>,
    ) -> Result {
        let name = self.node.as_str();
        let report = match self.repair_in_place(global, &mut diagnostics, Role::Etcd).await? {
            Outcome::Repaired(report) => report,
            Outcome::OnlyShown => return Ok(Exit::Done),
            Outcome::Nothing { is_ailing: false } => {
                return self.done(global, "has nothing wrong with it");
            }
            Outcome::Nothing { .. } => {
                return Err(Error::blocked(format!(
                    "{name} needs a rebuild, and is no Node and in no pool; use Kubespray's \
                     recover-control-plane.yml"
                )));
            }
        };
        let is_back = awaited(async || {
            let etcd = diagnostics.etcd_without("").await.ok()?;
            etcd.member_of(name, &report.etcd_addresses())?.is_sound().then_some(())
        });
        match is_back.await {
            Some(()) => self.done(global, "is repaired, and its etcd member is healthy"),
            None => Err(Error::failed(format!(
                "the etcd member of {name} is not healthy; run: poolkeeper doctor"
            ))),
        }
    }

    fn done(&self, global: &Global, words: &str) -> Result {
        let result = json!({"steps": [], "findings": []});
        global.output.print(&result, || format!("{} {words}.", self.node)).map(|()| Exit::Done)
    }

    async fn repair_in_place(
        &self,
        global: &Global,
        diagnostics: &mut Diagnostics<'_>,
        role: Role,
    ) -> Result<Outcome> {
        let name = self.node.as_str();
        let subject = Subject {
            name,
            role,
            is_on_record: false,
            rebuild: self.rebuild,
            machine: None,
            node: None,
        };
        let Case { examination, report, mut diagnosis } =
            self.examine(diagnostics, subject).await?;
        let is_ailing = !diagnosis.repairs.is_empty();
        diagnosis.repairs.retain(|repair| match repair {
            // The one needs a token, and the other may need an inventory's review.
            Repair::RenewCredentials | Repair::Readdress => false,
            other => other.is_in_place() || *other == Repair::TrustKey,
        });
        let describe = |stream: Stream| {
            let repairs = diagnosis.repairs.iter().map(|repair| format!("  {}", repair.in_words()));
            let heading = (!diagnosis.repairs.is_empty()).then(|| format!("\nRepair of {name}:"));
            table::lines(
                stream.findings(&diagnosis.causes).into_iter().chain(heading).chain(repairs),
            )
        };
        if self.flags.consent.dry_run && !diagnosis.repairs.is_empty() {
            let plan =
                json!({"steps": [], "findings": diagnosis.causes, "repairs": diagnosis.repairs});
            return global
                .output
                .print(&plan, || describe(Stream::Results))
                .map(|()| Outcome::OnlyShown);
        } else if is_ailing {
            output::tell(describe(Stream::Progress));
        }
        if diagnosis.repairs.is_empty() {
            return Ok(Outcome::Nothing { is_ailing });
        }
        confirm(self.flags.consent)?;
        diagnostics.host_ops.perform(&report, HostAction::TrustKey).await?;
        let tell = |text: &str| output::tell(format!("{name}: {text}"));
        diagnostics.repair(&report, (&diagnosis, &examination), None, &tell).await?;
        Ok(Outcome::Repaired(report.into()))
    }
}
