//! Reads all that the forecast needs, and changes nothing.

mod spec;
mod storage;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use poolkeeper_model::workloads::{self, Health, Needs, Tie, Workloads};
use poolkeeper_model::{
    FindingKind, Interval, Labels, Losses, Node, Readiness, Snapshot, SurgeRefusal,
};
use serde::Deserialize;

use self::spec::{Amounts, Spec};
use self::storage::Storage;
use crate::budgets::Budget;
use crate::drain::filter::{self, Fate, Filter};
use crate::drain::volumes::Volume;
use crate::nodes::WireNode;
use crate::pods::{Metadata, Pod, Status};
use crate::watch::Kind;
use crate::{Cluster, Error};

/// A pod that has not been Ready for longer is not expected to become so.
const START_UP: Interval = Interval::seconds(5 * 60);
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
        let leaving = || pods.iter().filter(|pod| draining.contains(pod.spec.node_name.as_str()));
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
            reader.read(pod, spec, node, draining.contains(pod.spec.node_name.as_str()))
        });
        let mut read: Vec<workloads::Pod> = read.collect();

        let mut covered = vec![0; budgets.len()];
        read.iter().flat_map(|pod| &pod.budgets).for_each(|&budget| covered[budget] += 1);
        let terms: Vec<_> =
            budgets.iter().zip(&covered).map(|(it, pods)| it.terms(*pods)).collect();
        let lone = pods.iter().zip(&mut read).filter_map(|(pod, read)| {
            let &[budget] = read.budgets.as_slice() else { return None };
            let is_held = terms[budget].needed >= covered[budget];
            (is_held && draining.contains(pod.spec.node_name.as_str())).then_some((
                pod,
                &budgets[budget],
                read,
            ))
        });
        let mut owners = HashMap::new();
        leaving()
            .filter_map(Pod::controller)
            .for_each(|it| *owners.entry(&it.uid).or_insert(0) += 1);
        let lone = lone.filter(|(pod, ..)| pod.controller().is_some_and(|it| owners[&it.uid] == 1));
        let asking: Vec<_> = lone
            .map(async |(pod, budget, read)| {
                read.second_replica = self.second_replica(pod, budget).await
            })
            .collect();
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

struct Reader<'a> {
    now: Timestamp,
    budgets: &'a [Budget],
    by_namespace: HashMap<&'a str, Vec<usize>>,
    /// The budgets that cover pods of a namespace and labels.
    covering: HashMap<(&'a str, &'a Labels), Vec<usize>>,
    storage: Storage<'a>,
    filter: Filter,
    /// Replicas share their needs, and so are worked out once.
    needs: HashSet<Arc<Needs>>,
}

impl<'a> Reader<'a> {
    fn new(now: Timestamp, budgets: &'a [Budget], storage: Storage<'a>, filter: Filter) -> Self {
        let mut by_namespace: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, budget) in budgets.iter().enumerate() {
            by_namespace.entry(&budget.metadata.namespace).or_default().push(index);
        }
        Self {
            now,
            budgets,
            by_namespace,
            covering: HashMap::new(),
            storage,
            filter,
            needs: HashSet::new(),
        }
    }

    fn read(
        &mut self,
        pod: &'a Pod,
        spec: &Spec,
        node: Option<&Node>,
        is_drained: bool,
    ) -> workloads::Pod {
        let fate = is_drained.then(|| self.filter.fate(pod, node, self.now));
        let refuses = |kind| matches!(&fate, Some(Fate::Refuse(findings)) if findings.iter().any(|it| it.kind == kind));
        let tie = match pod.daemon_set() {
            _ if refuses(FindingKind::BarePod) => Tie::Bare,
            _ if pod.is_mirror() => Tie::Static,
            Some(_) => Tie::Daemon,
            // It is bound to its node, and is deleted with no loss.
            None if crate::proof::is_probe(pod) => Tie::Daemon,
            None => Tie::Replaced,
        };
        let mut needs = spec.needs(&pod.metadata, self.storage.reach(pod));
        if tie == Tie::Daemon {
            // It names its own node, and would keep the needs of one DaemonSet from being shared.
            needs.placement.node_affinity = None;
        }
        let budgets = self.budgets_of(pod);
        let is_ending = pod.metadata.deletion_timestamp.is_some();
        let empty_dirs = pod.empty_dirs().into_iter().filter(|_| refuses(FindingKind::LocalData));
        workloads::Pod {
            namespace: pod.metadata.namespace.clone(),
            name: pod.metadata.name.clone(),
            node: Some(pod.spec.node_name.clone()).filter(|name| !name.is_empty()),
            labels: pod.metadata.labels.clone(),
            owner: pod.controller().map(|owner| format!("{} {}", owner.kind, owner.name)),
            tie,
            health: self.health(pod, node),
            is_unstarted: pod.status.phase == "Pending" || is_ending,
            needs: self.share(needs),
            empty_dirs: empty_dirs.map(Into::into).collect(),
            stay_request: pod.stay_request().filter(|_| !is_ending),
            pinned_by: node.filter(|_| is_drained).and_then(|node| self.storage.pin(pod, node)),
            may_haunt: filter::may_return(pod)
                && !self.filter.goes_with_node(pod, budgets.iter().map(|&it| &self.budgets[it])),
            second_replica: None,
            doubt: spec.doubt(),
            budgets,
        }
    }

    fn budgets_of(&mut self, pod: &'a Pod) -> Vec<usize> {
        let Metadata { namespace, labels, .. } = &pod.metadata;
        let Some(near) = self.by_namespace.get(namespace.as_str()) else { return Vec::new() };
        let covering = || near.iter().copied().filter(|&it| self.budgets[it].covers(pod)).collect();
        self.covering.entry((namespace, labels)).or_insert_with(covering).clone()
    }

    fn health(&self, pod: &Pod, node: Option<&Node>) -> Health {
        if pod.is_serving() {
            Health::Ready
        } else if node.is_none_or(|node| node.readiness != Readiness::Ready) {
            Health::Homeless
        } else if pod.is_backing_off()
            || pod.unready_since().is_some_and(|since| START_UP.after(since) < self.now)
        {
            Health::Failing
        } else {
            Health::Starting
        }
    }

    fn share(&mut self, needs: Needs) -> Arc<Needs> {
        self.needs.get(&needs).cloned().unwrap_or_else(|| {
            let needs = Arc::new(needs);
            self.needs.insert(needs.clone());
            needs
        })
    }
}
