//! `pool maintain` and `node maintain`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum};
use poolkeeper_model::{Amount, Interval, Maintenance, Reboot};
use poolkeeper_ops::{Change, HostScript, Targets};

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::{Error, Result};

/// Patch and reboot a pool's hosts in place, a few at a time
///
/// Each node is drained, worked on, proven and uncordoned, and the next goes once workloads and storage are
/// healthy. The first goes alone, and so does every control-plane host.
#[derive(Args)]
pub struct OfPool {
    /// The pool
    #[arg(required_unless_present = "all")]
    name: Option<String>,
    /// Every pool in turn, the control plane first
    #[arg(long, conflicts_with = "name")]
    all: bool,
    #[command(flatten)]
    work: Work,
}

/// Drain nodes, patch or reboot their hosts, and put them back in service
#[derive(Args)]
pub struct OfNodes {
    /// The nodes
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<String>,
    #[command(flatten)]
    work: Work,
}

#[derive(Args)]
#[command(group(ArgGroup::new("work").required(true).multiple(true).args(["upgrade_packages", "script", "reboot", "cancel"])))]
struct Work {
    /// Upgrade the host's packages with apt or dnf, but for those of Kubernetes
    #[arg(long)]
    upgrade_packages: bool,
    /// Run this script on the host as root, once, after any upgrade of packages
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Whether to reboot the host afterwards [default: never]
    #[arg(long, value_enum, value_name = "WHEN")]
    reboot: Option<When>,
    /// How long a host may take to come back [default: 20m]
    #[arg(long, value_name = "DURATION", requires = "reboot")]
    reboot_timeout: Option<Interval>,
    /// How many nodes of a pool may be out at once, after the first [default: the pool's, or else 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_unavailable: Option<Amount>,
    /// Drop the maintenance that is left to do
    #[arg(long, conflicts_with_all = ["upgrade_packages", "script", "reboot", "max_unavailable"])]
    cancel: bool,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum When {
    Always,
    IfRequired,
    Never,
}

impl OfPool {
    pub async fn run(self, global: &Global) -> Result {
        self.work.run(global, self.name.map_or(Targets::All, Targets::Pool)).await
    }
}

impl OfNodes {
    pub async fn run(self, global: &Global) -> Result {
        self.work.run(global, Targets::Nodes(self.nodes)).await
    }
}

impl Work {
    async fn run(self, global: &Global, targets: Targets) -> Result {
        let script = match &self.script {
            Some(path) => {
                let text = poolkeeper_exec::read_text(path).map_err(|cause| {
                    Error::invalid(format!("cannot read the script {}: {cause}", path.display()))
                })?;
                Some(HostScript::new(&text, path.display())?)
            }
            None => None,
        };
        let asked = Maintenance {
            upgrade_packages: self.upgrade_packages,
            reboot: match self.reboot {
                Some(When::Always) => Reboot::Always,
                Some(When::IfRequired) => Reboot::IfRequired,
                Some(When::Never) | None => Reboot::Never,
            },
            reboot_timeout: self.reboot_timeout,
            max_unavailable: self.max_unavailable,
            ..Maintenance::default()
        };
        let change = if self.cancel {
            Change::CancelMaintenance(targets)
        } else if asked.changes_system() || script.is_some() {
            Change::Maintain { targets, asked, script }
        } else {
            return Err(Error::invalid(
                "that leaves nothing to do; add --upgrade-packages or --script",
            ));
        };
        carry_out(global, change, &self.flags, self.losses).await
    }
}
