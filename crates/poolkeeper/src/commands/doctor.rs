use std::path::PathBuf;

use clap::Args;
use console::style;
use poolkeeper_files::site;
use poolkeeper_model::{ExpressJoin, Finding, names};
use poolkeeper_ops::doctor::{self, Checkup};

use super::Global;
use crate::error::{Exit, Result};
use crate::output::table::lines;
use crate::output::{Stream, inert};

/// The rest of a kind are counted.
const MOST_OF_A_KIND: usize = 10;

/// Look for what is broken or silently does nothing, and change nothing
///
/// Checks the records, the providers, the inventory and the Nodes, and over SSH each host, etcd,
/// certificates and clocks. It needs no API server for those. Exits 3 if it finds a fault.
#[derive(Args)]
pub struct Doctor {
    /// A Kubespray inventory, which needs no site [default: that of the site's joiner]
    #[arg(long, short, value_name = "PATH")]
    inventory: Option<PathBuf>,
    /// A control-plane host to look at, where the API server is down and none is known; may be repeated
    #[arg(long, value_name = "ADDRESS", value_parser = super::node::parse_address)]
    host: Vec<String>,
    /// Also try the network from every Ready node, with a probe pod that is removed afterwards
    #[arg(long)]
    network: bool,
}

impl Doctor {
    pub async fn run(self, global: &Global) -> Result {
        let alone = self.inventory.is_some() && site::find(global.site.as_deref()).is_none();
        let site = if alone { None } else { Some(global.site()?) };
        let Self { inventory, host: hosts, network } = self;
        let checkup = doctor::Doctor { inventory, hosts, network }.examine(site).await?;
        global.output.print(&checkup, || describe(&checkup))?;
        let has_fault = checkup.findings.iter().any(Finding::is_blocker);
        Ok(if has_fault { Exit::Blocked } else { Exit::Done })
    }
}

fn describe(checkup: &Checkup) -> String {
    let subjects = checkup.subjects().map(|(subject, findings)| {
        let mark = match findings.iter().any(Finding::is_blocker) {
            true => style("fail").red(),
            false if findings.is_empty() => style("ok  ").green(),
            false => style("warn").yellow(),
        };
        format!("{}  {}", mark.bold(), inert(subject))
    });
    let mut parts = vec![lines(subjects)];
    let Checkup { express, findings, recovery, .. } = checkup;
    if !express.is_empty() {
        parts.push(lines(express.iter().map(express_join)));
    }
    if !findings.is_empty() {
        parts.push(listed(findings, Stream::Results));
    }
    if !recovery.is_empty() {
        let step = |(number, step): (u32, &String)| {
            Stream::Results.wrap(&format!("{number}. {}", inert(step)), 3)
        };
        let steps = lines((1..).zip(recovery).map(step));
        parts.push(format!("To recover etcd (poolkeeper has changed nothing):\n{steps}"));
    }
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

fn express_join(join: &ExpressJoin) -> String {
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
