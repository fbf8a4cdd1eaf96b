//! Operators that learn of a drain from the eviction that their webhook refuses.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::stage::*;
use super::webhook::{Attempt, Webhook};
use crate::support::Sandbox;
use crate::support::drain::*;
use crate::support::objects::name;
use crate::support::stand_in::{PODS, StandIn};

/// What a webhook and its operator know.
#[derive(Default)]
struct Marks {
    /// Pods whose eviction was attempted.
    asked: BTreeSet<String>,
    /// Pods that the operator itself has ended.
    moved: Vec<String>,
}

type Shared = Arc<Mutex<Marks>>;

fn mark(marks: &Shared, attempt: &Attempt) {
    if !attempt.is_dry_run {
        marks.lock().unwrap().asked.insert(attempt.pod.into());
    }
}

/// Deletes a marked pod while all `count` are ready, whatever their budget says.
fn restarter(sandbox: &Sandbox, marks: &Shared, count: usize, template: Value) -> StandIn {
    let marks = marks.clone();
    let app = template["metadata"]["labels"]["app"].as_str().unwrap().to_owned();
    StandIn::start(sandbox, move |api| {
        let pods = pods_of(api, &app)?;
        if !template["metadata"]["ownerReferences"].is_null() {
            (0..count).try_for_each(|id| keep(api, &pods, &format!("{app}-{id}"), &template))?;
        }
        let cordoned = cordoned(api)?;
        let mut marks = marks.lock().unwrap();
        let is_due =
            |pod: &&Value| marks.asked.contains(name(pod)) && cordoned.contains(node_of(pod));
        let is_whole = pods.iter().filter(|pod| is_serving(pod)).count() == count;
        if let Some(pod) = pods.iter().find(is_due).filter(|_| is_whole) {
            marks.moved.push(name(pod).into());
            api.delete(&format!("{PODS}/{}", name(pod)))?;
        }
        Ok(())
    })
}

/// Drain Cleaner answers 500, and the broker comes back under the same name.
pub fn strimzi_moves_its_own_broker(sandbox: &Sandbox) {
    sandbox.ok("pool create kafka --size 3 --yes");
    let labels = json!({
        "strimzi.io/cluster": "bus",
        "strimzi.io/kind": "Kafka",
        "strimzi.io/name": "bus-kafka",
    });
    let kafka = owner(sandbox, "kafka.strimzi.io/v1", "Kafka", "bus");
    let set = owner(sandbox, "core.strimzi.io/v1", "StrimziPodSet", "bus-kafka");
    create(sandbox, &[owned(budget_over("bus-kafka", labels.clone(), 2), &kafka)]);
    let marks = Shared::default();
    let operator = restarter(sandbox, &marks, 2, owned(spread("bus", "kafka", &labels), &set));
    let shared = marks.clone();
    let webhook =
        Webhook::start(sandbox, "strimzi-drain-cleaner.strimzi.io", None, move |attempt| {
            attempt.pod.starts_with("bus-").then(|| {
                mark(&shared, &attempt);
                (500, "the operator is going to restart this pod")
            })
        });
    await_healthy(sandbox, "bus-kafka", 2);
    let node = whereabouts(sandbox, "bus-0");

    let line = format!("node drain {node}");
    assert_eq!(warnings(sandbox, &line), ["warning budget-waits default/bus-kafka"]);
    assert!(marks.lock().unwrap().asked.is_empty(), "the plan had an effect");
    sandbox.ok(&format!("{line} --yes --ignore-budgets"));
    assert_eq!(marks.lock().unwrap().moved, ["bus-0"]);
    await_serving(sandbox, "bus", 2);
    assert_eq!(pods_on(sandbox, &node), [""; 0]);
    drop((operator, webhook));
    clear(sandbox, "kafka");
}

/// KubeVirt has no budget. Its webhook answers 429 until the VM runs in a second pod.
pub fn a_virtual_machine_migrates_and_is_never_shut_down(sandbox: &Sandbox) {
    const SOURCE: &str = "virt-launcher-vm-a";
    const TARGET: &str = "virt-launcher-vm-b";
    sandbox.ok("pool create virt --size 2 --yes");
    let instance = owner(sandbox, "kubevirt.io/v1", "VirtualMachineInstance", "vm");
    let mut pod = owned(spread("vm", "virt", &json!({"kubevirt.io": "virt-launcher"})), &instance);
    pod["spec"]["restartPolicy"] = "Never".into();
    let mut source = bare_pod(pod.clone());
    source["metadata"]["name"] = SOURCE.into();
    create(sandbox, &[source]);
    await_serving(sandbox, "vm", 1);
    let marks = Shared::default();
    let shared = marks.clone();
    let hook = "virt-launcher-eviction-interceptor.kubevirt.io";
    let webhook = Webhook::start(sandbox, hook, Some("virt-launcher"), move |attempt| {
        mark(&shared, &attempt);
        let has_ended = shared.lock().unwrap().moved.iter().any(|pod| pod == attempt.pod);
        (!has_ended).then_some((429, "the VM is being evacuated"))
    });
    let node = whereabouts(sandbox, SOURCE);
    assert_eq!(warnings(sandbox, &format!("node drain {node}")), [""; 0]);

    // The webhook is not asked about other pods, so it is no reason to wait for their budgets.
    create(sandbox, &[deployment(1, template("plain", "virt")), budget("plain", "plain", 1)]);
    await_healthy(sandbox, "plain", 1);
    sandbox.run("pool roll virt --image next --dry-run").exits(3).says("(budget-blocks)");
    sandbox.kubectl("delete deployment/plain pdb/plain");

    // A VM that cannot migrate gets the same 429, which is not a budget's.
    set_drain_timeout(sandbox, "virt", Some("2s"));
    let blocked = sandbox.run(&format!("node drain {node} --yes --ignore-budgets")).exits(3);
    blocked.says("the VM is being evacuated");
    assert_eq!(pods_on(sandbox, &node), [SOURCE]);

    set_drain_timeout(sandbox, "virt", None);
    pod["spec"]["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": 80}, "initialDelaySeconds": 2});
    marks.lock().unwrap().asked.clear();
    let shared = marks.clone();
    let operator = StandIn::start(sandbox, move |api| {
        let pods = pods_of(api, "vm")?;
        let mut marks = shared.lock().unwrap();
        if marks.asked.contains(SOURCE) && marks.moved.is_empty() {
            keep(api, &pods, TARGET, &pod)?;
            if pods.iter().filter(|pod| is_serving(pod)).count() == 2 {
                let ended = json!({"status": {"phase": "Succeeded"}});
                api.patch(&format!("{PODS}/{SOURCE}/status"), &ended)?;
                marks.moved.push(SOURCE.into());
            }
        }
        Ok(())
    });
    sandbox.ok("apply --yes");
    assert_eq!(marks.lock().unwrap().moved, [SOURCE]);
    assert_eq!(await_serving(sandbox, "vm", 1), [TARGET]);
    drop((operator, webhook));
    clear(sandbox, "virt");
}

pub fn an_unknown_webhook_is_given_its_chance(sandbox: &Sandbox) {
    sandbox.ok("pool create hooked --size 2 --yes");
    let pod = template("hooked", "hooked");
    create(sandbox, &[deployment(1, pod.clone()), budget("hooked", "hooked", 1)]);
    await_healthy(sandbox, "hooked", 1);
    let first = await_serving(sandbox, "hooked", 1);
    let line = format!("node drain {}", whereabouts(sandbox, &first[0]));
    sandbox.run(&format!("{line} --dry-run")).exits(3).says("(budget-blocks)");

    let marks = Shared::default();
    let operator = restarter(sandbox, &marks, 1, pod);
    let shared = marks.clone();
    // It only takes note, and leaves the refusal to the budget.
    let webhook = Webhook::start(sandbox, "mover.example.org", None, move |attempt| {
        mark(&shared, &attempt);
        None
    });
    assert_eq!(warnings(sandbox, &line), ["warning budget-waits default/hooked"]);
    sandbox.ok(&format!("{line} --yes"));
    assert_eq!(marks.lock().unwrap().moved, first);
    drop((operator, webhook));
    clear(sandbox, "hooked");
}
