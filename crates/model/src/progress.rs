//! How far a machine has come in each part of its life, and how that is stored.
//!
//! The stored record has flags, which every release must be able to read. The tables at the end of
//! this file say which flags stand for which state, and nothing else knows of them. Flags that are
//! in no table make the record invalid, which holds its pool still: no release writes those, and to
//! guess what they mean could skip a drain.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::{Invalid, MachineStatus, invalid, is_default};

/// Whether the machine exists at its provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ProvisioningFlags", into = "ProvisioningFlags")]
pub enum Provisioning {
    /// No create has finished, though one may have made something.
    #[default]
    Pending,
    Created,
    Destroyed {
        was_created: bool,
    },
}

/// How far its host has come into the cluster. It keeps this state while it leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "MembershipFlags", into = "MembershipFlags")]
pub enum Membership {
    /// No join has touched the host.
    #[default]
    Outside,
    /// A join may have changed the host, so leaving must undo that.
    Joining {
        /// It had joined before it was reset, and had not been announced.
        unannounced: bool,
    },
    /// It has joined the control plane or etcd, and not all that should list it does yet.
    Unannounced,
    Member,
}

/// What poolkeeper has done to empty its Node, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "DrainFlags", into = "DrainFlags")]
pub enum DrainState {
    /// Nothing. Any cordon is someone else's.
    #[default]
    Untouched,
    /// The cordon is poolkeeper's to lift, and pods may remain.
    Cordoned,
    Drained,
}

/// How far its host has gone out of the cluster, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "DepartureFlags", into = "DepartureFlags")]
pub enum Departure {
    #[default]
    NotBegun,
    /// The host may be reset or out of etcd already, so it cannot simply be put back to work.
    Begun,
    /// It has no etcd member any more, and nothing points at it.
    Withdrawn,
    Unjoined {
        withdrawn: bool,
    },
}

impl MachineStatus {
    /// Whether a create has finished, even if the machine has been destroyed since.
    pub fn is_created(&self) -> bool {
        ProvisioningFlags::from(self.provisioning).created
    }

    pub fn is_destroyed(&self) -> bool {
        matches!(self.provisioning, Provisioning::Destroyed { .. })
    }

    pub fn has_begun_join(&self) -> bool {
        self.membership != Membership::Outside
    }

    /// Whether a join has finished, even if the host has left since.
    pub fn is_joined(&self) -> bool {
        matches!(self.membership, Membership::Unannounced | Membership::Member)
    }

    pub fn is_unannounced(&self) -> bool {
        MembershipFlags::from(self.membership).unannounced
    }

    pub fn owns_cordon(&self) -> bool {
        self.drain != DrainState::Untouched
    }

    pub fn is_drained(&self) -> bool {
        self.drain == DrainState::Drained
    }

    pub fn has_begun_unjoin(&self) -> bool {
        self.departure != Departure::NotBegun
    }

    pub fn is_withdrawn(&self) -> bool {
        DepartureFlags::from(self.departure).withdrawn
    }

    pub fn is_unjoined(&self) -> bool {
        matches!(self.departure, Departure::Unjoined { .. })
    }
}

/// Declares the stored flags of a state, and converts both ways by a table of those that each
/// state sets. The flags' doc comments are the descriptions in the CRD.
macro_rules! stored_as_flags {
    (
        $state:ident as $flags:ident { $($(#[$doc:meta])* $flag:ident),* }
        $($variant:ident $({ $field:ident: $value:literal })? => [$($set:ident),*],)*
    ) => {
        #[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", default)]
        struct $flags {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] $flag: bool,)*
        }

        impl From<$state> for $flags {
            fn from(state: $state) -> Self {
                let mut flags = Self::default();
                match state {
                    $($state::$variant $({ $field: $value })? => { $(flags.$set = true;)* })*
                }
                flags
            }
        }

        impl TryFrom<$flags> for $state {
            type Error = Invalid;

            fn try_from(flags: $flags) -> Result<Self, Invalid> {
                let mut states = [$(Self::$variant $({ $field: $value })?),*].into_iter();
                states.find(|&state| $flags::from(state) == flags).ok_or_else(|| {
                    let set = serde_json::json!(flags);
                    invalid!("its status has {set}, without the steps that come before that")
                })
            }
        }

        impl JsonSchema for $state {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($state).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                $flags::json_schema(generator)
            }
        }
    };
}

stored_as_flags! {
    Provisioning as ProvisioningFlags { created, destroyed }
    Pending => [],
    Created => [created],
    Destroyed { was_created: false } => [destroyed],
    Destroyed { was_created: true } => [created, destroyed],
}

stored_as_flags! {
    Membership as MembershipFlags {
        /// The host may have been changed by a join, so leaving must undo it.
        join_begun,
        joined,
        /// It has joined the control plane or etcd, and not all that should list it does yet.
        unannounced
    }
    Outside => [],
    Joining { unannounced: false } => [join_begun],
    Joining { unannounced: true } => [join_begun, unannounced],
    Unannounced => [join_begun, joined, unannounced],
    Member => [join_begun, joined],
}

stored_as_flags! {
    DrainState as DrainFlags {
        /// The Node's cordon is poolkeeper's to lift.
        cordoned,
        drained
    }
    Untouched => [],
    Cordoned => [cordoned],
    Drained => [cordoned, drained],
}

stored_as_flags! {
    Departure as DepartureFlags {
        /// It has no etcd member any more, and nothing points at it.
        withdrawn,
        /// The host may already be reset, so the machine can no longer be kept.
        unjoin_begun,
        unjoined
    }
    NotBegun => [],
    Begun => [unjoin_begun],
    Withdrawn => [unjoin_begun, withdrawn],
    Unjoined { withdrawn: false } => [unjoin_begun, unjoined],
    Unjoined { withdrawn: true } => [unjoin_begun, withdrawn, unjoined],
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A write is a patch between two serialised records, so it would never clear a flag that
    /// reading had dropped.
    #[test]
    fn any_flags_are_written_back_as_read_or_else_refused() {
        let flags = "created destroyed joinBegun joined unannounced cordoned drained withdrawn unjoinBegun unjoined";
        let mut opened = 0;
        for bits in 0..1 << 10 {
            let set = flags.split(' ').enumerate().filter(|(place, _)| bits & (1 << place) != 0);
            let stored = Value::from_iter(set.map(|(_, flag)| (flag, true)));
            if let Ok(status) = MachineStatus::deserialize(&stored) {
                assert_eq!(json!(status), stored);
                opened += 1;
            }
        }
        assert_eq!(opened, 4 * 5 * 3 * 5);
    }
}
