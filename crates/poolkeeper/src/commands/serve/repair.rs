//! Auto-repair: a node that stays unready is rejoined, and else replaced.

use std::collections::HashMap;
use std::time::Duration;

use poolkeeper_cluster::is_in_hand;
use poolkeeper_model::{NodePool, PoolApproval, Run, Snapshot};
use poolkeeper_planner::Roll;
use poolkeeper_planner::triage::{Triage, triage};
use tokio::time::{Instant, sleep};

use super::desk::{Decision, Desk, first_blocker};
use crate::change::{Plan, intents};
use crate::commands::node::rejoin::Rejoin;
use crate::error::{Error, Exit, Result};

const CALLER: &str = Run::AUTO_REPAIR;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For each pool, in an hour.
const MOST_REPLACEMENTS: usize = 3;

pub async fn run(desk: &Desk) {
    // By our own clock: after an outage or a change of leader, every node gets its full time again.
    let mut unready_since: HashMap<String, Instant> = HashMap::new();
    loop {
        sleep(LOOK_EVERY).await;
        let (cases, now) = (desk.store().read(triage), Instant::now());
        let repairable =
            cases.iter().filter(|case| case.halt.is_none()).flat_map(|case| &case.unready);
        let since = |node: &String| unready_since.get(node).copied().unwrap_or(now);
        unready_since = repairable.map(|node| (node.clone(), since(node))).collect();

        for Triage { pool: name, unready, halt } in cases {
            if let Some(halt) = halt {
                let message = format!("{halt}, so none is repaired; see: poolkeeper doctor");
                desk.announce(CALLER, &name, Decision::Refrained("RepairHalted"), message).await;
                continue;
            }
            let pool = desk.store().read(|snapshot| {
                let pool = snapshot.pools.get(&name).filter(|pool| is_free(snapshot, pool));
                pool.cloned()
            });
            let Some(pool) = pool else { continue };
            let is_due = |node: &&String| now - unready_since[*node] >= pool.repair_after().0;
            if let Some(node) =
                unready.iter().filter(is_due).min_by_key(|node| unready_since[*node])
            {
                if let Err(error) = repair(desk, &pool, node).await {
                    let message = format!("cannot repair {node}: {}", error.text());
                    desk.announce(CALLER, &name, Decision::Refrained("NotRepaired"), message).await;
                }
                unready_since.insert(node.clone(), Instant::now());
                // That may have taken long, so the others are judged afresh.
                break;
            }
        }
    }
}

/// One repair at a time, and none that would carry on a roll.
fn is_free(snapshot: &Snapshot, pool: &NodePool) -> bool {
    !is_in_hand(snapshot, pool.name()) && Roll::in_pool(snapshot, pool).is_none()
}

/// What auto-repair has lately been approved to do in the pool.
fn lately<'a>(snapshot: &'a Snapshot, pool: &'a str) -> impl Iterator<Item = &'a PoolApproval> {
    let recent = snapshot.runs.values().filter(|run| run.is_recent_repair(snapshot.now));
    recent.filter_map(move |run| run.spec.approval.pools.get(pool))
}

/// Examining a host takes time, in which the node may have come back, or others gone too.
fn check_still_due(desk: &Desk, pool: &NodePool, node: &str) -> Result<()> {
    let is_due = desk.store().read(|snapshot| {
        let has_it =
            |case: &Triage| case.halt.is_none() && case.unready.iter().any(|it| it == node);
        is_free(snapshot, pool) && triage(snapshot).iter().any(has_it)
    });
    is_due.then_some(()).ok_or_else(|| Error::blocked("the pool changed while it was looked at"))
}

async fn repair(desk: &Desk, pool: &NodePool, node: &str) -> Result<()> {
    let (name, unready) =
        (pool.name(), format!("{node} has been unready for {}", pool.repair_after()));
    let (reason, message) = match rejoin(desk, pool, node).await? {
        Rejoined::InRun(run) => {
            ("Rejoining", format!("{unready}, and is being rejoined (run {run})"))
        }
        Rejoined::Hopeless(cause) => {
            let run = replace(desk, pool, node).await?;
            let cause = cause.lines().next().unwrap_or_default();
            (
                "Replacing",
                format!(
                    "{unready}, and is being replaced (run {run}), as it cannot be rejoined: {cause}"
                ),
            )
        }
    };
    desk.announce(CALLER, name, Decision::Acted(reason), message).await;
    Ok(())
}

enum Rejoined {
    InRun(String),
    /// With why. Any other trouble is no reason to give up a machine.
    Hopeless(String),
}

async fn rejoin(desk: &Desk, pool: &NodePool, node: &str) -> Result<Rejoined> {
    let mut session = desk.session().await?;
    if lately(&session.snapshot, pool.name()).any(|part| part.only.as_deref() == Some(node)) {
        return Ok(Rejoined::Hopeless("that was tried within the hour".into()));
    }
    let intent = match Rejoin::plain_intent(&mut session, node).await {
        Err(error) if error.exit() == Exit::Blocked => return Ok(Rejoined::Hopeless(error.text())),
        Ok(intent) if intent.rejoin.is_none() => {
            return Ok(Rejoined::Hopeless("no repair was found for it".into()));
        }
        other => other?,
    };
    let plan = Plan::make(&mut session, &intent).await?;
    if let Some(blocker) = first_blocker(&plan.findings) {
        return Err(Error::blocked(blocker.in_words()));
    }
    check_still_due(desk, pool, node)?;
    let run = desk.begin((&session, &intent, &plan), CALLER, format!("node rejoin {node}")).await?;
    Ok(Rejoined::InRun(run.metadata.name))
}

async fn replace(desk: &Desk, pool: &NodePool, node: &str) -> Result<String> {
    let mut session = desk.session().await?;
    if lately(&session.snapshot, pool.name()).filter(|part| part.only.is_none()).count()
        >= MOST_REPLACEMENTS
    {
        return Err(Error::blocked(format!(
            "{MOST_REPLACEMENTS} of the pool's nodes were replaced within the hour; see: poolkeeper doctor"
        )));
    }
    let intent = intents::replace(&mut session, node).await?;
    let plan = Plan::make(&mut session, &intent).await?;
    let mut going = plan.approval.pools.values().flat_map(|part| part.remove.keys());
    if let Some(blocker) = first_blocker(&plan.findings) {
        return Err(Error::blocked(blocker.in_words()));
    } else if let Some(other) = going.find(|name| *name != node) {
        return Err(Error::blocked(format!(
            "{other} is to be removed first; run: poolkeeper apply --pool {}",
            pool.name()
        )));
    } else if plan.approval.pools.values().any(|part| part.create > 1) {
        return Err(Error::blocked(format!(
            "the pool is to be grown first; run: poolkeeper apply --pool {}",
            pool.name()
        )));
    }
    check_still_due(desk, pool, node)?;
    let run =
        desk.begin((&session, &intent, &plan), CALLER, format!("node replace {node}")).await?;
    Ok(run.metadata.name)
}
