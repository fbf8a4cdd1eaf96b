//! Auto-repair: a node that stays unready is rejoined, and else replaced.

use std::collections::HashMap;
use std::time::Duration;

use poolkeeper_model::{NodePool, PoolApproval, Run, Snapshot};
use poolkeeper_planner::triage::{Triage, triage};
use tokio::time::{Instant, sleep};

use super::{Decision, Service, asked_by, is_free};
use crate::approval::{Approver, admit};
use crate::{Change, Error, ErrorKind, Plan, Result, rejoin};

const CALLER: &str = Run::AUTO_REPAIR;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For each pool, in an hour.
const MOST_REPLACEMENTS: usize = 3;

pub async fn run(service: &Service) {
    // By our own clock: after an outage or a change of leader, every node gets its full time again.
    let mut unready_since: HashMap<String, Instant> = HashMap::new();
    loop {
        sleep(LOOK_EVERY).await;
        let (cases, now) = (service.store().read(triage), Instant::now());
        let repairable =
            cases.iter().filter(|case| case.halt.is_none()).flat_map(|case| &case.unready);
        let since = |node: &String| unready_since.get(node).copied().unwrap_or(now);
        unready_since = repairable.map(|node| (node.clone(), since(node))).collect();

        for Triage { pool: name, unready, halt } in cases {
            if let Some(halt) = halt {
                let message = format!("{halt}, so none is repaired; see: poolkeeper doctor");
                service.announce(CALLER, &name, Decision::Refrained("RepairHalted"), message).await;
                continue;
            }
            // One repair at a time, and none that would carry on a roll.
            let pool = service.store().read(|snapshot| {
                snapshot.pools.get(&name).filter(|pool| is_free(snapshot, pool)).cloned()
            });
            let Some(pool) = pool else { continue };
            let is_due = |node: &&String| now - unready_since[*node] >= pool.repair_after().0;
            let longest = unready.iter().filter(is_due).min_by_key(|node| unready_since[*node]);
            let Some(node) = longest else { continue };
            if let Err(error) = repair(service, &pool, node).await {
                let message = format!("cannot repair {node}: {error}");
                service.announce(CALLER, &name, Decision::Refrained("NotRepaired"), message).await;
            }
            unready_since.insert(node.clone(), Instant::now());
            // That may have taken long, so the others are judged afresh.
            break;
        }
    }
}

/// What auto-repair has lately been approved to do in the pool.
fn lately<'a>(snapshot: &'a Snapshot, pool: &'a str) -> impl Iterator<Item = &'a PoolApproval> {
    let recent = snapshot.runs.values().filter(|run| run.is_recent_repair(snapshot.now));
    recent.filter_map(move |run| run.spec.approval.pools.get(pool))
}

/// Examining a host takes time, in which the node may have come back, or others gone too.
fn check_still_due(service: &Service, pool: &NodePool, node: &str) -> Result<()> {
    let is_due = service.store().read(|snapshot| {
        let has_it =
            |case: &Triage| case.halt.is_none() && case.unready.iter().any(|name| name == node);
        is_free(snapshot, pool) && triage(snapshot).iter().any(has_it)
    });
    is_due
        .then_some(())
        .ok_or_else(|| Error::blocked("the pool changed while the host was being examined"))
}

async fn repair(service: &Service, pool: &NodePool, node: &str) -> Result<()> {
    let unready = format!("{node} has been unready for {}", pool.repair_after());
    let (reason, message) = match rejoin(service, pool, node).await? {
        Rejoined::InRun(run) => {
            ("Rejoining", format!("{unready}, and is being rejoined (run {run})"))
        }
        Rejoined::Hopeless(cause) => {
            let run = replace(service, pool, node).await?;
            let cause = cause.lines().next().unwrap_or_default();
            let why = format!("as it cannot be rejoined: {cause}");
            ("Replacing", format!("{unready}, and is being replaced (run {run}), {why}"))
        }
    };
    service.announce(CALLER, pool.name(), Decision::Acted(reason), message).await;
    Ok(())
}

enum Rejoined {
    InRun(String),
    /// It cannot be rejoined, for this reason. Any other error is no reason to replace the machine.
    Hopeless(String),
}

async fn rejoin(service: &Service, pool: &NodePool, node: &str) -> Result<Rejoined> {
    let mut session = service.session().await?;
    if lately(&session.snapshot, pool.name()).any(|part| part.only.as_deref() == Some(node)) {
        return Ok(Rejoined::Hopeless("that was tried within the hour".into()));
    }
    let change = Change::Rejoin(rejoin::Request { node: node.to_owned(), ..Default::default() });
    let intent = match change.intent(&mut session).await {
        Err(error) if error.kind == ErrorKind::Blocked => {
            return Ok(Rejoined::Hopeless(error.to_string()));
        }
        Ok(intent) if intent.rejoin.is_none() => {
            return Ok(Rejoined::Hopeless("no repair was found for it".into()));
        }
        other => other?,
    };
    let mut plan = Plan::make(&mut session, &intent).await?;
    let admitted = admit(&mut plan, Approver::AutoRejoin, &session.snapshot)?;
    check_still_due(service, pool, node)?;
    let asked = asked_by(CALLER, change.to_string());
    Ok(Rejoined::InRun(service.begin(&session, &intent, admitted, asked).await?.metadata.name))
}

async fn replace(service: &Service, pool: &NodePool, node: &str) -> Result<String> {
    let mut session = service.session().await?;
    let replacements = lately(&session.snapshot, pool.name()).filter(|part| part.only.is_none());
    if replacements.count() >= MOST_REPLACEMENTS {
        return Err(Error::blocked(format!(
            "{MOST_REPLACEMENTS} of the pool's nodes were replaced within the hour; see: poolkeeper doctor"
        )));
    }
    let change = Change::Replace { node: node.to_owned() };
    let intent = change.intent(&mut session).await?;
    let mut plan = Plan::make(&mut session, &intent).await?;
    let approver = Approver::AutoReplace { pool: pool.name(), node };
    let admitted = admit(&mut plan, approver, &session.snapshot)?;
    check_still_due(service, pool, node)?;
    let asked = asked_by(CALLER, change.to_string());
    Ok(service.begin(&session, &intent, admitted, asked).await?.metadata.name)
}

#[cfg(test)]
mod tests {
    use poolkeeper_model::RunPhase;

    use super::*;
    use crate::testing::World;

    #[test]
    fn no_repair_begins_beside_a_run_or_a_roll() {
        let (mut busy, mut rolling) = (World::new(), World::new());
        assert!(is_free(&busy.0, busy.web()));
        busy.add_run("dashboard", RunPhase::Running);
        rolling.ask_for_a_roll();
        assert!(!is_free(&busy.0, busy.web()) && !is_free(&rolling.0, rolling.web()));
    }

    #[test]
    fn its_own_runs_count_against_it_for_an_hour() {
        let mut world = World::new();
        world.add_run("dashboard", RunPhase::Succeeded);
        world.add_run(CALLER, RunPhase::Succeeded);
        assert_eq!(lately(&world.0, "web").count(), 1);
        world.wait(3600);
        assert_eq!(lately(&world.0, "web").count(), 0);
    }
}
