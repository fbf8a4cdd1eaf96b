//! Deleting a server, and then what was made for it. Every step can be repeated after a crash,
//! also when the server is gone already.

use std::time::Duration;

use jiff::Timestamp;
use poolkeeper_model::{DestroyRequest, Failure, FailureKind, Interval, Mark, Reporter};
use serde_json::json;
use tokio::time::Instant;

use super::OpenStackProvider;
use super::lookup::Named;
use super::server::{BOOT_VOLUME, Server};
use super::service::Service::{Compute, Network};
use super::watch::Among;

impl OpenStackProvider {
    pub(super) async fn destroy_one(
        &self,
        DestroyRequest { id, mark }: &DestroyRequest,
        reporter: &dyn Reporter,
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
            found = self
                .next_news(&mark.cluster, id, Among::Building, Instant::now() + patience)
                .await?;
        }
        self.remove(id, found, mark, reporter).await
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
            self.doom_boot_volume(&server).await?;
            reporter.progress("deleting the server");
            self.delete_server(server, mark).await?;
        }
        // A floating IP cannot be made for a port that is gone, so none can turn up after this.
        let addresses = async {
            self.clear_ports(id).await?;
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
        if !server.is_going() {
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
            let Some(news) = self.next_news(&mark.cluster, &id, Among::Existing, deadline).await?
            else {
                return Ok(());
            };
            server = news;
            server.check_mark(mark)?;
            if server.has_failed() && !server.is_going() {
                let fault = server.fault();
                return Err(Failure::try_later(format!(
                    "Nova could not delete the server {id}: {fault}"
                )));
            } else if Instant::now() >= deadline {
                return Err(Failure::blocked(format!(
                    "Nova did not delete the server {id} in {}; ask the cloud's operator why",
                    Interval(limit)
                )));
            }
        }
    }

    /// Nova deletes the port that it made and unbinds any other, but goes on if Neutron fails it.
    /// A port that someone has named or described, or that is on another network, is not Nova's.
    async fn clear_ports(&self, server_id: &str) -> Result<(), Failure> {
        let project = self.session.project_id().await?;
        for port in self.ports(server_id).await? {
            let is_novas = port.name.is_empty()
                && port.field("description").as_str().is_none_or(str::is_empty)
                && port.field("device_owner").as_str().is_some_and(|it| it.starts_with("compute:"))
                && port.field("project_id") == &project;
            if is_novas && self.network().await?.is_ok_and(|it| port.field("network_id") == &it.id)
            {
                let deleted = self.session.delete(Network, &["ports", &port.id]).await;
                deleted.map_err(|failure| match failure.kind {
                    // Recent clouds keep a member from deleting a port that is bound to a server.
                    FailureKind::Refused => Failure::blocked(format!(
                        "the server is gone, and Neutron would not delete the port that Nova left \
                         behind; ask the cloud's operator to run: openstack port delete {}",
                        port.id
                    )),
                    _ => failure,
                })?;
            }
        }
        Ok(())
    }

    pub(super) async fn ports(&self, server_id: &str) -> Result<Vec<Named>, Failure> {
        let call = self.session.get(Network, &["ports"]).with("device_id", server_id);
        let mut ports: Vec<Named> = call.list("ports").await?;
        ports.retain(|port| port.field("device_id") == server_id);
        Ok(ports)
    }
}

fn age(server: &Server) -> Duration {
    server.created.map_or(Duration::MAX, |created| Interval::between(created, Timestamp::now()).0)
}
