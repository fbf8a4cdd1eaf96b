//! The site file's `controlPlane`.

use std::path::{Path, PathBuf};

use poolkeeper_model::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(rename = "ControlPlane")]
pub struct Settings {
    pub snapshots: Snapshots,
    pub load_balancer: LoadBalancer,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshots {
    /// A folder on a control-plane host that stays.
    pub on_host: String,
    /// A folder on this machine, for a copy.
    pub copy_to: Option<PathBuf>,
    /// How many are kept in each place.
    pub keep: u32,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self { on_host: "/var/backups/etcd".into(), copy_to: None, keep: 5 }
    }
}

/// With neither, a removal pauses for a person.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LoadBalancer {
    /// A program and its arguments, run here when an API server comes or goes.
    pub command: Vec<String>,
    /// It finds its API servers by itself.
    pub automatic: bool,
}

impl Settings {
    pub fn problems(&self) -> Vec<Problem> {
        let (snapshots, balancer) = (&self.snapshots, &self.load_balancer);
        let rules: [(bool, &[&str], &str); 5] = [
            (
                !snapshots.on_host.starts_with('/') || snapshots.on_host.contains(char::is_control),
                &["snapshots", "onHost"],
                "give an absolute path on the hosts, such as /var/backups/etcd",
            ),
            (
                Path::new(&snapshots.on_host).starts_with("/var/lib/etcd"),
                &["snapshots", "onHost"],
                "that is etcd's own folder, which a reset empties; try /var/backups/etcd",
            ),
            (
                snapshots.copy_to.as_ref().is_some_and(|folder| folder.as_os_str().is_empty()),
                &["snapshots", "copyTo"],
                "name a folder, or remove the line",
            ),
            (snapshots.keep == 0, &["snapshots", "keep"], "keep at least 1"),
            (
                balancer.automatic && !balancer.command.is_empty(),
                &["loadBalancer"],
                "give either command or automatic, not both",
            ),
        ];
        let broken = rules.into_iter().filter(|(broken, ..)| *broken);
        broken.map(|(_, path, message)| Problem::at(path, message)).collect()
    }
}
