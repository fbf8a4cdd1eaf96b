use clap::Args;
use poolkeeper_cluster::proof::{Check, Prover, Verdict};
use poolkeeper_ops::verify;
use serde_json::json;

use super::Global;
use crate::error::{Exit, Result};
use crate::output::table::table;

/// Prove a node again: its Node, DaemonSets, CSI drivers and disks, and the network from a probe pod
///
/// The probe pod is removed afterwards, and nothing else is changed. Exits 1 if a check fails.
#[derive(Args)]
pub struct Verify {
    /// The node
    node: String,
    /// How long the probe pod has to start and to answer [default: the site's proof.timeout]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<poolkeeper_model::Interval>,
    /// Accepted for scripts: verify never asks
    #[arg(long, short, hide = true)]
    yes: bool,
}

impl Verify {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let mut settings = session.site.proof.clone();
        settings.timeout = self.timeout.unwrap_or(settings.timeout);
        let checks = verify(&session, &Prover::new(&session.cluster, settings), &self.node).await?;

        let passed = checks.iter().all(|check| check.passed);
        let row = |check: &Check| {
            let result = match check.verdict {
                Verdict::Passed => "ok",
                Verdict::Failed => "FAILED",
                Verdict::BrokenElsewhere => "broken elsewhere too",
                Verdict::NotChecked => "not checked",
            };
            [check.name, result, &check.detail].map(str::to_owned)
        };
        let result = json!({"node": self.node, "passed": passed, "checks": checks});
        let header = ["CHECK", "RESULT", "DETAIL"];
        global.output.print(&result, || table(header, checks.iter().map(row)))?;
        Ok(if passed { Exit::Done } else { Exit::Failed })
    }
}
