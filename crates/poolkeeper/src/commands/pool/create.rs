use clap::Args;
use poolkeeper_model::{Interval, Labels, MachineShape, NodePool, PoolSpec, Role, Taint, Version};

use super::{Global, parse_count, parse_label};
use crate::change::{ChangeFlags, carry_out, intents, pools};
use crate::error::{Error, Result};
use crate::session::Session;

/// Make a pool, and wait until its nodes are joined, proven and Ready
#[derive(Args)]
pub struct Create {
    /// Lower-case letters, digits and hyphens; nodes are named NAME-01, NAME-02 and so on
    name: String,
    /// How many nodes; 0 is allowed
    #[arg(long, value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    size: u32,
    /// The kind of machine [default: the provider's]
    #[arg(long)]
    flavor: Option<String>,
    /// The machine image, for providers that have them
    #[arg(long)]
    image: Option<String>,
    /// Boot from a volume of this size: the pool's machine.bootVolumeGiB
    #[arg(long, value_name = "GIB")]
    boot_volume: Option<u32>,
    /// The kubelet's version, such as 1.34.3 [default: the control plane's]
    #[arg(long)]
    version: Option<Version>,
    /// worker or infra
    #[arg(long, default_value_t)]
    role: Role,
    /// The smallest size that the pool may be given
    #[arg(long, value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    min: Option<u32>,
    /// The largest size that the pool may be given
    #[arg(long, value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    max: Option<u32>,
    /// Have `poolkeeper serve` keep the size between --min and --max, as pods need
    #[arg(long)]
    autoscale: bool,
    /// How long a node must be idle before the autoscaler removes it [default: 10m]
    #[arg(long, value_name = "DURATION", requires = "autoscale")]
    scale_down_after: Option<Interval>,
    /// Have `poolkeeper serve` rejoin or replace a node that stays unready
    #[arg(long)]
    auto_repair: bool,
    /// How long a node must be unready before it is repaired [default: 10m]
    #[arg(long, value_name = "DURATION", requires = "auto_repair")]
    repair_after: Option<Interval>,
    /// A label for every node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, value_delimiter = ',')]
    label: Vec<(String, String)>,
    /// A taint for every node; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", value_delimiter = ',')]
    taint: Vec<Taint>,
    /// A provider of the site file [default: the only one]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// A joiner of the site file [default: the only one]
    #[arg(long, value_name = "NAME")]
    joiner: Option<String>,
    /// How to name the nodes, with {nn} for the number
    #[arg(long, value_name = "PATTERN")]
    name_pattern: Option<String>,
    /// Accept an even number of control-plane or etcd hosts
    #[arg(long)]
    allow_even: bool,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Create {
    pub async fn run(self, global: &Global) -> Result {
        let labels: Labels = self.label.iter().cloned().collect();
        if let Some((key, _)) = self.label.iter().find(|(key, value)| labels[key] != *value) {
            return Err(Error::usage(format!("--label gives {key} two values; keep one")));
        }
        let spec = PoolSpec {
            allow_even_size: self.allow_even && self.role.holds_quorum(),
            role: self.role,
            size: Some(self.size),
            min_size: self.min,
            max_size: self.max,
            autoscale: self.autoscale,
            scale_down_after: self.scale_down_after,
            auto_repair: self.auto_repair,
            repair_after: self.repair_after,
            provider: self.provider,
            joiner: self.joiner,
            version: self.version,
            machine: MachineShape {
                flavor: self.flavor,
                image: self.image,
                boot_volume_gib: self.boot_volume,
            },
            labels,
            taints: self.taint,
            name_pattern: self.name_pattern,
            ..PoolSpec::default()
        };
        create(global, NodePool::new(self.name, spec), &self.flags).await
    }
}

pub async fn create(global: &Global, written: NodePool, flags: &ChangeFlags) -> Result {
    pools::check(written.problems())?;
    let site = global.site()?;
    pools::check(written.problems_at(&site.offers()))?;
    let mut session = Session::open(site).await?;
    let intent = intents::create(&mut session, written).await?;
    carry_out(session, intent, flags, global.output).await
}
