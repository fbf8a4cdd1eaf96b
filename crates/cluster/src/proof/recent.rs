//! Answers that all the proofs of a batch share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Error;

const FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Recent<T>(Mutex<HashMap<String, (Instant, Arc<T>)>>);

impl<T> Recent<T> {
    /// Runs `read` only if the last answer for this key is too old.
    pub async fn get(
        &self,
        key: &str,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        let mut answers = self.0.lock().await;
        answers.retain(|_, (at, _)| at.elapsed() < FRESH_FOR);
        if let Some((_, answer)) = answers.get(key) {
            return Ok(answer.clone());
        }
        let answer = Arc::new(read.await?);
        answers.insert(key.into(), (Instant::now(), answer.clone()));
        Ok(answer)
    }
}
