//! Forecasts random clusters, really drains them, and counts how often the two agree.
//!
//! `POOLKEEPER_FORECASTS` says how many, and `POOLKEEPER_SEED` which is the first.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::generator::{self, Cluster, DAEMON, NEVER_READY, RUNTIME};
use crate::drain_support::is_serving;
use crate::support::{Running, Sandbox, wait_until};

const SAMPLE: u64 = 12;
const CLUSTERS_PER_SANDBOX: usize = 20;
const SANDBOXES_AT_ONCE: usize = 3;
const MOST_APPLIES: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Forecast {
    Clean,
    /// A warning that it depends on the scheduler, or on what cannot be known.
    Doubtful,
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    WentThrough,
    LeftPodsPending,
    Blocked,
}

#[test]
fn the_forecast_agrees_with_real_drains() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let first = setting("POOLKEEPER_SEED", 0);
    let seeds = first..first + setting("POOLKEEPER_FORECASTS", SAMPLE);
    let clusters: Vec<Cluster> = seeds.map(generator::cluster).collect();
    let batches = Mutex::new(clusters.chunks(CLUSTERS_PER_SANDBOX));
    let matrix: Mutex<BTreeMap<(Forecast, Truth), usize>> = Mutex::default();
    let work = || {
        for clusters in std::iter::from_fn(|| batches.lock().unwrap().next()) {
            for outcome in measure(&Sandbox::up(), clusters) {
                *matrix.lock().unwrap().entry(outcome).or_default() += 1;
            }
        }
    };
    std::thread::scope(|scope| (0..SANDBOXES_AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    let matrix = matrix.into_inner().unwrap();
    for ((forecast, truth), count) in &matrix {
        println!("forecast {forecast:?}, truth {truth:?}: {count}");
    }

    let count = |forecast, went_through| -> usize {
        let is_it = |key: &(Forecast, Truth)| {
            key.0 == forecast && (key.1 == Truth::WentThrough) == went_through
        };
        matrix.iter().filter(|(key, _)| is_it(key)).map(|(_, count)| count).sum()
    };
    assert_eq!(count(Forecast::Clean, false), 0, "drains that were forecast clean went wrong");
    let (false_alarms, alarms) = (count(Forecast::Blocked, true), count(Forecast::Blocked, false));
    // One is more than 2% of a small sample, and the scheduler's luck may give one.
    assert!(
        false_alarms <= 1 || false_alarms * 50 < alarms + false_alarms,
        "too many false alarms"
    );
}

fn measure(sandbox: &Sandbox, clusters: &[Cluster]) -> Vec<(Forecast, Truth)> {
    make_nodes(sandbox, clusters);
    // These are planned before there is a pod, so that no forecast stops them.
    let mut commands: Vec<Running> =
        clusters.iter().map(|it| sandbox.spawn_on_terminal(&it.command)).collect();
    commands.iter_mut().for_each(|command| command.wait_for("Go ahead?"));
    create(sandbox, clusters.iter().flat_map(|cluster| cluster.objects.clone()));
    let (before, plans) = forecast_at_rest(sandbox, clusters);

    // One engine for all is cheaper, so each command only records what was approved.
    commands.iter_mut().for_each(|command| command.type_in("y\n"));
    wait_until("every command has written its intent", || {
        let runs = sandbox.list("runs.poolkeeper.dev");
        let has_begun = |line: &str, run: &Value| {
            run["spec"]["command"] == format!("poolkeeper {line}")
                && run["status"]["phase"] != "Pending"
        };
        clusters.iter().all(|cluster| runs.iter().any(|run| has_begun(&cluster.command, run)))
    });
    commands.into_iter().for_each(|command| drop(command.kill()));
    let after = drain_as_far_as_it_goes(sandbox);

    let outcomes = clusters.iter().zip(&plans).map(|(cluster, plan)| {
        let outcome = (forecast_in(plan), truth(cluster, &before, &after));
        println!("{}: {outcome:?}: {}", cluster.name, cluster.command);
        if let (Forecast::Clean, Truth::Blocked | Truth::LeftPodsPending)
        | (Forecast::Blocked, Truth::WentThrough) = outcome
        {
            println!(
                "DISAGREES: {}\n{}",
                plan["findings"],
                json!([cluster.pools, cluster.pod_limits, cluster.objects])
            );
            println!(
                "before: {:#?}\nafter: {:#?}",
                before.describe(cluster),
                after.describe(cluster)
            );
        }
        outcome
    });
    outcomes.collect()
}

/// The scheduler may yet place a pod that it has turned down, so the forecasts count only if the
/// cluster was the same before and after them.
fn forecast_at_rest(sandbox: &Sandbox, clusters: &[Cluster]) -> (State, Vec<Value>) {
    let plan =
        |cluster: &Cluster| sandbox.run(&format!("{} --dry-run -o json", cluster.command)).json();
    let mut before = State::at_rest(sandbox);
    loop {
        age_unready_pods(sandbox, &before);
        let plans = clusters.iter().map(plan).collect();
        let since = State::at_rest(sandbox);
        if since.seating() == before.seating() {
            return (before, plans);
        }
        before = since;
    }
}

fn create(sandbox: &Sandbox, objects: impl Iterator<Item = Value>) {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
    sandbox.write("objects.json", &list.to_string());
    sandbox.kubectl("create --validate=false -f objects.json");
}

fn make_nodes(sandbox: &Sandbox, clusters: &[Cluster]) {
    let runtime = json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": RUNTIME},
        "handler": RUNTIME,
        "overhead": {"podFixed": {"cpu": "250m"}},
    });
    let namespace = |it: &Cluster| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": it.name}});
    create(sandbox, clusters.iter().map(namespace).chain([runtime]));
    let pools: Vec<String> =
        clusters.iter().flat_map(|it| &it.pools).map(Value::to_string).collect();
    sandbox.write("random.yaml", &pools.join("\n---\n"));
    sandbox.ok("apply -f random.yaml --yes");
    for (node, most) in clusters.iter().flat_map(|cluster| &cluster.pod_limits) {
        let patch = json!({"status": {"allocatable": {"pods": most.to_string()}}});
        sandbox.kubectl(&format!("patch node {node} --subresource status --type merge -p {patch}"));
    }
}

/// Stands in for waiting until a pod that never turns Ready is known for one.
fn age_unready_pods(sandbox: &Sandbox, state: &State) {
    let condition = json!({"type": "Ready", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let patch = json!({"status": {"conditions": [condition]}});
    for pod in state.of_kind("Pod").filter(|pod| never_turns_ready(pod) && node_of(pod).is_some()) {
        let (namespace, name) =
            (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        sandbox
            .kubectl(&format!("patch pod {name} -n {namespace} --subresource status -p {patch}"));
    }
}

/// When a pod under two budgets changes, Kubernetes recounts only one of them.
fn have_recounted(sandbox: &Sandbox, budget: &Value) {
    let [namespace, name, version] =
        ["namespace", "name", "resourceVersion"].map(|key| text(&budget[key]));
    sandbox.kubectl(&format!("annotate pdb {name} -n {namespace} --overwrite seen={version}"));
}

/// The pools give up after 1 s, so a drain counts as blocked only once a whole `apply` on a cluster
/// at rest has moved nothing.
fn drain_as_far_as_it_goes(sandbox: &Sandbox) -> State {
    let mut last = None;
    for _ in 0..MOST_APPLIES {
        let apply = sandbox.run("apply --yes");
        assert!(matches!(apply.status, 0 | 3), "{apply}");
        let state = State::at_rest(sandbox);
        if last.replace(state.seating()) == Some(state.seating()) {
            return state;
        }
    }
    panic!("the drains keep moving pods");
}

fn forecast_in(plan: &Value) -> Forecast {
    let findings = plan["findings"].as_array().unwrap();
    let is_doubt = |it: &Value| {
        ["budget-blocks", "will-not-fit", "pinned-volume", "unknown"].contains(&text(&it["kind"]))
    };
    if findings.iter().any(|finding| finding["severity"] == "blocker") {
        Forecast::Blocked
    } else if findings.iter().any(is_doubt) {
        Forecast::Doubtful
    } else {
        Forecast::Clean
    }
}

fn truth(cluster: &Cluster, before: &State, after: &State) -> Truth {
    let is_drained = |node: &str| cluster.drained.iter().any(|it| it == node);
    let is_unfinished = match cluster.command.starts_with("node drain") {
        true => after.pods_of(cluster).any(|pod| node_of(pod).is_some_and(is_drained)),
        false => after.of_kind("Node").any(|node| is_drained(text(&node["metadata"]["name"]))),
    };
    let pending = |state: &State, app| {
        state.pods_of(cluster).filter(|it| app_of(it) == app && node_of(it).is_none()).count()
    };
    if is_unfinished {
        Truth::Blocked
    } else if after
        .pods_of(cluster)
        .map(app_of)
        .any(|app| pending(after, app) > pending(before, app))
    {
        Truth::LeftPodsPending
    } else {
        Truth::WentThrough
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

fn app_of(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app"])
}

fn never_turns_ready(pod: &Value) -> bool {
    pod["metadata"]["annotations"][NEVER_READY] == "true"
}

/// The sandbox's nodes and workloads.
struct State(Vec<Value>);

impl State {
    /// Once every controller and the scheduler have had their say.
    fn at_rest(sandbox: &Sandbox) -> Self {
        let mut state = Self(Vec::new());
        let waited = catch_unwind(AssertUnwindSafe(|| {
            wait_until("the cluster is at rest", || {
                state =
                    Self(sandbox.list("nodes,pv,deployments,statefulsets,daemonsets,pdb,pods -A"));
                let restless = || state.0.iter().filter(|object| !state.is_at_rest(object));
                if restless().all(|object| object["kind"] == "PodDisruptionBudget") {
                    restless().for_each(|budget| have_recounted(sandbox, &budget["metadata"]));
                }
                restless().next().is_none()
            });
        }));
        let restless = || state.0.iter().find(|it| !state.is_at_rest(it)).unwrap_or(&Value::Null);
        assert!(waited.is_ok(), "not at rest: {}", restless());
        state
    }

    fn is_at_rest(&self, object: &Value) -> bool {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let app = &spec["selector"]["matchLabels"]["app"];
        let pods = || {
            let near = self
                .of_kind("Pod")
                .filter(|pod| pod["metadata"]["namespace"] == metadata["namespace"]);
            near.filter(|pod| app.is_null() || *app == app_of(pod))
        };
        let is_seen = status["observedGeneration"] == metadata["generation"];
        match text(&object["kind"]) {
            "PersistentVolume" => status["phase"] == "Bound",
            "Deployment" | "StatefulSet" => spec["replicas"] == pods().count(),
            "DaemonSet" => {
                is_seen && status["desiredNumberScheduled"].as_u64() <= Some(pods().count() as u64)
            }
            "PodDisruptionBudget" => {
                is_seen
                    && status["currentHealthy"].as_u64()
                        >= Some(pods().filter(|it| is_serving(it)).count() as u64)
            }
            "Pod" if self.is_orphan(object) => app_of(object) == DAEMON,
            "Pod" => {
                let status = status.to_string();
                // Every claim here gets its volume, and the scheduler then looks again.
                let awaits_claim = status.to_lowercase().contains("persistentvolumeclaim");
                let is_stuck = !awaits_claim
                    && ["Unschedulable", "ImagePull"].iter().any(|it| status.contains(it));
                let is_up =
                    is_serving(object) || (never_turns_ready(object) && status.contains("Running"));
                metadata["deletionTimestamp"].is_null() && (is_up || is_stuck)
            }
            _ => true,
        }
    }

    /// Kubernetes takes a minute to clear away the pods of a deleted Node.
    fn is_orphan(&self, pod: &Value) -> bool {
        node_of(pod)
            .is_some_and(|node| !self.of_kind("Node").any(|it| it["metadata"]["name"] == node))
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    /// Those that a drain would move.
    fn pods_of(&self, cluster: &Cluster) -> impl Iterator<Item = &Value> {
        self.of_kind("Pod")
            .filter(|pod| pod["metadata"]["namespace"] == cluster.name && app_of(pod) != DAEMON)
    }

    /// Which nodes there are, and which pods on them.
    fn seating(&self) -> Vec<String> {
        let placed =
            self.of_kind("Pod").filter(|pod| node_of(pod).is_some() && !self.is_orphan(pod));
        self.of_kind("Node").chain(placed).map(|it| it["metadata"]["uid"].to_string()).collect()
    }

    fn describe(&self, cluster: &Cluster) -> Vec<String> {
        let nodes =
            self.of_kind("Node").filter(|it| it["metadata"]["labels"]["cluster"] == cluster.name);
        let nodes = nodes.map(|it| {
            format!("{} cordoned: {}", text(&it["metadata"]["name"]), it["spec"]["unschedulable"])
        });
        let pods = self
            .of_kind("Pod")
            .filter(|pod| pod["metadata"]["namespace"] == cluster.name)
            .map(|pod| {
                let place =
                    node_of(pod).unwrap_or(text(&pod["status"]["conditions"][0]["message"]));
                format!("{} on {place}", text(&pod["metadata"]["name"]))
            });
        nodes.chain(pods).collect()
    }
}
