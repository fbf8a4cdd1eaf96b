use std::collections::HashMap;
use std::time::Duration;

use poolkeeper_model::Failure;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Long enough to serve a plan and its batch, short enough for an engine that runs for good.
const KEPT_FOR: Duration = Duration::from_mins(1);

/// Answers by name. A failure is shared only by those who were waiting for it.
pub(super) struct Memo<T>(Mutex<HashMap<String, Dated<T>>>);

type Dated<T> = (Instant, Result<T, Failure>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    pub async fn get(
        &self,
        name: &str,
        fetch: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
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
