//! Changes to a pool that the command line and the HTTP APIs both take.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::{Amount, Interval, Labels, PoolSpec, Soak, Strategy, Taint, Version};

/// What is left out stays as the pool has it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RollRequest {
    pub version: Option<Version>,
    pub flavor: Option<String>,
    pub image: Option<String>,
    pub strategy: Option<Strategy>,
    /// A duration such as 10m, or "manual".
    pub soak: Option<Soak>,
    pub max_surge: Option<Amount>,
    pub max_unavailable: Option<Amount>,
}

/// What is left out stays. Labels and taints are given whole, and null clears a bound.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct PoolEdit {
    pub size: Option<u32>,
    #[serde(deserialize_with = "given")]
    pub min_size: Option<Option<u32>>,
    #[serde(deserialize_with = "given")]
    pub max_size: Option<Option<u32>>,
    pub autoscale: Option<bool>,
    pub scale_down_after: Option<Interval>,
    pub auto_repair: Option<bool>,
    pub repair_after: Option<Interval>,
    pub labels: Option<Labels>,
    /// Each as key=value:Effect.
    pub taints: Option<Vec<Taint>>,
}

/// Tells a null from a field that is left out.
fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<u32>>, D::Error> {
    Option::deserialize(from).map(Some)
}

impl PoolEdit {
    pub fn apply(self, spec: &mut PoolSpec) {
        spec.size = self.size.or(spec.size);
        spec.min_size = self.min_size.unwrap_or(spec.min_size);
        spec.max_size = self.max_size.unwrap_or(spec.max_size);
        spec.autoscale = self.autoscale.unwrap_or(spec.autoscale);
        spec.scale_down_after = self.scale_down_after.or(spec.scale_down_after);
        spec.auto_repair = self.auto_repair.unwrap_or(spec.auto_repair);
        spec.repair_after = self.repair_after.or(spec.repair_after);
        spec.labels = self.labels.unwrap_or(std::mem::take(&mut spec.labels));
        spec.taints = self.taints.unwrap_or(std::mem::take(&mut spec.taints));
    }
}

/// A word on a roll that has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Steering {
    Promote,
    Rollback,
    Pause,
    Resume,
}
displayed_as_stored!(Steering);
