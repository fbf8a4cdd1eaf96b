//! A pool's life: made, listed, resized, relabelled, and deleted or released.

use serde_json::json;

use crate::support::{Sandbox, machines_to, names};

#[test]
fn pools_are_made_changed_and_removed() {
    Sandbox::up().play(&[
        a_new_pool_has_proven_nodes_with_its_labels_and_taints,
        sizes_stay_within_their_bounds_and_may_be_zero,
        labels_and_taints_change_in_place_and_foreign_ones_stay,
        a_file_owns_only_its_pools_and_the_sizes_it_states,
        a_node_without_its_gpu_never_takes_pods,
        the_default_pool_cannot_be_deleted,
        a_released_pool_keeps_running,
    ]);
}

#[test]
fn a_scale_down_chooses_well() {
    Sandbox::up_with("--node-grace 15s").play(&[
        the_broken_go_first_and_then_the_least_disruptive,
        a_named_node_goes_whatever_its_rank,
    ]);
}

fn a_new_pool_has_proven_nodes_with_its_labels_and_taints(sandbox: &Sandbox) {
    let mut watch = sandbox.spawn_kubectl("get nodes --watch -o json");
    watch.wait_for("default-worker-03");
    let create = "pool create gpu --size 2 --flavor gpu.xlarge --version 1.33.4 --label gpu=true \
                  --taint gpu=true:NoSchedule --yes";
    sandbox.ok(create).says("pool gpu: 2 of 2 nodes ready");
    assert_eq!(sandbox.machines_of("gpu"), ["gpu-01", "gpu-02"]);
    sandbox.assert_settled();

    let (labels, taints) = sandbox.labels_and_taints("gpu-02");
    for key in ["poolkeeper.dev/pool", "node.kubernetes.io/pool", "ng"] {
        assert_eq!(labels[key], "gpu", "{key}");
    }
    assert_eq!(labels["node.kubernetes.io/instance-type"], "gpu.xlarge");
    assert_eq!(labels["node-role.kubernetes.io/worker"], "");
    assert_eq!(taints, ["gpu=true:NoSchedule"]);

    watch.wait_for("gpu-01");
    let seen = watch.kill().stdout;
    let versions = serde_json::Deserializer::from_str(&seen).into_iter::<serde_json::Value>();
    let first = versions.flatten().find(|node| node["metadata"]["name"] == "gpu-01").unwrap();
    assert_eq!(first["metadata"]["labels"]["gpu"], "true");
    let keys: Vec<_> =
        first["spec"]["taints"].as_array().unwrap().iter().map(|taint| &taint["key"]).collect();
    assert!(keys.contains(&&json!("gpu")) && keys.contains(&&json!("poolkeeper.dev/unproven")));

    assert_eq!(names(sandbox.json("pool list").as_array().unwrap()), ["default-worker", "gpu"]);
    let pool = sandbox.json("pool show gpu");
    assert_eq!((&pool["ready"], &pool["status"]), (&json!(2), &json!("CREATE_COMPLETE")));
    assert_eq!(pool["nodes"][0]["version"], "1.33.4");
    assert!(sandbox.kubectl("get nodepools gpu").contains("CREATE_COMPLETE"));

    sandbox.ok(create).says("Nothing to do");
    sandbox.run("pool create gpu --size 3 --yes").exits(2).says("exists already");
    sandbox.ok("pool delete gpu --yes");
    assert!(sandbox.machines_of("gpu").is_empty());
    sandbox.run("pool show gpu").exits(2).says("there is no pool");
    sandbox.assert_settled();
}

fn sizes_stay_within_their_bounds_and_may_be_zero(sandbox: &Sandbox) {
    sandbox.ok("pool create sized --size 0 --max 2 --yes");
    assert_eq!(sandbox.json("pool show sized")["status"], "CREATE_COMPLETE");
    sandbox.run("pool scale sized 3 --yes").exits(2);
    sandbox.ok("pool scale sized 2 --yes");
    assert_eq!(sandbox.json("pool show sized")["status"], "UPDATE_COMPLETE");

    sandbox.ok("pool update sized --min 2 --yes");
    sandbox.run("pool scale sized 1 --yes").exits(2);
    sandbox.run("node remove sized-01 --yes").exits(2);
    assert_eq!(sandbox.machines_of("sized"), ["sized-01", "sized-02"]);

    sandbox.ok("pool update sized --min 0 --yes");
    sandbox.kubectl("scale nodepool sized --replicas 1");
    sandbox.ok("apply --yes");
    assert_eq!(sandbox.machines_of("sized"), ["sized-01"]);
    sandbox.ok("pool scale sized 0 --yes").says("0 of 0");
    assert!(sandbox.machines_of("sized").is_empty());
    sandbox.ok("pool delete sized --yes");
    assert_eq!(sandbox.kubectl("get nodepool sized --ignore-not-found"), "");
}

fn labels_and_taints_change_in_place_and_foreign_ones_stay(sandbox: &Sandbox) {
    sandbox.ok("pool create web --size 1 --label tier=web,old=yes --taint old=1:NoSchedule --yes");
    let machines = sandbox.machines();
    sandbox.kubectl("label node web-01 theirs=kept");
    sandbox.kubectl("taint node web-01 theirs=kept:NoSchedule");
    sandbox.ok("pool update web --label tier=front,old- --taint new=2:NoSchedule,old- --yes");
    let wanted = sandbox.labels_and_taints("web-01");
    let (labels, taints) = &wanted;
    assert_eq!(
        json!([labels["tier"], labels["old"], labels["theirs"]]),
        json!(["front", null, "kept"])
    );
    assert_eq!(*taints, ["new=2:NoSchedule", "theirs=kept:NoSchedule"]);
    sandbox.run("pool update web --label theirs- --yes").exits(2);

    sandbox.kubectl("label node web-01 tier=drifted ng- --overwrite");
    sandbox.kubectl("taint node web-01 new-");
    sandbox.run("plan --exit-code").exits(4).says("tier=front");
    sandbox.ok("apply --yes");
    assert_eq!(sandbox.labels_and_taints("web-01"), wanted);
    assert_eq!(sandbox.machines(), machines);
}

fn a_file_owns_only_its_pools_and_the_sizes_it_states(sandbox: &Sandbox) {
    let write = |spec: &str| {
        let head = "apiVersion: poolkeeper.dev/v1\nkind: NodePool\nmetadata: {name: filed}";
        sandbox.write("pools.yaml", &format!("{head}\nspec: {{{spec}}}\n"));
    };
    let before = sandbox.machines();
    write("size: 1, namePattern: 'rack-{nn}'");
    sandbox.ok("apply -f pools.yaml --yes");
    sandbox.ok("plan -f pools.yaml --exit-code");
    sandbox.ok("pool scale filed 2 --yes").says("says size 1, so applying it again will undo this");

    write("namePattern: 'rack-{nn}', labels: {from: file}");
    sandbox.ok("apply -f pools.yaml --yes");
    assert_eq!(sandbox.machines_of("filed"), ["rack-01", "rack-02"]);
    assert_eq!(sandbox.labels_and_taints("rack-02").0["from"], "file");
    let after = sandbox.machines();
    assert!(before.iter().all(|machine| after.contains(machine)));
}

fn a_node_without_its_gpu_never_takes_pods(sandbox: &Sandbox) {
    let site = sandbox.read("poolkeeper.yaml");
    sandbox.write("impatient.yaml", &format!("{site}proof: {{timeout: 5s}}\n"));
    sandbox.fault("--missing-gpus");
    let create = "--site impatient.yaml pool create dud --size 1 --flavor gpu.xlarge --yes";
    sandbox.run(create).exits(1).says("0 of 1 GPUs");
    sandbox.fault("");
    assert_eq!(sandbox.get("node dud-01")["spec"]["unschedulable"], true);
    let pool = sandbox.json("pool show dud");
    assert_eq!((&pool["ready"], &pool["status"]), (&json!(0), &json!("CREATE_FAILED")));
    sandbox.ok("pool delete dud --yes");
    sandbox.assert_settled();
}

fn the_default_pool_cannot_be_deleted(sandbox: &Sandbox) {
    sandbox.run("pool delete default-worker --yes").exits(2).says("default-worker");
    assert_eq!(sandbox.machines_of("default-worker").len(), 3);
}

fn a_released_pool_keeps_running(sandbox: &Sandbox) {
    sandbox.ok("pool create free --size 1 --label tier=free --yes");
    let machines = sandbox.machines();
    sandbox.ok("pool release free --yes");
    assert_eq!(sandbox.machines(), machines);
    let (labels, _) = sandbox.labels_and_taints("free-01");
    assert_eq!(json!([labels["tier"], labels["poolkeeper.dev/pool"]]), json!(["free", null]));
    assert_eq!(sandbox.json("node show free-01")["phase"], "Unmanaged");
    assert_eq!(
        sandbox.json("plan"),
        json!({"changes": [], "steps": [], "nodes": [], "sections": [], "findings": [], "rolls": [], "prices": [], "notes": [], "runs": [], "edits": [], "express": []})
    );
}

fn the_broken_go_first_and_then_the_least_disruptive(sandbox: &Sandbox) {
    sandbox.ok("pool create web --size 4 --yes");
    // With nothing to tell them apart, the last would go first.
    sandbox.kubectl_apply(
        "---\n{apiVersion: v1, kind: Pod, metadata: {name: bare}, \
          spec: {nodeName: web-04, containers: [{name: app, image: app}]}}\n---\n\
         {apiVersion: apps/v1, kind: Deployment, metadata: {name: app}, \
          spec: {selector: {matchLabels: {app: app}}, template: {metadata: {labels: {app: app}}, \
          spec: {nodeSelector: {kubernetes.io/hostname: web-03}, containers: [{name: app, image: app}]}}}}",
    );
    sandbox.kubectl("wait deployment/app --for=condition=Available --timeout=2m");
    sandbox.harm("web-01", "power-off");
    sandbox.kubectl("wait node/web-01 --for=condition=Ready=Unknown --timeout=2m");

    let chosen =
        |size| machines_to("destroy", &sandbox.json(&format!("pool scale web {size} --dry-run")));
    assert_eq!(chosen(3), ["web-01"]);
    assert_eq!(chosen(2), ["web-01", "web-02"]);
    sandbox.ok("pool scale web 1 --yes --allow-pending-pods");
    assert_eq!(sandbox.machines_of("web"), ["web-04"]);
    sandbox.assert_settled();
}

fn a_named_node_goes_whatever_its_rank(sandbox: &Sandbox) {
    sandbox.ok("pool create named --size 3 --yes");
    sandbox.run("pool scale named 2 --remove default-worker-01 --yes").exits(2);
    sandbox.run("pool scale named 2 --remove named-01,named-02 --yes").exits(2);
    sandbox.ok("pool scale named 2 --remove named-01 --yes");
    assert_eq!(sandbox.machines_of("named"), ["named-02", "named-03"]);
    sandbox.ok("node remove named-02 --yes");
    assert_eq!(sandbox.machines_of("named"), ["named-03"]);
    assert_eq!(sandbox.json("pool show named")["size"], 1);
    sandbox.assert_settled();
}
