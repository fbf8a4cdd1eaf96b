//! The hostPaths of pods that have left a machine without poolkeeper's drain, which would record them.

use std::collections::HashMap;
use std::pin::pin;

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};
use poolkeeper_model::workloads::{Data, HostData, Stored};
use poolkeeper_model::{Labels, Machine, Snapshot, Taint, keys};
use serde::Deserialize;

use super::Claims;
use crate::pods::{Metadata, Owner, Pod};
use crate::{Cluster, Error};

/// Kubernetes taints a node a moment after its cordon, and by then a pod may have been replaced.
const TAINT_DELAY: SignedDuration = SignedDuration::from_secs(2);
/// A pod created within this time of its workload is taken to be the workload's first, and so
/// replaced none.
const FIRST_POD_DELAY: SignedDuration = SignedDuration::from_secs(10);

/// A Deployment, StatefulSet or DaemonSet.
#[derive(Deserialize)]
pub(crate) struct Controller {
    pub metadata: Metadata,
    pub spec: Templated,
    #[serde(default)]
    pub status: Counts,
}

#[derive(Deserialize)]
pub(crate) struct Templated {
    #[serde(default)]
    pub replicas: u32,
    pub template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Counts {
    /// A DaemonSet calls it numberReady.
    #[serde(alias = "numberReady")]
    pub ready_replicas: u32,
}

impl Controller {
    /// A pod as it would make one, but as old as itself.
    pub fn pod(&self, kind: &str) -> Pod {
        let (mut pod, own) = (self.spec.template.clone(), &self.metadata);
        let (api_version, kind, name) = ("apps/v1".into(), kind.into(), own.name.clone());
        let owner = Owner { api_version, kind, name, uid: own.uid.clone(), controller: true };
        pod.metadata.owner_references = vec![owner];
        pod.metadata.namespace.clone_from(&own.namespace);
        pod.metadata.creation_timestamp = own.creation_timestamp;
        pod
    }
}

impl Cluster {
    /// The pods that Deployments and StatefulSets would make, of those with a hostPath or a claim.
    pub(crate) async fn storing_templates(&self) -> Result<Vec<Pod>, Error> {
        let mut storing = Vec::new();
        for kind in ["Deployment", "StatefulSet"] {
            let path = format!("/apis/apps/v1/{}s", kind.to_lowercase());
            let mut pages = pin!(self.pages::<Controller>(&path, ""));
            while let Some(page) = pages.try_next().await? {
                let stores = page.iter().filter(|controller| controller.spec.template.may_store());
                storing.extend(stores.map(|controller| controller.pod(kind)));
            }
        }
        Ok(storing)
    }
}

/// A machine that someone else has cordoned, that is down, or whose Node has been deleted.
struct Vacated {
    name: String,
    labels: Labels,
    taints: Vec<Taint>,
    /// The earliest that its pods can have begun to leave.
    since: Timestamp,
    has_node: bool,
}

impl Vacated {
    fn of(snapshot: &Snapshot, machine: &Machine) -> Option<Self> {
        let (name, status) = (machine.name().to_owned(), &machine.status);
        let (pool, node) = (snapshot.pools.get(&machine.spec.pool)?, snapshot.nodes.get(&name));
        let is_our_doing = status.is_drained() && (status.owns_cordon() || node.is_none());
        if status.node_uid.is_none() || is_our_doing {
            return None;
        }
        let taints = pool.spec.taints.clone();
        if let Some(node) = node {
            let cordoned = node.cordoned_at.filter(|_| !status.owns_cordon());
            let since = cordoned.into_iter().chain(node.down_at).min()?;
            return Some(Self { name, labels: node.labels.clone(), taints, since, has_node: true });
        }
        // Its labels went with its Node, so those that the pool does not give are a sibling's.
        let mut siblings = snapshot.machines_of(pool.name());
        let sibling = siblings.find_map(|machine| snapshot.nodes.get(machine.name()));
        let mut labels = sibling.map(|node| node.labels.clone()).unwrap_or_default();
        labels.entry("kubernetes.io/os".into()).or_insert_with(|| "linux".into());
        labels.extend(machine.node_labels(pool));
        labels.insert(keys::HOSTNAME.into(), name.clone());
        let since = status.proven_at.unwrap_or(Timestamp::UNIX_EPOCH);
        Some(Self { name, labels, taints, since, has_node: false })
    }

    fn admits(&self, pod: &Pod) -> bool {
        let placement = pod.spec.needs(&pod.metadata, Vec::new()).placement;
        placement.selects(&self.name, &self.labels) && placement.barred_by(&self.taints).is_none()
    }

    /// Whether a pod made then can have replaced one here, if its workload began then.
    fn may_have_lost(&self, made: Timestamp, began: Timestamp) -> bool {
        let is_successor = match self.has_node {
            true => began <= self.since,
            false => made.duration_since(began) > FIRST_POD_DELAY,
        };
        is_successor && self.since.duration_since(made) <= TAINT_DELAY
    }

    fn holding(&self, data: Vec<HostData>) -> impl Iterator<Item = Stored> {
        data.into_iter()
            .map(|data| Stored { node: self.name.clone(), data: Data::LeftBehind(data) })
    }
}

/// Tells from where pods are now what they may have left on some machines.
pub(crate) struct Traces {
    vacated: Vec<Vacated>,
    /// When each workload began, by its name.
    began: HashMap<String, Timestamp>,
}

impl Traces {
    pub fn new<'a>(
        snapshot: &Snapshot,
        machines: impl IntoIterator<Item = &'a str>,
        began: HashMap<String, Timestamp>,
    ) -> Self {
        let machines = machines.into_iter().filter_map(|name| snapshot.machines.get(name));
        let vacated = machines.filter_map(|machine| Vacated::of(snapshot, machine)).collect();
        Self { vacated, began }
    }

    /// What the pod that this one has replaced may have kept on them.
    pub fn of_predecessor(&self, pod: &Pod, workload: &str, claims: &Claims) -> Vec<Stored> {
        // A Job's pod has no predecessor to speak of, and the others never move.
        let moves = pod.controller().is_some_and(|owner| owner.kind != "Job")
            && pod.daemon_set().is_none()
            && !pod.is_mirror()
            && !pod.is_per_node();
        let Some(made) = pod.metadata.creation_timestamp.filter(|_| moves) else {
            return Vec::new();
        };
        let began = self.began.get(workload).copied().unwrap_or(Timestamp::UNIX_EPOCH);
        // Most claims are no hostPath, and then no placement need be worked out.
        let data = claims.host_data(pod, workload);
        let homes =
            self.vacated.iter().filter(|home| !data.is_empty() && home.may_have_lost(made, began));
        let homes = homes.filter(|home| home.name != pod.spec.node_name && home.admits(pod));
        homes.flat_map(|home| home.holding(data.clone())).collect()
    }

    /// What a DaemonSet with this template kept on those whose pods were deleted with their Node.
    pub fn of_daemon(&self, template: &Pod, workload: &str, claims: &Claims) -> Vec<Stored> {
        let homes = self.vacated.iter().filter(|home| !home.has_node && home.admits(template));
        homes.flat_map(|home| home.holding(claims.host_data(template, workload))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pod_that_came_later_than_its_workload_and_the_cordon_is_a_successor() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let lost = |has_node, began, made| {
            let (name, labels, taints) = Default::default();
            let home = Vacated { name, labels, taints, since: at(100), has_node };
            home.may_have_lost(at(made), at(began))
        };
        assert!(lost(true, 0, 99) && lost(true, 100, 100) && lost(true, 0, 900));
        assert!(!lost(true, 0, 50) && !lost(true, 150, 900));
        assert!(lost(false, 150, 900) && lost(false, 0, 900));
        assert!(!lost(false, 0, 50) && !lost(false, 150, 151));
    }
}
