//! Rates, and short memories that cannot grow without bound.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;

use crate::Refusal;

const MOST_KEYS: usize = 10_000;

/// Values that are forgotten after a while.
pub(crate) struct Recent<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Recent<K, V> {
    fn with_room(&self) -> MutexGuard<'_, HashMap<K, (Instant, V)>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= MOST_KEYS {
            let now = Instant::now();
            all.retain(|_, (until, _)| *until > now);
            if all.len() >= MOST_KEYS / 2 {
                all.clear();
            }
        }
        all
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let all = self.with_room();
        all.get(key).filter(|(until, _)| *until > Instant::now()).map(|(_, value)| value.clone())
    }

    pub fn keep(&self, key: K, value: V, time: Duration) {
        self.with_room().insert(key, (Instant::now() + time, value));
    }
}

/// Allows each key a burst, and then a steady rate.
pub(crate) struct Rate<K> {
    what: &'static str,
    interval: Duration,
    burst: u32,
    /// When each key's allowance will be whole again.
    whole_at: Recent<K, ()>,
}

impl<K: Eq + Hash> Rate<K> {
    pub fn new(what: &'static str, per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { what, interval, burst, whole_at: Recent::default() }
    }

    pub fn spend(&self, key: K) -> Result<(), Refusal> {
        self.spend_at(key, Instant::now())
    }

    fn spend_at(&self, key: K, now: Instant) -> Result<(), Refusal> {
        let mut all = self.whole_at.with_room();
        let (whole_at, ()) = all.entry(key).or_insert((now, ()));
        let next = now.max(*whole_at) + self.interval;
        if next > now + self.interval * self.burst {
            let message = format!("too many {}; wait a second, and try again", self.what);
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        *whole_at = next;
        Ok(())
    }
}

/// An answer that is dear to get. Callers share one, and it is asked for less often the dearer it is.
pub(crate) struct Cached<T>(tokio::sync::Mutex<Option<(Instant, Result<T, Refusal>)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Clone> Cached<T> {
    pub async fn get(
        &self,
        at_least: Duration,
        fetch: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let mut known = self.0.lock().await;
        if let Some((_, answer)) = known.as_ref().filter(|(until, _)| *until > Instant::now()) {
            return answer.clone();
        }
        let began = Instant::now();
        let answer = fetch.await;
        let kept_for = (began.elapsed() * 5).min(Duration::from_mins(1)).max(at_least);
        *known = Some((Instant::now() + kept_for, answer.clone()));
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate_for_that_key_alone() {
        let (rate, start) = (Rate::new("tries", 2, 3), Instant::now());
        let allowed = |key, millis| {
            let now = start + Duration::from_millis(millis);
            (0..9).filter(|_| rate.spend_at(key, now).is_ok()).count()
        };
        assert_eq!(
            [allowed(1, 0), allowed(2, 0), allowed(1, 1000), allowed(1, 60_000)],
            [3, 3, 2, 3]
        );
    }
}
