//! A roll's own steps: watching the workloads that it has moved, and turning back.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use poolkeeper_model::{
    Accepted, Awaited, Failure, Finding, FindingKind, Interval, Loss, LossKind, MachineState,
    Reporter, Snapshot, Workload, names,
};
use poolkeeper_planner::Roll;
use poolkeeper_planner::transition::{Fact, revision_for};
use tokio::time::Instant;

use super::Task;

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// While all is well and only time has to pass.
const LOOK_IN_SOAK_EVERY: Duration = Duration::from_secs(10);
/// After a node has been proven: the scheduler backs off a pending pod for up to 10 s.
const TIME_TO_SCHEDULE: Interval = Interval::seconds(20);

impl Task {
    /// Before the first eviction, and only then, so that a repeated drain keeps the first reading.
    pub(super) async fn note_workloads(&self, accepted: &Accepted) -> Result<(), Failure> {
        if self.machine().status.roll.workloads.is_none() {
            self.await_those_left_pending(accepted).await?;
            let found = self.engine.store().workloads_on(&self.step.machine).await?;
            self.record(Fact::Workloads(found)).await?;
        }
        Ok(())
    }

    pub(super) async fn settle(&self) -> Result<(), Failure> {
        let pending = self.await_workloads(&self.accepted().await?).await?;
        self.hand_on(pending).await
    }

    /// Those that were drained from this machine. Returns those that may stay pending.
    pub(super) async fn await_workloads(
        &self,
        accepted: &Accepted,
    ) -> Result<Vec<Workload>, Failure> {
        let own = self.machine().status.roll.workloads.clone().unwrap_or_default();
        let mut workloads = self.moved();
        workloads.retain(|moved| own.iter().any(|own| own.identity() == moved.identity()));
        self.watch_health(&workloads, accepted, Timestamp::MIN, |now| now.now).await
    }

    /// This record may be gone before those pods have a node, so the last to be drained keeps them.
    async fn hand_on(&self, pending: Vec<Workload>) -> Result<(), Failure> {
        let (mut awaited, heir) = self.engine.store().read(|now| {
            let mut old = Roll::in_pool(now, &self.pool).into_iter().flat_map(|roll| roll.old);
            let heir = old.rfind(|machine| machine.spec.state != MachineState::Standby);
            (self.awaited(now), heir.cloned())
        });
        awaited.workloads.extend(pending);
        let Some(heir) = heir.filter(|_| !awaited.workloads.is_empty()) else { return Ok(()) };
        Ok(self.record_on(&heir, Fact::Inherited(awaited)).await?)
    }

    fn awaited(&self, now: &Snapshot) -> Awaited {
        let revision = revision_for(now, &self.pool);
        let all = now.machines_of(&self.step.pool).filter_map(|m| m.status.roll.awaited.as_ref());
        let current = all.filter(|awaited| awaited.revision == revision);
        let workloads = current.flat_map(|awaited| awaited.workloads.clone()).collect();
        Awaited { workloads: Workload::best_readings(workloads), revision }
    }

    /// Else a roll without surge would go on past workloads that fail on the new machines.
    async fn await_those_left_pending(&self, accepted: &Accepted) -> Result<(), Failure> {
        let (awaited, newest) = self.engine.store().read(|now| {
            let proofs = now.machines_of(&self.step.pool).filter_map(|m| m.status.proven_at);
            (self.awaited(now), proofs.max())
        });
        let scheduled_by = newest.map_or(Timestamp::MIN, |at| TIME_TO_SCHEDULE.after(at));
        self.watch_health(&awaited.workloads, accepted, scheduled_by, |now| now.now).await.map(drop)
    }

    pub(super) async fn soak(&self) -> Result<(), Failure> {
        // Read anew each time, so that `pool promote` cuts it short.
        let ends = |now: &Snapshot| {
            let roll = now.pools.get(&self.step.pool).and_then(|pool| Roll::in_pool(now, pool));
            roll.and_then(|roll| roll.soak_ends()).unwrap_or(Timestamp::MAX)
        };
        let accepted = self.accepted().await?;
        self.watch_health(&self.moved(), &accepted, Timestamp::MIN, ends).await.map(drop)
    }

    /// All that the pool's roll has moved.
    fn moved(&self) -> Vec<Workload> {
        Workload::best_readings(self.engine.store().read(|now| {
            let noted =
                now.machines_of(&self.step.pool).filter_map(|m| m.status.roll.workloads.clone());
            noted.flatten().collect()
        }))
    }

    /// Returns once all are healthy and `ends` has come. Where pending pods are accepted, they count
    /// as healthy from `scheduled_by` on, and their workloads are returned.
    async fn watch_health(
        &self,
        workloads: &[Workload],
        accepted: &Accepted,
        scheduled_by: Timestamp,
        ends: impl Fn(&Snapshot) -> Timestamp,
    ) -> Result<Vec<Workload>, Failure> {
        let (store, patience) = (self.engine.store(), self.pool.spec.rollout.health_timeout());
        let mut ailing_since: BTreeMap<usize, Instant> = BTreeMap::new();
        loop {
            let health = store.health_of(workloads, accepted).await?;
            let short_by = |at: usize| health[at].unready().saturating_sub(workloads[at].unready);
            let short = (0..workloads.len()).filter(|&at| short_by(at) > 0);
            let (pending, ailing): (Vec<_>, Vec<_>) = short.partition(|&at| {
                short_by(at) <= health[at].pending && accepted.covers(&pending_pods(&workloads[at]))
            });
            ailing_since.retain(|at, _| ailing.contains(at));
            for &at in &ailing {
                ailing_since.entry(at).or_insert_with(Instant::now);
            }

            let overdue = ailing_since.iter().filter(|(_, since)| since.elapsed() >= patience.0);
            let findings: Vec<Finding> = overdue
                .map(|(&at, _)| {
                    let (workload, health) = (&workloads[at], health[at]);
                    let Workload { kind, namespace, name, .. } = workload;
                    let text = format!(
                        "{} of its {} replicas are Ready, {patience} after moving; see: kubectl -n \
                         {namespace} describe {} {name}",
                        health.ready,
                        health.wanted,
                        kind.to_lowercase()
                    );
                    let finding =
                        Finding::blocker(FindingKind::Unhealthy, full_name(workload), text);
                    let loss = (short_by(at) <= health.pending).then(|| pending_pods(workload));
                    Finding { loss, ..finding }.offering_its_loss()
                })
                .collect();
            if !findings.is_empty() {
                return Err(self.unhealthy(findings));
            }

            let (now, end) = store.read(|now| (now.now, ends(now)));
            if !ailing.is_empty() {
                let names: Vec<String> =
                    ailing.iter().map(|&at| full_name(&workloads[at])).collect();
                self.progress(&format!("waiting for {} to be Ready", names::some_of(&names, 3)));
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            } else if !pending.is_empty() && now < scheduled_by {
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            } else if now >= end {
                return Ok(pending.into_iter().map(|at| workloads[at].clone()).collect());
            } else {
                self.progress(&format!("soaking until {}", end.strftime("%F %T UTC")));
                let moved = store.wait_for(|now| (ends(now) != end).then_some(()));
                let pause = Interval::between(now, end).0.min(LOOK_IN_SOAK_EVERY);
                _ = tokio::time::timeout(pause, moved).await;
            }
        }
    }

    fn unhealthy(&self, findings: Vec<Finding>) -> Failure {
        let names: Vec<&str> = findings.iter().map(|finding| finding.object.as_str()).collect();
        let machine = self.machine();
        let is_patched = machine.is_in_maintenance() && machine.next_kubelet().is_none();
        let way_back = match self.pool.hold().is_some() || is_patched {
            false => format!("; to go back, run: poolkeeper pool rollback {}", self.step.pool),
            true => String::new(),
        };
        let so = if machine.is_in_maintenance() {
            "no other node is drained"
        } else {
            "this machine is kept"
        };
        let message =
            format!("{} did not stay healthy, so {so}{way_back}", names::some_of(&names, 3));
        Failure { findings, ..Failure::blocked(message) }
    }

    pub(super) async fn reject(&self) -> Result<(), Failure> {
        let store = self.engine.store();
        let hold = store.read(|now| Roll::in_pool(now, &self.pool).map(|roll| roll.rejection()));
        let hold = hold.unwrap_or(Err("its roll is over")).map_err(Failure::refused)?;
        store.update(&*self.pool, |pool| pool.spec.roll.hold = Some(hold.clone())).await?;
        Ok(())
    }
}

fn pending_pods(workload: &Workload) -> Loss {
    LossKind::AllowPendingPods.of(format!("{} {}", workload.kind, full_name(workload)))
}

fn full_name(workload: &Workload) -> String {
    format!("{}/{}", workload.namespace, workload.name)
}
