//! Rate limits, and caches that cannot grow without bound.

use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use governor::clock::{Clock, DefaultClock};
use governor::middleware::NoOpMiddleware;
use governor::state::keyed::HashMapStateStore;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;

use crate::Refusal;

const MOST_KEYS: usize = 10_000;

/// A cache whose entries expire. It is emptied when full, which only costs fresh lookups.
pub(crate) struct Recent<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        let all = self.0.lock();
        all.get(key).filter(|(until, _)| *until > Instant::now()).map(|(_, value)| value.clone())
    }

    pub fn keep(&self, key: K, value: V, time: Duration) {
        let mut all = self.0.lock();
        if all.len() >= MOST_KEYS {
            all.clear();
        }
        all.insert(key, (Instant::now() + time, value));
    }
}

type Limiter<K, S, C> = RateLimiter<K, S, C, NoOpMiddleware<<C as Clock>::Instant>>;

/// Allows each key a burst, and then a steady rate.
///
/// Once a second it drops the keys whose allowance has refilled. So it holds only the callers of
/// the last few seconds, and never forgets one that is being limited.
pub(crate) struct Rate<K: Clone + Eq + Hash, C: Clock = DefaultClock> {
    what: &'static str,
    allowances: Limiter<K, HashMapStateStore<K>, C>,
    sweeps: Limiter<NotKeyed, InMemoryState, C>,
}

impl<K: Clone + Eq + Hash, C: Clock + Clone + Default> Rate<K, C> {
    pub fn new(what: &'static str, per_second: u32, burst: u32) -> Self {
        let [per_second, burst] =
            [per_second, burst].map(|count| NonZeroU32::new(count).expect("a limit above zero"));
        let quota = Quota::per_second(per_second).allow_burst(burst);
        let clock = C::default();
        let allowances = RateLimiter::hashmap_with_clock(quota, clock.clone());
        let sweeps = RateLimiter::direct_with_clock(Quota::per_second(NonZeroU32::MIN), clock);
        Self { what, allowances, sweeps }
    }

    pub fn spend(&self, key: K) -> Result<(), Refusal> {
        if self.sweeps.check().is_ok() {
            self.allowances.retain_recent();
            self.allowances.shrink_to_fit();
        }
        self.allowances.check_key(&key).map_err(|_| {
            let message = format!("too many {}; wait a second, and try again", self.what);
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }
}

/// A slow answer that all callers share. The longer it took to get, the longer it is kept.
pub(crate) struct Cached<T>(Arc<tokio::sync::Mutex<Option<Kept<T>>>>);

type Kept<T> = (Instant, Result<T, Refusal>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Clone + Send + 'static> Cached<T> {
    pub async fn get(
        &self,
        at_least: Duration,
        fetch: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, Refusal> {
        let mut known = self.0.clone().lock_owned().await;
        if let Some((_, answer)) = known.as_ref().filter(|(until, _)| *until > Instant::now()) {
            return answer.clone();
        }
        // It outlives its caller, or else each one that hangs up could start another.
        let fetching = tokio::spawn(async move {
            let began = Instant::now();
            let answer = fetch.await;
            let kept_for = (began.elapsed() * 5).min(Duration::from_mins(1)).max(at_least);
            *known = Some((Instant::now() + kept_for, answer.clone()));
            answer
        });
        fetching.await.map_err(|error| {
            let message = format!("the request was not finished: {error}");
            Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, message)
        })?
    }
}

#[cfg(test)]
mod tests {
    use governor::clock::FakeRelativeClock;

    use super::*;

    /// How many of nine requests at once get through, after a wait.
    fn allowed(rate: &Rate<u32, FakeRelativeClock>, key: u32, after_millis: u64) -> usize {
        rate.allowances.clock().advance(Duration::from_millis(after_millis));
        (0..9).filter(|_| rate.spend(key).is_ok()).count()
    }

    #[test]
    fn a_burst_is_followed_by_the_steady_rate_for_that_key_alone() {
        let rate = Rate::new("tries", 2, 3);
        let requests = [(1, 0), (2, 0), (1, 1000), (1, 60_000)];
        assert_eq!(requests.map(|(key, wait)| allowed(&rate, key, wait)), [3, 3, 2, 3]);
    }

    #[tokio::test]
    async fn a_caller_that_hangs_up_leaves_its_fetch_to_the_next() {
        let (cached, long) = (Cached::default(), Duration::from_hours(1));
        let (answer, answered) = tokio::sync::oneshot::channel();
        let first = cached.get(long, async { Ok(answered.await.unwrap()) });
        assert!(tokio::time::timeout(Duration::ZERO, first).await.is_err());
        answer.send("first").unwrap();
        assert_eq!(cached.get(long, async { Ok("second") }).await.ok(), Some("first"));
    }

    #[test]
    fn a_crowd_is_forgotten_but_not_a_key_that_is_limited() {
        let rate = Rate::new("tries", 2, 9);
        assert_eq!(allowed(&rate, 0, 0), 9);
        assert!((1..30_000).all(|key| rate.spend(key).is_ok()));
        assert_eq!(allowed(&rate, 0, 2000), 4);
        assert_eq!(rate.allowances.len(), 1);
    }
}
