//! Acts on pools whose records ask for something that no run is doing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use poolkeeper_cluster::{Store, is_in_hand, is_live, last_word, was_stopped};
use poolkeeper_model::{
    Action, Finding, FindingKind, Interval, Machine, NodePool, Run, RunPhase, Snapshot,
};
use poolkeeper_planner::{Scope, plan, pool_statuses};
use tokio::time::{Instant, sleep, sleep_until};

use super::desk::{Decision, Desk, first_blocker};
use crate::change::{Intent, Plan, pools};
use crate::error::Result;

const CALLER: &str = "controller";
/// Lets the watches of the several kinds catch up with one another.
const GATHER: Duration = Duration::from_millis(200);
const LOOK_EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LAST_RETRY: Duration = Duration::from_mins(10);
/// Leaves whoever asked the time to see that it failed.
const AFTER_FAILURE: Interval = Interval::seconds(60);

/// The tries at one generation of a pool.
struct Attempts {
    of: (String, i64),
    pause: Duration,
    next: Instant,
    /// Why the last one began no run.
    hold: Option<Finding>,
}

fn identity(pool: &NodePool) -> (String, i64) {
    (pool.metadata.uid.clone(), pool.metadata.generation)
}

pub async fn run(desk: &Desk) {
    let (store, mut attempts) = (desk.store(), HashMap::<String, Attempts>::new());
    let (mut changes, mut planning) = (store.changes(), FuturesUnordered::new());
    let mut busy: HashSet<String> = HashSet::new();
    loop {
        changes.mark_unchanged();
        write_down_sizes(store).await;
        let (began, mut snapshot) = (Instant::now(), store.copy());
        let next = plan(&snapshot);
        let steps = next.steps.iter().map(|step| &step.pool);
        let unsettled: HashSet<&String> =
            steps.chain(next.waits.iter().map(|wait| &wait.pool)).chain(&next.emptied).collect();
        attempts.retain(|name, tried| {
            snapshot.pools.get(name).is_some_and(|pool| identity(pool) == tried.of)
                && (unsettled.contains(name) || is_in_hand(&snapshot, name))
        });

        let mut held = BTreeMap::new();
        for (name, pool) in snapshot.pools.iter().filter(|(name, _)| unsettled.contains(name)) {
            let fresh =
                Attempts { of: identity(pool), pause: FIRST_RETRY, next: began, hold: None };
            let tried = attempts.entry(name.clone()).or_insert(fresh);
            if is_in_hand(&snapshot, name) {
                tried.hold = None;
            } else if let Some(hold) = after_last_run(&snapshot, pool) {
                tried.hold = Some(hold);
            } else if tried.next <= began && busy.insert(name.clone()) {
                (tried.next, tried.pause) = (began + tried.pause, LAST_RETRY.min(tried.pause * 2));
                let (name, of) = (name.clone(), tried.of.clone());
                planning.push(async move { (reconcile(desk, &name).await, name, of) });
            }
            held.extend(tried.hold.clone().map(|hold| (name.clone(), hold)));
        }
        snapshot.held = held;
        let (statuses, took) = (pool_statuses(&snapshot, &next), began.elapsed());
        drop(snapshot);

        let pause = async {
            if let Err(error) = desk.engine.write_idle_statuses(statuses).await {
                tracing::warn!(cause = %error, "cannot write a pool's status");
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(began + LOOK_EVERY) => {}
            }
            sleep(GATHER + took * 10).await;
        };
        tokio::select! {
            () = pause => {}
            Some((outcome, name, of)) = planning.next() => {
                busy.remove(&name);
                if let Some(tried) = attempts.get_mut(&name).filter(|tried| tried.of == of) {
                    let failed = |text| Some(Finding::blocker(FindingKind::StepFailed, &name, text));
                    tried.hold = outcome.unwrap_or_else(|error| failed(error.text()));
                }
            }
        }
    }
}

/// A pool that states no size is rolled at the one that it has, as a command would do it.
async fn write_down_sizes(store: &Store) {
    let sized: Vec<(Arc<NodePool>, NodePool)> = store.read(|snapshot| {
        let pools = snapshot.pools.values();
        pools
            .filter_map(|pool| Some((pool.clone(), pools::sized_for_roll(snapshot, pool)?)))
            .collect()
    });
    for (old, new) in sized {
        match store.cluster().replace(&*old, &new).await {
            Ok(written) => store.saw(&written),
            Err(error) => {
                tracing::warn!(pool = old.name(), cause = %error, "cannot write down its size")
            }
        }
    }
}

fn awaiting(pool: &NodePool, why: &str) -> Finding {
    let text = format!(
        "{why}; to approve it, use the dashboard or run: poolkeeper apply --pool {}",
        pool.name()
    );
    Finding::blocker(FindingKind::AwaitingApproval, pool.name(), text)
}

/// What a person has stopped stays stopped, and what has just failed is not tried again at once.
fn after_last_run(snapshot: &Snapshot, pool: &NodePool) -> Option<Finding> {
    let run = last_word(snapshot, pool)?;
    if was_stopped(run, snapshot.now) {
        return Some(awaiting(
            pool,
            &format!("run {} was stopped, and left work undone", run.name()),
        ));
    }
    let is_recent = snapshot.now < AFTER_FAILURE.after(run.status.finished_at?);
    first_blocker(&run.status.findings).filter(|_| is_recent).cloned()
}

/// Why writing the record is not consent enough.
fn needs_approval(snapshot: &Snapshot, pool: &NodePool, plan: &Plan) -> Option<&'static str> {
    let has = |action| plan.steps.iter().any(|step| step.action == action);
    let takes_nodes = has(Action::Drain) || has(Action::Unjoin) || has(Action::Destroy);
    let is_old = |machine| pool.is_old(machine, snapshot.node_of(machine));
    let runs = snapshot.runs_for(pool);
    let mut standing = runs.iter().take_while(|run| !was_stopped(run, snapshot.now));
    let since = runs.last().map(|first| first.spec.started_at.as_second());
    let has_come_since = |it: &Machine| {
        let recorded = it.metadata.creation_timestamp.map(|time| time.as_second());
        it.spec.external && since.is_some() && recorded >= since
    };
    if standing.any(|run| run.spec.served && run.spec.approval.includes(&plan.approval)) {
        None
    } else if takes_nodes
        && (has(Action::Import) || snapshot.machines_of(pool.name()).any(has_come_since))
    {
        // A kubelet may give itself the pool's label, so that is nobody's word.
        Some("a Node has come into the pool, and another would have to go")
    } else if pool.spec.rollout.automatic {
        None
    } else if pool.spec.role.holds_quorum() && (takes_nodes || has(Action::Join)) {
        Some("the change adds or removes a control-plane or etcd host")
    } else {
        let replaces = takes_nodes && snapshot.machines_of(pool.name()).any(is_old);
        (replaces && pool.wanted_size(1) > 0).then_some("the change replaces machines")
    }
}

/// Begins a run, or says why not.
async fn reconcile(desk: &Desk, name: &str) -> Result<Option<Finding>> {
    let (mut session, intent) = (desk.session().await?, Intent::new(Scope::pool(name)));
    let plan = Plan::make(&mut session, &intent).await?;
    let Some(pool) = session.snapshot.pools.get(name) else { return Ok(None) };
    // A command writes its Run before its intent, but the watches may bring them in either order.
    let (runs, now) = (session.cluster.records::<Run>().await?, session.cluster.now());
    let is_news = |run: &Run| {
        is_live(run, now)
            || session
                .snapshot
                .runs
                .get(run.name())
                .is_none_or(|known| known.is_open() != run.is_open())
    };
    if runs.iter().any(|run| run.spec.approval.pools.contains_key(name) && is_news(run)) {
        return Ok(None);
    }

    if let Some(hold) = after_last_run(&session.snapshot, pool) {
        return Ok(Some(hold));
    } else if let Some(blocker) = first_blocker(&plan.findings) {
        desk.announce(CALLER, name, Decision::Refrained("Blocked"), blocker.in_words()).await;
        return Ok(Some(blocker.clone()));
    } else if let Some(why) = needs_approval(&session.snapshot, pool, &plan) {
        let hold = awaiting(pool, why);
        desk.announce(CALLER, name, Decision::Refrained("AwaitingApproval"), hold.message.clone())
            .await;
        return Ok(Some(hold));
    } else if plan.has_work() {
        let command = format!("apply, for generation {} of pool {name}", pool.metadata.generation);
        desk.begin((&session, &intent, &plan), CALLER, command).await?;
    }
    Ok(None)
}

/// Logs each run as it begins and ends, whoever began it.
pub async fn log_runs(store: &Store) {
    let phases = |snapshot: &Snapshot| -> HashMap<String, RunPhase> {
        snapshot.runs.iter().map(|(name, run)| (name.clone(), run.status.phase)).collect()
    };
    let (mut known, mut changes) = (store.read(phases), store.changes());
    while changes.changed().await.is_ok() {
        let (runs, now) = store.read(|snapshot| (snapshot.runs.clone(), phases(snapshot)));
        for (run, Run { spec, status, .. }) in runs.iter().map(|(name, run)| (name, &**run)) {
            if status.phase != RunPhase::Pending && known.get(run) != Some(&status.phase) {
                let cause = first_blocker(&status.findings).map(Finding::in_words);
                let (phase, caller) = (status.phase.to_string(), &spec.caller);
                match cause {
                    Some(cause) => tracing::warn!(run, phase, caller, cause, "{}", spec.command),
                    None => tracing::info!(run, phase, caller, "{}", spec.command),
                }
            }
        }
        known = now;
        sleep(GATHER).await;
    }
}
