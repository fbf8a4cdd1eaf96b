use clap::Args;
use poolkeeper_model::{Amount, Version};
use poolkeeper_ops::Change;

use super::Global;
use crate::change::{ChangeFlags, LossFlags, carry_out};
use crate::error::Result;

/// Take etcd, the control plane, its add-ons and every pool to a Kubernetes version
///
/// Control-plane hosts go one at a time, each after a snapshot. Imported nodes, static hosts and pools with
/// local volumes are upgraded in place; other pools are rolled. Every host is checked first, also under --dry-run.
#[derive(Args)]
pub struct Upgrade {
    /// The version, such as 1.34.3
    #[arg(value_name = "VERSION")]
    target: Version,
    /// Leave the workers as they are
    #[arg(long, conflicts_with = "pool")]
    control_plane_only: bool,
    /// Upgrade this pool alone; may be repeated
    #[arg(long, value_name = "NAME")]
    pool: Vec<String>,
    /// The releases of the minor versions in between [default: the newest of each]
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    via: Vec<Version>,
    /// How many nodes of a pool may be out at once, after the first [default: the pool's, or else 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_unavailable: Option<Amount>,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Upgrade {
    pub async fn run(self, global: &Global) -> Result {
        let Self { target: version, control_plane_only, pool: pools, via, max_unavailable, .. } =
            self;
        let upgrade =
            poolkeeper_ops::Upgrade { version, via, control_plane_only, pools, max_unavailable };
        carry_out(global, Change::Upgrade(upgrade), &self.flags, self.losses).await
    }
}
