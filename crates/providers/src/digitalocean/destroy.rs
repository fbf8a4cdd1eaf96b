//! Deleting a droplet, and the tag that was made for it.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::{DestroyRequest, Failure, Mark, Reporter};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::time::Instant;

use super::api::{accepted, is_not_found, reason};
use super::droplet::Droplet;
use super::{DigitalOceanProvider, FIRST_PAUSE, tags};
use crate::http::{Answer, Sending};
use crate::polling::Polling;

const DELETE_LIMIT: Duration = Duration::from_mins(10);

impl DigitalOceanProvider {
    pub(super) async fn destroy_one(
        &self,
        DestroyRequest { ref id, ref mark }: DestroyRequest,
        reporter: Arc<dyn Reporter>,
    ) -> Result<(), Failure> {
        let mut gone_by = Instant::now();
        if let Some(droplet) = self.recorded(&mark.cluster, id).await? {
            droplet.check_mark(mark)?;
            reporter.progress(&format!("deleting droplet {id}"));
            gone_by = self.delete(&droplet, &mark.cluster).await?;
        }
        // An empty tag costs nothing, so one that stays is no reason to keep the record.
        if let Err(failure) = self.clear_tag(mark, gone_by).await {
            reporter.progress(&format!("leaving its empty tag: {failure}"));
        }
        Ok(())
    }

    /// Waits until it is gone, and returns a time from before the listing that first lacked it.
    pub(super) async fn delete(
        &self,
        droplet: &Droplet,
        cluster: &str,
    ) -> Result<Instant, Failure> {
        let id = droplet.id.to_string();
        let (mut polling, mut is_accepted) = (Polling::begin(FIRST_PAUSE), false);
        while !polling.has_taken(DELETE_LIMIT) {
            if !is_accepted {
                let answer = self.send_delete(&["droplets", &id]).await?;
                is_accepted = !is_busy(&answer);
                if is_accepted && !is_not_found(&answer) {
                    accepted(answer)?;
                }
            }
            let since = Instant::now();
            polling.pause().await;
            let is_listed = self.marked_since(cluster, since).await?.contains_key(&droplet.id);
            if !is_listed && self.droplet(&id).await?.is_none() {
                return Ok(since);
            }
        }
        Err(Failure::try_later(format!(
            "droplet {id} is still there after {} minutes; see its history in the control panel",
            DELETE_LIMIT.as_secs() / 60
        )))
    }

    /// Deleting a tag takes it off whatever has it, and a duplicate shares it with the real node.
    async fn clear_tag(&self, mark: &Mark, since: Instant) -> Result<(), Failure> {
        let tag = tags::of_machine(&mark.machine)?;
        let listed = self.marked_since(&mark.cluster, since).await?;
        if listed.values().any(|droplet| droplet.tags().contains(&tag)) {
            return Ok(());
        }
        self.delete_if_empty(&tag).await
    }

    pub(super) async fn delete_if_empty(&self, tag: &str) -> Result<(), Failure> {
        let found: Option<Value> = self.api.find(&["tags", tag], "tag").await?;
        if found.is_some_and(|tag| tag["resources"]["count"] == 0) {
            accepted(self.send_delete(&["tags", tag]).await?)?;
        }
        Ok(())
    }

    async fn send_delete(&self, path: &[&str]) -> Result<Answer, Failure> {
        self.api.send(Method::DELETE, path, &[], None, Sending::Repeatable).await
    }
}

/// It is still being made, or a volume is being detached.
fn is_busy(answer: &Answer) -> bool {
    answer.status == StatusCode::UNPROCESSABLE_ENTITY && reason(answer).contains("pending event")
}
