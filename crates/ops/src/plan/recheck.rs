//! Makes sure that a plan still holds when it is about to begin.

use std::collections::BTreeSet;
use std::time::Duration;

use poolkeeper_cluster::is_live;
use poolkeeper_model::{Finding, NodePool, Run, RunPhase, RunSpec, Snapshot};
use tokio::time::{Instant, sleep};

use super::{Plan, forecast, gathered};
use crate::{Error, Result, Session};

/// Longer than a command that was killed while it wrote its intent counts as alive.
const PATIENCE: Duration = Duration::from_secs(30);

fn takes_nodes(spec: &RunSpec) -> bool {
    spec.approval.pools.values().any(|part| part.takes_nodes())
}

/// The runs whose intent is all in the Snapshot, so that a forecast from it has counted them.
pub(super) fn counted_runs(snapshot: &Snapshot) -> BTreeSet<String> {
    let is_in = |run: &Run| {
        let is_current = |pool: &NodePool| {
            let written = run.status.generations.get(&pool.metadata.uid);
            written.is_none_or(|generation| *generation <= pool.metadata.generation)
        };
        run.status.phase == RunPhase::Running
            && is_live(run, snapshot.now)
            && snapshot.pools.values().all(|pool| is_current(pool))
    };
    snapshot.runs.values().filter(|run| is_in(run)).map(|run| run.name().to_owned()).collect()
}

fn changed(what: &str) -> Error {
    Error::blocked(format!(
        "{what}; nothing was changed; to see the new plan, run the command again"
    ))
}

impl Plan {
    pub(crate) async fn confirm_quorum(&self, session: &Session) -> Result<()> {
        self.quorum.confirm(session, &self.approval).await
    }

    /// For a plan that has waited for an answer, which may have taken long.
    pub async fn confirm(&mut self, session: &Session) -> Result<()> {
        // First, since without a quorum nothing else can be read.
        self.confirm_quorum(session).await?;
        self.counted_runs = self.recheck(session).await?;
        Ok(())
    }

    /// Holds the plan against the cluster as it is now, with only the losses that it has named.
    /// Returns the runs that it has counted.
    async fn recheck(&self, session: &Session) -> Result<BTreeSet<String>> {
        let (cluster, shown) = (&session.cluster, &session.snapshot);
        let now = Snapshot { site: shown.site.clone(), ..cluster.snapshot().await? };
        let target = |snapshot: &Snapshot, pool: &String| {
            let pool = snapshot.pools.get(pool)?;
            Some((pool.asked(), pool.hold().is_some(), pool.spec.provider.clone()))
        };
        let mut pools = self.approval.pools.keys();
        if let Some(pool) = pools.find(|pool| target(shown, pool) != target(&now, pool)) {
            return Err(changed(&format!(
                "the pool {pool} was changed or deleted by someone else meanwhile"
            )));
        }

        let mut courses = self.courses.clone();
        courses.retain(|course| self.approval.pools.contains_key(&course.pool));
        if courses.iter().any(|course| !course.departures.is_empty()) {
            let remembered = cluster.standing_losses().await?;
            for course in &mut courses {
                let (part, accepted) = (&self.approval.pools[&course.pool], &mut course.accepted);
                accepted.named = remembered.union(&part.accepted).cloned().collect();
                let of_pool = self.acceptances.pools.get(&course.pool);
                accepted.kinds = of_pool.map(|own| own.fields).unwrap_or_default();
                accepted.kinds.wait_for_budgets |= self.approval.losses.wait_for_budgets;
            }
        }
        let reports = forecast::preflight(cluster, &now, &self.approval, &courses).await;
        let blockers: Vec<Finding> =
            reports.into_iter().map(|report| report.finding).filter(Finding::is_blocker).collect();
        if blockers.is_empty() {
            return Ok(counted_runs(&now));
        }
        let mut error = changed("the forecast is no longer the one that was approved");
        for Finding { kind, object, message, .. } in gathered(&blockers) {
            error.messages.push(format!("blocker ({kind}) {object}: {message}"));
        }
        Err(error)
    }

    /// Opens the run, once no other that takes nodes has begun without the forecast counting it. Each
    /// writes its own run before it looks for the other's, so of two at once at least one steps back.
    pub(crate) async fn open_run(&self, session: &Session, spec: RunSpec) -> Result<Run> {
        let (cluster, began) = (&session.cluster, Instant::now());
        let mut counted = self.counted_runs.clone();
        loop {
            let run =
                cluster.open_run(RunSpec { started_at: cluster.now(), ..spec.clone() }).await?;
            if !takes_nodes(&spec) {
                return Ok(run);
            }
            let is_rival = |other: &Run| {
                other.name() != run.name()
                    && is_live(other, cluster.now())
                    && takes_nodes(&other.spec)
                    && !counted.contains(other.name())
            };
            let Some(rival) = cluster.records::<Run>().await?.into_iter().find(is_rival) else {
                return Ok(run);
            };
            cluster.remove(&run).await?;
            if began.elapsed() > PATIENCE {
                return Err(changed(&format!(
                    "run {} is starting at the same time, and drains nodes too",
                    rival.name()
                )));
            }
            // A random pause, so that two runs which have both stepped back do not collide again.
            sleep(Duration::from_millis(rand::random_range(50..500))).await;
            counted = self.recheck(session).await?;
        }
    }
}
