use clap::{ArgGroup, Args};
use poolkeeper_model::{Interval, Losses};
use poolkeeper_ops::Intent;

#[derive(Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Approval")]
pub struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Show the plan and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Approval")]
pub struct ChangeFlags {
    #[command(flatten)]
    pub consent: Consent,
    /// Stop after this long, such as 10m, and exit 3; `apply` goes on from there
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Interval>,
    /// Return once approved, and leave the work to a background process
    #[arg(long)]
    pub detach: bool,
}

#[derive(Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Losses that a drain may accept, of what its plan names")]
#[command(group(ArgGroup::new("loss").multiple(true).args([
    "delete_emptydir_data", "delete_bare_pods", "delete_local_volumes", "wait_for_budgets",
    "ignore_budgets", "allow_pending_pods", "ignore_do_not_evict", "interrupt_jobs",
])))]
pub struct LossFlags {
    /// Evict pods with emptyDir volumes, losing what is in them
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Evict pods that no controller will make again
    #[arg(long)]
    delete_bare_pods: bool,
    /// Remove a node that holds data: local volumes, hostPaths, OSDs or a volume's last copy
    #[arg(long)]
    delete_local_volumes: bool,
    /// Wait for a budget that allows nothing, as for one that an operator manages
    #[arg(long)]
    wait_for_budgets: bool,
    /// Delete pods whose disruption budget refuses their eviction, unless it guards stored data
    #[arg(long)]
    ignore_budgets: bool,
    /// Drain a node although some of its pods will fit nowhere else
    #[arg(long)]
    allow_pending_pods: bool,
    /// Evict pods whose annotations ask not to be
    #[arg(long)]
    ignore_do_not_evict: bool,
    /// Evict the pods of Jobs that cannot be retried, instead of waiting for them
    #[arg(long)]
    interrupt_jobs: bool,
    /// Accept the same of these workloads and volumes from now on, until `loss withdraw`
    #[arg(long, requires = "loss")]
    remember: bool,
}

impl LossFlags {
    pub fn given_to(self, intent: Intent) -> Intent {
        intent.accepting(self.into(), self.remember)
    }
}

impl From<LossFlags> for Losses {
    fn from(flags: LossFlags) -> Self {
        Self {
            delete_empty_dir_data: flags.delete_emptydir_data,
            delete_bare_pods: flags.delete_bare_pods,
            delete_local_volumes: flags.delete_local_volumes,
            wait_for_budgets: flags.wait_for_budgets,
            interrupt_jobs: flags.interrupt_jobs,
            ignore_budgets: flags.ignore_budgets,
            allow_pending_pods: flags.allow_pending_pods,
            ignore_do_not_evict: flags.ignore_do_not_evict,
        }
    }
}
