//! What is known of other projects' pods, by their labels.

use poolkeeper_model::workloads::Manager;
use poolkeeper_model::{Interval, Labels};

/// How long an operator that is not in the table may take to let a pod go.
pub(crate) const PATIENCE: Interval = minutes(10);

pub(crate) struct Project {
    name: &'static str,
    /// Its pods have one of these labels, each as `key` or `key=value`.
    marks: &'static [&'static str],
    /// It keeps such a pod on each node.
    pub is_per_node: bool,
    /// How the names of the emptyDirs begin that it fills again by itself.
    scratch: &'static [&'static str],
    /// Whether its budgets guard stored data, how long it may take to let a pod go, and what to do
    /// if it does not.
    budgets: Option<(bool, Interval, &'static str)>,
    /// The domain of its webhook on evictions, which passes other pods by.
    webhook: Option<&'static str>,
}

const fn minutes(count: u64) -> Interval {
    Interval::seconds(count * 60)
}

const PLAIN: Project = Project {
    name: "",
    marks: &[],
    is_per_node: false,
    scratch: &[],
    budgets: None,
    webhook: None,
};

const PROJECTS: &[Project] = &[
    Project {
        name: "Longhorn",
        marks: &["longhorn.io/component=instance-manager"],
        is_per_node: true,
        scratch: &[""],
        budgets: Some((
            true,
            minutes(30),
            "it holds the pod while a volume is attached there, or has its last good replica there; \
             see: kubectl get volumes.longhorn.io,replicas.longhorn.io -A",
        )),
        ..PLAIN
    },
    Project {
        name: "Rook",
        marks: &["app=rook-ceph-osd", "app=rook-ceph-mon"],
        scratch: &["rook-data", "rook-binaries"],
        budgets: Some((
            true,
            minutes(30),
            "it lets one failure domain go at a time, once Ceph is healthy; see: ceph status",
        )),
        ..PLAIN
    },
    Project {
        name: "Rook",
        marks: &["app=rook-ceph-crashcollector", "app=rook-ceph-exporter"],
        is_per_node: true,
        ..PLAIN
    },
    // Ceph's other daemons keep all their state in Ceph.
    Project {
        name: "Rook",
        marks: &["app=rook-ceph-mgr", "app=rook-ceph-mds", "app=rook-ceph-rgw"],
        scratch: &[""],
        ..PLAIN
    },
    Project {
        name: "CloudNativePG",
        // Its poolers have the cluster's label too, and neither of these.
        marks: &["cnpg.io/podRole=instance", "cnpg.io/instanceRole"],
        scratch: &[""],
        budgets: Some((
            true,
            minutes(10),
            "a switchover needs a streaming replica on a node that is not cordoned; for a lone \
             instance, set the Cluster's enablePDB to false",
        )),
        ..PLAIN
    },
    Project {
        name: "Zalando's Postgres operator",
        marks: &["application=spilo", "spilo-role"],
        scratch: &["postgresql-run"],
        budgets: Some((
            true,
            minutes(20),
            "it switches over only in the database's maintenance window, and once the node lacks its \
             node_readiness_label; see its log",
        )),
        ..PLAIN
    },
    Project {
        name: "Strimzi",
        marks: &["strimzi.io/cluster"],
        budgets: Some((
            true,
            minutes(20),
            "with maxUnavailable: 0 it moves a broker only if Drain Cleaner is installed; see its log",
        )),
        webhook: Some("strimzi.io"),
        ..PLAIN
    },
    Project {
        name: "ECK",
        marks: &["elasticsearch.k8s.elastic.co/cluster-name"],
        scratch: &["elastic-internal-", "elasticsearch-logs", "tmp-volume"],
        budgets: Some((
            true,
            minutes(30),
            "it lets a pod go once the cluster is green, and has another of each of its roles; see: \
             kubectl get elasticsearch -A",
        )),
        ..PLAIN
    },
    Project {
        name: "KubeVirt",
        marks: &["kubevirt.io=virt-launcher"],
        scratch: &[""],
        budgets: Some((
            false,
            minutes(30),
            "the virtual machine must migrate first, or be stopped; see: kubectl get vmim -A",
        )),
        webhook: Some("kubevirt.io"),
        ..PLAIN
    },
    // It brings a disk to a virtual machine, and goes when that does.
    Project {
        name: "KubeVirt",
        marks: &["kubevirt.io=hotplug-disk"],
        is_per_node: true,
        scratch: &["hotplug-disks"],
        ..PLAIN
    },
    // Last, as its sidecar is also in the pods of the others.
    Project {
        name: "Istio",
        marks: &["security.istio.io/tlsMode"],
        scratch: &["istio-data", "workload-socket", "workload-certs", "credential-socket"],
        ..PLAIN
    },
];

fn projects(labels: &Labels) -> impl Iterator<Item = &'static Project> {
    let has = |mark: &&str| match mark.split_once('=') {
        Some((key, value)) => labels.get(key).is_some_and(|own| own == value),
        None => labels.contains_key(*mark),
    };
    PROJECTS.iter().filter(move |project| project.marks.iter().any(has))
}

pub(crate) fn of(labels: &Labels) -> Option<&'static Project> {
    projects(labels).next()
}

pub(crate) fn is_scratch(labels: &Labels, empty_dir: &str) -> bool {
    projects(labels).flat_map(|project| project.scratch).any(|start| empty_dir.starts_with(start))
}

pub(crate) fn known_manager(labels: &Labels) -> Option<Manager> {
    let project = of(labels)?;
    let (guards_data, patience, advice) = project.budgets?;
    Some(Manager { name: project.name.into(), guards_data, patience, advice })
}

/// Whether a project in the table has this webhook, which passes other projects' pods by.
pub(crate) fn is_known_webhook(name: &str) -> bool {
    PROJECTS.iter().filter_map(|project| project.webhook).any(|domain| name.ends_with(domain))
}
