//! An express node, and unmodified Kubespray's view of it. Each scenario starts where the one before ended.

use std::fs;

use poolkeeper_lab::{BUSYBOX_IMAGE, Options};
use serde_json::json;

use super::checkout::{expect_no_restart, in_a_lab};
use super::world::{World, expect_words, is_ready, until};

const NODE: &str = "quick-02";
/// With these, Kubespray edits each host's resolver, as it does by default.
const SETTINGS: &str = "      express: auto
      pools:
        quick:
          vars: {resolvconf_mode: host_resolvconf, nameservers: [10.77.0.1]}
";

#[test]
#[ignore = "takes long; set POOLKEEPER_KUBESPRAY to a Kubespray checkout, and pass --ignored"]
fn kubespray_takes_an_express_node_for_its_own() {
    in_a_lab(Options { spares: 2, ..Options::default() }, |world| {
        let site = fs::read_to_string(world.lab.site()).unwrap();
        fs::write(world.lab.site(), site.replace(SETTINGS, "") + SETTINGS).unwrap();
        in_order!(world:
            the_first_node_of_its_kind_gets_the_playbook_and_the_second_a_copy,
            it_serves_a_service_also_after_a_power_cut,
            scale_yml_restarts_nothing_on_it,
            remove_node_yml_removes_it,
        );
    });
}

fn the_first_node_of_its_kind_gets_the_playbook_and_the_second_a_copy(world: &World) {
    let said = world.change_within("30m", "pool create quick --size 1 --label tier=quick", 0);
    expect_words(&said, &["differs in the variable", "scale.yml on quick-01"]);
    let said = world.change("pool scale quick 2", 0);
    expect_words(&said, &["copying the set-up of quick-01"]);
    assert!(!said.contains("scale.yml"));
    world.expect_pool_on("quick", &["spare1", "spare2"]);
    let resolver = |host| world.shell(host, "cat /etc/resolv.conf");
    expect_words(&resolver(NODE), &["search default.svc.cluster.local"]);
    assert_eq!(resolver(NODE), resolver("quick-01"));
    world.expect_settled();
}

fn it_serves_a_service_also_after_a_power_cut(world: &World) {
    let container = json!({
        "name": "web", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", "echo served >/tmp/index.html; httpd -f -h /tmp"],
    });
    let spec =
        json!({"nodeName": NODE, "terminationGracePeriodSeconds": 0, "containers": [container]});
    let metadata = json!({"name": "web", "labels": {"app": "web"}});
    world.create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
    );
    world.kubectl("expose pod/web --port=80");
    let address = world.kubectl("get service/web -ojsonpath={.spec.clusterIP}");
    let await_answers = || {
        // From itself, that takes its own kube-proxy.
        for host in ["cp1", NODE] {
            let ask = format!("curl --silent --max-time 2 http://{address}/");
            until("the Service answer", || {
                world.lab.shell(host, &ask).is_ok_and(|answer| answer == "served\n")
            });
        }
    };
    await_answers();
    world.lab.power_off("spare2").unwrap();
    world.lab.power_on("spare2").unwrap();
    await_answers();
    until("the Node turn Ready", || is_ready(&world.get("nodes")[NODE]));
}

fn scale_yml_restarts_nothing_on_it(world: &World) {
    expect_no_restart(world, "scale.yml", NODE);
}

fn remove_node_yml_removes_it(world: &World) {
    world.kubectl("delete pod/web service/web");
    expect_words(
        &world.change_within("30m", "pool delete quick", 0),
        &["remove-node.yml on quick-01, quick-02"],
    );
    assert!(world.nodes_of("quick").is_empty());
    world.expect_free("spare2");
    world.expect_settled();
}
