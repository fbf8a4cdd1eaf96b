//! Replacing a pool's machines: how it is to be done, and which machines are the old ones.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Interval, Invalid, Lifecycle, Machine, MachineShape, Node, NodePool, Revision, invalid,
    is_default,
};

const HEALTH_TIMEOUT: Interval = Interval::seconds(5 * 60);
const DRAIN_BATCH_PERCENT: u32 = 25;

/// How machines are to be replaced when the version, image or flavor changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// The default is Surge where maxSurge or maxUnavailable is given, and else BlueGreen. InPlace
    /// changes the version on the machines that there are, and surges for any other change.
    #[serde(skip_serializing_if = "is_default")]
    pub strategy: Option<Strategy>,
    /// How long drained blue machines are kept: a duration, or "manual".
    #[serde(skip_serializing_if = "is_default")]
    pub soak: Option<Soak>,
    /// How many blue machines are drained at once. The default is 25%.
    #[serde(skip_serializing_if = "is_default")]
    pub drain_batch: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_surge: Option<Amount>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_unavailable: Option<Amount>,
    /// How long a moved workload may be unhealthy. The default is 5m.
    #[serde(skip_serializing_if = "is_default")]
    pub health_timeout: Option<Interval>,
    /// Roll back when one is unhealthy for longer, instead of stopping.
    #[serde(skip_serializing_if = "is_default")]
    pub auto_rollback: bool,
    /// Let `poolkeeper serve` replace machines without waiting for a person's approval.
    #[serde(skip_serializing_if = "is_default")]
    pub automatic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    BlueGreen,
    Surge,
    InPlace,
}

/// The longer is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Soak {
    For(Interval),
    #[display("manual")]
    Manual,
}
stored_as_text!(Soak);

impl FromStr for Soak {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.eq_ignore_ascii_case("manual") {
            return Ok(Self::Manual);
        }
        text.parse().map(Self::For).map_err(|error| invalid!("{error}, or \"manual\""))
    }
}

/// A number of nodes, or a share of the pool such as "25%".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(untagged, expecting = "expected a number of nodes, or a percentage such as \"25%\"")]
pub enum Amount {
    Nodes(u32),
    Percent(String),
}

impl JsonSchema for Amount {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"x-kubernetes-int-or-string": true})
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let amount = text.parse().map_or_else(|_| Self::Percent(text.into()), Self::Nodes);
        amount.number().map(|_| amount)
    }
}

impl Amount {
    /// The nodes, or the percentage.
    pub fn number(&self) -> Result<u32, Invalid> {
        let text = match self {
            Self::Nodes(nodes) => return Ok(*nodes),
            Self::Percent(text) => text,
        };
        let number = text.strip_suffix('%').and_then(|number| number.parse().ok());
        let percent = number.filter(|percent| *percent <= 100);
        percent.ok_or(invalid!("{text:?} is not a number of nodes, or a percentage up to 100%"))
    }

    pub fn of(&self, size: u32, round_up: bool) -> u32 {
        let number = self.number().unwrap_or(0);
        match self {
            Self::Nodes(_) => number,
            Self::Percent(_) if round_up => size.saturating_mul(number).div_ceil(100),
            Self::Percent(_) => size.saturating_mul(number) / 100,
        }
    }
}

impl Rollout {
    /// How machines are replaced, where they must be.
    pub fn strategy(&self) -> Strategy {
        let surges = self.max_surge.is_some() || self.max_unavailable.is_some();
        match self.strategy {
            Some(Strategy::BlueGreen) => Strategy::BlueGreen,
            None if !surges => Strategy::BlueGreen,
            Some(Strategy::Surge | Strategy::InPlace) | None => Strategy::Surge,
        }
    }

    pub fn is_in_place(&self) -> bool {
        self.strategy == Some(Strategy::InPlace)
    }

    /// Percentages are rounded as a Deployment's are: this one up.
    pub fn surge(&self, size: u32) -> u32 {
        self.max_surge.as_ref().map_or(1, |amount| amount.of(size, true))
    }

    /// And this one down, but to one where there is no surge.
    pub fn unavailable(&self, size: u32) -> u32 {
        let given = self.max_unavailable.as_ref().map_or(0, |amount| amount.of(size, false));
        given.max(u32::from(self.surge(size) == 0))
    }

    pub fn drain_batch(&self, size: u32) -> u32 {
        let default = Amount::Percent(format!("{DRAIN_BATCH_PERCENT}%"));
        self.drain_batch.as_ref().unwrap_or(&default).of(size, true).max(1)
    }

    pub fn health_timeout(&self) -> Interval {
        self.health_timeout.unwrap_or(HEALTH_TIMEOUT)
    }
}

/// What `pool pause`, `promote` and `rollback` have said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RollIntent {
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// It ends a soak that had begun by then, and no later one.
    #[serde(skip_serializing_if = "is_default")]
    pub promoted_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
}

/// While the pool asks for `rejected`, its machines are made from `previous`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The revision that was rolled back.
    pub rejected: Revision,
    /// The revision that the pool went back to.
    pub previous: Revision,
    /// Those of unfinished rolls between the two, whose machines are given up as well.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overtaken: Vec<Revision>,
}

/// A controller that had pods on a node when a roll drained it.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// How many of its replicas were not Ready before that, which is not held against the roll.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unready: u32,
    /// Only for a custom kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_version: String,
    /// How many pods a custom kind had then, as nothing else says how many it wants.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: u32,
}

impl Workload {
    pub fn identity(&self) -> (&str, &str, &str) {
        (&self.kind, &self.namespace, &self.name)
    }

    /// Keeps one reading of each workload: the best, which is the one from before any eviction.
    pub fn best_readings(mut all: Vec<Self>) -> Vec<Self> {
        all.sort_by(|a, b| {
            (a.identity(), a.unready, b.pods).cmp(&(b.identity(), b.unready, a.pods))
        });
        all.dedup_by(|later, earlier| later.identity() == earlier.identity());
        all
    }
}

/// Workloads whose pods a roll has left pending.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Awaited {
    /// What the roll was making. They do not hold up a rollback, or a roll to another revision.
    pub revision: Revision,
    pub workloads: Vec<Workload>,
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = [&self.machine.flavor, &self.machine.image].into_iter().flatten();
        let mut parts: Vec<String> = shape.cloned().collect();
        parts.extend(self.machine.boot_volume_gib.map(|size| format!("{size} GiB")));
        match parts.is_empty() {
            true => self.version.fmt(f),
            false => write!(f, "{} ({})", self.version, parts.join(", ")),
        }
    }
}

impl NodePool {
    /// The revision that the spec states.
    pub fn asked(&self) -> Revision {
        let version = self.spec.version.unwrap_or_default();
        Revision { version, machine: self.spec.machine.clone() }
    }

    /// The hold on the revision that the spec states, if that was rolled back.
    pub fn hold(&self) -> Option<&Hold> {
        self.spec.roll.hold.as_ref().filter(|hold| hold.rejected == self.asked())
    }

    /// The pool as it would be if it asked for that revision, in the fields that it states.
    pub fn asking_for(&self, Revision { version, machine }: &Revision) -> Self {
        let mut pool = self.clone();
        let spec = &mut pool.spec;
        spec.version = spec.version.map(|_| *version);
        spec.machine = MachineShape {
            flavor: spec.machine.flavor.take().and(machine.flavor.clone()),
            image: spec.machine.image.take().and(machine.image.clone()),
            boot_volume_gib: machine.boot_volume_gib,
        };
        pool
    }

    /// What a further change starts from, so that it does not bring back what was rolled back.
    pub fn without_rejected(&self) -> Self {
        self.hold().map_or_else(|| self.clone(), |hold| self.asking_for(&hold.previous))
    }

    /// Whether the spec asks for something else.
    pub fn differs_from(&self, machine: &Machine, node: Option<&Node>) -> bool {
        self.differs_in_software(machine, node) || self.needs_new_machine(machine)
    }

    /// What can change in place. A node that was upgraded by hand has caught up.
    fn differs_in_software(&self, machine: &Machine, node: Option<&Node>) -> bool {
        let running = node.and_then(|node| node.version);
        let made = Some(machine.spec.revision.version).filter(|_| !machine.spec.external);
        self.spec.version.is_some_and(|wanted| ![running, made].contains(&Some(wanted)))
    }

    /// What only a provider can change, by making another.
    pub fn needs_new_machine(&self, machine: &Machine) -> bool {
        let (made, wanted) = (&machine.spec.revision.machine, &self.spec.machine);
        // An imported machine has the disk that it came with, and a pool that asks for none is content.
        let minds_volume = wanted.boot_volume_gib.is_some() || !machine.is_imported();
        (wanted.flavor.is_some() && wanted.flavor != made.flavor)
            || (wanted.image.is_some() && wanted.image != made.image)
            || (minds_volume && wanted.boot_volume_gib != made.boot_volume_gib)
    }

    /// Whether poolkeeper made the machine at another provider than the pool names now.
    pub fn has_moved_from(&self, machine: &Machine) -> bool {
        let named = &self.spec.provider;
        named.is_some() && !machine.is_imported() && *named != machine.spec.provider
    }

    /// Whether a roll is to replace the machine.
    pub fn is_old(&self, machine: &Machine, node: Option<&Node>) -> bool {
        let spec = &machine.spec;
        if self.spec.lifecycle != Lifecycle::Active {
            false
        } else if spec.replace || self.spec.role.holds_quorum() {
            // Hosts that hold quorum are replaced only by name.
            spec.replace
        } else if self.hold().is_some() {
            self.has_rejected(machine)
        } else if spec.external {
            spec.replace_for.as_ref().is_some_and(|revision| *revision == self.asked())
        } else if self.spec.rollout.is_in_place() || machine.next_kubelet().is_some() {
            self.needs_new_machine(machine)
        } else {
            self.differs_from(machine, node)
        }
    }

    /// Whether poolkeeper made the machine from a revision that has been rolled back.
    pub fn has_rejected(&self, machine: &Machine) -> bool {
        let Some(hold) = self.hold().filter(|_| !machine.is_imported()) else { return false };
        !self.differs_from(machine, None) || hold.overtaken.contains(&machine.spec.revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_as_a_deployments_do_and_never_both_to_zero() {
        let bounds = |surge: &str, unavailable: &str| {
            let rollout = Rollout {
                max_surge: surge.parse().ok(),
                max_unavailable: unavailable.parse().ok(),
                ..Rollout::default()
            };
            (rollout.surge(10), rollout.unavailable(10))
        };
        assert_eq!(bounds("", ""), (1, 0));
        assert_eq!(bounds("25%", "25%"), (3, 2));
        assert_eq!(bounds("0", ""), (0, 1));
        assert_eq!(bounds("0%", "5%"), (0, 1));
        assert!(["-1", "101%", "1.5", "%"].iter().all(|text| text.parse::<Amount>().is_err()));
    }
}
