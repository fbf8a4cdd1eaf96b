use clap::Args;
use poolkeeper_cluster::proof::{Check, Expected, examine};
use poolkeeper_model::Readiness;
use serde_json::json;
use tokio::time::Instant;

use super::Global;
use crate::error::{Error, Exit, Result};
use crate::output::table::table;

/// Prove a node again: Ready, version, labels, taints, resources, and a probe pod
///
/// The probe pod is removed afterwards, and nothing else is changed. Exits 1 if a check fails.
#[derive(Args)]
pub struct Verify {
    /// The node
    node: String,
    /// How long the probe pod has to start [default: the site's proof.timeout]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<poolkeeper_model::Interval>,
    /// Accepted for scripts: verify never asks
    #[arg(long, short, hide = true)]
    yes: bool,
}

impl Verify {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let (machine, pool) = session.machine(&self.node)?;
        let node = session.snapshot.node_of(machine).ok_or_else(|| {
            Error::failed(format!(
                "{0} has no Node to verify; see: poolkeeper node show {0}",
                self.node
            ))
        })?;
        let flavor = session.site.backends.flavor_of(machine, &session.snapshot).await;
        let resources = flavor
            .map_err(|failure| Error::failed(format!("cannot look up its flavor: {failure}")))?;
        let expected = Expected::of(machine, pool, resources);

        let mut checks = examine(node, &expected);
        let settings = &session.site.proof;
        let probe = if node.readiness == Readiness::Ready {
            let deadline = Instant::now() + self.timeout.unwrap_or(settings.timeout).0;
            let ran = session.cluster.probe(node, &expected.taints, settings, deadline).await;
            ran.map(|()| format!("{} ran and was removed", settings.image))
                .map_err(|failure| failure.message)
        } else {
            Err("not tried, as the node is not Ready".into())
        };
        checks.push(Check::new("pod", probe));

        let passed = checks.iter().all(|check| check.passed);
        global.output.print(
            &json!({"node": self.node, "passed": passed, "checks": checks}),
            || {
                let result = |check: &Check| if check.passed { "ok" } else { "FAILED" }.to_owned();
                table(
                    ["CHECK", "RESULT", "DETAIL"],
                    checks.iter().map(|c| [c.name.to_owned(), result(c), c.detail.clone()]),
                )
            },
        )?;
        Ok(if passed { Exit::Done } else { Exit::Failed })
    }
}
