//! Floating IPs. One request makes one and binds it, with the mark and its server's ID as its
//! description.

use std::net::IpAddr;

use poolkeeper_model::{Failure, FailureKind, Mark, Reporter};
use serde::Deserialize;
use serde_json::json;

use super::OpenStackProvider;
use super::lookup::or_empty;
use super::server::Server;
use super::service::Service::Network;

#[derive(Deserialize)]
pub(super) struct FloatingIp {
    id: String,
    #[serde(rename = "floating_ip_address")]
    pub address: IpAddr,
    pub port_id: Option<String>,
    fixed_ip_address: Option<IpAddr>,
    #[serde(default, deserialize_with = "or_empty")]
    description: String,
}

fn description(server_id: &str, Mark { cluster, machine }: &Mark) -> String {
    format!("poolkeeper cluster={cluster} machine={machine} server={server_id}")
}

/// The one among these that was made for the server, and still leads to it.
pub(super) fn address_of(server: &Server, all: &[FloatingIp]) -> Option<IpAddr> {
    let wanted = description(&server.id, &server.mark()?);
    let leads_here = |floating: &FloatingIp| {
        server.addresses.values().flatten().any(|own| Some(own.addr) == floating.fixed_ip_address)
    };
    let own = all.iter().find(|floating| floating.description == wanted && leads_here(floating))?;
    Some(own.address)
}

impl OpenStackProvider {
    /// A cloud without floating IPs gives an empty list, unless the settings ask for one.
    pub(super) async fn floating_ips(
        &self,
        filter: &'static str,
        value: &str,
    ) -> Result<Vec<FloatingIp>, Failure> {
        let call = self.session.get(Network, &["floatingips"]).with(filter, value);
        call.optional(self.config.floating_network.is_none()).list("floatingips").await
    }

    async fn made_for(&self, server_id: &str, mark: &Mark) -> Result<Vec<FloatingIp>, Failure> {
        let wanted = description(server_id, mark);
        let mut found = self.floating_ips("description", &wanted).await?;
        found.retain(|floating| floating.description == wanted);
        Ok(found)
    }

    pub(super) async fn floating_address(
        &self,
        server: &Server,
    ) -> Result<Option<IpAddr>, Failure> {
        if self.config.floating_network.is_none() {
            return Ok(None);
        }
        Ok(address_of(server, &self.own_floating_ips(server).await?))
    }

    /// Where the settings ask for one, and unless an earlier attempt has made it.
    pub(super) async fn provide_floating_ip(
        &self,
        server: &Server,
        mark: &Mark,
        reporter: &dyn Reporter,
    ) -> Result<Option<IpAddr>, Failure> {
        if self.config.floating_network.is_none() {
            return Ok(None);
        }
        reporter.progress("giving it a floating IP");
        let settings = self.settings().await?.checked()?;
        let (made, ports) =
            tokio::try_join!(self.floating_address(server), self.ports(&server.id))?;
        if made.is_some() {
            return Ok(made);
        }
        let port = ports.iter().min_by_key(|port| port.field("network_id") != &settings.network_id);
        let port = port
            .ok_or_else(|| Failure::try_later(format!("the server {} has no port", server.id)))?;
        let order = json!({"floatingip": {
            "floating_network_id": settings.floating_network_id,
            "port_id": port.id,
            "description": description(&server.id, mark),
        }});
        let call = self.session.post(Network, &["floatingips"], order).once();
        match call.read::<FloatingIp>("floatingip").await {
            Ok(made) => Ok(Some(made.address)),
            // A port takes only one, so this may be an earlier attempt's, which has only just landed.
            Err(failure) if failure.kind == FailureKind::Blocked => {
                self.floating_address(server).await?.map(Some).ok_or(failure)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Those that were made for it under the mark that it bears now.
    pub(super) async fn own_floating_ips(
        &self,
        server: &Server,
    ) -> Result<Vec<FloatingIp>, Failure> {
        let Some(mark) = server.mark() else { return Ok(Vec::new()) };
        self.made_for(&server.id, &mark).await
    }

    /// Writes the new mark on the floating IPs of a server that is about to get it.
    pub(super) async fn update_floating_ip_marks(
        &self,
        server: &Server,
        mark: &Mark,
    ) -> Result<(), Failure> {
        for own in self.own_floating_ips(server).await? {
            let change = json!({"floatingip": {"description": description(&server.id, mark)}});
            self.session.put(Network, &["floatingips", &own.id], change).send().await?;
        }
        Ok(())
    }

    /// For a server that is gone. One that someone has bound to another port is theirs now.
    pub(super) async fn clear_floating_ips(
        &self,
        server_id: &str,
        mark: &Mark,
    ) -> Result<(), Failure> {
        for loose in self.made_for(server_id, mark).await?.iter().filter(|ip| ip.port_id.is_none())
        {
            self.session.delete(Network, &["floatingips", &loose.id]).await?;
        }
        Ok(())
    }
}
