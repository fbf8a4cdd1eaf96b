//! What the drains of one process share about each budget.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// An eviction that takes longer is backing off in the API server or waiting for a webhook, and no
/// longer holds up the next.
const LONGEST_TURN: Duration = Duration::from_millis(100);

static QUEUES: Mutex<BTreeMap<String, Weak<Queue>>> = Mutex::new(BTreeMap::new());

/// Each eviction rewrites its budget, and the API server sleeps for half a second when two such
/// writes collide. So evictions under one budget take turns.
#[derive(Default)]
pub(super) struct Queue {
    turn: tokio::sync::Mutex<()>,
    last_eviction: Mutex<Option<Instant>>,
}

impl Queue {
    /// The same queue for everyone, for as long as anyone holds it.
    pub fn of(budget_uid: &str) -> Arc<Self> {
        let mut queues = QUEUES.lock();
        queues.get(budget_uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(budget_uid.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }

    pub async fn in_turn<E>(&self, eviction: impl Future<Output = Result<(), E>>) -> Result<(), E> {
        let mut eviction = std::pin::pin!(eviction);
        let turn = self.turn.lock().await;
        let prompt = tokio::time::timeout(LONGEST_TURN, &mut eviction).await;
        drop(turn);
        match prompt {
            Ok(result) => result?,
            Err(_) => eviction.await?,
        }
        *self.last_eviction.lock() = Some(Instant::now());
        Ok(())
    }

    /// When the budget last let a pod go, from any node.
    pub fn last_eviction(&self) -> Option<Instant> {
        *self.last_eviction.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_drain_sees_that_a_budget_let_another_go_on() {
        let (ours, theirs, unrelated) = (Queue::of("a"), Queue::of("a"), Queue::of("b"));
        assert_eq!(theirs.in_turn(async { Err(429) }).await, Err(429));
        assert_eq!(ours.last_eviction(), None);
        assert_eq!(theirs.in_turn(async { Ok::<(), u16>(()) }).await, Ok(()));
        assert!(ours.last_eviction().is_some());
        assert_eq!(unrelated.last_eviction(), None);
    }

    #[tokio::test]
    async fn an_eviction_that_hangs_does_not_hold_up_the_next() {
        let queue = Queue::of("c");
        tokio::select! {
            biased;
            _ = queue.in_turn(std::future::pending::<Result<(), ()>>()) => unreachable!(),
            next = queue.in_turn(async { Ok::<(), ()>(()) }) => assert_eq!(next, Ok(())),
        }
    }
}
