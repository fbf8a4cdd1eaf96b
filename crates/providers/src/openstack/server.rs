//! Nova's servers, and the marks on them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use poolkeeper_model::{Failure, Host, Instance, Mark};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::OpenStackProvider;
use super::refusal::tidy;
use super::service::Service::Compute;

const CLUSTER: &str = "poolkeeper:cluster";
const MACHINE: &str = "poolkeeper:machine";
pub(super) const POOL: &str = "poolkeeper:pool";
/// On a server whose boot volume poolkeeper asked for.
pub(super) const BOOT_VOLUME: &str = "poolkeeper:boot-volume";
const LONGEST_TAG: usize = 60;

pub(super) type Metadata = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Server {
    pub id: String,
    pub name: String,
    pub status: String,
    pub created: Option<Timestamp>,
    pub metadata: Metadata,
    /// By the network's name.
    #[serde(default)]
    pub addresses: BTreeMap<String, Vec<Address>>,
    #[serde(default)]
    pub locked: bool,
    #[serde(default)]
    pub flavor: Value,
    /// Text, and empty, for a server that boots from a volume.
    #[serde(default)]
    pub image: Value,
    #[serde(default)]
    fault: Value,
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub task: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub zone: Option<String>,
    #[serde(rename = "os-extended-volumes:volumes_attached", default)]
    pub volumes: Vec<Attachment>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Address {
    pub addr: IpAddr,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Attachment {
    pub id: String,
    #[serde(default)]
    pub delete_on_termination: bool,
}

/// Nova cannot search by metadata, so a tag narrows listings. The metadata alone is the mark.
pub(super) fn tag(cluster: &str) -> String {
    let tag = format!("poolkeeper={cluster}");
    tag.chars().filter(|c| !"/,".contains(*c)).take(LONGEST_TAG).collect()
}

pub(super) fn marking(mark: &Mark, pool: &str) -> Value {
    json!({CLUSTER: mark.cluster, MACHINE: mark.machine, POOL: pool})
}

pub(super) fn mark_in(metadata: &Metadata) -> Option<Mark> {
    Some(Mark { cluster: metadata.get(CLUSTER)?.clone(), machine: metadata.get(MACHINE)?.clone() })
}

pub(super) fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

impl Address {
    fn is_floating(&self) -> bool {
        self.kind.as_deref() == Some("floating")
    }
}

impl Server {
    pub fn mark(&self) -> Option<Mark> {
        mark_in(&self.metadata)
    }

    pub fn check_mark(&self, mark: &Mark) -> Result<(), Failure> {
        (self.mark().as_ref() == Some(mark)).then_some(()).ok_or_else(|| {
            Failure::refused(format!(
                "the server {} ({}) does not bear this machine's mark, so it is left alone",
                self.id, self.name
            ))
        })
    }

    /// Nova lets an administrator past a lock, so it is honoured here.
    pub fn check_unlocked(&self) -> Result<(), Failure> {
        (!self.locked).then_some(()).ok_or_else(|| {
            Failure::blocked(format!(
                "the server {} is locked; if that is no longer meant, run: openstack server unlock {}",
                self.name, self.id
            ))
        })
    }

    pub fn is_building(&self) -> bool {
        self.status == "BUILD"
    }

    pub fn has_failed(&self) -> bool {
        self.status == "ERROR"
    }

    /// Deleted, and kept for a while by a cloud that lets it be restored.
    pub fn is_soft_deleted(&self) -> bool {
        self.status == "SOFT_DELETED"
    }

    pub fn is_going(&self) -> bool {
        self.is_soft_deleted() || matches!(self.task.as_deref(), Some("deleting" | "soft-deleting"))
    }

    pub fn fault(&self) -> String {
        tidy(self.fault["message"].as_str().unwrap_or("it gave no reason"))
    }

    /// On this network if it is on it, and IPv4 if it has that.
    pub fn address(&self, network: Option<&str>, floating: bool) -> Option<IpAddr> {
        (self.addresses.iter())
            .flat_map(|(name, all)| all.iter().map(move |address| (name, address)))
            .filter(|(_, address)| address.is_floating() == floating)
            .min_by_key(|(name, address)| (Some(name.as_str()) != network, address.addr.is_ipv6()))
            .map(|(_, address)| address.addr)
    }
}

impl OpenStackProvider {
    /// `None` only if Nova itself says so of this ID.
    pub(super) async fn server(&self, id: &str) -> Result<Option<Server>, Failure> {
        if !is_uuid(id) {
            return Err(Failure::refused(format!("{id:?} is not the ID of an OpenStack server")));
        }
        let call = self.session.get(Compute, &["servers", id]);
        let answer = call.answer().await?;
        if answer.status == StatusCode::NOT_FOUND {
            let body: Value = answer.json().unwrap_or_default();
            if body["itemNotFound"]["message"].as_str().is_some_and(|text| text.contains(id)) {
                return Ok(None);
            }
        }
        let server: Server = call.judge(answer)?.field("server")?;
        Ok(Some(server).filter(|server| server.status != "DELETED"))
    }

    /// Those that bear this cluster's mark.
    pub(super) async fn servers(&self, cluster: &str) -> Result<Vec<Server>, Failure> {
        let call = self.session.get(Compute, &["servers", "detail"]).with("tags", tag(cluster));
        let mut servers: Vec<Server> = call.list("servers").await?;
        servers.retain(|server| {
            !server.is_soft_deleted() && server.mark().is_some_and(|mark| mark.cluster == cluster)
        });
        // One that leaves the scheduler's queue between two pages is on both.
        servers.sort_by(|a, b| a.id.cmp(&b.id));
        servers.dedup_by(|a, b| a.id == b.id);
        Ok(servers)
    }

    /// `floating` comes from Neutron, and is preferred because Nova may not show it yet.
    pub(super) async fn instance(
        &self,
        server: &Server,
        floating: Option<IpAddr>,
    ) -> Result<Instance, Failure> {
        let network = match server.addresses.len() {
            0 | 1 => None,
            _ => self.network().await?.ok().map(|network| network.name),
        };
        let wants_floating = self.config.floating_network.is_some();
        let floating = floating.or(server.address(network.as_deref(), true));
        let floating = floating.filter(|_| wants_floating);
        let host = server.address(network.as_deref(), false).map(|fixed| Host {
            name: server.name.clone(),
            address: floating.unwrap_or(fixed).to_string(),
            node_address: (floating.is_some() || network.is_some()).then(|| fixed.to_string()),
            ..Host::default()
        });
        Ok(Instance {
            id: server.id.clone(),
            name: server.name.clone(),
            mark: server.mark(),
            host,
            node_provider_id: Some(format!("openstack:///{}", server.id)),
        })
    }
}
