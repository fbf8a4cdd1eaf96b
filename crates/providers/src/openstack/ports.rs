//! A server's ports: those that Nova makes, and the one that is made beforehand for a subnet.

use poolkeeper_model::{CreateRequest, Failure, FailureKind, Finding, FindingKind, Mark};
use serde_json::{Value, json};

use super::OpenStackProvider;
use super::lookup::Named;
use super::service::Service::Network;
use super::settings::Settings;

fn marked_for(cluster: &str) -> String {
    format!("poolkeeper:cluster:{cluster} ")
}

fn description(mark: &Mark) -> String {
    format!("{}poolkeeper:machine:{}", marked_for(&mark.cluster), mark.machine)
}

impl OpenStackProvider {
    pub(super) async fn ports(&self, server_id: &str) -> Result<Vec<Named>, Failure> {
        self.ports_with("device_id", server_id).await
    }

    /// Neutron may ignore a filter, and then lists them all.
    async fn ports_with(&self, field: &'static str, value: &str) -> Result<Vec<Named>, Failure> {
        let call = self.session.get(Network, &["ports"]).with(field, value);
        let mut ports: Vec<Named> = call.list("ports").await?;
        ports.retain(|port| port.field(field) == value);
        Ok(ports)
    }

    async fn idle_ports(&self, mark: &Mark) -> Result<Vec<Named>, Failure> {
        let mut ports = self.ports_with("description", &description(mark)).await?;
        ports.retain(|port| port.field("device_id") == "");
        Ok(ports)
    }

    /// The `networks` of a create. Nova cannot be told a subnet, so for that it is given a port.
    pub(super) async fn networks(
        &self,
        request: &CreateRequest,
        settings: &Settings,
    ) -> Result<Value, Failure> {
        let first = match &settings.subnet_id {
            None => json!({"uuid": settings.network_id}),
            Some(subnet) => {
                let mut port = json!({
                    "name": request.name,
                    "description": description(&request.mark),
                    "network_id": settings.network_id,
                    "fixed_ips": [{"subnet_id": subnet}],
                });
                if !settings.security_group_ids.is_empty() {
                    port["security_groups"] = json!(settings.security_group_ids);
                }
                let make = self.session.post(Network, &["ports"], json!({"port": port})).once();
                let port = match self.idle_ports(&request.mark).await?.pop() {
                    Some(of_earlier_attempt) => of_earlier_attempt,
                    None => make.read::<Named>("port").await?,
                };
                json!({"port": port.id})
            }
        };
        let others = settings.extra_network_ids.iter().map(|id| json!({"uuid": id}));
        Ok([first].into_iter().chain(others).collect())
    }

    /// Lets the server send and receive for its pods' addresses, which Neutron would otherwise drop.
    pub(super) async fn allow_address_pairs(&self, server_id: &str) -> Result<(), Failure> {
        if self.config.allowed_address_pairs.is_empty() {
            return Ok(());
        }
        let network = self.settings().await?.checked()?.network_id;
        let pairs =
            self.config.allowed_address_pairs.iter().map(|range| json!({"ip_address": range}));
        let change = json!({"port": {"allowed_address_pairs": pairs.collect::<Value>()}});
        for port in self.ports(server_id).await? {
            if port.field("network_id") == &network {
                self.session.put(Network, &["ports", &port.id], change.clone()).send().await?;
            }
        }
        Ok(())
    }

    pub(super) async fn clear_idle_ports(&self, mark: &Mark) -> Result<(), Failure> {
        for port in self.idle_ports(mark).await? {
            self.session.delete(Network, &["ports", &port.id]).await?;
        }
        Ok(())
    }

    /// Nova deletes the ports that it made and unbinds any other, but goes on if Neutron fails it.
    /// A port that someone has named or described, or that is on another network, is not Nova's.
    pub(super) async fn clear_ports(&self, server_id: &str, mark: &Mark) -> Result<(), Failure> {
        let project = self.session.project_id().await?;
        for port in self.ports(server_id).await? {
            let owner = port.field("device_owner").as_str().unwrap_or_default();
            let is_novas = port.name.is_empty()
                && port.field("description").as_str().is_none_or(str::is_empty)
                && owner.starts_with("compute:")
                && port.field("project_id") == &project;
            if port.field("description") == &description(mark)
                || (is_novas && self.is_on_our_networks(&port).await?)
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
        self.clear_idle_ports(mark).await
    }

    async fn is_on_our_networks(&self, port: &Named) -> Result<bool, Failure> {
        let is_on = |id: &String| port.field("network_id") == id;
        Ok(self.network().await?.is_ok_and(|network| is_on(&network.id))
            || self.extra_networks().await?.is_ok_and(|ids| ids.iter().any(is_on)))
    }

    /// A create that was killed before its server, and then given up, leaves its port.
    pub(super) async fn stray_ports(&self, cluster: &str) -> Result<Vec<Finding>, Failure> {
        if self.config.subnet.is_none() {
            return Ok(Vec::new());
        }
        let all: Vec<Named> = self.session.get(Network, &["ports"]).list("ports").await?;
        let is_stray = |port: &&Named| {
            let text = port.field("description").as_str().unwrap_or_default();
            text.starts_with(&marked_for(cluster)) && port.field("device_id") == ""
        };
        let finding = |port: &Named| {
            let text = format!(
                "its port has no server; unless it is being made, run: openstack port delete {}",
                port.id
            );
            Finding::warning(FindingKind::StrayMachine, &port.name, text)
        };
        Ok(all.iter().filter(is_stray).map(finding).collect())
    }
}
