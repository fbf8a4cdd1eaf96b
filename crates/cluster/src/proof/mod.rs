//! Proof of a node: that it is what was asked for, and that it can run a pod.

mod probe;

use poolkeeper_model::{
    Interval, Labels, Machine, Node, NodePool, Readiness, Resources, Taint, Version, keys,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::probe::is_probe;

/// A kernel and its firmware keep some of a machine's memory to themselves.
const LEAST_MEMORY_PERCENT: u64 = 85;
/// Reservations for the system above half of a machine are taken for a mistake.
const LEAST_ALLOCATABLE_PERCENT: u64 = 50;

/// How nodes are proven.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// The probe pod's image. It must start without arguments, as any user.
    pub image: String,
    /// Where the probe pod runs.
    pub namespace: String,
    /// How long a node has to pass, from the end of its join.
    pub timeout: Interval,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            image: "registry.k8s.io/pause:3.10".into(),
            namespace: crate::SYSTEM_NAMESPACE.into(),
            timeout: Interval::seconds(5 * 60),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub version: Option<Version>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The flavor's, where its provider knows them.
    pub resources: Resources,
}

impl Expected {
    pub fn of(machine: &Machine, pool: &NodePool, resources: Resources) -> Self {
        Self {
            // Its operator may have upgraded in place a node that is imported, or was proven before.
            version: Some(machine.spec.revision.version)
                .filter(|_| !machine.is_imported() && !machine.status.needs_proof),
            labels: machine.node_labels(pool),
            taints: pool.spec.taints.clone(),
            resources,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub detail: String,
    /// It has failed, and waiting will not mend it.
    #[serde(skip)]
    pub settled: bool,
}

impl Check {
    pub fn new(name: &'static str, result: Result<String, String>) -> Self {
        let passed = result.is_ok();
        Self { name, passed, detail: result.unwrap_or_else(|detail| detail), settled: false }
    }

    fn settled_if(self, settled: bool) -> Self {
        Self { settled: settled && !self.passed, ..self }
    }
}

/// Everything that can be told from the Node object.
pub fn examine(node: &Node, expected: &Expected) -> Vec<Check> {
    let ready = node.readiness == Readiness::Ready;
    let readiness = match ready {
        true => Ok("the kubelet reports Ready".into()),
        false => Err(format!("the node is {}: {}", node.readiness, node.not_ready_reason)),
    };
    let reported = node.version.map_or("unknown".into(), |version| version.to_string());
    let version = match expected.version {
        Some(wanted) if node.version != Some(wanted) => {
            Err(format!("the kubelet is {reported}, not {wanted}"))
        }
        _ => Ok(reported),
    };
    let labels = (expected.labels.iter())
        .filter(|(key, value)| match node.labels.get(*key) {
            // Installers give a role label various values.
            Some(_) if key.starts_with(keys::ROLE_PREFIX) && value.is_empty() => false,
            present => present != Some(value),
        })
        .map(|(key, value)| format!("{key}={value}"));
    let taints = expected.taints.iter().filter(|t| !node.taints.contains(t)).map(Taint::to_string);
    vec![
        Check::new("ready", readiness),
        Check::new("version", version).settled_if(ready),
        Check::new("labels", all_present(expected.labels.len(), labels.collect())),
        Check::new("taints", all_present(expected.taints.len(), taints.collect())),
        Check::new("resources", size(node, expected.resources)).settled_if(ready),
        Check::new("gpus", gpus(node.allocatable.gpus, expected.resources.gpus)),
    ]
}

fn all_present(wanted: usize, missing: Vec<String>) -> Result<String, String> {
    match wanted {
        _ if !missing.is_empty() => Err(format!("missing {}", missing.join(", "))),
        0 => Ok("none wanted".into()),
        _ => Ok(format!("{wanted} of {wanted} present")),
    }
}

fn size(node: &Node, flavor: Resources) -> Result<String, String> {
    let share = |whole: u64, percent: u64| whole / 100 * percent;
    let (has, free) = (node.capacity, node.allocatable);
    if has.cpu_millis < flavor.cpu_millis
        || has.memory_bytes < share(flavor.memory_bytes, LEAST_MEMORY_PERCENT)
    {
        Err(format!("the machine has {has}, and its flavor {flavor}"))
    } else if free.cpu_millis < share(flavor.cpu_millis, LEAST_ALLOCATABLE_PERCENT).max(1)
        || free.memory_bytes < share(flavor.memory_bytes, LEAST_ALLOCATABLE_PERCENT).max(1)
    {
        Err(format!("only {free} of {has} is allocatable; check the kubelet's reservations"))
    } else {
        Ok(format!("{free} allocatable"))
    }
}

fn gpus(allocatable: u64, wanted: u64) -> Result<String, String> {
    match wanted {
        _ if allocatable < wanted => Err(format!(
            "{allocatable} of {wanted} GPUs are allocatable; check the driver, and that the device \
             plugin tolerates the pool's taints and {}",
            keys::UNPROVEN
        )),
        0 => Ok("none wanted".into()),
        _ => Ok(format!("{allocatable} allocatable")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLAVOR: Resources = Resources { cpu_millis: 8000, memory_bytes: 32 << 30, gpus: 1 };

    fn failed(change: impl Fn(&mut Node)) -> Vec<(&'static str, bool)> {
        let expected = Expected {
            version: Some(Version::new(1, 34, 3)),
            labels: [("tier".into(), "web".into())].into(),
            taints: vec!["gpu:NoSchedule".parse().unwrap()],
            resources: FLAVOR,
        };
        let mut node = Node {
            readiness: Readiness::Ready,
            version: expected.version,
            labels: expected.labels.clone(),
            taints: expected.taints.clone(),
            capacity: Resources { memory_bytes: 31 << 30, ..FLAVOR },
            allocatable: Resources { cpu_millis: 7900, memory_bytes: 30 << 30, gpus: 1 },
            ..Node::default()
        };
        change(&mut node);
        examine(&node, &expected)
            .iter()
            .filter(|c| !c.passed)
            .map(|c| (c.name, c.settled))
            .collect()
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
    }
}
