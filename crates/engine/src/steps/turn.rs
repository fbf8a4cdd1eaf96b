//! Taking nodes one at a time where storage or the site's gates need that, each once all is well.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_cluster::drain::{Drain, Healing, STORAGE_PATIENCE, blocked};
use poolkeeper_model::{
    Failure, Finding, FindingKind, Machine, MachineState, MaintenanceStage, Reporter, Snapshot,
    Strategy, names,
};
use poolkeeper_planner::Roll;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep};

use super::Task;
use crate::Gate;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_AT_OTHERS_EVERY: Duration = Duration::from_millis(200);
/// Longer than the gap between two steps of a machine that is getting anywhere.
const STALLED_AFTER: Duration = Duration::from_secs(5);

/// Holds the last run that waited in vain, so that its other nodes do not each wait as long again.
pub(crate) type Turns = Arc<Mutex<Option<String>>>;
pub(super) type Turn = OwnedMutexGuard<Option<String>>;

fn is_surging(snapshot: &Snapshot, pool: &str) -> bool {
    let roll = snapshot.pools.get(pool).and_then(|pool| Roll::in_pool(snapshot, pool));
    roll.is_some_and(|roll| roll.strategy == Strategy::Surge)
}

/// A surge removes a machine straight after its drain, so looking at it again is part of the same turn.
fn is_past_its_turn(snapshot: &Snapshot, machine: &Machine) -> bool {
    machine.is_leaving()
        && machine.status.roll.settled_at.is_some()
        && is_surging(snapshot, &machine.spec.pool)
}

/// Whether it has had its turn, and what that set off is not over.
fn is_in_mid_turn(snapshot: &Snapshot, machine: &Machine) -> bool {
    let status = &machine.status;
    let is_moving = match machine.spec.state {
        _ if machine.is_rebuilding() => status.is_drained(),
        _ if machine.is_in_maintenance() => {
            status.is_drained() || status.maintenance.stage > MaintenanceStage::Selected
        }
        MachineState::Standby => {
            status.is_drained()
                && (status.roll.settled_at.is_none() || is_surging(snapshot, &machine.spec.pool))
        }
        _ => machine.is_leaving() && (status.is_drained() || is_past_its_turn(snapshot, machine)),
    };
    is_moving && status.node_uid.is_some()
}

/// How one gate has answered so far.
struct Watched<'a> {
    gate: &'a dyn Gate,
    passing_since: Option<Instant>,
    last_failure: Option<Failure>,
}

impl Watched<'_> {
    fn is_steady(&self) -> bool {
        self.passing_since.is_some_and(|since| since.elapsed() >= self.gate.steady_for().0)
    }

    fn finding(&self) -> Finding {
        let seen = match &self.last_failure {
            Some(failure) => failure.to_string(),
            None => format!("it has not yet passed for {}", self.gate.steady_for()),
        };
        let text = format!("{seen}; no node goes until this gate of the site file passes");
        Finding::blocker(FindingKind::GateFailed, self.gate.name(), text)
    }
}

impl Task {
    /// Returns once the node may be taken. Where it needs a turn, the step keeps that until it ends.
    pub(super) async fn await_turn(&self, drain: &Drain<'_>) -> Result<(), Failure> {
        let (machine, pool) = (self.machine(), &self.step.pool);
        let has_served = machine.status.node_uid.is_some();
        if !has_served || self.engine.store().read(|now| is_past_its_turn(now, &machine)) {
            return Ok(());
        }
        let gates = self.engine.0.backends.gates.iter().filter(|gate| gate.applies_to(pool));
        let gates: Vec<Watched> = gates
            .map(|gate| Watched { gate: gate.as_ref(), passing_since: None, last_failure: None })
            .collect();
        let healing = drain.healing(pool).await?;
        if gates.is_empty() && !healing.takes_part {
            return self.await_health(drain, healing, gates, true).await;
        }

        let mut turn = match self.engine.0.turns.clone().try_lock_owned() {
            Ok(turn) => turn,
            Err(_) => {
                self.progress("waiting for its turn");
                self.engine.0.turns.clone().lock_owned().await
            }
        };
        self.await_those_before().await;
        let is_patient = turn.as_deref() != Some(self.run.name());
        let result = self.await_health(drain, drain.healing(pool).await?, gates, is_patient).await;
        *turn = result.is_err().then(|| self.run.name().to_owned());
        *self.turn.lock() = Some(turn);
        result
    }

    /// Storage shows what it has lost with a machine only once that has gone.
    async fn await_those_before(&self) {
        let mut last_moved = Instant::now();
        while last_moved.elapsed() < STALLED_AFTER {
            let before: Vec<(String, bool)> = self.engine.store().read(|now| {
                let others =
                    now.machines.values().filter(|other| other.name() != self.step.machine);
                let moving = others.filter(|other| is_in_mid_turn(now, other));
                moving
                    .map(|other| (other.name().to_owned(), now.busy.contains_key(other.name())))
                    .collect()
            });
            let Some((first, _)) = before.first() else { return };
            if before.iter().any(|(_, is_busy)| *is_busy) {
                last_moved = Instant::now();
            }
            self.progress(&format!("waiting for its turn, after {first}"));
            sleep(LOOK_AT_OTHERS_EVERY).await;
        }
    }

    async fn await_health(
        &self,
        drain: &Drain<'_>,
        mut healing: Healing,
        mut gates: Vec<Watched<'_>>,
        is_patient: bool,
    ) -> Result<(), Failure> {
        let (pool, began) = (&self.step.pool, Instant::now());
        let mut last_rebuild = began;
        loop {
            for watched in &mut gates {
                match watched.gate.check(self.engine.cluster(), pool, &self.step.machine).await {
                    Ok(()) => _ = watched.passing_since.get_or_insert_with(Instant::now),
                    Err(seen) => (watched.passing_since, watched.last_failure) = (None, Some(seen)),
                }
            }
            let unsteady: Vec<&Watched> = gates.iter().filter(|gate| !gate.is_steady()).collect();
            if unsteady.is_empty() && healing.findings.is_empty() {
                return Ok(());
            }
            if healing.is_rebuilding {
                last_rebuild = Instant::now();
            }
            let is_over = |since: Instant, patience| !is_patient || since.elapsed() >= patience;
            let has_failed = |watched: &&Watched| {
                watched.passing_since.is_none() && is_over(began, watched.gate.timeout().0)
            };
            let patience = drain.patience.or(healing.patience).unwrap_or(STORAGE_PATIENCE);
            let is_stuck = !healing.findings.is_empty() && is_over(last_rebuild, patience);
            let is_late =
                drain.deadline.is_some_and(|deadline| Instant::now() + LOOK_EVERY >= deadline);
            if is_stuck || is_late || unsteady.iter().any(has_failed) {
                let gates =
                    unsteady.iter().filter(|watched| is_late || watched.passing_since.is_none());
                healing.findings.extend(gates.map(|gate| gate.finding()));
                return Err(blocked(healing.findings));
            }

            let volumes: Vec<&String> =
                healing.findings.iter().map(|finding| &finding.object).collect();
            self.progress(&match unsteady.first() {
                None => format!("waiting for storage to heal: {}", names::some_of(&volumes, 3)),
                Some(Watched { gate, passing_since: None, last_failure: Some(seen) }) => {
                    format!("waiting for gate {}: {seen}", gate.name())
                }
                Some(Watched { gate, .. }) => {
                    format!("waiting for gate {} to keep passing", gate.name())
                }
            });
            sleep(LOOK_EVERY).await;
            healing = drain.healing(pool).await?;
        }
    }
}
