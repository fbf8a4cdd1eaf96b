//! What the server asks of the program around it.

use std::fmt;

use async_trait::async_trait;
use poolkeeper_model::{Finding, Labels, Losses, NodePool, PoolEdit, RollRequest, Steering, names};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::Refusal;

#[async_trait]
pub trait Operator: Send + Sync {
    /// Plans the change, and unless it is a dry run or is refused, begins its run.
    async fn take(&self, order: Order) -> Result<Answer, Refusal>;

    async fn flavors(&self) -> Result<Vec<ProviderFlavors>, Refusal>;

    /// The JSON of `poolkeeper doctor`.
    async fn doctor(&self) -> Result<Value, Refusal>;

    fn health(&self) -> Health;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Leading,
    Following,
    /// The cluster cannot be reached, or this replica is stopping.
    Unready,
}

#[derive(Debug)]
pub enum Change {
    Create(Box<NodePool>),
    /// With annotations to set on its record.
    Update(String, PoolEdit, Labels),
    /// With the nodes that must be among those that go.
    Scale(String, u32, Vec<String>),
    Roll(String, RollRequest),
    Steer(String, Steering),
    /// What the pool's record asks for already.
    Apply(String),
    Delete(String),
    Replace(String),
}

#[derive(Debug)]
pub struct Order {
    pub change: Change,
    pub losses: Losses,
    /// Whether what those accept in its plan is accepted from now on.
    pub remember: bool,
    pub caller: String,
    pub dry_run: bool,
    /// From a dry run. Nothing is done beyond the plan that it stands for.
    pub approval: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Answer {
    pub outcome: Outcome,
    /// The ID of the run that was begun.
    pub run: Option<String>,
    /// Stands for this plan, as the parameter `approval`.
    pub approval: String,
    /// The JSON of `poolkeeper plan`: changes, steps, findings, rolls and prices.
    pub plan: Value,
    #[serde(skip)]
    pub blockers: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Planned,
    Begun,
    NothingToDo,
    Blocked,
    PlanChanged,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderFlavors {
    pub provider: String,
    /// Null where any name will do, or the provider did not answer.
    pub flavors: Option<Vec<FlavorView>>,
    pub default_flavor: Option<String>,
    pub default_image: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlavorView {
    pub name: String,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub gpus: u64,
    /// In US dollars.
    pub monthly_price: Option<f64>,
}

impl Answer {
    /// Why nothing was done, if that is a refusal.
    pub(crate) fn objection(&self) -> Option<String> {
        let blockers = self.blockers.iter().map(|it| format!("{}: {}", it.object, it.message));
        match self.outcome {
            Outcome::Blocked => Some(names::some_of(&blockers.collect::<Vec<_>>(), 3)),
            Outcome::PlanChanged => {
                Some("the plan has changed since it was approved; look at the new one".into())
            }
            _ => None,
        }
    }
}

/// Much as it would be typed, for the Run's record.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(pool) => {
                write!(f, "pool create {} --size {}", pool.name(), pool.wanted_size(0))
            }
            Self::Update(pool, PoolEdit { size: Some(size), .. }, _) => {
                write!(f, "pool update {pool}, at size {size}")
            }
            Self::Update(pool, ..) => write!(f, "pool update {pool}"),
            Self::Scale(pool, size, nodes) if nodes.is_empty() => {
                write!(f, "pool scale {pool} {size}")
            }
            Self::Scale(pool, size, nodes) => {
                write!(f, "pool scale {pool} {size} --remove {}", nodes.join(","))
            }
            Self::Roll(pool, RollRequest { version, flavor, image, .. }) => {
                write!(f, "pool roll {pool}")?;
                let version = version.map(|it| it.to_string());
                let named = [("version", &version), ("flavor", flavor), ("image", image)];
                let mut given = named.iter().filter_map(|(flag, it)| Some((flag, it.as_ref()?)));
                given.try_for_each(|(flag, value)| write!(f, " --{flag} {value}"))
            }
            Self::Steer(pool, steering) => write!(f, "pool {steering} {pool}"),
            Self::Apply(pool) => write!(f, "apply, for pool {pool}"),
            Self::Delete(pool) => write!(f, "pool delete {pool}"),
            Self::Replace(node) => write!(f, "node replace {node}"),
        }
    }
}
