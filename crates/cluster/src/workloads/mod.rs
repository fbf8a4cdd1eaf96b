//! Reads all that the forecast needs, and changes nothing.

mod reader;
mod spec;
mod storage;

use std::collections::{BTreeSet, HashMap};

use futures::StreamExt;
use poolkeeper_model::workloads::{self, Tie, Workloads};
use poolkeeper_model::{Losses, Node, Snapshot, SurgeRefusal};
use serde::Deserialize;

use self::reader::Reader;
use self::spec::{Amounts, Spec};
use self::storage::Storage;
use crate::budgets::Budget;
use crate::drain::filter::Filter;
use crate::drain::volumes::Volume;
use crate::nodes::WireNode;
use crate::pods::{Metadata, Pod, Status};
use crate::watch::Kind;
use crate::{Cluster, Error};

const ASKED_AT_ONCE: usize = 8;
const UNFINISHED: &str = "fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";

#[derive(Default, Deserialize)]
#[serde(default)]
struct WholePod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Deserialize)]
struct DaemonSet {
    metadata: Metadata,
    spec: Templated,
}

#[derive(Deserialize)]
struct Templated {
    template: WholePod,
}

/// A Node or a Namespace.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    metadata: Metadata,
    status: Room,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Room {
    allocatable: Amounts,
}

impl Cluster {
    /// `draining` names the nodes whose pods are to be judged as a drain would.
    pub async fn workloads(
        &self,
        snapshot: &Snapshot,
        draining: &BTreeSet<&str>,
    ) -> Result<Workloads, Error> {
        let (pods, budgets, volumes, daemon_sets, nodes, namespaces) = tokio::try_join!(
            self.list::<WholePod>(Pod::PATH, UNFINISHED),
            self.list::<Budget>(Budget::PATH, ""),
            self.list::<Volume>(Volume::PATH, ""),
            self.list::<DaemonSet>("/apis/apps/v1/daemonsets", ""),
            self.list::<Place>(WireNode::PATH, ""),
            self.list::<Place>("/api/v1/namespaces", "")
        )?;
        let (pods, specs): (Vec<Pod>, Vec<Spec>) =
            pods.into_iter().filter(WholePod::counts).map(WholePod::split).unzip();
        let is_drained = |pod: &Pod| draining.contains(pod.spec.node_name.as_str());
        let leaving = || pods.iter().filter(|pod| is_drained(pod));
        let mut filter = Filter::new(Losses::default());
        filter.look_up_daemon_sets(self, leaving()).await?;

        let storage = Storage::new(&volumes);
        let drained: Vec<&Node> = draining
            .iter()
            .filter_map(|name| snapshot.nodes.get(*name))
            .map(AsRef::as_ref)
            .collect();
        let local_volumes = storage.local_to(&drained, leaving());
        let mut reader = Reader::new(self.now(), &budgets, storage, filter);
        let read = pods.iter().zip(&specs).map(|(pod, spec)| {
            let node = snapshot.nodes.get(&pod.spec.node_name).map(AsRef::as_ref);
            reader.read(pod, spec, node, is_drained(pod))
        });
        let mut read: Vec<workloads::Pod> = read.collect();

        let mut covered = vec![0; budgets.len()];
        read.iter().flat_map(|pod| &pod.budgets).for_each(|&budget| covered[budget] += 1);
        let terms: Vec<_> =
            budgets.iter().zip(&covered).map(|(it, pods)| it.terms(*pods)).collect();

        // Asking costs several requests, so only where a budget holds a controller's only pod.
        let mut replicas: HashMap<&str, u32> = HashMap::new();
        for owner in pods.iter().filter_map(Pod::controller) {
            *replicas.entry(&owner.uid).or_default() += 1;
        }
        let mut asking = Vec::new();
        for (pod, read) in pods.iter().zip(&mut read) {
            if let &[at] = read.budgets.as_slice()
                && terms[at].needed >= covered[at]
                && is_drained(pod)
                && pod.controller().is_some_and(|owner| replicas[owner.uid.as_str()] == 1)
            {
                let answer = self.second_replica(pod, &budgets[at]);
                asking.push(async move { read.second_replica = answer.await });
            }
        }
        futures::stream::iter(asking).buffer_unordered(ASKED_AT_ONCE).count().await;

        Ok(Workloads {
            pods: read,
            budgets: terms,
            daemons: daemon_sets.into_iter().map(DaemonSet::into_pod).collect(),
            allocatable: nodes
                .into_iter()
                .map(|it| (it.metadata.name, spec::quantities(&it.status.allocatable)))
                .collect(),
            namespaces: namespaces
                .into_iter()
                .map(|it| (it.metadata.name, it.metadata.labels))
                .collect(),
            local_volumes,
        })
    }

    /// `None` unless the pod is seen to be a Deployment's only replica.
    async fn second_replica(&self, pod: &Pod, budget: &Budget) -> Option<Result<(), SurgeRefusal>> {
        let deployment = self.deployment_of(pod).await.ok()?.filter(|it| it.spec.replicas == 1)?;
        let lone = self.lone_replica(pod, &deployment, budget).await.ok()?;
        Some(lone.refusal().map_or(Ok(()), Err))
    }
}

impl WholePod {
    /// A terminating pod is as good as gone, but for a StatefulSet's, whose successor waits for it.
    fn counts(&self) -> bool {
        let of_set = self.metadata.owner_references.iter().any(|owner| owner.kind == "StatefulSet");
        self.metadata.deletion_timestamp.is_none() || of_set
    }

    fn split(self) -> (Pod, Spec) {
        let Self { metadata, spec, status } = self;
        (Pod { metadata, spec: spec.plain.clone(), status }, spec)
    }
}

impl DaemonSet {
    fn into_pod(self) -> workloads::Pod {
        let WholePod { mut metadata, spec, .. } = self.spec.template;
        metadata.namespace = self.metadata.namespace;
        workloads::Pod {
            needs: spec.needs(&metadata, Vec::new()).into(),
            namespace: metadata.namespace,
            name: self.metadata.name,
            labels: metadata.labels,
            tie: Tie::Daemon,
            ..workloads::Pod::default()
        }
    }
}
