//! A node counts only once it is proven.

use serde_json::{Value, json};

use crate::support::drain::{
    Witness, await_serving, bare_pod, controller, create, is_cordoned, pods_on, template,
};
use crate::support::{Sandbox, names, wait_until};

const UNPROVEN: &str = "poolkeeper.dev/unproven";
const PROBE: &str = "poolkeeper.dev/probe";

#[test]
fn a_node_counts_only_once_it_is_proven() {
    Sandbox::up().play(&[
        the_probe_tolerates_the_pools_taints_uses_the_sites_image_and_is_removed,
        ordinary_pods_stay_off_until_the_gpu_appears,
        a_node_that_is_not_what_was_asked_for_fails,
        a_probe_that_cannot_run_stops_the_change_before_any_machine_is_made,
        verify_reports_each_check_and_mends_nothing,
        a_node_returns_from_a_cordon_only_once_it_is_proven_again,
        a_replacement_names_what_was_set_by_hand,
        a_node_waits_for_its_cloud_controller_and_leaves_it_the_instance_type,
        a_csi_driver_that_the_siblings_have_is_awaited,
        daemon_sets_come_first_and_must_be_as_healthy_as_elsewhere,
        a_stock_device_plugin_gets_in_and_has_the_time_that_it_needs,
    ]);
}

/// Writes the site file with this `proof` section, and returns the flag that names it.
fn site_with(sandbox: &Sandbox, proof: &str) -> &'static str {
    sandbox.write("other.yaml", &format!("{}proof: {proof}\n", sandbox.read("poolkeeper.yaml")));
    "--site other.yaml"
}

fn is_unproven(sandbox: &Sandbox, node: &str) -> bool {
    sandbox.get(&format!("node {node}"))["spec"]["taints"].to_string().contains(UNPROVEN)
}

/// Stands in for a kubelet that finds something else on its machine.
fn report(sandbox: &Sandbox, node: &str, status: &Value) {
    let patch = json!({"status": status});
    sandbox.kubectl(&format!("patch node {node} --subresource status -p {patch}"));
}

fn offering(resources: &Value) -> Value {
    json!({"capacity": resources, "allocatable": resources})
}

fn probes(sandbox: &Sandbox) -> Vec<String> {
    names(&sandbox.list(&format!("pods -A -l {PROBE}")))
}

fn the_probe_tolerates_the_pools_taints_uses_the_sites_image_and_is_removed(sandbox: &Sandbox) {
    sandbox.kubectl("create namespace strict");
    sandbox.kubectl("label namespace strict pod-security.kubernetes.io/enforce=restricted");
    wait_until("it takes pods", || sandbox.try_kubectl("get sa default -n strict").status == 0);
    let site = site_with(sandbox, "{image: registry.example.com/pause:1, namespace: strict}");
    let witness = Witness::of(sandbox, PROBE);
    sandbox
        .ok(&format!("{site} pool create own --size 1 --taint team=a:NoExecute,gpu:NoSchedule -y"));
    assert!(probes(sandbox).is_empty());
    assert!(!is_unproven(sandbox, "own-01"));

    let history = witness.history(sandbox);
    let mut seen = history.iter().flat_map(|pods| pods.values());
    let probe = seen.rfind(|pod| pod["status"]["phase"] == "Running").expect("a probe has run");
    assert_eq!(probe["metadata"]["namespace"], "strict");
    assert_eq!(probe["spec"]["nodeName"], "own-01");
    assert_eq!(probe["spec"]["containers"][0]["image"], "registry.example.com/pause:1");
    assert!(probe["spec"]["containers"][0]["resources"]["limits"]["memory"].is_string());
    for key in ["team", "gpu", UNPROVEN] {
        let toleration = json!({"key": key, "operator": "Exists"});
        assert!(probe["spec"]["tolerations"].as_array().unwrap().contains(&toleration), "{probe}");
    }
}

fn ordinary_pods_stay_off_until_the_gpu_appears(sandbox: &Sandbox) {
    sandbox.fault("--missing-gpus");
    let mut creation = sandbox.spawn("pool create gpu --size 1 --flavor gpu.xlarge --yes");
    creation.wait_for("0 of 1 GPUs are allocatable");
    sandbox.fault("");
    create(sandbox, &[bare_pod(template("eager", "gpu"))]);
    wait_until("the scheduler has turned the pod down", || {
        sandbox.get("pod eager")["status"]["conditions"].to_string().contains("were unschedulable")
    });
    assert!(
        is_unproven(sandbox, "gpu-01") && !pods_on(sandbox, "gpu-01").contains(&"eager".into())
    );
    assert_eq!(sandbox.get("nodepool gpu")["status"]["ready"], 0);

    report(sandbox, "gpu-01", &offering(&json!({"nvidia.com/gpu": "1"})));
    creation.wait().exits(0).says("1 of 1 nodes ready");
    await_serving(sandbox, "eager", 1);
}

fn a_node_that_is_not_what_was_asked_for_fails(sandbox: &Sandbox) {
    sandbox.fault("--missing-gpus");
    let mut creation = sandbox.spawn("pool create odd --size 1 --flavor gpu.xlarge --yes");
    creation.wait_for("0 of 1 GPUs are allocatable");
    sandbox.fault("");

    // Waiting cannot fix a version or a size, so these fail long before the proof's time is up.
    report(sandbox, "odd-01", &json!({"nodeInfo": {"kubeletVersion": "v1.33.1"}}));
    creation.wait().exits(1).says("the kubelet is 1.33.1, not 1.34.3").says("0 of 1 nodes ready");
    report(sandbox, "odd-01", &json!({"nodeInfo": {"kubeletVersion": "v1.34.3"}}));
    report(sandbox, "odd-01", &offering(&json!({"memory": "16Gi"})));
    sandbox
        .run("apply --yes")
        .exits(1)
        .says("16.0 GiB, and its flavor")
        .never_says("the kubelet is");

    report(sandbox, "odd-01", &offering(&json!({"memory": "31Gi"})));
    let failed = sandbox.run(&format!("{} apply --yes", site_with(sandbox, "{timeout: 1s}")));
    failed.exits(1).says("cannot prove: 0 of 1 GPUs are allocatable");
    assert!(is_unproven(sandbox, "odd-01"));
    assert_eq!(sandbox.machines_of("odd"), ["odd-01"]);

    // Losing its record is no way round the proof.
    let record = sandbox.get("machine odd-01");
    sandbox.kubectl("delete machine odd-01");
    let failed = sandbox.run(&format!("{} apply --yes", site_with(sandbox, "{timeout: 1s}")));
    failed.exits(1).says("0 of 1 GPUs are allocatable");
    sandbox.kubectl("delete machine odd-01");
    let restored = json!({"apiVersion": record["apiVersion"], "kind": "Machine",
        "metadata": {"name": "odd-01"}, "spec": record["spec"], "status": record["status"]});
    create(sandbox, &[restored]);

    sandbox.ok("pool delete odd --yes");
    assert!(sandbox.machines_of("odd").is_empty());
}

fn a_probe_that_cannot_run_stops_the_change_before_any_machine_is_made(sandbox: &Sandbox) {
    let site = site_with(sandbox, "{image: does-not-exist}");
    let failed = sandbox.run(&format!("{site} pool create gap --size 3 --yes")).exits(3);
    failed.says("ErrImagePull").says("cannot pull does-not-exist, set proof.image");
    let site = site_with(sandbox, "{namespace: nowhere}");
    sandbox.run(&format!("{site} pool create gap --size 3 --yes")).exits(3).says("proof.namespace");
    assert!(sandbox.machines_of("gap").is_empty() && probes(sandbox).is_empty());

    sandbox.ok("pool create gap --size 1 --yes");
    assert!(!is_unproven(sandbox, "gap-01"));
}

fn verify_reports_each_check_and_mends_nothing(sandbox: &Sandbox) {
    sandbox.ok("pool create web --size 1 --label tier=web --taint web:NoSchedule --yes");
    let failed_checks = |flags: &str, status| {
        let report =
            sandbox.run(&format!("node verify web-01 -o json {flags}")).exits(status).json();
        assert_eq!(report["passed"], status == 0);
        names(report["checks"].as_array().unwrap().iter().filter(|c| c["passed"] == false))
    };
    sandbox.kubectl("cordon web-01");
    assert!(failed_checks("", 0).is_empty());
    let site = site_with(sandbox, "{image: does-not-exist}");
    assert_eq!(failed_checks(&format!("{site} --timeout 1s"), 1), ["pod"]);

    sandbox.kubectl("label node web-01 tier-");
    sandbox.kubectl("taint node web-01 web-");
    report(sandbox, "web-01", &json!({"nodeInfo": {"kubeletVersion": "v1.33.1"}}));
    report(sandbox, "web-01", &offering(&json!({"cpu": "1"})));
    let before = sandbox.get("node web-01");
    assert_eq!(
        failed_checks("", 1),
        ["labels", "resources", "taints"],
        "it may have been upgraded"
    );
    sandbox.run("node verify web-01").exits(1).says("missing tier=web");
    let after = sandbox.get("node web-01");
    assert_eq!(after["metadata"]["labels"], before["metadata"]["labels"]);
    assert_eq!(after["spec"], before["spec"]);
    assert!(probes(sandbox).is_empty());
    sandbox.run("node verify gap-01").exits(0).says("not checked").says("the node is simulated");
}

/// `web-01` is still cordoned, and short of a CPU.
fn a_node_returns_from_a_cordon_only_once_it_is_proven_again(sandbox: &Sandbox) {
    sandbox.run("node uncordon web-01 --yes").exits(1).says("the machine has 1 CPU");
    assert!(is_cordoned(sandbox, "web-01"));
    report(sandbox, "web-01", &offering(&json!({"cpu": "2"})));
    sandbox.ok("node uncordon web-01 --yes").says("proven and Ready at 1.33.1");
    assert!(!is_cordoned(sandbox, "web-01") && !is_unproven(sandbox, "web-01"));
}

fn a_replacement_names_what_was_set_by_hand(sandbox: &Sandbox) {
    sandbox.kubectl("label node gap-01 topology.kubernetes.io/zone=rack-7");
    sandbox.kubectl("taint node gap-01 mine:PreferNoSchedule");
    let plan = sandbox.run("node replace gap-01 --dry-run -o json").exits(0).json().to_string();
    let lost =
        "by hand: the label topology.kubernetes.io/zone=rack-7, the taint mine:PreferNoSchedule;";
    assert!(plan.contains(lost), "{plan}");
}

fn a_node_waits_for_its_cloud_controller_and_leaves_it_the_instance_type(sandbox: &Sandbox) {
    sandbox.fault("--cloud-controller down");
    let mut creation = sandbox.spawn("pool create cloud --size 1 --yes");
    creation.wait_for("the cloud controller manager has not initialised it");
    let id = sandbox.get("machine cloud-01")["status"]["nodeProviderID"].clone();
    assert!(id.is_string() && sandbox.get("node cloud-01")["spec"]["providerID"] == id);

    sandbox.fault("--cloud-controller running");
    creation.wait().exits(0);
    let labels = &sandbox.get("node cloud-01")["metadata"]["labels"];
    assert_eq!(labels["node.kubernetes.io/instance-type"], "sandbox-vm.cpu-2");
    sandbox.ok("plan --exit-code");
    sandbox.fault("");
}

fn a_csi_driver_that_the_siblings_have_is_awaited(sandbox: &Sandbox) {
    let register = |node: &str| {
        let spec = json!({"drivers": [{"name": "disks.example.com", "nodeID": node}]});
        let version = "storage.k8s.io/v1";
        create(
            sandbox,
            &[
                json!({"apiVersion": version, "kind": "CSINode", "metadata": {"name": node}, "spec": spec}),
            ],
        );
    };
    register("gap-01");
    let mut growth = sandbox.spawn("pool scale gap 2 --yes");
    growth.wait_for("other nodes have the CSI driver disks.example.com");
    // As a GPU driver's manager does when it has finished.
    sandbox.kubectl("uncordon gap-02");
    wait_until("it is held again", || is_cordoned(sandbox, "gap-02"));
    register("gap-02");
    growth.wait().exits(0);
    sandbox.kubectl("delete csinodes --all");
}

fn daemon_sets_come_first_and_must_be_as_healthy_as_elsewhere(sandbox: &Sandbox) {
    let (mut broken, mut gated) = (template("broken", "cloud"), template("gated", "cloud"));
    broken["spec"]["containers"][0]["image"] = "does-not-exist".into();
    gated["spec"]["readinessGates"] = json!([{"conditionType": "example.com/open"}]);
    create(sandbox, &[controller("DaemonSet", broken), controller("DaemonSet", gated)]);
    let open_on = |node: &str| {
        let only = format!("pods -l app=gated --field-selector spec.nodeName={node}");
        wait_until("its pod runs", || {
            sandbox.list(&only).iter().any(|pod| pod["status"]["phase"] == "Running")
        });
        let patch =
            json!({"status": {"conditions": [{"type": "example.com/open", "status": "True"}]}});
        let pod = &names(&sandbox.list(&only))[0];
        sandbox.kubectl(&format!("patch pod {pod} --subresource status -p {patch}"));
    };
    open_on("cloud-01");
    await_serving(sandbox, "gated", 1);

    let mut growth = sandbox.spawn("pool scale cloud 2 --yes");
    growth.wait_for("Ready on other nodes and not on it: DaemonSet default/gated");
    open_on("cloud-02");
    growth.wait().exits(0).says("nor on any other node: DaemonSet default/broken");
}

fn a_stock_device_plugin_gets_in_and_has_the_time_that_it_needs(sandbox: &Sandbox) {
    let mut plugin = template("nvidia-device-plugin", "cuda");
    let spec = &mut plugin["spec"];
    spec["tolerations"] =
        json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]);
    spec["volumes"] =
        json!([{"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}]);
    spec["containers"][0]["readinessProbe"] =
        json!({"tcpSocket": {"port": 1}, "initialDelaySeconds": 15});
    create(sandbox, &[controller("DaemonSet", plugin)]);

    let create = format!(
        "{} pool create cuda --size 1 --flavor gpu.xlarge --yes",
        site_with(sandbox, "{timeout: 10s}")
    );
    let kept_out = sandbox.run(&format!("{create} --taint gpu=true:NoSchedule")).exits(3);
    kept_out.says("keeps out the GPU device plugin");
    assert!(sandbox.machines_of("cuda").is_empty());
    sandbox.ok(&format!("{create} --taint nvidia.com/gpu:NoSchedule")).says("0 of 1 GPUs");
    let tainting = sandbox.run("pool update cuda --taint team=a:NoExecute --yes").exits(3);
    tainting.says("keeps out the GPU device plugin").never_says("instead");
}
