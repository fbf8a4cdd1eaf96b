//! The CSI drivers that a node's peers have must be registered on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use k8s_openapi::api::storage::v1::CSINode;
use poolkeeper_model::Node;

use super::Check;
use super::daemons::DaemonSet;
use crate::{Cluster, Error};

pub(super) const NAME: &str = "csi-drivers";

pub(super) type Drivers = BTreeSet<String>;

impl Cluster {
    pub(super) async fn drivers_on(&self, node: &str) -> Result<Drivers, Error> {
        let path = format!("/apis/storage.k8s.io/v1/csinodes/{node}");
        let found = self.find::<CSINode>(&path).await?.unwrap_or_default();
        Ok(found.spec.drivers.into_iter().map(|driver| driver.name).collect())
    }
}

/// Those that most peers have, less those whose DaemonSet is not meant to run on this node.
pub(super) fn wanted(node: &Node, sets: &[DaemonSet], peers: &[Arc<Drivers>]) -> Drivers {
    let mut common: Drivers = peers.iter().flat_map(|drivers| drivers.iter().cloned()).collect();
    common.retain(|name| peers.iter().filter(|own| own.contains(name)).count() * 2 > peers.len());
    // A driver's socket is by custom in a folder of its name.
    let serves = |set: &DaemonSet, driver: &String| set.mounts(&format!("/{driver}"));
    let plugins = sets.iter().filter(|set| set.mounts("/plugins_registry"));
    let unnamed: Vec<&DaemonSet> =
        plugins.filter(|set| !common.iter().any(|driver| serves(set, driver))).collect();
    let is_wanted = |driver: &&String| {
        let own: Vec<&DaemonSet> = sets.iter().filter(|set| serves(set, driver)).collect();
        match own.is_empty() {
            true => unnamed.iter().all(|set| set.runs_on(node)),
            false => own.iter().any(|set| set.runs_on(node)),
        }
    };
    common.iter().filter(is_wanted).cloned().collect()
}

pub(super) fn judge(wanted: &Drivers, registered: &Drivers) -> Check {
    let missing = wanted.difference(registered).join(" and ");
    if !missing.is_empty() {
        let detail = format!(
            "other nodes have the CSI driver {missing}, and it has not, so it cannot mount those \
             volumes; see the log of that driver's pod there"
        );
        return Check::fail(NAME, detail);
    }
    match wanted.len() {
        0 => Check::pass(NAME, "none wanted"),
        count => Check::pass(NAME, format!("{count} of {count} registered")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_is_wanted_unless_its_daemon_set_does_not_select_the_node() {
        let plugin = |folder: &str, selects: bool| {
            let paths = ["plugins_registry", folder].map(|name| format!("/var/lib/kubelet/{name}"));
            let mut set = DaemonSet { host_paths: paths.into(), ..DaemonSet::default() };
            set.placement.node_selector.extend((!selects).then(|| ("disks".into(), "yes".into())));
            set
        };
        let wanted_with = |sets: &[DaemonSet]| {
            let peers = [&["cinder", "nfs", "rare"][..], &["cinder", "nfs"], &["cinder", "nfs"]];
            let peers =
                peers.map(|names| Arc::new(names.iter().map(|name| name.to_string()).collect()));
            Vec::from_iter(wanted(&Node::default(), sets, &peers)).join(" ")
        };
        assert_eq!(wanted_with(&[plugin("cinder", true), plugin("other", true)]), "cinder nfs");
        assert_eq!(wanted_with(&[plugin("cinder", false), plugin("other", true)]), "nfs");
        assert_eq!(wanted_with(&[plugin("cinder", true), plugin("other", false)]), "cinder");
    }
}
