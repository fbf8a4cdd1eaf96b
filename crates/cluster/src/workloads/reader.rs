//! Says of each pod what a drain, its budgets and the scheduler would make of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use poolkeeper_model::workloads::{self, Health, Needs, Tie};
use poolkeeper_model::{FindingKind, Interval, Labels, Node, Readiness};

use super::spec::Spec;
use super::storage::Storage;
use crate::budgets::Budget;
use crate::drain::filter::{self, Fate, Filter};
use crate::pods::{Metadata, Pod};

/// A pod that has not been Ready for longer is not expected to become so.
const START_UP: Interval = Interval::seconds(5 * 60);

pub(super) struct Reader<'a> {
    now: Timestamp,
    budgets: &'a [Budget],
    by_namespace: HashMap<&'a str, Vec<usize>>,
    /// By namespace, the labels that replicas share, each with the budgets that cover them.
    covering: HashMap<String, HashMap<Arc<Labels>, Vec<usize>>>,
    pub storage: Storage<'a>,
    pub filter: Filter,
    /// Replicas share their needs, and so are worked out once.
    needs: HashSet<Arc<Needs>>,
}

impl<'a> Reader<'a> {
    pub fn new(
        now: Timestamp,
        budgets: &'a [Budget],
        storage: Storage<'a>,
        filter: Filter,
    ) -> Self {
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

    pub fn read(
        &mut self,
        pod: &Pod,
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
        let (labels, budgets) = self.labels_and_budgets(pod);
        let is_ending = pod.metadata.deletion_timestamp.is_some();
        let empty_dirs = pod.empty_dirs().into_iter().filter(|_| refuses(FindingKind::LocalData));
        workloads::Pod {
            namespace: pod.metadata.namespace.clone(),
            name: pod.metadata.name.clone(),
            node: Some(pod.spec.node_name.clone()).filter(|name| !name.is_empty()),
            labels,
            owner: pod.controller().map(|owner| format!("{} {}", owner.kind, owner.name)),
            tie,
            health: self.health(pod, node),
            is_unstarted: pod.status.phase == "Pending" || is_ending,
            is_unschedulable: pod.is_unschedulable(),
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

    fn labels_and_budgets(&mut self, pod: &Pod) -> (Arc<Labels>, Vec<usize>) {
        let Metadata { namespace, labels, .. } = &pod.metadata;
        let known = self.covering.entry(namespace.clone()).or_default();
        if let Some((labels, budgets)) = known.get_key_value(labels) {
            return (labels.clone(), budgets.clone());
        }
        let near = self.by_namespace.get(namespace.as_str()).into_iter().flatten().copied();
        let budgets: Vec<usize> = near.filter(|&it| self.budgets[it].covers(pod)).collect();
        let labels = Arc::new(labels.clone());
        known.insert(labels.clone(), budgets.clone());
        (labels, budgets)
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
