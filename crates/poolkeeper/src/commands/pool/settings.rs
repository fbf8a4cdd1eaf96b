//! The flags that `pool create` and `pool update` share.

use clap::Args;
use poolkeeper_model::{Interval, PoolEdit};

use super::parse_count;

#[derive(Args)]
pub struct Settings {
    /// The smallest size that the pool may be given
    #[arg(long, group = "change", value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    min: Option<u32>,
    /// The largest size that the pool may be given
    #[arg(long, group = "change", value_name = "N", value_parser = parse_count, allow_negative_numbers = true)]
    max: Option<u32>,
    /// Whether `poolkeeper serve` keeps the size between --min and --max, as pods need
    #[arg(long, group = "change", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    autoscale: Option<bool>,
    /// How long a node must be idle before the autoscaler removes it (10m unless set)
    #[arg(long, group = "change", value_name = "DURATION")]
    scale_down_after: Option<Interval>,
    /// Whether `poolkeeper serve` rejoins or replaces a node that stays unready
    #[arg(long, group = "change", value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    auto_repair: Option<bool>,
    /// How long a node must be unready before it is repaired (10m unless set)
    #[arg(long, group = "change", value_name = "DURATION")]
    repair_after: Option<Interval>,
}

impl From<&Settings> for PoolEdit {
    fn from(flags: &Settings) -> Self {
        Self {
            min_size: flags.min.map(Some),
            max_size: flags.max.map(Some),
            autoscale: flags.autoscale,
            scale_down_after: flags.scale_down_after.map(Some),
            auto_repair: flags.auto_repair,
            repair_after: flags.repair_after.map(Some),
            ..Self::default()
        }
    }
}
