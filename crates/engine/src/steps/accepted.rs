//! What a step may give up.

use std::sync::Arc;

use poolkeeper_cluster::Error;
use poolkeeper_model::{Accepted, Losses, Run, Snapshot};

use super::Task;

/// Those who have a say in one machine's losses: its pool, and every acting run that has approved its drain.
#[derive(Clone, Default)]
pub(crate) struct Grounds {
    kinds: Losses,
    runs: Vec<Arc<Run>>,
}

impl Grounds {
    pub fn of(snapshot: &Snapshot, machine: &str) -> Self {
        let Some(machine) = snapshot.machines.get(machine) else { return Self::default() };
        let Some(pool) = snapshot.pools.get(&machine.spec.pool) else { return Self::default() };
        let mut grounds = Self { kinds: pool.spec.drain.losses, runs: Vec::new() };
        for run in snapshot.acting.iter().filter_map(|name| snapshot.runs.get(name)) {
            let approval = &run.spec.approval;
            let Some(part) = approval.covering(pool.name(), Some(machine.name())) else { continue };
            let is_named = if machine.is_leaving() {
                part.may_remove(machine)
            } else {
                part.may_drain(machine)
            };
            if is_named || part.may_undo(pool, machine) {
                // Waiting loses nothing, so it holds for budgets that the plan did not see too.
                grounds.kinds.wait_for_budgets |= approval.losses.wait_for_budgets;
                grounds.runs.extend((!part.accepted.is_empty()).then(|| run.clone()));
            }
        }
        grounds
    }
}

/// A run's approval never changes, so its name stands for it.
impl PartialEq for Grounds {
    fn eq(&self, other: &Self) -> bool {
        let names = self.runs.iter().map(|run| run.name());
        self.kinds == other.kinds && names.eq(other.runs.iter().map(|run| run.name()))
    }
}

impl Task {
    /// What the cluster remembers is read afresh, so that withdrawing it stops the next node.
    pub(super) async fn accepted(&self) -> Result<Accepted, Error> {
        let mut named = self.engine.cluster().standing_losses().await?;
        let runs = self.grounds.runs.iter().chain([&self.run]);
        let parts = runs.filter_map(|run| run.spec.approval.pools.get(&self.step.pool));
        named.extend(parts.flat_map(|part| part.accepted.iter().cloned()));
        Ok(Accepted { kinds: self.grounds.kinds, named })
    }
}
