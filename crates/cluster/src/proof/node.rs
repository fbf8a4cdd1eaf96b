//! The checks that need only the Node object.

use std::sync::Arc;

use poolkeeper_model::{
    Effect, KubeletSettings, Labels, Machine, MaintenanceStage, Node, NodePool, Readiness,
    Resources, Snapshot, Taint, Version, keys, names,
};

use super::{Check, Peers};

/// A kernel and its firmware keep some of a machine's memory to themselves.
const LEAST_MEMORY_PERCENT: u64 = 85;
/// Reservations for the system above half of a machine are taken for a mistake.
const LEAST_ALLOCATABLE_PERCENT: u64 = 50;

/// Taints that say a node is not fit yet, by the end of their key, each with what lifts it.
const UNFIT: [(&str, &str); 6] = [
    (
        "cloudprovider.kubernetes.io/uninitialized",
        "the cloud controller manager has not initialised it; see that controller's log",
    ),
    (
        "node.kubernetes.io/network-unavailable",
        "the network add-on or the cloud has no route to it",
    ),
    ("node.kubernetes.io/disk-pressure", "its disk is full"),
    ("node.kubernetes.io/memory-pressure", "it is short of memory"),
    ("node.kubernetes.io/pid-pressure", "it is short of process IDs"),
    ("/agent-not-ready", "the agent that lifts it has not come up there"),
];

/// What a node is held to.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub version: Option<Version>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The flavor's, where its provider knows them.
    pub resources: Resources,
    pub kubelet: KubeletSettings,
    pub provider_id: Option<String>,
    /// It has been in service, so its operator may have upgraded or tainted it.
    pub is_returning: bool,
    pub peers: Peers,
}

impl Expected {
    pub fn of(machine: &Machine, pool: &NodePool, flavor: Resources, snapshot: &Snapshot) -> Self {
        let status = &machine.status;
        let is_returning = machine.is_imported() || status.proven_at.is_some();
        Self {
            version: match status.maintenance.stage {
                MaintenanceStage::Changed => machine.next_kubelet(),
                _ => Some(machine.spec.revision.version).filter(|_| !is_returning),
            },
            labels: machine.node_labels(pool),
            taints: pool.spec.taints.clone(),
            resources: flavor,
            kubelet: (machine.next_settings())
                .filter(|_| status.maintenance.stage == MaintenanceStage::Changed)
                .unwrap_or(&status.kubelet)
                .clone(),
            provider_id: status.node_provider_id.clone(),
            is_returning,
            peers: Peers::of(machine, flavor.gpus > 0, snapshot),
        }
    }
}

pub(super) fn examine(node: &Node, expected: &Expected) -> Vec<Check> {
    let ready = node.readiness == Readiness::Ready;
    let readiness = match ready {
        true => Check::pass("ready", "the kubelet reports Ready"),
        false => Check::fail(
            "ready",
            format!("the node is {}: {}", node.readiness, node.not_ready_reason),
        ),
    };
    let reported = node.version.map_or("unknown".into(), |version| version.to_string());
    let version = match expected.version {
        Some(wanted) if node.version != Some(wanted) => {
            Check::fail("version", format!("the kubelet is {reported}, not {wanted}"))
        }
        _ => Check::pass("version", reported),
    };
    let mut labels = expected.labels.clone();
    node.leave_to_the_cloud(&mut labels);
    let missing = labels.iter().filter(|(key, value)| match node.labels.get(*key) {
        // Installers give a role label various values.
        Some(_) if key.starts_with(keys::ROLE_PREFIX) && value.is_empty() => false,
        present => present != Some(value),
    });
    let missing = missing.map(|(key, value)| format!("{key}={value}")).collect();
    let mut checks = vec![
        readiness,
        version.settled_if(ready),
        all_present("labels", labels.len(), missing),
        taints(node, expected),
        provider_id(node, expected).settled_if(node.provider_id.is_some()),
        size(node, expected.resources, &expected.kubelet).settled_if(ready),
        gpus(node.allocatable.gpus, expected.resources.gpus),
    ];
    checks.extend((!expected.kubelet.is_empty()).then(|| kubelet(node, &expected.kubelet)));
    checks
}

fn kubelet(node: &Node, settings: &KubeletSettings) -> Check {
    const NAME: &str = "kubelet";
    match settings.contradicted_by(node) {
        Some(how) => Check::fail(NAME, how),
        None => Check::pass(
            NAME,
            format!("it takes {} pods, and holds back what its pool reserves", node.most_pods()),
        ),
    }
}

fn taints(node: &Node, expected: &Expected) -> Check {
    let is_on_sibling = |taint: &Taint| {
        let has_it = |sibling: &Arc<Node>| sibling.taints.iter().any(|own| own.same_slot(taint));
        expected.peers.siblings().iter().any(has_it)
    };
    let problem = |taint: &Taint| {
        if let Some((_, cause)) = UNFIT.iter().find(|(key, _)| taint.key.ends_with(key)) {
            return Some(format!("it has the taint {taint}: {cause}"));
        }
        // The rest of Kubernetes' own follow the cordon and the Ready condition, a little late.
        let is_explained = keys::reserved_taint(&taint.key).is_some()
            || taint.key.starts_with(keys::ROLE_PREFIX)
            || taint.effect == Effect::PreferNoSchedule
            || expected.is_returning
            || expected.taints.contains(taint)
            || is_on_sibling(taint);
        (!is_explained).then(|| {
            format!(
                "it has the taint {taint}, which its pool does not; if that is meant to stay, add \
                 it to the pool"
            )
        })
    };
    let problems: Vec<String> = node.taints.iter().filter_map(problem).collect();
    if !problems.is_empty() {
        return Check::fail("taints", problems.join("; "));
    }
    let missing = expected.taints.iter().filter(|taint| !node.taints.contains(taint));
    all_present("taints", expected.taints.len(), missing.map(Taint::to_string).collect())
}

fn provider_id(node: &Node, expected: &Expected) -> Check {
    const NAME: &str = "provider-id";
    match (&node.provider_id, &expected.provider_id) {
        (Some(own), Some(wanted)) if !names::same_provider_id(own, wanted) => Check::fail(
            NAME,
            format!(
                "its provider ID is {own}, and its machine's is {wanted}; the cloud controller \
                 manager has taken another machine of the same name for it, and an ID cannot be \
                 changed"
            ),
        ),
        (None, Some(wanted)) => {
            Check::fail(NAME, format!("it has no provider ID, and should have {wanted}"))
        }
        (Some(own), _) => Check::pass(NAME, own),
        (None, None) => Check::pass(NAME, "none wanted"),
    }
}

fn all_present(name: &'static str, wanted: usize, missing: Vec<String>) -> Check {
    match wanted {
        _ if !missing.is_empty() => Check::fail(name, format!("missing {}", missing.join(", "))),
        0 => Check::pass(name, "none wanted"),
        _ => Check::pass(name, format!("{wanted} of {wanted} present")),
    }
}

fn size(node: &Node, flavor: Resources, settings: &KubeletSettings) -> Check {
    const NAME: &str = "resources";
    let share = |whole: u64, percent: u64| whole / 100 * percent;
    let (has, free, meant) = (node.capacity, node.allocatable, settings.leave_of(flavor));
    if has.cpu_millis < flavor.cpu_millis
        || has.memory_bytes < share(flavor.memory_bytes, LEAST_MEMORY_PERCENT)
    {
        Check::fail(NAME, format!("the machine has {has}, and its flavor {flavor}"))
    } else if free.cpu_millis < share(meant.cpu_millis, LEAST_ALLOCATABLE_PERCENT).max(1)
        || free.memory_bytes < share(meant.memory_bytes, LEAST_ALLOCATABLE_PERCENT).max(1)
    {
        let detail =
            format!("only {free} of {has} is allocatable; check the kubelet's reservations");
        Check::fail(NAME, detail)
    } else {
        Check::pass(NAME, format!("{free} allocatable"))
    }
}

fn gpus(allocatable: u64, wanted: u64) -> Check {
    const NAME: &str = "gpus";
    match wanted {
        _ if allocatable < wanted => Check::fail(
            NAME,
            format!(
                "{allocatable} of {wanted} GPUs are allocatable; check the driver and the device plugin"
            ),
        ),
        0 => Check::pass(NAME, "none wanted"),
        _ => Check::pass(NAME, format!("{allocatable} allocatable")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLAVOR: Resources = Resources { cpu_millis: 8000, memory_bytes: 32 << 30, gpus: 1 };

    fn failed_with(change: impl Fn(&mut Node, &mut Expected)) -> Vec<(&'static str, bool)> {
        let mut expected = Expected {
            version: Some(Version::new(1, 34, 3)),
            labels: [("tier", "web"), (keys::INSTANCE_TYPE, "m1.large")]
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            taints: vec!["gpu:NoSchedule".parse().unwrap()],
            resources: FLAVOR,
            provider_id: Some("openstack:///ab12".into()),
            ..Expected::default()
        };
        let mut node = Node {
            readiness: Readiness::Ready,
            version: expected.version,
            labels: expected.labels.clone(),
            taints: expected.taints.clone(),
            provider_id: Some("openstack://west/AB12".into()),
            capacity: Resources { memory_bytes: 31 << 30, ..FLAVOR },
            allocatable: Resources { cpu_millis: 7900, memory_bytes: 30 << 30, gpus: 1 },
            ..Node::default()
        };
        change(&mut node, &mut expected);
        let checks = examine(&node, &expected);
        let failed = checks.iter().filter(|check| !check.passed);
        failed.map(|check| (check.name, check.settled)).collect()
    }

    fn failed(change: impl Fn(&mut Node)) -> Vec<(&'static str, bool)> {
        failed_with(|node, _| change(node))
    }

    #[test]
    fn each_shortfall_fails_its_own_check() {
        assert_eq!(failed(|_| {}), []);
        assert_eq!(failed(|node| node.readiness = Readiness::NotReady), [("ready", false)]);
        assert_eq!(failed(|node| node.version = Some(Version::new(1, 34, 2))), [("version", true)]);
        assert_eq!(failed(|node| node.labels.clear()), [("labels", false)]);
        assert_eq!(failed(|node| node.taints.clear()), [("taints", false)]);
        assert_eq!(failed(|node| node.capacity.cpu_millis = 4000), [("resources", true)]);
        assert_eq!(failed(|node| node.allocatable.memory_bytes = 8 << 30), [("resources", true)]);
        assert_eq!(failed(|node| node.allocatable.gpus = 0), [("gpus", false)]);
        let other = || Some("openstack:///cd34".to_owned());
        assert_eq!(failed(|node| node.provider_id = other()), [("provider-id", true)]);
    }

    #[test]
    fn the_instance_type_is_the_cloud_controllers_where_it_has_set_one() {
        let set_by_cloud = |node: &mut Node| {
            let keys = [keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE];
            node.labels.extend(keys.map(|key| (key.into(), "vsphere-vm.cpu-8".into())));
        };
        assert_eq!(failed(set_by_cloud), []);
    }

    #[test]
    fn a_taint_that_is_not_the_pools_fails_unless_something_explains_it() {
        let fails = |taint: &str, is_returning: bool, on_sibling: bool| {
            let taint: Taint = taint.parse().unwrap();
            let found = failed_with(|node, expected| {
                node.taints.push(taint.clone());
                expected.is_returning = is_returning;
                if on_sibling {
                    expected.peers = Peers { nodes: vec![node.clone().into()], are_siblings: true };
                }
            });
            found == [("taints", false)]
        };
        let uninitialized = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule";
        assert!(fails(uninitialized, false, false) && fails(uninitialized, true, true));
        assert!(fails("node.cilium.io/agent-not-ready:NoExecute", true, false));
        assert!(fails("mine:NoSchedule", false, false));
        assert!(!fails("mine:NoSchedule", true, false) && !fails("mine:NoSchedule", false, true));
        assert!(!fails("node.kubernetes.io/unschedulable:NoSchedule", false, false));
        assert!(!fails("node-role.kubernetes.io/control-plane:NoSchedule", false, false));
    }
}
