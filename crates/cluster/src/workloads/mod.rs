//! Reads all that the forecast needs, and changes nothing.

mod reader;
mod spec;
mod storage;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;

use futures::{StreamExt, TryStreamExt};
use poolkeeper_model::workloads::{self, Quantities, Tie, Workloads};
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
        let (budgets, volumes, daemon_sets, nodes, namespaces) = tokio::try_join!(
            self.list::<Budget>(Budget::PATH, ""),
            self.list::<Volume>(Volume::PATH, ""),
            self.list::<DaemonSet>("/apis/apps/v1/daemonsets", ""),
            self.allocatable(),
            self.list::<Place>("/api/v1/namespaces", "")
        )?;
        let filter = Filter::new(Losses::default());
        let mut reader = Reader::new(self.now(), &budgets, Storage::new(&volumes), filter);
        let is_drained = |pod: &Pod| draining.contains(pod.spec.node_name.as_str());
        let (mut read, mut with_claims): (Vec<workloads::Pod>, Vec<Pod>) = Default::default();
        // By controller: its only pod and that one's place, while that is drained and under one budget.
        let mut lone: HashMap<String, Option<(usize, Box<Pod>)>> = HashMap::new();
        // A large cluster's pods come to a gigabyte, so only a page of them is ever held whole.
        let mut pages = pin!(self.pages::<WholePod>(Pod::PATH, UNFINISHED));
        while let Some(page) = pages.try_next().await? {
            let (pods, specs): (Vec<Pod>, Vec<Spec>) =
                page.into_iter().filter(WholePod::counts).map(WholePod::split).unzip();
            reader
                .filter
                .look_up_daemon_sets(self, pods.iter().filter(|pod| is_drained(pod)))
                .await?;
            for (pod, spec) in pods.into_iter().zip(specs) {
                let node = snapshot.nodes.get(&pod.spec.node_name).map(AsRef::as_ref);
                let (at, is_drained) = (read.len(), is_drained(&pod));
                read.push(reader.read(&pod, &spec, node, is_drained));
                if let Some(owner) = pod.controller() {
                    let is_held = is_drained && read[at].budgets.len() == 1;
                    let entry = lone.entry(owner.uid.clone()).and_modify(|first| *first = None);
                    entry.or_insert_with(|| is_held.then(|| (at, pod.clone().into())));
                }
                if is_drained && pod.claims().next().is_some() {
                    with_claims.push(pod);
                }
            }
        }
        let drained = draining.iter().filter_map(|name| snapshot.nodes.get(*name));
        let drained: Vec<&Node> = drained.map(AsRef::as_ref).collect();
        let local_volumes = reader.storage.local_to(&drained, with_claims.iter());

        let mut covered = vec![0; budgets.len()];
        read.iter().flat_map(|pod| &pod.budgets).for_each(|&budget| covered[budget] += 1);
        let terms: Vec<_> =
            budgets.iter().zip(&covered).map(|(it, pods)| it.terms(*pods)).collect();

        // Asking costs several requests, so only where a budget holds a controller's only pod.
        let mut asking = Vec::new();
        for (at, pod) in lone.values().flatten() {
            let budget = read[*at].budgets[0];
            if terms[budget].needed >= covered[budget] {
                let answer = self.second_replica(pod, &budgets[budget]);
                asking.push(async move { (*at, answer.await) });
            }
        }
        let mut answers = futures::stream::iter(asking).buffer_unordered(ASKED_AT_ONCE);
        while let Some((at, answer)) = answers.next().await {
            read[at].second_replica = answer;
        }

        Ok(Workloads {
            pods: read,
            budgets: terms,
            daemons: daemon_sets.into_iter().map(DaemonSet::into_pod).collect(),
            allocatable: nodes,
            namespaces: namespaces
                .into_iter()
                .map(|it| (it.metadata.name, it.metadata.labels))
                .collect(),
            local_volumes,
        })
    }

    async fn allocatable(&self) -> Result<BTreeMap<String, Quantities>, Error> {
        let nodes = self.list::<Place>(WireNode::PATH, "").await?.into_iter();
        Ok(nodes.map(|it| (it.metadata.name, spec::quantities(&it.status.allocatable))).collect())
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
            labels: metadata.labels.into(),
            tie: Tie::Daemon,
            ..workloads::Pod::default()
        }
    }
}
