//! Removing nodes that have been idle for long enough.

use std::collections::BTreeSet;
use std::time::Duration;

use poolkeeper_cluster::is_in_hand;
use poolkeeper_model::{Action, Finding, FindingKind, MachineState, NodePool, Snapshot, names};
use poolkeeper_planner::Roll;
use poolkeeper_planner::forecast::{IdleNode, idle_nodes};
use tokio::time::Instant;

use super::{Autoscaler, CALLER, LAST_RECHECK, TICK, is_held};
use crate::change::{Plan, intents};
use crate::commands::serve::desk::Decision;
use crate::error::Result;

const SPARED_FOR: Duration = Duration::from_mins(5);

/// How long until the next look, if any pool could shrink.
pub(super) fn pause(snapshot: &Snapshot) -> Option<Duration> {
    let could_shrink = |pool: &&NodePool| {
        pool.is_autoscaled()
            && pool.spec.size.is_none_or(|size| size > pool.spec.min_size.unwrap_or(0))
    };
    let pools = snapshot.pools.values().map(AsRef::as_ref).filter(could_shrink);
    pools.map(|pool| (pool.scale_down_after().0 / 4).clamp(TICK, LAST_RECHECK)).min()
}

/// The pods of a roll in any pool may need the room.
fn is_any_rolling(snapshot: &Snapshot) -> bool {
    snapshot.pools.values().any(|pool| {
        let has_begun = |roll: Roll| is_in_hand(snapshot, pool.name()) || !roll.new.is_empty();
        Roll::in_pool(snapshot, pool).is_some_and(has_begun)
    })
}

fn is_at_rest(snapshot: &Snapshot, pool: &NodePool) -> bool {
    let staying = snapshot.staying(pool.name());
    !is_in_hand(snapshot, pool.name())
        && !is_held(snapshot, pool)
        && Roll::in_pool(snapshot, pool).is_none()
        && pool.wanted_size(staying) == staying
        && !is_any_rolling(snapshot)
}

/// Even a doubt about a pod is reason enough to keep a node that nobody asked to remove.
fn objects(finding: &Finding) -> bool {
    use FindingKind::*;
    finding.is_blocker()
        || matches!(
            finding.kind,
            BudgetBlocks
                | OverlappingBudgets
                | BarePod
                | LocalData
                | PinnedVolume
                | WillNotFit
                | DoNotEvict
                | Unknown
        )
}

impl Autoscaler<'_> {
    pub(super) async fn shrink(&mut self) -> Result<()> {
        let (snapshot, now) = (self.desk.store().copy(), Instant::now());
        if is_any_rolling(&snapshot) {
            self.idle_since.clear();
            return Ok(());
        }
        let workloads = self.desk.store().cluster().workloads(&snapshot, &BTreeSet::new()).await?;
        self.spared.retain(|_, until| *until > now);
        let idle = idle_nodes(&snapshot, &workloads, |node| self.spared.contains_key(node));
        let since = |node: &IdleNode| self.idle_since.get(&node.name).copied().unwrap_or(now);
        self.idle_since = idle.iter().map(|node| (node.name.clone(), since(node))).collect();

        // Pods move off one node at a time, so that each forecast starts from what is so.
        let mut is_moving = snapshot
            .machines
            .values()
            .any(|it| it.is_leaving() && is_in_hand(&snapshot, &it.spec.pool));
        for pool in snapshot.pools.values().filter(|pool| pool.is_autoscaled()) {
            let is_due = |node: &&IdleNode| {
                node.pool == pool.name()
                    && now - self.idle_since[&node.name] >= pool.scale_down_after().0
            };
            let (mut going, used): (Vec<&IdleNode>, Vec<_>) =
                idle.iter().filter(is_due).partition(|it| it.pods == 0);
            if going.is_empty() && !is_moving {
                going.extend(used.first());
                is_moving = !going.is_empty();
            }
            let going: Vec<String> = going.into_iter().map(|node| node.name.clone()).collect();
            if going.is_empty() || !is_at_rest(&snapshot, pool) {
                continue;
            }
            let kept = match self.remove_nodes(pool, &going).await {
                Err(error) if error.is_outage() => return Err(error),
                outcome => outcome.unwrap_or_else(|error| Some(error.text())),
            };
            if let Some(cause) = kept {
                let message = format!("keeping the idle {}: {cause}", names::some_of(&going, 3));
                self.desk
                    .announce(CALLER, pool.name(), Decision::Refrained("NotScaledDown"), message)
                    .await;
                self.spared.extend(going.into_iter().map(|node| (node, now + SPARED_FOR)));
            }
        }
        Ok(())
    }

    /// Says why not, if they are kept.
    async fn remove_nodes(&self, judged: &NodePool, nodes: &[String]) -> Result<Option<String>> {
        let (mut session, name) = (self.desk.session().await?, judged.name());
        let pool = session.pool(name)?;
        if pool.spec != judged.spec || !is_at_rest(&session.snapshot, pool) {
            return Ok(None);
        }
        let from = session.snapshot.staying(name);
        let size = from.saturating_sub(nodes.len() as u32);
        let mut intent = intents::scale(&session, name, size, nodes.to_vec(), false)?;
        // So that they are kept after all, should the pool grow before they have left.
        intent.machines.iter_mut().for_each(|(_, state)| *state = MachineState::Surplus);
        let plan = Plan::make(&mut session, &intent).await?;
        let other =
            plan.steps.iter().find(|it| it.action == Action::Drain && !nodes.contains(&it.machine));
        if let Some(finding) = plan.findings.iter().find(|finding| objects(finding)) {
            return Ok(Some(finding.in_words()));
        } else if let Some(step) = other {
            return Ok(Some(format!("{} is to be drained first", step.machine)));
        }
        let command = format!("pool scale {name} {size} --remove {}", nodes.join(","));
        let run = self.desk.begin((&session, &intent, &plan), CALLER, command).await?;
        let message = format!(
            "from {from} to {size} nodes: {} had been idle for {}, and the forecast is clean (run {})",
            names::some_of(nodes, 3),
            judged.scale_down_after(),
            run.name()
        );
        self.desk.announce(CALLER, name, Decision::Acted("ScaledDown"), message).await;
        Ok(None)
    }
}
