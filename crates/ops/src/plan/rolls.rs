//! Says of a plan which pools' machines it replaces, and how.

use std::collections::BTreeSet;

use poolkeeper_model::{NodePool, Snapshot, Soak, Step, Strategy, names};
use poolkeeper_planner::Roll;
use poolkeeper_planner::transition::revision_for;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Serialize, JsonSchema)]
pub struct PlannedRoll {
    pub pool: String,
    pub strategy: Strategy,
    pub rollback: bool,
    /// The nodes that are to be replaced.
    pub replaces: Vec<String>,
    #[serde(rename = "summary")]
    pub in_words: String,
}

pub fn preflight(after: &Snapshot, steps: &[Step]) -> Vec<PlannedRoll> {
    let rolls = steps.chunk_by(|a, b| a.pool == b.pool).filter_map(|steps| {
        let name = &steps[0].pool;
        let pool = after.pools.get(name).filter(|pool| !pool.spec.roll.paused)?;
        let roll = Roll::in_pool(after, pool).filter(|roll| !roll.old.is_empty())?;
        let choices = steps.iter().filter(|step| step.action.is_choice());
        let chosen: BTreeSet<&str> = choices.map(|step| step.machine.as_str()).collect();
        roll.old.iter().any(|machine| chosen.contains(machine.name())).then(|| PlannedRoll {
            pool: name.clone(),
            strategy: roll.strategy,
            rollback: roll.is_rollback(),
            replaces: roll.old.iter().map(|machine| machine.name().to_owned()).collect(),
            in_words: describe(after, pool, &roll),
        })
    });
    rolls.collect()
}

fn describe(after: &Snapshot, pool: &NodePool, roll: &Roll) -> String {
    let (rollout, size) = (&pool.spec.rollout, pool.wanted_size(0));
    let (count, revision) = (names::count(roll.old.len(), "machine"), revision_for(after, pool));
    let way = match (roll.strategy, roll.soak()) {
        (Strategy::Surge | Strategy::InPlace, _) => {
            let (extra, unavailable) = (rollout.surge(size), rollout.unavailable(size));
            format!("by surge: up to {extra} extra and {unavailable} unavailable")
        }
        _ if roll.is_rollback() => "once the others are proven".into(),
        _ if roll.is_promoted() => "blue/green, ending its soak".into(),
        (_, None) => "blue/green, with no soak".into(),
        (_, Some(Soak::Manual)) => "blue/green, keeping the old until promoted".into(),
        (_, Some(Soak::For(time))) => format!("blue/green, with a soak of {time}"),
    };
    match roll.is_rollback() {
        true if pool.hold().is_some_and(|hold| hold.previous == hold.rejected) => {
            format!("goes back to its imported nodes, giving up {count} {way}")
        }
        true => format!("goes back to {revision}, giving up {count} {way}"),
        false if rollout.auto_rollback && pool.hold().is_none() => format!(
            "replaces {count} with {revision}, {way}; if workloads turn unhealthy, it rolls back and \
             destroys the new ones"
        ),
        false => format!("replaces {count} with {revision}, {way}"),
    }
}
