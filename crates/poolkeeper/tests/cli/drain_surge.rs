//! One replica behind a budget, in a pool that lets a drain start a second.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::drain::*;
use crate::support::{Running, Sandbox, names, wait_until};

#[test]
fn a_lone_replica_moves_without_a_gap() {
    let sandbox = Sandbox::up();
    set_patience(&sandbox, "5m");
    sandbox.play(&[
        the_second_pod_serves_before_the_first_goes_and_is_the_one_that_stays,
        a_killed_drain_goes_on_with_the_same_second_pod,
        every_way_of_stopping_puts_the_deployment_back,
        a_count_that_someone_else_set_is_kept,
        a_rollback_puts_the_deployment_back,
        a_second_pod_that_never_serves_blocks_the_drain,
        what_is_unsafe_is_refused_with_its_reason,
    ]);
}

fn set_patience(sandbox: &Sandbox, timeout: &str) {
    let spec = format!("size: 2, drain: {{surgeSingleReplicas: true, timeout: {timeout}}}");
    apply_pool(sandbox, "solo", &spec).exits(0);
}

/// A Deployment with one serving pod and a budget. Its pods turn Ready only when the test says so.
struct Lone<'a> {
    sandbox: &'a Sandbox,
    app: &'a str,
    first: String,
    node: String,
    before: Value,
}

impl<'a> Lone<'a> {
    fn new(sandbox: &'a Sandbox, app: &'a str) -> Self {
        let mut pod = template(app, "solo");
        pod["spec"]["readinessGates"] = json!([{"conditionType": "test/open"}]);
        create(sandbox, &[deployment(1, pod), budget(app, app, 1)]);
        let (first, node, before) = Default::default();
        let mut lone = Self { sandbox, app, first, node, before };
        lone.first = lone.await_another();
        lone.open(&lone.first);
        await_healthy(sandbox, app, 1);
        let pod = sandbox.get(&format!("pod {}", lone.first));
        lone.node = pod["spec"]["nodeName"].as_str().unwrap().into();
        lone.before = lone.state();
        lone
    }

    fn pods(&self) -> Vec<Value> {
        let mut pods = self.sandbox.list(&format!("pods -l app={}", self.app));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// A running pod other than the first.
    fn await_another(&self) -> String {
        let mut others = Vec::new();
        wait_until(&format!("another pod of {} runs", self.app), || {
            others = names(self.pods().iter().filter(|pod| pod["status"]["phase"] == "Running"));
            others.retain(|name| *name != self.first);
            !others.is_empty()
        });
        others.remove(0)
    }

    fn open(&self, pod: &str) {
        let patch = json!({"status": {"conditions": [{"type": "test/open", "status": "True"}]}});
        self.sandbox.kubectl(&format!("patch pod {pod} --subresource status -p {patch}"));
    }

    /// Runs a command until it has started a second pod, and returns that too.
    fn surge_with(&self, line: &str) -> (Running, String) {
        (self.sandbox.spawn(line), self.await_another())
    }

    fn surge(&self) -> (Running, String) {
        self.surge_with(&format!("node drain {} --yes", self.node))
    }

    fn uncordon(&self) {
        self.sandbox.ok(&format!("node uncordon {} --yes", self.node));
    }

    fn state(&self) -> Value {
        let live = self.sandbox.get(&format!("deployment {} --show-managed-fields", self.app));
        let meta = &live["metadata"];
        let names_us = meta["managedFields"].to_string().contains(r#""manager":"poolkeeper""#);
        json!([meta["labels"], meta["annotations"], live["spec"], names_us])
    }

    #[track_caller]
    fn assert_as_it_was_with(&self, survivor: &str) {
        assert_eq!(self.state(), self.before);
        let pods = self.pods();
        assert_eq!(names(&pods), [survivor]);
        assert!(is_serving(&pods[0]) && pods[0]["metadata"]["annotations"].is_null());
    }
}

impl Drop for Lone<'_> {
    fn drop(&mut self) {
        self.sandbox.try_kubectl(&format!("delete deployment,pdb {}", self.app));
        self.sandbox.run(&format!("node uncordon {} --yes", self.node));
    }
}

fn assert_no_gap(history: &[Pods]) {
    assert!(history.iter().all(|pods| pods.values().any(is_serving)), "once no pod served");
}

fn the_second_pod_serves_before_the_first_goes_and_is_the_one_that_stays(sandbox: &Sandbox) {
    // Without a gate, a third pod is Ready at once, and rivals the second.
    create(sandbox, &[deployment(1, template("quick", "solo")), budget("quick", "quick", 1)]);
    await_healthy(sandbox, "quick", 1);
    let first = sandbox.list("pods -l app=quick").remove(0);
    let node = first["spec"]["nodeName"].as_str().unwrap();

    let witness = Witness::of(sandbox, "app=quick");
    sandbox.ok(&format!("node drain {node} --yes"));
    let history = witness.history(sandbox);
    assert_no_gap(&history);
    let surged = history.iter().find(|pods| pods.len() == 2).unwrap();
    let second = surged.keys().find(|name| first["metadata"]["name"] != **name).unwrap();
    assert_eq!(await_serving(sandbox, "quick", 1), [second.as_str()]);
    assert_eq!(sandbox.get("deployment quick")["spec"]["replicas"], 1);
    let was_evicted = |pod: &Value| pod["status"].to_string().contains("EvictionByEvictionAPI");
    let evicted = history.iter().flat_map(Pods::values).filter(|pod| was_evicted(pod));
    assert_eq!(BTreeSet::from_iter(names(evicted)), BTreeSet::from_iter(names([&first])));

    sandbox.kubectl("delete deployment,pdb quick");
    sandbox.ok(&format!("node uncordon {node} --yes"));
}

fn a_killed_drain_goes_on_with_the_same_second_pod(sandbox: &Sandbox) {
    let lone = Lone::new(sandbox, "killed");
    let witness = Witness::of(sandbox, "app=killed");
    let (draining, second) = lone.surge();
    draining.kill();
    let mut applying = sandbox.spawn("apply --yes");
    applying.wait_for("waiting for a second replica of default/killed");
    lone.open(&second);
    applying.wait().exits(0);
    lone.assert_as_it_was_with(&second);
    assert_no_gap(&witness.history(sandbox));
    lone.uncordon();

    // As if the kill had come just after the eviction.
    let lone = Lone::new(sandbox, "late");
    let (draining, second) = lone.surge();
    draining.kill();
    lone.open(&second);
    sandbox.kubectl(&format!("delete pod {}", lone.first));
    await_serving(sandbox, "late", 1);
    sandbox.ok("apply --yes");
    lone.assert_as_it_was_with(&second);
}

fn every_way_of_stopping_puts_the_deployment_back(sandbox: &Sandbox) {
    let lone = Lone::new(sandbox, "stopped");
    let mut draining = lone.surge().0;
    draining.signal(Signal::SIGINT);
    draining.wait().exits(3);
    lone.assert_as_it_was_with(&lone.first);

    for stop in ["run cancel last --yes".into(), format!("node uncordon {} --yes", lone.node)] {
        let draining = lone.surge().0;
        sandbox.ok(&stop);
        draining.wait();
        lone.assert_as_it_was_with(&lone.first);

        lone.surge().0.kill();
        sandbox.ok(&stop);
        lone.assert_as_it_was_with(&lone.first);
    }
}

fn a_count_that_someone_else_set_is_kept(sandbox: &Sandbox) {
    let lone = Lone::new(sandbox, "scaled");
    lone.surge().0.kill();
    sandbox.kubectl("scale deployment scaled --replicas 3");
    sandbox.kubectl("scale deployment scaled --replicas 2");
    lone.uncordon();
    let mut wanted = lone.before.clone();
    wanted[2]["replicas"] = 2.into();
    assert_eq!(lone.state(), wanted);
    drop(lone);

    let lone = Lone::new(sandbox, "reverted");
    let mut draining = lone.surge().0;
    sandbox.kubectl("scale deployment reverted --replicas 1");
    wait_until("the drain has let go of it", || lone.state() == lone.before);
    draining.wait_for("waiting for budget");
    draining.signal(Signal::SIGINT);
    draining.wait().exits(3);
    lone.assert_as_it_was_with(&lone.first);
}

fn a_rollback_puts_the_deployment_back(sandbox: &Sandbox) {
    let lone = Lone::new(sandbox, "rolled");
    let rolling = lone.surge_with("pool roll solo --image next --yes").0;
    sandbox.ok("pool rollback solo --yes");
    rolling.wait().exits(1);
    lone.assert_as_it_was_with(&lone.first);

    lone.surge_with("pool roll solo --image other --yes").0.kill();
    sandbox.ok("pool rollback solo --yes");
    lone.assert_as_it_was_with(&lone.first);
}

fn a_second_pod_that_never_serves_blocks_the_drain(sandbox: &Sandbox) {
    set_patience(sandbox, "1s");
    let lone = Lone::new(sandbox, "sick");
    let blocked = sandbox.run(&format!("node drain {} --yes -o json", lone.node)).exits(3);
    assert_eq!(holdups(&blocked), [format!("budget-blocks default/{}", lone.first)]);
    blocked.says("started for default/sick did not turn Ready");
    lone.assert_as_it_was_with(&lone.first);
}

fn what_is_unsafe_is_refused_with_its_reason(sandbox: &Sandbox) {
    set_patience(sandbox, "1s");
    let apps = ["scaled-by-hpa", "recreated", "stored", "strict"];
    let [autoscaled, mut recreated, mut stored, strict] =
        apps.map(|app| deployment(1, template(app, "solo")));
    recreated["spec"]["strategy"] = json!({"type": "Recreate"});
    stored["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let mut budgets = apps.map(|app| budget(app, app, 1));
    budgets[3]["spec"]["minAvailable"] = "100%".into();
    let object = |kind: &str, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "data"}, "spec": spec});
    let (modes, size) = (["ReadWriteOnce"], json!({"storage": "1Gi"}));
    let nfs = json!({"server": "nfs.invalid", "path": "/"});
    let volume = json!({"accessModes": modes, "capacity": size, "nfs": nfs});
    let claim = json!({"accessModes": modes, "resources": {"requests": size}});
    create(sandbox, &[object("PersistentVolume", volume), object("PersistentVolumeClaim", claim)]);
    sandbox.kubectl("cordon solo-02");
    create(sandbox, &[[autoscaled, recreated, stored, strict], budgets].concat());
    sandbox.kubectl("autoscale deployment scaled-by-hpa --max 3");
    apps.iter().for_each(|app| await_healthy(sandbox, app, 1));
    sandbox.kubectl("uncordon solo-02");

    let predicted = sandbox.run("node drain solo-01 --yes").exits(3);
    assert!(!is_cordoned(sandbox, "solo-01"));
    decide(sandbox, "solo-01", "Drained");
    let met = sandbox.run("node drain solo-01 --yes -o json").exits(3);
    for reason in ["Autoscaler scaled-by-hpa", "Recreate strategy", "claim data", "neither of two"]
    {
        assert!(predicted.contains(reason), "{predicted}");
        assert!(met.stdout.contains(reason), "{met}");
    }
    for deployment in sandbox.list("deployments") {
        assert_eq!(deployment["metadata"]["generation"], 1, "{deployment}");
    }
}
