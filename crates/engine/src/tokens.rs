//! Join tokens for joiners, made only when one asks.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use poolkeeper_cluster::{Cluster, Store, TokenUse};
use poolkeeper_model::{Failure, Interval, JoinToken, Machine, TokenIssuer};
use tokio::sync::Mutex;
use tokio::time::{Duration, Instant};

/// A token is handed out again only while it has the ten minutes left that the trait promises.
const REUSE_FOR: Duration = TokenUse::BATCH_LIFE.0.saturating_sub(Duration::from_mins(10));

pub(crate) struct Issuer {
    cluster: Cluster,
    purpose: TokenUse,
    /// `Some` once a token may exist, even if the answer to making it was lost.
    issued: Mutex<Option<(Instant, Option<JoinToken>)>>,
    /// The work that may have a token of its own.
    handles: Mutex<Vec<String>>,
}

impl Issuer {
    pub fn new(cluster: &Cluster, purpose: TokenUse) -> Self {
        Self {
            cluster: cluster.clone(),
            purpose,
            issued: Mutex::new(None),
            handles: Mutex::default(),
        }
    }

    /// Takes over the tokens of work that an earlier engine began.
    pub fn inherit(&mut self, handles: impl Iterator<Item = String>) {
        self.handles.get_mut().extend(handles);
    }

    /// Revokes what was issued. Should that fail, the next sweep or the token's expiry does it.
    pub async fn close(self, store: &Store) {
        for handle in BTreeSet::from_iter(self.handles.into_inner()) {
            let has_it = |machine: &Arc<Machine>| machine.status.handle.as_ref() == Some(&handle);
            if !store.read(|snapshot| snapshot.machines.values().any(has_it)) {
                _ = self.cluster.revoke_tokens(&TokenUse::Work(handle, Interval::default())).await;
            }
        }
        if self.issued.into_inner().is_some() {
            _ = self.cluster.revoke_tokens(&self.purpose).await;
        }
    }
}

#[async_trait]
impl TokenIssuer for Issuer {
    async fn endpoint(&self) -> Result<String, Failure> {
        Ok(self.cluster.discovery().await?.0)
    }

    async fn issue_for(&self, handle: &str, life: Interval) -> Result<JoinToken, Failure> {
        self.handles.lock().await.push(handle.to_owned());
        Ok(self.cluster.issue_token(&TokenUse::Work(handle.to_owned(), life)).await?)
    }

    async fn issue(&self) -> Result<JoinToken, Failure> {
        let mut issued = self.issued.lock().await;
        if let Some((at, Some(join_token))) = &*issued
            && at.elapsed() < REUSE_FOR
        {
            return Ok(join_token.clone());
        }
        let (_, slot) = issued.insert((Instant::now(), None));
        Ok(slot.insert(self.cluster.issue_token(&self.purpose).await?).clone())
    }
}
