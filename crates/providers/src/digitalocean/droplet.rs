//! Droplets as the API shows them, and the ways of finding them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use poolkeeper_model::{Failure, Host, Instance, Mark};
use serde::Deserialize;
use tokio::time::Instant;

use super::api::Query;
use super::{AddressKind, Config, DigitalOceanProvider, tags};

#[derive(Clone, Debug, Deserialize)]
pub struct Droplet {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub size_slug: Option<String>,
    pub image: Option<Origin>,
    tags: Option<Vec<String>>,
    pub volume_ids: Option<Vec<String>>,
    networks: Option<Networks>,
}

/// Empty for an image that has since been deleted.
#[derive(Clone, Debug, Deserialize)]
pub struct Origin {
    pub id: Option<u64>,
    pub slug: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Networks {
    v4: Option<Vec<Network>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Network {
    ip_address: String,
    #[serde(rename = "type")]
    kind: String,
}

impl Droplet {
    pub fn tags(&self) -> &[String] {
        self.tags.as_deref().unwrap_or_default()
    }

    pub fn mark(&self) -> Option<Mark> {
        tags::mark(self.tags())
    }

    pub fn check_mark(&self, mark: &Mark) -> Result<(), Failure> {
        if self.mark().as_ref() == Some(mark) {
            return Ok(());
        }
        Err(Failure::refused(format!(
            "droplet {} ({}) does not bear this machine's mark, so it is left alone; check its \
             tags, and that the token has the scope tag:read",
            self.id, self.name
        )))
    }

    pub fn addresses(&self) -> Vec<String> {
        self.networks().map(|network| network.ip_address.clone()).collect()
    }

    fn networks(&self) -> impl Iterator<Item = &Network> {
        let all = self.networks.iter().flat_map(|networks| networks.v4.iter().flatten());
        all.filter(|network| network.ip_address.parse::<Ipv4Addr>().is_ok())
    }

    /// The first: a reserved address comes after the droplet's own.
    fn address(&self, kind: AddressKind) -> Option<String> {
        let kind = if kind == AddressKind::Public { "public" } else { "private" };
        Some(self.networks().find(|network| network.kind == kind)?.ip_address.clone())
    }

    pub fn instance(&self, config: &Config) -> Instance {
        let address = self.address(config.ssh_address.unwrap_or(AddressKind::Public));
        let host = address.map(|address| Host {
            name: self.name.clone(),
            address,
            node_address: self.address(config.node_address.unwrap_or(AddressKind::Private)),
            ..Host::default()
        });
        Instance {
            id: self.id.to_string(),
            name: self.name.clone(),
            mark: self.mark(),
            host,
            node_provider_id: Some(format!("digitalocean://{}", self.id)),
        }
    }
}

pub type Droplets = BTreeMap<u64, Droplet>;

/// The latest listing of a cluster's droplets, which all who wait for a droplet share.
pub struct Sighting {
    cluster: String,
    began: Instant,
    droplets: Result<Arc<Droplets>, Failure>,
}

impl DigitalOceanProvider {
    /// GPU droplets have a listing of their own, which takes no tag, so they come unfiltered.
    pub(super) async fn droplets(&self, filter: Query<'_>) -> Result<Droplets, Failure> {
        let list = |query| self.api.all::<Droplet>(&["droplets"], query, "droplets");
        let plain = list(filter).await?;
        let gpus = list(&[("type", "gpus")]).await?;
        let existing = plain.into_iter().chain(gpus).filter(|droplet| droplet.status != "archive");
        Ok(existing.map(|droplet| (droplet.id, droplet)).collect())
    }

    pub(super) async fn marked(&self, cluster: &str) -> Result<Droplets, Failure> {
        let mut droplets = self.droplets(&[("tag_name", &tags::of_cluster(cluster)?)]).await?;
        droplets.retain(|_, droplet| droplet.mark().is_some_and(|mark| mark.cluster == cluster));
        Ok(droplets)
    }

    /// A listing that began after `since`. Concurrent callers share one request.
    pub(super) async fn marked_since(
        &self,
        cluster: &str,
        since: Instant,
    ) -> Result<Arc<Droplets>, Failure> {
        let mut latest = self.sighting.lock().await;
        if let Some(fresh) =
            latest.as_ref().filter(|last| last.cluster == cluster && last.began > since)
        {
            return fresh.droplets.clone();
        }
        let began = Instant::now();
        let droplets = self.marked(cluster).await.map(Arc::new);
        *latest = Some(Sighting { cluster: cluster.into(), began, droplets: droplets.clone() });
        droplets
    }

    /// `None` if this team has no such droplet.
    pub(super) async fn droplet(&self, id: &str) -> Result<Option<Droplet>, Failure> {
        if !id.parse().is_ok_and(|number: u64| number.to_string() == id) {
            let text = format!("{id:?} is not a droplet's ID, which is a number");
            return Err(Failure::refused(text));
        }
        let found: Option<Droplet> = self.api.find(&["droplets", id], "droplet").await?;
        Ok(found.filter(|droplet| droplet.status != "archive"))
    }

    /// `None` only if it is gone. Another team's token is also told that there is no such droplet,
    /// so that is believed only where the cluster's tag, which is never deleted, exists.
    pub(super) async fn recorded(
        &self,
        cluster: &str,
        id: &str,
    ) -> Result<Option<Droplet>, Failure> {
        if let Some(droplet) = self.droplet(id).await? {
            return Ok(Some(droplet));
        }
        let tag = tags::of_cluster(cluster)?;
        match self.api.find::<serde_json::Value>(&["tags", &tag], "tag").await? {
            Some(_) => Ok(None),
            None => Err(Failure::refused(format!(
                "the token's team has neither droplet {id} nor this cluster's tag, so the token \
                 may be another team's; if it is the right one, run: doctl compute tag create {tag}"
            ))),
        }
    }
}
