//! The autoscaler: when to look. The planner says what the pods need.

mod down;
mod up;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use poolkeeper_cluster::{Unscheduled, is_in_hand, last_word, was_stopped};
use poolkeeper_model::{NodePool, Snapshot};
use tokio::time::{Instant, sleep, timeout};

use super::desk::Desk;
use crate::error::Result;

const CALLER: &str = "autoscaler";
const TICK: Duration = Duration::from_secs(1);
/// So that a Deployment's pods make one decision.
const GATHER: Duration = Duration::from_millis(300);
const FIRST_RECHECK: Duration = Duration::from_secs(5);
const LAST_RECHECK: Duration = Duration::from_mins(1);

/// All that it remembers only delays it, so another replica can start afresh.
struct Autoscaler<'a> {
    desk: &'a Desk,
    /// By pool: until when it is not grown, and how long that was.
    backed_off: HashMap<String, (Instant, Duration)>,
    /// By pool and pending pod: how often the one has been grown for the other.
    tries: HashMap<(String, String), u32>,
    /// By node.
    idle_since: HashMap<String, Instant>,
    /// By node: until when it is kept, since its forecast was not clean.
    spared: HashMap<String, Instant>,
}

fn is_wanted(snapshot: &Snapshot) -> bool {
    snapshot.pools.values().any(|pool| pool.is_autoscaled())
}

/// Whether it is stuck or waits for a person, so that a change of size would set more going.
fn is_held(snapshot: &Snapshot, pool: &NodePool) -> bool {
    last_word(snapshot, pool).is_some_and(|run| {
        was_stopped(run, snapshot.now) && !pool.status.phase.ends_with("COMPLETE")
    }) || (!pool.status.reason.is_empty() && !is_in_hand(snapshot, pool.name()))
}

/// Changes whenever the same pods might get another answer.
fn generations(snapshot: &Snapshot) -> Vec<(String, i64)> {
    snapshot.pools.values().map(|it| (it.metadata.uid.clone(), it.metadata.generation)).collect()
}

pub async fn run(desk: &Desk) {
    let mut autoscaler = Autoscaler {
        desk,
        backed_off: HashMap::new(),
        tries: HashMap::new(),
        idle_since: HashMap::new(),
        spared: HashMap::new(),
    };
    loop {
        desk.store().wait_for(|snapshot| is_wanted(snapshot).then_some(())).await;
        if let Err(error) = autoscaler.watch().await {
            tracing::warn!(cause = error.text(), "the autoscaler will try again");
            sleep(FIRST_RECHECK).await;
        }
        autoscaler.idle_since.clear();
    }
}

impl Autoscaler<'_> {
    async fn watch(&mut self) -> Result<()> {
        let store = self.desk.store();
        let mut unscheduled = Unscheduled::watch(store.cluster()).await?;
        let (mut judged, mut recheck) = ((BTreeSet::new(), Vec::new()), FIRST_RECHECK);
        let (mut grow_at, mut shrink_at) = (Instant::now(), Instant::now());
        while store.read(is_wanted) {
            self.take_back_failures().await?;
            let began = Instant::now();
            let now = (unscheduled.unschedulable(), store.read(generations));
            let pending = &now.0;
            self.tries.retain(|(_, pod), _| pending.contains(pod));
            if now.1 != judged.1 {
                shrink_at = began;
            }

            let mut has_grown = false;
            if !pending.is_empty() && (now != judged || grow_at <= began) {
                recheck = if now == judged { LAST_RECHECK.min(recheck * 2) } else { FIRST_RECHECK };
                grow_at = began + recheck;
                has_grown = self.grow().await?;
            }
            if let Some(pause) =
                store.read(down::pause).filter(|_| !has_grown && shrink_at <= began)
            {
                shrink_at = began + pause;
                self.shrink().await?;
            }
            judged = now;

            // Reading every pod of a large cluster must not be all that the API server does.
            sleep(began.elapsed().min(FIRST_RECHECK)).await;
            if timeout(TICK, unscheduled.changed()).await.is_ok() {
                sleep(GATHER).await;
                _ = timeout(Duration::ZERO, unscheduled.changed()).await;
            }
        }
        Ok(())
    }
}
