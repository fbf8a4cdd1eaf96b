//! Pools that follow their pods, with the real scheduler.

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::drain::{await_healthy, await_serving, budget, create, deployment};
use crate::support::server::{Server, await_event, events};

/// A pod for any pool with the label `use` of its app's name.
fn pod(app: &str, resources: Value) -> Value {
    let container = json!({"name": "app", "image": "app", "resources": {"limits": resources}});
    json!({
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [container], "nodeSelector": {"use": app}, "tolerations": [{"key": "gpu", "operator": "Exists"}]},
    })
}

fn pool(sandbox: &Sandbox, name: &str, options: &str) {
    sandbox.ok(&format!("pool create {name} --autoscale --scale-down-after 2s --yes {options}"));
}

#[test]
fn pending_gpu_pods_grow_a_pool_from_zero_and_it_returns_to_zero() {
    let sandbox = Sandbox::up();
    let server = Server::start(&sandbox);
    pool(&sandbox, "cpu", "--size 0 --max 3 --label use=train");
    pool(
        &sandbox,
        "gpu",
        "--size 0 --max 3 --label use=train --flavor gpu.xlarge --taint gpu=true:NoSchedule",
    );
    create(&sandbox, &[deployment(2, pod("train", json!({"nvidia.com/gpu": 1})))]);
    await_serving(&sandbox, "train", 2);
    server.await_size("gpu", 2);
    await_event(&sandbox, "gpu", "ScaledUp", "default/train-");

    sandbox.kubectl("scale deployment train --replicas 5");
    await_serving(&sandbox, "train", 3);
    await_event(&sandbox, "gpu", "NotScaledUp", "at its maxSize");
    assert_eq!((sandbox.machines_of("gpu").len(), sandbox.machines_of("cpu").len()), (3, 0));

    sandbox.kubectl("delete deployment train");
    server.await_size("gpu", 0);
    await_event(&sandbox, "gpu", "ScaledDown", "idle for 2s");
    assert_eq!(server.get("runs")[0]["caller"], "autoscaler");

    a_pool_whose_machines_fail_is_left_for_another(&sandbox, &server);
    a_pool_that_is_out_of_quota_is_backed_off_from(&sandbox, &server);
    sandbox.assert_settled();
}

fn a_pool_whose_machines_fail_is_left_for_another(sandbox: &Sandbox, server: &Server) {
    sandbox.fault("--fail-creates 1");
    create(sandbox, &[deployment(1, pod("train", json!({"cpu": "1500m"})))]);
    await_serving(sandbox, "train", 1);
    await_event(sandbox, "cpu", "BackedOff", "cannot create");
    server.await_size("cpu", 0);
    server.await_size("gpu", 1);
}

fn a_pool_that_is_out_of_quota_is_backed_off_from(sandbox: &Sandbox, server: &Server) {
    sandbox.fault("--quota 4");
    create(sandbox, &[deployment(2, pod("train", json!({"cpu": "5"})))]);
    await_event(sandbox, "gpu", "BackedOff", "room for 0");
    server.await_size("gpu", 1);
}

#[test]
fn idle_nodes_go_only_where_nothing_objects_and_never_during_a_roll() {
    let sandbox = Sandbox::up();
    for name in ["free", "guarded", "clinging", "rolling"] {
        pool(&sandbox, name, &format!("--size 2 --min 1 --max 3 --label use={name}"));
    }
    pool(&sandbox, "pinned", "--size 1 --max 3");
    sandbox.kubectl(
        "annotate node pinned-01 cluster-autoscaler.kubernetes.io/scale-down-disabled=true",
    );
    for name in ["free", "guarded", "clinging"] {
        for number in [1, 2] {
            let mut pod = pod(name, json!({"cpu": "100m"}));
            pod["metadata"]["labels"]["number"] = number.to_string().into();
            if name == "clinging" {
                pod["metadata"]["annotations"] =
                    json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
            }
            let mut deployment = deployment(1, pod);
            deployment["metadata"]["name"] = format!("{name}-{number}").into();
            deployment["spec"]["selector"]["matchLabels"]["number"] = number.to_string().into();
            // One pod on each node, with nothing that keeps it there.
            let other = format!("{name}-0{}", 3 - number);
            sandbox.kubectl(&format!("cordon {other}"));
            create(&sandbox, &[deployment]);
            await_serving(&sandbox, name, number);
            sandbox.kubectl(&format!("uncordon {other}"));
        }
    }
    create(&sandbox, &[budget("guarded", "guarded", 2)]);
    await_healthy(&sandbox, "guarded", 2);
    sandbox.run("pool roll rolling --flavor large --soak manual --yes").exits(3);

    let server = Server::start(&sandbox);
    assert_eq!(server.get("pools/rolling")["conditions"][1]["reason"], "AwaitingPromotion");
    // Growing goes on during a roll, and takes longer than the others have been idle for.
    create(&sandbox, &[deployment(3, pod("rolling", json!({"cpu": "7"})))]);
    await_serving(&sandbox, "rolling", 3);
    sandbox.kubectl("delete deployment rolling");
    assert_eq!(sandbox.list("events --field-selector reason=ScaledDown").len(), 0);
    assert_eq!(sandbox.machines_of("rolling").len(), 5);

    server.call("POST /api/v1/pools/rolling/promote", Value::Null).is(202);
    server.await_size("rolling", 1);
    server.await_size("free", 1);
    await_serving(&sandbox, "free", 2);
    for (name, size) in [("guarded", 2), ("clinging", 2), ("pinned", 1)] {
        assert_eq!(
            (sandbox.machines_of(name).len(), events(&sandbox, name, "ScaledDown")),
            (size, vec![])
        );
    }
}
