//! Says of each pod what a drain, its budgets and the scheduler would make of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use poolkeeper_model::workloads::{self, Harm, Health, Needs, Tie};
use poolkeeper_model::{Accepted, Interval, Labels, Node, Readiness};

use crate::budgets::Budget;
use crate::drain::filter::{self, Filter};
use crate::pods::{Metadata, Pod};
use crate::storage::Claims;

/// A pod that has not been Ready for longer is not expected to become so.
const START_UP: Interval = Interval::seconds(5 * 60);

pub(super) struct Reader<'a> {
    now: Timestamp,
    budgets: &'a [Budget],
    by_namespace: HashMap<&'a str, Vec<usize>>,
    /// By namespace, the labels that replicas share, each with the budgets that cover them.
    covering: HashMap<String, HashMap<Arc<Labels>, Vec<usize>>>,
    pub claims: Claims<'a>,
    pub filter: Filter,
    /// Replicas share their needs, and so are worked out once.
    needs: HashSet<Arc<Needs>>,
}

impl<'a> Reader<'a> {
    pub fn new(now: Timestamp, budgets: &'a [Budget], claims: Claims<'a>) -> Self {
        let namespaces = budgets.iter().map(|budget| budget.metadata.namespace.as_str());
        Self {
            now,
            budgets,
            by_namespace: namespaces.zip(0..).into_group_map(),
            covering: HashMap::new(),
            claims,
            filter: Filter::default(),
            needs: HashSet::new(),
        }
    }

    pub fn read(&mut self, pod: &Pod, node: Option<&Node>, is_drained: bool) -> workloads::Pod {
        let harms = if is_drained { self.filter.harms(pod, node) } else { Vec::new() };
        let tie = match pod.daemon_set() {
            _ if harms.contains(&Harm::Bare) => Tie::Bare,
            _ if pod.is_mirror() => Tie::Static,
            Some(_) => Tie::Daemon,
            // It is bound to its node, and is deleted with no loss.
            None if pod.is_probe() => Tie::Daemon,
            None if pod.is_per_node() => Tie::PerNode,
            None => Tie::Replaced,
        };
        let mut needs = pod.spec.needs(&pod.metadata, self.claims.reach(pod));
        if matches!(tie, Tie::Daemon | Tie::PerNode) {
            // It names its own node, and would keep the needs of one DaemonSet from being shared.
            needs.placement.node_affinity = None;
        }
        let (labels, budgets) = self.labels_and_budgets(pod);
        let is_ending = pod.is_terminating();
        let covering = budgets.iter().map(|&index| &self.budgets[index]);
        let may_haunt = filter::may_return(pod)
            && !self.filter.goes_with_node(pod, node, covering, &Accepted::default());
        workloads::Pod {
            namespace: pod.metadata.namespace.clone(),
            name: pod.metadata.name.clone(),
            node: Some(pod.spec.node_name.clone()).filter(|name| !name.is_empty()),
            labels,
            owner: pod.controller().map(|owner| format!("{} {}", owner.kind, owner.name)),
            workload: self.filter.workload(pod),
            tie,
            health: self.health(pod, node),
            is_unstarted: pod.status.phase == "Pending" || is_ending,
            is_unschedulable: pod.is_unschedulable(),
            needs: self.share(needs),
            harms,
            stay_request: pod.stay_request().filter(|_| !is_ending),
            pinned_by: (is_drained && node.is_some() || pod.spec.node_name.is_empty())
                .then(|| self.claims.pin(pod, node))
                .flatten(),
            names_its_node: pod.spec.named_node().is_some(),
            may_haunt,
            second_replica: None,
            doubt: pod.spec.doubt(),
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
        let budgets: Vec<usize> = near.filter(|&index| self.budgets[index].covers(pod)).collect();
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
