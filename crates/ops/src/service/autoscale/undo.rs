//! Taking back what did not work: machines that never became nodes, and drains that stopped.

use std::time::Duration;

use poolkeeper_model::{Machine, MachineState, NodePool, RunSpec, Snapshot, names};
use tokio::time::Instant;

use super::{Autoscaler, CALLER, FIRST_RECHECK, LAST_RECHECK, has_failed, own_runs, size_of};
use crate::approval::{Approver, admit, first_blocker};
use crate::service::{Decision, asked_by, is_free};
use crate::{Change, Plan, Result};

const TAKING_BACK: &str = "to take back what did not work";
const SPARED_FOR: Duration = Duration::from_mins(30);

/// A change of the autoscaler's that has failed.
struct Failure {
    pool: String,
    run: String,
    cause: String,
    /// The size that the pool has in fact.
    size: u32,
    /// The nodes that were to go, and can be kept.
    stuck: Vec<String>,
}

/// The tries at taking back one run.
pub(super) struct Attempts {
    run: String,
    pause: Duration,
    next: Instant,
}

fn failure(snapshot: &Snapshot, pool: &NodePool) -> Option<Failure> {
    let name = pool.name();
    let ours = own_runs(snapshot, pool);
    let run = ours.max_by_key(|run| run.spec.started_at).filter(|run| has_failed(run))?;
    if run.spec.undoes.is_some() || !is_free(snapshot, pool) {
        return None;
    }

    let serves = |machine: &&Machine| {
        machine.status.node_uid.is_some()
            && machine.spec.state != MachineState::Removed
            && machine.can_be_kept()
    };
    let serving = || snapshot.machines_of(name).filter(serves);
    let size = (serving().count() as u32)
        .max(pool.spec.min_size.unwrap_or(0))
        .min(pool.spec.max_size.unwrap_or(u32::MAX));
    let stuck: Vec<&Machine> = serving().filter(|machine| machine.is_leaving()).collect();
    // A later edit of the pool stands, but must not leave a node cordoned that we chose.
    let part = run.spec.approval.pools.get(name)?;
    let is_ours_to_undo = run.took_up(pool) || stuck.iter().any(|machine| part.may_remove(machine));
    let cause = first_blocker(&run.status.findings)?.in_words();
    (is_ours_to_undo && size != size_of(snapshot, pool)).then(|| Failure {
        pool: name.to_owned(),
        run: run.name().to_owned(),
        cause,
        size,
        stuck: stuck.iter().map(|machine| machine.name().to_owned()).collect(),
    })
}

impl Autoscaler<'_> {
    pub(super) async fn take_back_failures(&mut self) -> Result<()> {
        let failures: Vec<Failure> = self.service.store().read(|snapshot| {
            let pools = snapshot.pools.values().filter(|pool| pool.is_autoscaled());
            pools.filter_map(|pool| failure(snapshot, pool)).collect()
        });
        for failure in failures {
            let (pool, now) = (&failure.pool, Instant::now());
            let pause = match self.undoing.get(pool).filter(|tried| tried.run == failure.run) {
                Some(tried) if now < tried.next => continue,
                Some(tried) => LAST_RECHECK.min(tried.pause * 2),
                None => {
                    self.learn_from(&failure).await;
                    FIRST_RECHECK
                }
            };
            let attempts = Attempts { run: failure.run.clone(), pause, next: now + pause };
            self.undoing.insert(pool.clone(), attempts);
            match self.take_back(&failure).await {
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => {
                    tracing::warn!(pool, cause = error.to_string(), "cannot take back a change")
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// A drain that has stopped is no reason not to grow the pool.
    async fn learn_from(&mut self, Failure { pool, cause, stuck, .. }: &Failure) {
        match stuck.is_empty() {
            true => self.back_off(pool, cause).await,
            false => self.keep(pool, stuck, SPARED_FOR, cause).await,
        }
    }

    async fn take_back(&self, failure: &Failure) -> Result<()> {
        let (name, size) = (failure.pool.as_str(), failure.size);
        let mut session = self.service.session().await?;
        let excess = session.snapshot.staying(name).saturating_sub(size) as usize;
        let staying = session.snapshot.machines_of(name).filter(|machine| !machine.is_leaving());
        let never_joined = staying.filter(|machine| machine.status.node_uid.is_none());
        let never_joined: Vec<String> =
            never_joined.take(excess).map(|machine| machine.name().to_owned()).collect();
        let intent = Change::scale(name, size, never_joined.clone()).intent(&mut session).await?;
        let mut plan = Plan::make(&mut session, &intent).await?;
        let admitted =
            admit(&mut plan, Approver::ScaleBack { failed: &never_joined }, &session.snapshot)?;
        let asked = asked_by(CALLER, format!("pool scale {name} {size}, {TAKING_BACK}"));
        let asked = RunSpec { undoes: Some(failure.run.clone()), ..asked };
        let run = self.service.begin(&session, &intent, admitted, asked).await?;
        let nodes = names::count(size as usize, "node");
        let message = format!("back to {nodes}, {TAKING_BACK} (run {})", run.name());
        self.service.announce(CALLER, name, Decision::Acted("ScaledBack"), message).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use poolkeeper_model::RunPhase;

    use super::*;
    use crate::testing::World;

    #[test]
    fn only_its_own_failure_is_taken_back_and_only_once() {
        let mut world = World::new();
        let back_to = |world: &World| failure(&world.0, world.web()).map(|failure| failure.size);
        world.edit().spec.size = Some(5);
        world.add_run("dashboard", RunPhase::Failed);
        assert_eq!(back_to(&world), None);
        world.add_run(CALLER, RunPhase::Failed);
        assert_eq!(back_to(&world), Some(2));
        world.add_run(CALLER, RunPhase::Failed).spec.undoes = Some("run-1".into());
        assert_eq!(back_to(&world), None);
    }
}
