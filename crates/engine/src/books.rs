//! The leader's writes that are about pools and runs, not about one machine.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use poolkeeper_cluster::{
    Error, Subject, TokenUse, is_in_hand, is_taken_over, last_word, was_stopped,
};
use poolkeeper_model::{Action, Interval, NodePool, PoolStatus, Run, RunPhase, keys};
use poolkeeper_planner::Verdict;
use tokio::time::timeout;

use crate::Engine;

/// Leaves a parting engine the time to free the Lease.
const SURGE_SWEEP: Duration = Duration::from_secs(4);

impl Engine {
    /// Writes the logs, and the status of each pool that a run is working on.
    pub(crate) async fn keep_books(
        &self,
        statuses: BTreeMap<String, PoolStatus>,
    ) -> Result<(), Error> {
        let changed: Vec<_> = self.store().read(|snapshot| {
            let in_hand =
                |pool| snapshot.acting_runs().any(|run| run.spec.approval.pools.contains_key(pool));
            let pools = snapshot.pools.iter().filter(|(name, _)| in_hand(*name));
            let pairs = pools.filter_map(|(name, pool)| Some((pool.clone(), statuses.get(name)?)));
            pairs.filter(|(pool, status)| pool.status != **status).collect()
        });
        for (pool, status) in changed {
            self.store().saw(&self.cluster().set_pool_status(&pool, status).await?);
        }
        self.0.journal.flush().await
    }

    /// Writes the status of each pool that no run is working on.
    pub async fn keep_idle_books(
        &self,
        statuses: BTreeMap<String, PoolStatus>,
    ) -> Result<(), Error> {
        for (name, status) in statuses {
            let pool = self.store().read(|snapshot| {
                let is_outdated = |pool: &&Arc<NodePool>| {
                    pool.status != status && pool.metadata.generation == status.observed_generation
                };
                let pool = snapshot.pools.get(&name).filter(is_outdated).cloned();
                pool.filter(|_| !is_in_hand(snapshot, &name))
            });
            if let Some(pool) = pool {
                self.store().saw(&self.cluster().set_pool_status(&pool, &status).await?);
            }
        }
        Ok(())
    }

    pub(crate) async fn delete_pools(&self, names: &[String]) -> Result<(), Error> {
        for name in names {
            if let Some(pool) = self.store().read(|snapshot| snapshot.pools.get(name).cloned()) {
                self.store().remove(&*pool).await?;
            }
        }
        Ok(())
    }

    /// Ends a run, and the abandoned ones whose work it has taken over.
    pub(crate) async fn conclude(&self, verdict: &Verdict) -> Result<(), Error> {
        let (store, cluster) = (self.store(), self.cluster());
        self.0.journal.flush().await?;
        let (runs, pools) = store.read(|snapshot| (snapshot.runs.clone(), snapshot.pools.clone()));
        let Some(run) = runs.get(&verdict.run) else { return Ok(()) };
        let approval = &run.spec.approval;

        let taken_over = |old: &&Run| {
            old.name() != run.name() && store.read(|now| is_taken_over(now, old, approval))
        };
        for old in runs.values().map(AsRef::as_ref).filter(taken_over) {
            store.saw(&cluster.close_run(old, RunPhase::Interrupted, &[]).await?);
        }
        // The server remembers by these what it must not do.
        let binding: HashSet<String> = store.read(|snapshot| {
            let last = snapshot.pools.values().filter_map(|pool| last_word(snapshot, pool));
            last.filter(|run| was_stopped(run, snapshot.now)).map(|run| run.name().into()).collect()
        });
        let is_spent =
            |run: &&Run| !binding.contains(run.name()) && !run.is_recent_repair(cluster.now());
        cluster.prune_runs(runs.values().map(AsRef::as_ref).filter(is_spent).collect()).await?;

        let (reason, warning) =
            (format!("Run{}", verdict.phase), verdict.phase != RunPhase::Succeeded);
        let message = format!("{}: {} (run {})", run.spec.caller, run.spec.command, run.name());
        let subjects = approval.pools.keys().filter_map(|pool| pools.get(pool));
        let events =
            subjects.map(|pool| cluster.publish(Subject::of(&**pool), warning, &reason, &message));
        futures::future::join_all(events).await;
        store.saw(&cluster.close_run(run, verdict.phase, &verdict.findings).await?);
        Ok(())
    }

    /// Takes back the second replicas of drains that were cut short, ours or a dead engine's. No
    /// drain may be in flight.
    pub(crate) async fn sweep_surges(&self, run: &str) {
        let cause = match timeout(SURGE_SWEEP, self.cluster().end_surges(None)).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "that took too long".into(),
        };
        // Those who never asked for a surge need not be allowed to list Deployments.
        let asks = |pool: &Arc<NodePool>| pool.spec.drain.surge_single_replicas;
        if self.store().read(|snapshot| snapshot.pools.values().any(asks)) {
            let text = format!(
                "cannot make sure that no Deployment has kept a second replica: {cause}; see: \
                 kubectl get deployments -A -l {}",
                keys::SURGED_FOR
            );
            self.0.journal.tell(run, text);
        }
    }

    /// Revokes the tokens that a dead engine left, but for those that a boot or a playbook will need.
    pub(crate) async fn sweep_tickets(&self) -> Result<(), Error> {
        let awaited: HashSet<String> = self.store().read(|snapshot| {
            let booting =
                snapshot.machines.values().filter(|m| m.status.has_user_data && !m.status.joined);
            let handles = snapshot.machines.values().filter_map(|m| m.status.handle.clone());
            let joining = snapshot.machines.values().filter(|m| {
                m.spec.role.holds_quorum()
                    && m.status.work.as_ref().is_some_and(|it| it.action == Action::Join)
            });
            let handles = handles.chain(joining.map(|m| m.spec.uid.clone()));
            let running = handles.map(|handle| TokenUse::Work(handle, Interval::default()).label());
            booting.filter(|m| !m.is_leaving()).map(|m| m.spec.uid.clone()).chain(running).collect()
        });
        self.cluster().sweep_tickets(|uid| awaited.contains(uid)).await
    }
}
