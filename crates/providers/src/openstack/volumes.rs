//! Boot volumes. Nova makes them, without metadata, and deletes them with their servers, but says
//! nothing if that fails. So a volume is flagged for deletion before its server is deleted, and is
//! then watched until it is gone.

use std::time::Duration;

use poolkeeper_model::{Failure, Interval, Reporter};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::OpenStackProvider;
use super::lookup::or_empty;
use super::server::{BOOT_VOLUME, Metadata, Server, is_uuid, mark_in};
use super::service::Service;

/// Its value is the server's ID. Only a volume that has it is ever deleted.
const DELETE_AFTER: &str = "poolkeeper:delete-after";
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub(super) struct Volume {
    pub id: String,
    #[serde(default, deserialize_with = "or_empty")]
    pub name: String,
    pub size: u32,
    status: String,
    #[serde(default)]
    metadata: Metadata,
    #[serde(default)]
    attachments: Vec<Value>,
    #[serde(default)]
    pub volume_image_metadata: Value,
}

impl OpenStackProvider {
    pub(super) async fn volume(&self, id: &str) -> Result<Option<Volume>, Failure> {
        let answer = self.session.get(Service::Volume, &["volumes", id]).unless_missing().await?;
        answer.map(|answer| answer.field("volume")).transpose()
    }

    /// The volume that Nova made on poolkeeper's order, unless someone has since said to keep it.
    async fn boot_volume(&self, server: &Server) -> Result<Option<Volume>, Failure> {
        if !server.metadata.contains_key(BOOT_VOLUME) {
            return Ok(None);
        }
        let fault = server.fault();
        let attached = server.volumes.iter().filter(|volume| volume.delete_on_termination);
        for id in attached.map(|volume| volume.id.as_str()).chain(unfinished_volume(&fault)) {
            let is_ours = |volume: &Volume| match mark_in(&volume.metadata) {
                Some(mark) => server.mark() == Some(mark),
                None => volume.name.is_empty() && server.volumes.len() <= 1,
            };
            if let Some(volume) = self.volume(id).await?.filter(is_ours) {
                return Ok(Some(volume));
            }
        }
        Ok(None)
    }

    pub(super) async fn annotate_boot_volume(
        &self,
        server: &Server,
        metadata: Value,
    ) -> Result<(), Failure> {
        let boot = self.boot_volume(server).await?;
        if let Some(volume) = boot.filter(|volume| volume.status != "deleting") {
            let (path, body) = (["volumes", &volume.id, "metadata"], json!({"metadata": metadata}));
            self.session.post(Service::Volume, &path, body).unless_missing().await?;
        }
        Ok(())
    }

    pub(super) async fn flag_boot_volume(&self, server: &Server) -> Result<(), Failure> {
        self.annotate_boot_volume(server, json!({DELETE_AFTER: server.id})).await
    }

    /// For a server that is gone: returns once its flagged boot volume is gone too.
    pub(super) async fn clear_volumes(
        &self,
        server_id: &str,
        may_lack_cinder: bool,
        reporter: &dyn Reporter,
    ) -> Result<(), Failure> {
        let call = self.session.get(Service::Volume, &["volumes", "detail"]);
        let call = call.with("metadata", json!({DELETE_AFTER: server_id}).to_string());
        for volume in call.optional(may_lack_cinder).list::<Volume>("volumes").await? {
            if volume.metadata.get(DELETE_AFTER).is_some_and(|id| id == server_id) {
                reporter.progress("deleting its boot volume");
                self.delete_volume(volume, server_id).await?;
            }
        }
        Ok(())
    }

    async fn delete_volume(&self, mut volume: Volume, server_id: &str) -> Result<(), Failure> {
        let (id, began, limit) = (volume.id.clone(), Instant::now(), self.config.build_timeout());
        let stuck = |why: String| {
            Failure::blocked(format!(
                "the server is gone, and its boot volume {id} is not: {why}; delete it, or to keep \
                 it run: openstack volume unset --property {DELETE_AFTER} {id}"
            ))
        };
        loop {
            if volume.attachments.iter().any(|attachment| attachment["server_id"] != server_id) {
                return Err(stuck("another server has it now".into()));
            }
            let mut refused = None;
            match volume.status.as_str() {
                "available" | "error" => {
                    refused = self.session.delete(Service::Volume, &["volumes", &id]).await.err();
                }
                "deleting" | "creating" | "downloading" | "detaching"
                    if began.elapsed() < limit => {}
                status => {
                    let waited = Interval::seconds(began.elapsed().as_secs());
                    return Err(stuck(format!("it is {status} after {waited}")));
                }
            }
            sleep((began.elapsed() / 4).clamp(Duration::from_millis(250), LONGEST_PAUSE)).await;
            let Some(latest) = self.volume(&id).await? else { return Ok(()) };
            // Cinder puts a volume back as it was when its back end finds it busy.
            if latest.status == volume.status && matches!(&*latest.status, "available" | "error") {
                let cause = refused.map(|failure| failure.message);
                return Err(stuck(cause.unwrap_or("Cinder would not delete it".into())));
            } else if latest.status == "available" && began.elapsed() >= limit {
                return Err(stuck("Cinder keeps abandoning its deletion".into()));
            }
            volume = latest;
        }
    }
}

/// When Nova times out waiting for a volume it does not attach it, and only its fault has the ID.
fn unfinished_volume(fault: &str) -> Option<&str> {
    let (before, _) = fault.split_once(" did not finish being created")?;
    before.rsplit_once("Volume ").map(|(_, id)| id).filter(|id| is_uuid(id))
}
