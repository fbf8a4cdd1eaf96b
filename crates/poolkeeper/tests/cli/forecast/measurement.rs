//! Forecasts random clusters, really drains them, and counts how often the two agree.
//!
//! `POOLKEEPER_FORECASTS` says how many, and `POOLKEEPER_SEED` which is the first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::generator::{self, Cluster, RUNTIME};
use super::state::{State, app_of, never_turns_ready, node_of};
use crate::support::Sandbox;
use crate::support::objects::text;

const SAMPLE: u64 = 12;
const CLUSTERS_PER_SANDBOX: usize = 20;
const SANDBOXES_AT_ONCE: usize = 3;
const MOST_APPLIES: usize = 30;
const EVERY_FLAG: &str = "--ignore-budgets --delete-bare-pods --delete-emptydir-data \
                          --delete-local-volumes --allow-pending-pods";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Forecast {
    Clean,
    /// Nothing but a warning that some pods will wait for their drained node.
    PodsWait,
    /// A warning that it depends on the scheduler, or on what cannot be known.
    Doubtful,
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    WentThrough,
    /// Just the workloads that were said to wait for their node have a pod more pending.
    PodsWaited,
    LeftPodsPending,
    Blocked,
}

#[test]
fn the_forecast_agrees_with_real_drains() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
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

    let count = |forecast, is_wrong| -> usize {
        let is_it = |key: (Forecast, Truth)| key.0 == forecast && disagrees(key) == is_wrong;
        matrix.iter().filter(|(key, _)| is_it(**key)).map(|(_, count)| count).sum()
    };
    assert_eq!(count(Forecast::Clean, true), 0, "drains that were forecast clean went wrong");
    assert_eq!(count(Forecast::PodsWait, true), 0, "not just the pods that were named waited");
    let (false_alarms, alarms) = (count(Forecast::Blocked, true), count(Forecast::Blocked, false));
    // One is more than 2% of a small sample, and the scheduler's luck may give one.
    assert!(
        false_alarms <= 1 || false_alarms * 50 < alarms + false_alarms,
        "too many false alarms"
    );
}

fn disagrees((forecast, truth): (Forecast, Truth)) -> bool {
    match forecast {
        Forecast::Clean => truth != Truth::WentThrough,
        Forecast::PodsWait => truth != Truth::PodsWaited,
        Forecast::Doubtful => false,
        Forecast::Blocked => matches!(truth, Truth::WentThrough | Truth::PodsWaited),
    }
}

fn measure(sandbox: &Sandbox, clusters: &[Cluster]) -> Vec<(Forecast, Truth)> {
    make_nodes(sandbox, clusters);
    create(sandbox, clusters.iter().flat_map(|cluster| cluster.objects.clone()));
    let (before, plans) = forecast_at_rest(sandbox, clusters);
    record_intents(sandbox, clusters);
    let after = drain_as_far_as_it_goes(sandbox);

    let outcomes = clusters.iter().zip(&plans).map(|(cluster, plan)| {
        let outcome = (forecast_in(plan), truth(cluster, &said_to_wait(plan), &before, &after));
        println!("{}: {outcome:?}: {}", cluster.name, cluster.command);
        if disagrees(outcome) {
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

/// Writes down what each command asks for, and leaves the work to `apply`. The flags get it past its
/// forecast, and end with it: while the test has the Lease, it is killed before its first step.
fn record_intents(sandbox: &Sandbox, clusters: &[Cluster]) {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "poolkeeper", "namespace": "kube-system"},
        "spec": {"holderIdentity": "the test", "renewTime": "2200-01-01T00:00:00.000000Z"},
    });
    sandbox.kubectl_apply(&lease.to_string());
    for cluster in clusters {
        let mut command = sandbox.spawn(&format!("{} {EVERY_FLAG} --yes", cluster.command));
        command.wait_for("the test holds the Lease");
        command.kill();
    }
    sandbox.kubectl("delete lease poolkeeper --namespace kube-system");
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
    let namespace = |cluster: &Cluster| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": cluster.name}});
    create(sandbox, clusters.iter().map(namespace).chain([runtime]));
    let pools: Vec<String> =
        clusters.iter().flat_map(|cluster| &cluster.pools).map(Value::to_string).collect();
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

fn is_sure_to_wait(finding: &Value) -> bool {
    text(&finding["message"]).starts_with("it can run only on")
}

/// Apps, with whose names those of their pods begin.
fn said_to_wait(plan: &Value) -> BTreeSet<&str> {
    let waits =
        plan["findings"].as_array().unwrap().iter().filter(|finding| is_sure_to_wait(finding));
    waits.filter_map(|finding| text(&finding["object"]).split(['/', '-']).nth(1)).collect()
}

fn forecast_in(plan: &Value) -> Forecast {
    let findings = plan["findings"].as_array().unwrap();
    let is_doubt = |finding: &Value| {
        let kinds = ["budget-blocks", "budget-waits", "will-not-fit", "pinned-volume", "unknown"];
        kinds.contains(&text(&finding["kind"])) && !is_sure_to_wait(finding)
    };
    if findings.iter().any(|finding| finding["severity"] == "blocker") {
        Forecast::Blocked
    } else if findings.iter().any(is_doubt) {
        Forecast::Doubtful
    } else if findings.iter().any(is_sure_to_wait) {
        Forecast::PodsWait
    } else {
        Forecast::Clean
    }
}

fn truth(cluster: &Cluster, named: &BTreeSet<&str>, before: &State, after: &State) -> Truth {
    let is_drained = |node: &str| cluster.drained.iter().any(|drained| drained == node);
    let is_unfinished = match cluster.command.starts_with("node drain") {
        true => after.pods_of(cluster).any(|pod| node_of(pod).is_some_and(is_drained)),
        false => after.of_kind("Node").any(|node| is_drained(text(&node["metadata"]["name"]))),
    };
    let pending = |state: &State, app: &str| {
        state.pods_of(cluster).filter(|pod| app_of(pod) == app && node_of(pod).is_none()).count()
    };
    let apps = after.pods_of(cluster).map(app_of);
    let worse_off: BTreeSet<&str> =
        apps.filter(|app| pending(after, app) > pending(before, app)).collect();
    if is_unfinished {
        Truth::Blocked
    } else if worse_off.is_empty() {
        Truth::WentThrough
    } else if worse_off == *named {
        Truth::PodsWaited
    } else {
        Truth::LeftPodsPending
    }
}
