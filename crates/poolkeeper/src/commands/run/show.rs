use std::collections::BTreeMap;

use clap::Args;
use itertools::Itertools;
use poolkeeper_cluster::RunView;
use poolkeeper_model::{Approval, Finding, PoolApproval, names};
use serde::Serialize;

use super::{Global, Which};
use crate::error::Result;
use crate::output::table::{fields, lines};
use crate::output::{self, Stream};

/// Show who asked for a run, what they approved, and how it ended
#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    which: Which,
}

#[derive(Serialize)]
struct Details<'a> {
    #[serde(flatten)]
    view: RunView<'a>,
    approval: &'a Approval,
    findings: &'a [Finding],
}

impl Show {
    pub async fn run(self, global: &Global) -> Result {
        let (cluster, run) = self.which.find(global).await?;
        let view = RunView::new(&run, cluster.now());
        let details =
            Details { view, approval: &run.spec.approval, findings: &run.status.findings };
        global.output.print(&details, || {
            let Details { view, approval, findings } = &details;
            let approved =
                approval.pools.iter().map(|(pool, part)| format!("{pool}: {}", in_words(part)));
            let losses = approval.pools.values().flat_map(|part| &part.accepted);
            let head = fields([
                ("ID", view.id.into()),
                ("Phase", view.phase.to_string()),
                ("Command", view.command.into()),
                ("Caller", view.caller.into()),
                ("Started", format!("{:.0}", view.started_at)),
                ("Took", view.took.to_string()),
                ("Approved", lines(approved)),
                ("Losses", lines(output::plan::by_kind(losses))),
            ]);
            format!("{head}\n\n{}", lines(Stream::Results.findings(findings)))
        })
    }
}

fn in_words(part: &PoolApproval) -> String {
    let named = |verb: &str, machines: &BTreeMap<String, String>| {
        let machines: Vec<&String> = machines.keys().collect();
        (!machines.is_empty()).then(|| format!("{verb} {}", names::some_of(&machines, 20)))
    };
    let parts = [
        (part.create > 0)
            .then(|| format!("create {}", names::count(part.create as usize, "machine"))),
        named("drain", &part.drain),
        named("remove", &part.remove),
        (!part.discard.is_empty())
            .then(|| format!("destroy {}", names::count(part.discard.len(), "duplicate"))),
        named("adopt", &part.adopt),
        part.rollback.then(|| "roll back by itself, and then remove the new machines".into()),
        part.release.then(|| "release its machines".into()),
        part.delete.then(|| "delete the pool".into()),
    ];
    let words = parts.into_iter().flatten().join("; ");
    if words.is_empty() { "nothing that adds, drains or removes a node".into() } else { words }
}
