use clap::Args;
use poolkeeper_model::{Action, Finding, Step, names};
use poolkeeper_planner::unsafe_to_release;
use serde_json::json;

use super::Global;
use crate::change::{Consent, confirm};
use crate::error::{Exit, Result};
use crate::output::{self, Stream, table};

/// Take poolkeeper's records out of the cluster, and leave every machine and Node as it is
#[derive(Args)]
pub struct Uninstall {
    #[command(flatten)]
    consent: Consent,
}

impl Uninstall {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let (cluster, snapshot) = (&session.cluster, &session.snapshot);
        let machines = || snapshot.machines.values();
        let steps: Vec<Step> = machines()
            .map(|machine| Step::new(Action::Release, &machine.spec.pool, machine.name()))
            .collect();
        let findings: Vec<Finding> =
            machines().filter_map(|machine| unsafe_to_release(snapshot, machine)).collect();
        let result = json!({"steps": steps, "findings": findings});
        if !cluster.has_crds().await? {
            return global
                .output
                .print(&result, || "poolkeeper has no records in this cluster.".into());
        }

        let plan = |stream: Stream| {
            let summary = format!(
                "Plan for cluster {}: delete poolkeeper's CRDs, with {}, {} and {}.\n\
                 No machine is destroyed, and every Node keeps its labels and taints.\n\
                 If they are imported again they are external, and poolkeeper never destroys them.",
                snapshot.cluster.name,
                names::count(snapshot.pools.len(), "pool"),
                names::count(snapshot.machines.len(), "machine record"),
                names::count(snapshot.runs.len(), "run")
            );
            table::lines([summary].into_iter().chain(stream.findings(&findings)))
        };
        if self.consent.dry_run || !findings.is_empty() {
            global.output.print(&result, || plan(Stream::Results))?;
            return Ok(if findings.is_empty() { Exit::Done } else { Exit::Blocked });
        }
        output::tell(plan(Stream::Progress));
        confirm(self.consent)?;

        poolkeeper_ops::uninstall(&session).await?;
        let said = "Uninstalled. To come back, run: poolkeeper import";
        global.output.print(&result, || said.into())
    }
}
