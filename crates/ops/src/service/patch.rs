//! Patches and reboots the pools that opt in, once in each of their windows and one pool at a time.

use std::time::Duration;

use jiff::Timestamp;
use poolkeeper_cluster::is_live;
use poolkeeper_model::{Lifecycle, Machine, Maintenance, NodePool, Run, RunSpec, Snapshot};
use tokio::time::sleep;

use super::{Decision, Service, asked_by, is_free};
use crate::approval::{Approver, admit};
use crate::{Change, Error, Plan, Result, Targets};

const CALLER: &str = "maintenance window";
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// After a plan that could not begin.
const TRY_AGAIN_AFTER: Duration = Duration::from_mins(5);

pub async fn run(service: &Service) {
    let mut refused: Vec<(String, i64, tokio::time::Instant)> = Vec::new();
    loop {
        sleep(LOOK_EVERY).await;
        refused.retain(|(.., at)| at.elapsed() < TRY_AGAIN_AFTER);
        let next = service.store().read(|snapshot| {
            let is_refused = |pool: &NodePool| {
                refused.iter().any(|(name, generation, _)| {
                    name == pool.name() && *generation == pool.metadata.generation
                })
            };
            let mut pools = snapshot.pools.values().filter(|pool| !is_refused(pool));
            pools.find_map(|pool| Some((pool.clone(), due(snapshot, pool)?)))
        });
        let Some((pool, (asked, opened))) = next else { continue };
        let (decision, message) = match begin(service, pool.name(), asked, opened).await {
            Ok(run) => (
                Decision::Acted("Patching"),
                format!("its window is open, so its hosts are being patched (run {run})"),
            ),
            Err(error) => {
                refused.push((
                    pool.name().to_owned(),
                    pool.metadata.generation,
                    tokio::time::Instant::now(),
                ));
                (Decision::Refrained("NotPatched"), format!("cannot patch its hosts: {error}"))
            }
        };
        service.announce(CALLER, pool.name(), decision, message).await;
    }
}

/// What is to be done now, and when its window opened. A run that has failed waits for the next.
fn due(snapshot: &Snapshot, pool: &NodePool) -> Option<(Maintenance, Timestamp)> {
    let asked = pool.spec.maintenance.work()?;
    let opened = pool.spec.maintenance.open_since(snapshot.now)?;
    let is_in_the_way = |run: &Run| {
        let was_for_this =
            run.spec.started_at >= opened && run.spec.approval.pools.contains_key(pool.name());
        run.spec.caller == CALLER && (was_for_this || is_live(run, snapshot.now))
    };
    let may_begin = pool.spec.lifecycle == Lifecycle::Active
        && !pool.spec.roll.paused
        && is_free(snapshot, pool)
        && !snapshot.runs.values().any(|run| is_in_the_way(run))
        && snapshot.machines_of(pool.name()).any(|machine| !machine.has_had(&asked, opened));
    may_begin.then_some((asked, opened))
}

async fn begin(
    service: &Service,
    pool: &str,
    asked: Maintenance,
    opened: Timestamp,
) -> Result<String> {
    let mut session = service.session().await?;
    let has_other_work = |machine: &&Machine| {
        machine.spec.maintenance.as_ref().is_some_and(|own| !own.is_like(&asked))
    };
    if let Some(name) = session.snapshot.machines_of(pool).find(has_other_work).map(Machine::name) {
        return Err(Error::blocked(format!(
            "{name} has other work left, which would be dropped; finish it with: poolkeeper apply --pool {pool}"
        )));
    }
    let change = Change::Maintain {
        targets: Targets::Pool(pool.to_owned()),
        asked: asked.clone(),
        script: None,
    };
    let mut intent = change.intent(&mut session).await?;
    // Its run may have been pruned since.
    intent.maintained.retain(|(name, _)| !session.snapshot.machines[name].has_had(&asked, opened));
    let mut plan = Plan::make(&mut session, &intent).await?;
    let admitted = admit(&mut plan, Approver::Window { asked: &asked }, &session.snapshot)?;
    let run = RunSpec { keeps_to_windows: true, ..asked_by(CALLER, change.to_string()) };
    Ok(service.begin(&session, &intent, admitted, run).await?.metadata.name)
}

#[cfg(test)]
mod tests {
    use poolkeeper_model::RunPhase;
    use serde_json::json;

    use super::*;
    use crate::testing::World;

    #[test]
    fn a_pool_is_patched_once_in_each_window() {
        let mut world = World::new();
        let policy = json!({"window": {"start": "01:00", "duration": "2h"}, "reboot": "always"});
        world.edit().spec.maintenance = serde_json::from_value(policy).unwrap();
        let is_due = |world: &World| due(&world.0, world.web()).is_some();
        assert!(!is_due(&world));
        world.wait(3600);
        assert!(is_due(&world));
        world.add_run(CALLER, RunPhase::Failed);
        assert!(!is_due(&world));
        world.wait(24 * 3600);
        assert!(is_due(&world));
        for (done, is_enough) in [("run the script 0a1b", false), ("reboot", true)] {
            for name in ["web-01", "web-02"] {
                world.machine(name).status.maintained_at = Some(world.0.now);
                world.machine(name).status.maintained_for = done.into();
            }
            assert_eq!(is_due(&world), !is_enough);
        }
    }
}
