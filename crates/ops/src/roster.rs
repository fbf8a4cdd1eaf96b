//! Where the cluster's hosts and API servers last were, for when the cluster cannot be asked.

use std::io::Write;
use std::path::PathBuf;

use poolkeeper_cluster::Cluster;
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::{Host, KnownHost, Role, Snapshot, names};
use serde::{Deserialize, Serialize};

/// Only a cache: one that is missing or cannot be read is an empty one.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Roster {
    pub(crate) api_servers: Vec<String>,
    hosts: Vec<Entry>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    node: String,
    role: Role,
    address: String,
    node_address: Option<String>,
    port: Option<u16>,
    user: Option<String>,
    host_key: Option<String>,
}

fn path(site: &SiteFile) -> PathBuf {
    let name = names::to_pool_name(&site.cluster).unwrap_or_default();
    site.path.with_file_name(".poolkeeper").join(format!("roster-{name}.json"))
}

impl Roster {
    pub fn read(site: &SiteFile) -> Self {
        let text = std::fs::read(path(site)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    /// Its own hosts, and those that only the joiners' files name.
    pub async fn hosts(self, site: &SiteFile) -> Vec<KnownHost> {
        let known = |Entry { node, role, address, node_address, port, user, host_key }| {
            let name = String::clone(&node);
            let host = Host { name, address, node_address, port, user, host_key, is_new: false };
            KnownHost { node, role, host, aliases: Vec::new() }
        };
        let mut hosts: Vec<KnownHost> = self.hosts.into_iter().map(known).collect();
        let mut listed = site.backends.listed_hosts().await;
        listed.retain(|listed| hosts.iter().all(|known| known.node != listed.node));
        hosts.extend(listed);
        hosts
    }

    /// Writes the roster anew. A failure is ignored, and leaves the earlier file in place.
    pub async fn refresh(site: &SiteFile, cluster: &Cluster, snapshot: &Snapshot) -> Option<()> {
        let entry = |KnownHost { node, role, host, .. }| {
            let Host { address, node_address, port, user, host_key, .. } = host;
            Entry { node, role, address, node_address, port, user, host_key }
        };
        let hosts: Vec<Entry> =
            site.backends.hosts(snapshot).await.into_iter().map(entry).collect();
        if hosts.is_empty() {
            return None;
        }
        let roster = Self { api_servers: cluster.api_servers().await.ok()?, hosts };
        let path = path(site);
        if roster != Self::read(site) {
            std::fs::create_dir_all(path.parent()?).ok()?;
            let mut file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
            file.write_all(&serde_json::to_vec(&roster).ok()?).ok()?;
            file.persist(&path).ok()?;
        }
        Some(())
    }
}
