//! Small random clusters, each with a command that drains some of its nodes.
//!
//! Every pod selects its own cluster's nodes and has its own namespace, so many share one sandbox.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::drain::{bare_pod, budget, controller, deployment};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const ZONES: [&str; 3] = ["a", "b", "c"];
pub const NEVER_READY: &str = "sandbox.poolkeeper.dev/never-ready";
pub const DAEMON: &str = "agent";
pub const RUNTIME: &str = "heavy";

pub struct Cluster {
    /// Of its namespace, and of the pool that is changed.
    pub name: String,
    pub pools: Vec<Value>,
    /// Nodes that take only this many pods.
    pub pod_limits: Vec<(String, u32)>,
    pub objects: Vec<Value>,
    pub command: String,
    /// The nodes that the command is to empty.
    pub drained: Vec<String>,
}

struct Generator {
    random: StdRng,
    cluster: Cluster,
    nodes: Vec<String>,
    zones: Vec<&'static str>,
    has_gpus: bool,
    is_tainted: bool,
}

pub fn cluster(seed: u64) -> Cluster {
    let name = format!("c{seed}");
    let cluster = Cluster {
        name,
        pools: vec![],
        pod_limits: vec![],
        objects: vec![],
        command: String::new(),
        drained: vec![],
    };
    let random = StdRng::seed_from_u64(seed);
    let mut it = Generator {
        random,
        cluster,
        nodes: vec![],
        zones: vec![],
        has_gpus: false,
        is_tainted: false,
    };
    let size = it.random.random_range(1..=3);
    it.pool("", size);
    for suffix in ["-x", "-y"] {
        if it.chance(if suffix == "-x" { 85 } else { 40 }) {
            let size = it.random.random_range(1..=2);
            it.pool(suffix, size);
        }
    }
    it.command(size);
    if it.chance(35) {
        it.daemon_set();
    }
    for number in 0..it.random.random_range(1..=4) {
        it.workload(number);
    }
    if it.chance(8) {
        let mut all = budget("all", "", it.random.random_range(0..=3));
        all["spec"]["selector"] = json!({});
        it.add(all);
    }
    it.cluster
}

impl Generator {
    fn chance(&mut self, percent: u32) -> bool {
        self.random.random_ratio(percent, 100)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    fn add(&mut self, mut object: Value) {
        object["metadata"]["namespace"] = self.cluster.name.as_str().into();
        self.cluster.objects.push(object);
    }

    fn pool(&mut self, suffix: &str, size: u32) {
        let name = format!("{}{suffix}", self.cluster.name);
        let flavor = self.pick(&["small", "small", "small", "large", "gpu.xlarge"]);
        let (zone, is_tainted) = (self.pick(&ZONES), self.chance(15));
        let spec = json!({
            "size": size,
            "machine": {"flavor": flavor},
            "labels": {"cluster": self.cluster.name, ZONE: zone, "generation": self.pick(&["1", "2", "3"])},
            "taints": Vec::from_iter(is_tainted.then_some("reserved=yes:NoSchedule")),
            "drain": {
                "timeout": "1s",
                "deleteBarePods": self.chance(50),
                "deleteEmptyDirData": self.chance(50),
                "surgeSingleReplicas": self.chance(30),
            },
            "rollout": {"healthTimeout": "1s"},
        });
        for node in (1..=size).map(|number| format!("{name}-{number:02}")) {
            if !suffix.is_empty() && self.chance(15) {
                self.cluster.pod_limits.push((node.clone(), self.random.random_range(2..=4)));
            }
            self.nodes.push(node);
        }
        self.zones.push(zone);
        self.has_gpus |= flavor == "gpu.xlarge";
        self.is_tainted |= is_tainted;
        let pool = json!({"apiVersion": "poolkeeper.dev/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec});
        self.cluster.pools.push(pool);
    }

    fn command(&mut self, size: u32) {
        let (pool, first) = (self.cluster.name.clone(), self.nodes[0].clone());
        let change = self.pick(&[
            "--image next",
            "--image next --flavor small",
            "--image next --flavor large",
        ]);
        let some = self.random.random_range(1..=size);
        let (command, count) = match self.random.random_range(0..10) {
            0..2 => (format!("node drain {first}"), 1),
            2..5 => {
                let named = self.nodes[..some as usize].join(",");
                (format!("pool scale {pool} {} --remove {named}", size - some), some)
            }
            5 => (format!("node replace {first}"), 1),
            6..8 => (format!("pool roll {pool} {change} --strategy blue-green"), size),
            8 => (format!("pool roll {pool} {change} --max-surge 1"), size),
            _ => (format!("pool roll {pool} {change} --max-surge 0"), size),
        };
        (self.cluster.command, self.cluster.drained) =
            (command, self.nodes[..count as usize].to_vec());
    }

    fn template(&mut self, app: &str, cpu: &str) -> Value {
        let requests = json!({"cpu": cpu, "memory": self.pick(&["64Mi", "64Mi", "512Mi", "1Gi"])});
        let mut spec = json!({
            "nodeSelector": {"cluster": self.cluster.name},
            "containers": [{"name": "app", "image": "app", "resources": {"requests": requests}}],
        });
        if self.is_tainted && self.chance(70) {
            spec["tolerations"] = json!([{"key": "reserved", "value": "yes"}]);
        }
        json!({"metadata": {"labels": {"app": app}}, "spec": spec})
    }

    fn daemon_set(&mut self) {
        let cpu = self.pick(&["100m", "400m", "700m"]);
        let mut pod = self.template(DAEMON, cpu);
        if self.chance(20) {
            pod["spec"]["containers"][0]["ports"] =
                json!([{"containerPort": 80, "hostPort": 9100}]);
        }
        self.add(controller("DaemonSet", pod));
    }

    fn workload(&mut self, number: u32) {
        let app = format!("app{number}");
        let cpu = self.pick(&["50m", "100m", "250m", "400m", "700m", "1"]);
        let mut pod = self.template(&app, cpu);
        let mut replicas = self.pick(&[1, 2, 2, 3, 3, 4]);
        self.requests(&mut pod["spec"]);
        self.node_rules(&mut pod["spec"]);
        self.pod_rules(&mut pod["spec"], &app, number);
        if self.chance(6) {
            pod["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
        } else if self.chance(12) {
            self.volume(&app);
            pod["spec"]["volumes"] =
                json!([{"name": "data", "persistentVolumeClaim": {"claimName": app}}]);
            replicas = 1;
        }
        match self.random.random_range(0..100) {
            0..6 => pod["metadata"]["annotations"] = json!({NEVER_READY: "true"}),
            6..8 => pod["spec"]["containers"][0]["image"] = "does-not-exist".into(),
            _ => {}
        }
        let workload = match self.random.random_range(0..100) {
            0..6 => bare_pod(pod),
            6..25 => {
                let mut set = controller("StatefulSet", pod);
                (set["spec"]["replicas"], set["spec"]["podManagementPolicy"]) =
                    (replicas.into(), "Parallel".into());
                set
            }
            _ => deployment(replicas, pod),
        };
        self.add(workload);
        if self.chance(45) {
            self.budget(&app, replicas);
        }
    }

    fn requests(&mut self, spec: &mut Value) {
        let helper = |name: &str, cpu: &str| json!({"name": name, "image": "app", "resources": {"requests": {"cpu": cpu}}});
        let mut init = Vec::new();
        if self.chance(15) {
            init.push(helper("sidecar", self.pick(&["100m", "300m"])));
            init[0]["restartPolicy"] = "Always".into();
        }
        if self.chance(15) {
            let at = self.random.random_range(0..=init.len());
            init.insert(at, helper("setup", self.pick(&["500m", "900m", "1500m"])));
        }
        spec["initContainers"] = init.into();
        if self.chance(10) {
            spec["runtimeClassName"] = RUNTIME.into();
        }
        if self.has_gpus && self.chance(20) {
            spec["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": 1});
        }
        if self.chance(10) {
            spec["containers"][0]["ports"] =
                json!([{"containerPort": 80, "hostPort": self.pick(&[8080, 9100])}]);
        }
    }

    fn node_rules(&mut self, spec: &mut Value) {
        let (zone, node) = (self.pick(&self.zones.clone()), self.pick(&self.nodes.clone()));
        let rule = |key: &str, operator: &str, value: &str| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let terms = match self.random.random_range(0..100) {
            0..6 => return spec["nodeSelector"][ZONE] = zone.into(),
            6..10 => vec![rule(ZONE, "NotIn", zone)],
            10..14 => vec![rule("generation", "Gt", "1")],
            14..18 => vec![rule(HOST, "In", &node), rule(ZONE, "In", zone)],
            18..21 => vec![rule("node.kubernetes.io/instance-type", "In", "small")],
            _ => return,
        };
        spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": terms});
    }

    fn pod_rules(&mut self, spec: &mut Value, app: &str, number: u32) {
        let other = format!("app{}", self.random.random_range(0..=number));
        let key = self.pick(&[HOST, HOST, ZONE]);
        let term =
            |app: &str| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
        match self.random.random_range(0..100) {
            0..10 => spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term(app)]),
            10..15 => spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term(&other)]),
            15..24 => spec["affinity"]["podAffinity"][REQUIRED] = json!([term(&other)]),
            24..42 => {
                let mut spread = term(app);
                spread["maxSkew"] = self.pick(&[1, 1, 2]).into();
                spread["whenUnsatisfiable"] = "DoNotSchedule".into();
                spread["nodeTaintsPolicy"] = self.pick(&["Ignore", "Honor"]).into();
                spread["minDomains"] = self.pick(&[1, 1, 1, 3]).into();
                spec["topologySpreadConstraints"] = json!([spread]);
            }
            _ => {}
        }
    }

    /// On one node's disk, or in one zone. NFS needs no attaching, which the sandbox could not do.
    fn volume(&mut self, claim: &str) {
        let (key, place, kind, source) = match self.chance(35) {
            true => (HOST, self.pick(&self.nodes.clone()), "local", json!({"path": "/data"})),
            false => (
                ZONE,
                self.pick(&self.zones.clone()).into(),
                "nfs",
                json!({"server": "files.invalid", "path": "/"}),
            ),
        };
        let name = format!("{}-{claim}", self.cluster.name);
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [place]}]});
        let volume = json!({
            kind: source,
            "accessModes": modes,
            "capacity": size,
            "claimRef": {"namespace": self.cluster.name, "name": claim},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        let asked =
            json!({"volumeName": name, "accessModes": modes, "resources": {"requests": size}});
        let object = |kind: &str, name: &str, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.cluster.objects.push(object("PersistentVolume", &name, volume));
        self.add(object("PersistentVolumeClaim", claim, asked));
    }

    fn budget(&mut self, app: &str, replicas: u32) {
        let (field, bound) = match self.random.random_range(0..10) {
            0..3 => ("maxUnavailable", self.pick(&[1, 1, 1, 2, 0]).into()),
            3..5 => ("maxUnavailable", self.pick(&["1%", "50%"]).into()),
            5..8 => ("minAvailable", self.pick(&[1, replicas - 1, replicas - 1, replicas]).into()),
            _ => ("minAvailable", Value::from(self.pick(&["30%", "50%", "67%", "75%"]))),
        };
        let mut object = budget(app, app, 0);
        object["spec"] = json!({
            field: bound,
            "selector": object["spec"]["selector"],
            "unhealthyPodEvictionPolicy": self.pick(&["IfHealthyBudget", "AlwaysAllow"]),
        });
        self.add(object);
    }
}
