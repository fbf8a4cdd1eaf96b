//! A cloud's answers, kept for a short while.

use std::collections::HashMap;
use std::time::Duration;

use poolkeeper_model::Failure;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Long enough to serve a plan and its batch, short enough for an engine that runs for good.
const KEPT_FOR: Duration = Duration::from_mins(1);

/// Cached answers by name. A failure is returned only to callers that were already waiting for that
/// request; later callers ask again.
pub(crate) struct Memo<T, E = Failure>(Mutex<HashMap<String, Dated<T, E>>>);

type Dated<T, E> = (Instant, Result<T, E>);

impl<T, E> Default for Memo<T, E> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone, E: Clone> Memo<T, E> {
    pub async fn get(&self, name: &str, fetch: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let asked = Instant::now();
        let mut known = self.0.lock().await;
        known.retain(|_, (ended, _)| ended.elapsed() < KEPT_FOR);
        match known.get(name) {
            Some((ended, result)) if result.is_ok() || *ended > asked => result.clone(),
            _ => {
                let result = fetch.await;
                known.insert(name.to_owned(), (Instant::now(), result.clone()));
                result
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_is_asked_for_again_once_it_is_old() {
        let memo = Memo::<u8, ()>::default();
        assert_eq!(memo.get("sizes", async { Ok(1) }).await, Ok(1));
        assert_eq!(memo.get("sizes", async { Ok(2) }).await, Ok(1));
        memo.0.lock().await.values_mut().for_each(|(ended, _)| *ended -= KEPT_FOR);
        assert_eq!(memo.get("sizes", async { Ok(3) }).await, Ok(3));
    }
}
