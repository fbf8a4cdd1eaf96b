use clap::Args;
use poolkeeper_model::{Lifecycle, MachineState, names};

use super::{Global, parse_count};
use crate::change::{ChangeFlags, Intent, LossFlags, carry_out, pools};
use crate::error::{Error, Result};

/// Change how many nodes a pool has
///
/// A scale-down takes broken nodes first, then those that are least disruptive to drain. Scaling back up
/// keeps a node that it chose and that has not left yet; one named with --remove is kept by `node uncordon`.
#[derive(Args)]
pub struct Scale {
    /// The pool
    name: String,
    /// How many nodes; 0 is allowed
    #[arg(value_parser = parse_count, allow_negative_numbers = true)]
    size: u32,
    /// A node that must be among those that go; may be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    remove: Vec<String>,
    /// Accept an even number of control-plane or etcd hosts
    #[arg(long)]
    allow_even: bool,
    #[command(flatten)]
    flags: ChangeFlags,
    #[command(flatten)]
    losses: LossFlags,
}

impl Scale {
    pub async fn run(mut self, global: &Global) -> Result {
        let session = global.session().await?;
        let mut pool = session.pool(&self.name)?.clone();
        (pool.spec.size, pool.spec.lifecycle) = (Some(self.size), Lifecycle::Active);
        pools::set_evenness(&session.snapshot, &mut pool, self.allow_even);
        pools::check(pools::problems(&session.snapshot, &pool))?;

        self.remove.sort();
        self.remove.dedup();
        let mut left = session.snapshot.staying(&self.name);
        for name in &self.remove {
            let (machine, home) = session.machine(name)?;
            if home.name() != self.name {
                return Err(Error::usage(format!(
                    "{name} is in the pool {}, not in {}; see: poolkeeper node list",
                    home.name(),
                    self.name
                )));
            }
            left -= u32::from(!machine.is_leaving());
        }
        if !self.remove.is_empty() && self.size > left {
            return Err(Error::usage(format!(
                "without {} the pool has {}, fewer than {}; name fewer nodes, or scale to {left}",
                self.remove.join(" and "),
                names::count(left as usize, "node"),
                self.size
            )));
        }
        let machines = self.remove.into_iter().map(|name| (name, MachineState::Removed)).collect();
        let intent = Intent { machines, ..Intent::for_pool(pool) }.accepting(self.losses);
        carry_out(session, intent, &self.flags, global.output).await
    }
}
