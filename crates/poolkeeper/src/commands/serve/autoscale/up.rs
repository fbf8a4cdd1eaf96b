//! Growing pools for pods that fit nowhere, and taking back what did not work.

use std::collections::BTreeSet;
use std::time::Duration;

use poolkeeper_cluster::is_in_hand;
use poolkeeper_model::{
    Finding, FindingKind, Machine, MachineState, NodePool, PoolApproval, RunPhase, Snapshot, names,
};
use poolkeeper_planner::Roll;
use poolkeeper_planner::forecast::{Growth, Offer, demand};
use tokio::time::Instant;

use super::{Autoscaler, CALLER, is_held};
use crate::change::{Plan, intents};
use crate::commands::serve::desk::{Decision, first_blocker};
use crate::error::{Error, Exit, Result};
use crate::session::Session;

const FIRST_BACK_OFF: Duration = Duration::from_mins(1);
const LAST_BACK_OFF: Duration = Duration::from_mins(30);
/// Other pods may take the nodes that were made for one. In the end, it is the forecast that is wrong.
const MOST_TRIES: u32 = 3;
const TAKING_BACK: &str = "to take back what did not work";

fn size_of(snapshot: &Snapshot, pool: &NodePool) -> u32 {
    pool.wanted_size(snapshot.staying(pool.name()))
}

/// Growing a pool whose roll has not begun would begin it.
fn may_grow(snapshot: &Snapshot, pool: &NodePool) -> bool {
    let is_under_way = |roll: Roll| {
        let mut parts =
            snapshot.acting_runs().filter_map(|it| it.spec.approval.pools.get(pool.name()));
        let is_approved = parts.any(|part| roll.old.iter().all(|machine| part.may_drain(machine)));
        !pool.spec.roll.paused && (is_approved || roll.soak_began().is_some())
    };
    pool.is_autoscaled()
        && !is_held(snapshot, pool)
        && Roll::in_pool(snapshot, pool).is_none_or(is_under_way)
}

/// The size that the pool has in fact, and why, if the autoscaler's last change to it failed.
fn size_after_failure(snapshot: &Snapshot, pool: &NodePool) -> Option<(u32, String)> {
    let runs = snapshot.runs_for(pool);
    let run = runs.iter().find(|run| run.spec.caller == CALLER)?;
    let cause = first_blocker(&run.status.findings).map(Finding::in_words)?;
    let has_failed = matches!(run.status.phase, RunPhase::Failed | RunPhase::Blocked)
        && !run.spec.command.ends_with(TAKING_BACK)
        && !is_in_hand(snapshot, pool.name())
        && Roll::in_pool(snapshot, pool).is_none();
    let serves = |it: &&Machine| {
        it.status.node_uid.is_some() && it.spec.state != MachineState::Removed && it.can_be_kept()
    };
    let count = snapshot.machines_of(pool.name()).filter(serves).count() as u32;
    let size =
        count.max(pool.spec.min_size.unwrap_or(0)).min(pool.spec.max_size.unwrap_or(u32::MAX));
    (has_failed && size != size_of(snapshot, pool)).then_some((size, cause))
}

impl Autoscaler<'_> {
    fn is_backed_off(&self, pool: &str) -> bool {
        self.backed_off.get(pool).is_some_and(|(until, _)| *until > Instant::now())
    }

    async fn back_off(&mut self, pool: &str, cause: &str) {
        let now = Instant::now();
        self.backed_off.retain(|_, (until, _)| now < *until + LAST_BACK_OFF);
        let longer = |(_, last): &(Instant, Duration)| LAST_BACK_OFF.min(*last * 2);
        let time = self.backed_off.get(pool).map_or(FIRST_BACK_OFF, longer);
        self.backed_off.insert(pool.to_owned(), (now + time, time));
        let message = format!("left alone for {}: {cause}", poolkeeper_model::Interval(time));
        self.desk.announce(CALLER, pool, Decision::Refrained("BackedOff"), message).await;
    }

    /// Says whether any pool is growing.
    pub(super) async fn grow(&mut self) -> Result<bool> {
        let mut session = self.desk.session().await?;
        let snapshot = &session.snapshot;
        let open = snapshot
            .pools
            .values()
            .filter(|it| may_grow(snapshot, it) && !self.is_backed_off(it.name()));
        let providers =
            open.filter_map(|it| snapshot.site.provider_for(it.spec.provider.as_deref()).ok());
        let providers: BTreeSet<String> = providers.map(|(name, _)| name.to_owned()).collect();
        session.observe(providers).await;
        let workloads = session.cluster.workloads(&session.snapshot, &BTreeSet::new()).await?;

        // What one pool cannot take, the next may. Once one has grown, all is looked at anew.
        loop {
            let wanted = demand(&session.snapshot, &workloads, &self.offers(&session.snapshot));
            let mut has_grown = false;
            for growth in &wanted.growths {
                match self.add_nodes(&mut session, growth).await {
                    Ok(()) => has_grown = true,
                    Err(error) if error.is_outage() => return Err(error),
                    Err(error) => self.back_off(&growth.pool, &error.text()).await,
                }
            }
            if wanted.growths.is_empty() {
                self.explain_unmet(&session.snapshot, &wanted.unmet).await;
            }
            if has_grown || wanted.growths.is_empty() {
                return Ok(has_grown);
            }
        }
    }

    fn offers<'a>(&self, snapshot: &'a Snapshot) -> Vec<Offer<'a>> {
        let pools = snapshot
            .pools
            .values()
            .filter(|it| may_grow(snapshot, it) && !self.is_backed_off(it.name()));
        let offers = pools.filter_map(|pool| {
            let most =
                pool.spec.max_size?.min(snapshot.site.limits.max_pool_size.unwrap_or(u32::MAX));
            let spent = self
                .tries
                .iter()
                .filter(|((name, _), tries)| name == pool.name() && **tries >= MOST_TRIES);
            let spurned = spent.map(|((_, pod), _)| pod.clone()).collect();
            Some(Offer { pool, room: most.saturating_sub(size_of(snapshot, pool)), spurned })
        });
        offers.collect()
    }

    async fn add_nodes(&mut self, session: &mut Session, growth: &Growth) -> Result<()> {
        let (name, mut by) = (&growth.pool, growth.by);
        let from = size_of(&session.snapshot, session.pool(name)?);
        let (intent, mut plan) = loop {
            let intent = intents::scale(session, name, from + by, Vec::new(), false)?;
            let plan = Plan::make(session, &intent).await?;
            match first_blocker(&plan.findings) {
                // Some nodes are better than none.
                Some(blocker) if blocker.kind == FindingKind::Quota && by > 1 => by /= 2,
                Some(blocker) => return Err(Error::blocked(blocker.in_words())),
                None => break (intent, plan),
            }
        };
        // Whatever else the pool has to do is for someone else to approve.
        for part in plan.approval.pools.values_mut() {
            *part = PoolApproval { create: part.create, ..PoolApproval::default() };
        }
        let command = format!("pool scale {name} {}, for pending pods", from + by);
        let run = self.desk.begin((session, &intent, &plan), CALLER, command).await?;
        for pod in growth.pods.iter().filter(|_| by == growth.by) {
            *self.tries.entry((name.clone(), pod.clone())).or_default() += 1;
        }
        let message = format!(
            "from {from} to {} nodes, for {} that fit nowhere: {} (run {})",
            from + by,
            names::count(growth.pods.len(), "pod"),
            names::some_of(&growth.pods, 3),
            run.name()
        );
        self.desk.announce(CALLER, name, Decision::Acted("ScaledUp"), message).await;
        Ok(())
    }

    async fn explain_unmet(&self, snapshot: &Snapshot, pods: &[String]) {
        let autoscaled =
            snapshot.pools.values().filter(|it| it.is_autoscaled() && !pods.is_empty());
        let offers = self.offers(snapshot);
        for pool in autoscaled.filter(|pool| !self.is_backed_off(pool.name())) {
            let why = match offers.iter().find(|offer| offer.pool.name() == pool.name()) {
                Some(Offer { room: 0, .. }) => "the pool is at its maxSize",
                Some(_) => "the pool's nodes would not take them",
                None if pool.spec.max_size.is_none() => "the pool has no maxSize",
                None => "the pool is stuck, paused or waiting for approval",
            };
            let message = format!("not grown for {}: {why}", names::some_of(pods, 3));
            self.desk
                .announce(CALLER, pool.name(), Decision::Refrained("NotScaledUp"), message)
                .await;
        }
    }

    /// Gives up machines that never became nodes, and keeps nodes that could not be drained.
    pub(super) async fn take_back_failures(&mut self) -> Result<()> {
        let failed: Vec<(String, (u32, String))> = self.desk.store().read(|snapshot| {
            let pools = snapshot
                .pools
                .values()
                .filter(|it| it.is_autoscaled() && !self.is_backed_off(it.name()));
            pools
                .filter_map(|it| Some((it.name().to_owned(), size_after_failure(snapshot, it)?)))
                .collect()
        });
        for (name, (size, cause)) in failed {
            self.back_off(&name, &cause).await;
            match self.take_back(&name, size).await {
                Err(error) if error.exit() != Exit::Failed => {
                    tracing::warn!(pool = name, cause = error.text(), "cannot take back a change");
                }
                other => other?,
            }
        }
        Ok(())
    }

    async fn take_back(&mut self, name: &str, size: u32) -> Result<()> {
        let mut session = self.desk.session().await?;
        let stuck = session.snapshot.machines_of(name).filter(|it| it.is_leaving());
        self.spared.extend(stuck.map(|it| (it.name().to_owned(), Instant::now() + LAST_BACK_OFF)));
        self.tries.retain(|(pool, _), _| pool != name);
        let excess = session.snapshot.staying(name).saturating_sub(size) as usize;
        let unborn = session
            .snapshot
            .machines_of(name)
            .filter(|it| !it.is_leaving() && it.status.node_uid.is_none());
        let unborn: Vec<String> = unborn.take(excess).map(|it| it.name().to_owned()).collect();
        let intent = intents::scale(&session, name, size, unborn.clone(), false)?;
        let plan = Plan::make(&mut session, &intent).await?;
        let mut going = plan.approval.pools.values().flat_map(|part| part.remove.keys());
        if let Some(blocker) = first_blocker(&plan.findings) {
            return Err(Error::blocked(blocker.in_words()));
        } else if let Some(other) = going.find(|name| !unborn.contains(name)) {
            return Err(Error::blocked(format!("{other} would be removed too")));
        }
        let command = format!("pool scale {name} {size}, {TAKING_BACK}");
        let run = self.desk.begin((&session, &intent, &plan), CALLER, command).await?;
        let message = format!(
            "back to {}, {TAKING_BACK} (run {})",
            names::count(size as usize, "node"),
            run.name()
        );
        self.desk.announce(CALLER, name, Decision::Acted("ScaledBack"), message).await;
        Ok(())
    }
}
