use clap::Args;
use poolkeeper_cluster::{Lease, Taken};
use poolkeeper_model::{Action, Finding, Step, names};
use poolkeeper_planner::unsafe_to_release;
use serde_json::json;

use super::Global;
use crate::change::{Consent, confirm};
use crate::error::{Error, Exit, Result};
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
        let steps: Vec<Step> = (snapshot.machines.values())
            .map(|m| Step::new(Action::Release, &m.spec.pool, m.name()))
            .collect();
        let findings: Vec<Finding> =
            snapshot.machines.values().filter_map(|m| unsafe_to_release(snapshot, m)).collect();
        let result = json!({"steps": steps, "findings": findings});
        if !cluster.has_crds().await? {
            global.output.print(&result, || "poolkeeper has no records in this cluster.".into())?;
            return Ok(Exit::Done);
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

        let lease = Lease::new(cluster);
        if let Taken::ByOther(holder) = lease.take().await? {
            return Err(Error::blocked(format!(
                "{holder} is at work on this cluster; wait for it, or see: poolkeeper run list"
            )));
        }
        let removal = async {
            // The question may have stood for a long time.
            let now = cluster.snapshot().await?;
            if let Some(finding) =
                now.machines.values().find_map(|machine| unsafe_to_release(&now, machine))
            {
                return Err(Error::blocked(format!("{}: {}", finding.object, finding.message)));
            }
            for token in cluster.left_tokens(&Default::default()).await? {
                cluster.revoke_token(&token).await?;
            }
            cluster.forget_losses().await?;
            cluster.remove_probes(&session.site.proof, None).await?;
            Ok(cluster.remove_crds().await?)
        };
        let removed = tokio::select! {
            removed = removal => removed,
            () = lease.keep() => Err(Error::blocked("lost the Lease half-way; run the command again")),
        };
        lease.release().await;
        removed?;
        global
            .output
            .print(&result, || "Uninstalled. To come back, run: poolkeeper import".into())?;
        Ok(Exit::Done)
    }
}
