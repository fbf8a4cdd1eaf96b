//! Works out pools and a site file from a cluster as it is. It writes nothing.

mod groups;
mod inventory;
mod kubespray;
mod site;

use std::path::{Path, PathBuf};

use poolkeeper_cluster::Cluster;
use poolkeeper_files::site::SiteFile;
use poolkeeper_model::Finding;
use poolkeeper_planner::{Grouping, group_nodes};
use serde_json::{Map, Value};

use self::kubespray::Paths;
use crate::Result;
use crate::doctor::inventory::SiteInventory;

pub struct Request<'a> {
    pub site_path: &'a Path,
    /// The site file that is there already, which is kept.
    pub site: Option<&'a SiteFile>,
    /// The kubeconfig for a new site file to name.
    pub kubeconfig: Option<PathBuf>,
    /// The settings of `ssh` that were given.
    pub ssh: Map<String, Value>,
    pub kubespray: Option<Kubespray>,
}

/// The inventory that made the cluster, and its checkout.
pub struct Kubespray(SiteInventory, Paths);

pub struct Imported {
    pub grouping: Grouping,
    pub findings: Vec<Finding>,
    /// `None` where there is a site file already.
    pub site_text: Option<String>,
    /// The files beside it that the new site file names, each with its text.
    pub side_files: Vec<(String, String)>,
}

/// The pools, by the inventory or by the Nodes alone.
struct Draft {
    grouping: Grouping,
    findings: Vec<Finding>,
    /// The ssh, providers and joiners of a new site file.
    site_sections: String,
}

impl Kubespray {
    pub fn load(
        inventory: &Path,
        checkout: Option<&Path>,
        site_path: &Path,
        site: Option<&SiteFile>,
    ) -> Result<Self> {
        Ok(Self(SiteInventory::load(inventory, site)?, Paths::new(site_path, inventory, checkout)?))
    }
}

impl Request<'_> {
    pub async fn survey(self, cluster: &Cluster) -> Result<Imported> {
        let Self { site_path, site, kubeconfig, ssh, kubespray } = self;
        let snapshot = cluster.snapshot().await?;
        let Draft { mut grouping, findings, mut site_sections } = match &kubespray {
            Some(Kubespray(source, paths)) => {
                inventory::draft(source, paths, &snapshot, site, &ssh)?
            }
            None => Draft {
                grouping: group_nodes(&snapshot),
                findings: Vec::new(),
                site_sections: String::new(),
            },
        };
        if site.is_some() {
            return Ok(Imported { grouping, findings, site_text: None, side_files: Vec::new() });
        }
        let (found, notes) = (cluster.installation(&snapshot).await?, &mut grouping.notes);
        let mut side_files = Vec::new();
        if kubespray.is_none() {
            let base = site_path.parent().unwrap_or(Path::new(""));
            (site_sections, side_files) =
                site::for_kubeadm(&ssh, (&found, &snapshot), base, notes).await?;
        }
        let head = site::head(cluster, kubeconfig.as_deref())?;
        let text = head + &site::common(&found, notes)? + &site_sections;
        SiteFile::of_text(&text, site_path)?;
        if !snapshot.machines.values().all(|machine| machine.spec.external) {
            let note = "the cluster's records name providers and joiners of an earlier site file; \
                        copy those into the new one";
            notes.push(note.into());
        }
        Ok(Imported { grouping, findings, site_text: Some(text), side_files })
    }
}
