use clap::Args;
use poolkeeper_model::{Labels, Machine, Node, Resources, Taint};
use poolkeeper_planner::views::NodeView;
use serde::Serialize;

use super::Global;
use crate::error::{Exit, Result};
use crate::output::table::{fields, lines};
use crate::output::{Stream, age, or_blank};

/// Show a node, its machine, and what last went wrong with it
#[derive(Args)]
pub struct Show {
    /// The node
    node: String,
}

#[derive(Serialize)]
struct Details<'a> {
    #[serde(flatten)]
    view: NodeView,
    labels: Option<&'a Labels>,
    taints: Option<&'a [Taint]>,
    allocatable: Option<Resources>,
    machine: Option<&'a Machine>,
}

impl Show {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let snapshot = &session.snapshot;
        let machine = snapshot.machines.get(&self.node).map(AsRef::as_ref);
        let (view, node) = match (machine, snapshot.nodes.get(&self.node)) {
            (Some(machine), _) => (
                NodeView::of_machine(machine, snapshot.node_of(machine)),
                snapshot.node_of(machine),
            ),
            (None, Some(node)) => (NodeView::of_unmanaged(node), Some(node.as_ref())),
            (None, None) => return Err(session.no_machine(&self.node)),
        };
        let details = Details {
            view,
            labels: node.map(|node| &node.labels),
            taints: node.map(|node| node.taints.as_slice()),
            allocatable: node.map(|node| node.allocatable),
            machine,
        };
        global.output.print(&details, || details.render(node, snapshot.now))?;
        Ok(Exit::Done)
    }
}

impl Details<'_> {
    fn render(&self, node: Option<&Node>, now: jiff::Timestamp) -> String {
        let (view, status) = (&self.view, self.machine.map(|machine| &machine.status));
        let ago = |time| format!("{} ago", age(Some(time), now));
        let failed_attempt = status.and_then(|status| status.failed_attempt.as_ref());
        let work = status.and_then(|status| status.work.as_ref());
        let kubelet =
            node.map_or("has no Node".into(), |node| match node.not_ready_reason.as_str() {
                "" => node.readiness.to_string(),
                reason => format!("{}: {reason}", node.readiness),
            });
        let gpus = |free: Resources| {
            if free.gpus > 0 { format!(", {} GPU", free.gpus) } else { String::new() }
        };
        let head = fields([
            ("Name", view.name.clone()),
            ("Pool", or_blank(&view.pool)),
            ("Phase", view.phase.clone()),
            ("Kubelet", kubelet),
            (
                "Working on",
                or_blank(
                    &work.map(|w| format!("{}, begun {} in run {}", w.action, ago(w.since), w.run)),
                ),
            ),
            (
                "Last failure",
                or_blank(&failed_attempt.map(|s| {
                    format!("cannot {}: {} ({}, run {})", s.action, s.failure, ago(s.at), s.run)
                })),
            ),
            ("Proven", or_blank(&status.and_then(|status| status.proven_at).map(ago))),
            ("Version", or_blank(&view.version)),
            ("Flavor", or_blank(&view.flavor)),
            ("Image", or_blank(&view.image)),
            (
                "Allocatable",
                or_blank(&self.allocatable.map(|free| format!("{free}{}", gpus(free)))),
            ),
            ("Address", or_blank(&view.address)),
            (
                "Provider",
                if view.external {
                    "none: it is external, and never destroyed".into()
                } else {
                    or_blank(&view.provider)
                },
            ),
            ("Provider ID", or_blank(&view.provider_id)),
            (
                "Labels",
                lines(
                    self.labels.into_iter().flatten().map(|(key, value)| format!("{key}={value}")),
                ),
            ),
            ("Taints", lines(self.taints.unwrap_or_default())),
        ]);
        let findings = failed_attempt
            .map(|failed_attempt| Stream::Results.findings(&failed_attempt.failure.findings));
        lines([head].into_iter().chain(findings.unwrap_or_default()))
    }
}
