//! Deleting a server, and then what was made for it. Every step can be repeated after a crash,
//! also when the server is gone already.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use poolkeeper_model::{DestroyRequest, Failure, Interval, Mark, Reporter};
use serde_json::json;
use tokio::time::Instant;

use super::OpenStackProvider;
use super::server::{BOOT_VOLUME, Server};
use super::service::Service::Compute;
use super::watch::Among;

impl OpenStackProvider {
    pub(super) async fn destroy_one(
        &self,
        DestroyRequest { ref id, ref mark }: DestroyRequest,
        reporter: Arc<dyn Reporter>,
    ) -> Result<(), Failure> {
        let mut found = self.server(id).await?;
        while let Some(server) = &found {
            server.check_mark(mark)?;
            // Deleted in mid-build, a server can leave a volume behind that nothing leads to.
            let patience = self.config.build_timeout().saturating_sub(age(server));
            if !server.is_building() || server.is_going() || patience.is_zero() {
                break;
            }
            reporter.progress("waiting for Nova to finish building the server");
            let deadline = Instant::now() + patience;
            found = self.await_change(&mark.cluster, id, Among::Building, deadline).await?;
        }
        self.remove(id, found, mark, &*reporter).await
    }

    /// `found` is what Nova has just said of the ID, and its mark has been checked.
    pub(super) async fn remove(
        &self,
        id: &str,
        found: Option<Server>,
        mark: &Mark,
        reporter: &dyn Reporter,
    ) -> Result<(), Failure> {
        let had_volume = found.as_ref().map(|server| server.metadata.contains_key(BOOT_VOLUME));
        if let Some(server) = found {
            server.check_unlocked()?;
            self.flag_boot_volume(&server).await?;
            reporter.progress("deleting the server");
            self.delete_server(server, mark).await?;
        }
        // A floating IP cannot be made for a port that is gone, so none can turn up after this.
        let addresses = async {
            self.clear_ports(id, mark).await?;
            self.clear_floating_ips(id, mark).await
        };
        let volumes = async {
            match had_volume {
                Some(false) => Ok(()),
                _ => self.clear_volumes(id, had_volume.is_none(), reporter).await,
            }
        };
        let (addresses, volumes) = tokio::join!(addresses, volumes);
        addresses.and(volumes)
    }

    async fn delete_server(&self, mut server: Server, mark: &Mark) -> Result<(), Failure> {
        let (id, limit) = (server.id.clone(), self.config.build_timeout());
        let deadline = Instant::now() + limit;
        // Also one that is deleting already: if its host has died, only a second request ends that.
        if !server.is_soft_deleted() && server.task.as_deref() != Some("soft-deleting") {
            self.session.delete(Compute, &["servers", &id]).await?;
        }
        loop {
            // It would hold its port and its volume until the cloud reclaimed it.
            if server.is_soft_deleted() && server.task.is_none() {
                let action = json!({"forceDelete": null});
                let call = self.session.post(Compute, &["servers", &id, "action"], action);
                call.unless_missing().await.map_err(|cause| {
                    Failure::blocked(format!(
                        "the cloud keeps the deleted server {id} for a while, and would not let it \
                         go now: {cause}; once it has, run: poolkeeper apply"
                    ))
                })?;
            }
            let latest = self.await_change(&mark.cluster, &id, Among::Existing, deadline).await?;
            let Some(latest) = latest else { return Ok(()) };
            server = latest;
            server.check_mark(mark)?;
            if server.has_failed() && !server.is_going() {
                let text = format!("Nova could not delete the server {id}: {}", server.fault());
                return Err(Failure::try_later(text));
            } else if Instant::now() >= deadline {
                return Err(Failure::blocked(format!(
                    "Nova did not delete the server {id} in {}; ask the cloud's operator why",
                    Interval(limit)
                )));
            }
        }
    }
}

fn age(server: &Server) -> Duration {
    server.created.map_or(Duration::MAX, |created| Interval::between(created, Timestamp::now()).0)
}
