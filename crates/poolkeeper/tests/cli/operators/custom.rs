//! The pods of controllers that poolkeeper has never heard of.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::stage::*;
use crate::support::Sandbox;
use crate::support::drain::*;
use crate::support::objects::name;
use crate::support::stand_in::{BUDGETS, StandIn};

/// Each node's engine has a budget, which goes once the node is cordoned and has no client left.
pub fn a_storage_engine_goes_after_its_clients(sandbox: &Sandbox) {
    sandbox.ok("pool create engine --size 2 --yes");
    let engine = owner(sandbox, "storage.example.org/v1", "Engine", "disks");
    let mut objects = vec![deployment(4, template("client", "engine"))];
    for node in ["engine-01", "engine-02"] {
        let mut pod = owned(bare_pod(template(node, "engine")), &engine);
        pod["spec"]["nodeName"] = node.into();
        objects.extend([pod, budget(node, node, 1)]);
    }
    create(sandbox, &objects);
    let operator = StandIn::start(sandbox, |api| {
        let (cordoned, clients) = (cordoned(api)?, pods_of(api, "client")?);
        let mut idle = cordoned.iter().filter(|node| clients.iter().all(|c| node_of(c) != *node));
        idle.try_for_each(|node| api.delete(&format!("{BUDGETS}/{node}")))
    });
    await_serving(sandbox, "client", 4);
    await_healthy(sandbox, "engine-01", 1);
    let node = whereabouts(sandbox, &await_serving(sandbox, "client", 4)[0]);

    let waits = [format!("warning budget-waits default/{node}")];
    assert_eq!(warnings(sandbox, &format!("node remove {node}")), waits);
    let pods = Witness::of(sandbox, "app");
    sandbox.ok(&format!("node drain {node} --yes"));
    await_serving(sandbox, "client", 4);
    assert_eq!(pods_on(sandbox, &node), [""; 0]);
    for now in pods.history(sandbox) {
        let has_pods = now.values().any(|pod| node_of(pod) == node && is_serving(pod));
        assert!(
            !has_pods || now.get(&node).is_some_and(is_serving),
            "a client outlived its engine"
        );
    }
    drop(operator);
    clear(sandbox, "engine");
}

/// As OpenKruise's DaemonSet makes them: pinned by affinity, and tolerating the cordon.
pub fn a_pod_for_each_node_needs_no_replacement(sandbox: &Sandbox) {
    sandbox.ok("pool create daemons --size 3 --yes");
    let set = owner(sandbox, "apps.example.org/v1", "DaemonSet", "proxy");
    let operator = StandIn::start(sandbox, move |api| {
        let pods = pods_of(api, "proxy")?;
        for node in nodes_of(api, "daemons")? {
            keep(api, &pods, &format!("proxy-{}", name(&node)), &owned(pinned(name(&node)), &set))?;
        }
        Ok(())
    });
    await_serving(sandbox, "proxy", 3);

    for line in ["node drain daemons-01", "node remove daemons-02", "pool roll daemons --image b"] {
        assert_eq!(warnings(sandbox, line), [""; 0], "{line}");
        sandbox.ok(&format!("{line} --yes"));
    }
    assert_eq!(sandbox.machines_of("daemons").len(), 2);
    drop(operator);
    clear(sandbox, "daemons");
}

fn pinned(node: &str) -> Value {
    let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let required = json!({"nodeSelectorTerms": [{"matchFields": [field]}]});
    let mut pod = template("proxy", "daemons");
    pod["spec"]["affinity"] =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    pod["spec"]["tolerations"] =
        json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
    pod
}

pub fn a_custom_controllers_pod_counts_toward_health(sandbox: &Sandbox) {
    apply_pool(sandbox, "clone", "size: 1, rollout: {healthTimeout: 3s}").exits(0);
    let set = owner(sandbox, "apps.example.org/v1", "CloneSet", "shop");
    let is_broken = Arc::new(AtomicBool::new(false));
    let breaks = is_broken.clone();
    let operator = StandIn::start(sandbox, move |api| {
        let mut pod = owned(template("shop", "clone"), &set);
        let never_ready = breaks.load(Ordering::Relaxed).to_string();
        pod["metadata"]["annotations"] = json!({"sandbox.poolkeeper.dev/never-ready": never_ready});
        keep(api, &pods_of(api, "shop")?, "shop", &pod)
    });
    await_serving(sandbox, "shop", 1);

    is_broken.store(true, Ordering::Relaxed);
    sandbox.run("pool roll clone --image next --yes").exits(3).says("(unhealthy) default/shop");
    assert_eq!(sandbox.machines_of("clone"), ["clone-01", "clone-02"]);

    is_broken.store(false, Ordering::Relaxed);
    sandbox.kubectl("delete pod shop");
    await_serving(sandbox, "shop", 1);
    sandbox.ok("apply --yes");
    assert_eq!(sandbox.machines_of("clone"), ["clone-02"]);
    drop(operator);
    clear(sandbox, "clone");
}
