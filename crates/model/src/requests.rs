//! Changes to a pool that the command line and the HTTP APIs both take.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    Amount, Interval, Labels, MachineShape, NodePool, PoolSpec, Role, Soak, Strategy, Taint,
    Version,
};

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

/// From one list of [`PoolSpec`]'s fields, makes each type that shows, edits or first sets them.
macro_rules! pool_settings {
    ($($(#[$attribute:meta])* $field:ident: $type:ty,)+) => {
        /// As they are listed.
        #[derive(Serialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct PoolSettings {
            $(pub $field: $type,)+
        }

        /// What is left out stays. Labels and taints are given whole, and null clears a bound.
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", default, deny_unknown_fields)]
        pub struct PoolEdit {
            pub size: Option<u32>,
            $($(#[$attribute])* pub $field: Option<$type>,)+
        }

        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct NewPool {
            pub name: String,
            pub size: u32,
            #[serde(default)]
            pub role: Role,
            pub provider: Option<String>,
            pub joiner: Option<String>,
            pub version: Option<Version>,
            pub flavor: Option<String>,
            pub image: Option<String>,
            #[serde(rename = "bootVolumeGiB")]
            pub boot_volume_gib: Option<u32>,
            /// How the nodes are named, with {nn} for the number.
            pub name_pattern: Option<String>,
            $($(#[$attribute])* #[serde(default)] pub $field: Option<$type>,)+
        }

        impl PoolSettings {
            pub fn of(spec: &PoolSpec) -> Self {
                Self { $($field: spec.$field.clone(),)+ }
            }
        }

        impl PoolEdit {
            pub fn apply(self, spec: &mut PoolSpec) {
                spec.size = self.size.or(spec.size);
                $(if let Some(value) = self.$field {
                    spec.$field = value;
                })+
            }
        }

        impl From<NewPool> for NodePool {
            fn from(new: NewPool) -> Self {
                let NewPool { role, provider, joiner, version, name_pattern, .. } = new;
                let NewPool { flavor, image, boot_volume_gib, .. } = new;
                let machine = MachineShape { flavor, image, boot_volume_gib };
                let spec = PoolSpec { role, provider, joiner, version, ..PoolSpec::default() };
                let mut spec = PoolSpec { machine, name_pattern, ..spec };
                PoolEdit { size: Some(new.size), $($field: new.$field,)+ }.apply(&mut spec);
                Self::new(new.name, spec)
            }
        }
    };
}

// The fields that can change without new machines.
pool_settings! {
    #[serde(deserialize_with = "given")]
    min_size: Option<u32>,
    #[serde(deserialize_with = "given")]
    max_size: Option<u32>,
    autoscale: bool,
    scale_down_after: Option<Interval>,
    auto_repair: bool,
    repair_after: Option<Interval>,
    labels: Labels,
    /// Each as key=value:Effect.
    taints: Vec<Taint>,
}

/// Tells a null from a field that is left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// A word on a roll that has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Steering {
    Promote,
    Rollback,
    Pause,
    Resume,
}
displayed_as_stored!(Steering);
