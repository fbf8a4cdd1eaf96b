//! A pool changes its version under a Service that is being called.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use poolkeeper_lab::{KUBERNETES_VERSION, OLDER_KUBERNETES_VERSION};
use serde_json::Value;

use super::traffic::without_a_failed_request;
use super::world::{World, is_ready, until};

/// Outside the pool.
const CLIENT_HOST: &str = "worker1";
const REPLICAS: usize = 3;

fn identities(nodes: &BTreeMap<String, Value>) -> Vec<Value> {
    nodes.values().map(|node| node["metadata"]["uid"].clone()).collect()
}

pub fn a_roll_goes_back_half_way_to_the_same_machines(world: &World) {
    world.change(&format!("pool create store --size 2 --version {OLDER_KUBERNETES_VERSION}"), 0);
    world.create(include_str!("store.yaml"));
    until("the store serve", || {
        world.get("pods --selector=app=store").values().filter(|pod| is_ready(pod)).count()
            == REPLICAS
    });
    let blue = world.expect_pool_on("store", &["spare1", "spare2"]);

    without_a_failed_request(world, CLIENT_HOST, || {
        // The gate keeps blue there, however late the rollback comes.
        let line = format!("pool roll store --version {KUBERNETES_VERSION} --soak manual --yes");
        let mut rolling = world.command(&line).stderr(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(rolling.stderr.take().unwrap()).lines().map(Result::unwrap);
        let is_half_way = |line: String| {
            eprintln!("{line}");
            line.contains("store-01") && line.contains("have settled")
        };
        assert!(said.any(is_half_way), "the roll ended before it had emptied a node");
        world.change("pool rollback store", 0);
        said.for_each(|line| eprintln!("{line}"));
        assert!(!rolling.wait().unwrap().success());
    });

    let now = world.expect_pool_on("store", &["spare1", "spare2"]);
    assert_eq!(identities(&now), identities(&blue));
    world.expect_free("spare3");
    world.expect_free("spare4");
    world.expect_settled();
}

pub fn a_pool_goes_blue_green_and_no_request_fails(world: &World) {
    let line = format!("pool roll store --version {KUBERNETES_VERSION} --soak 1s");
    let answered = without_a_failed_request(world, CLIENT_HOST, || drop(world.change(&line, 0)));
    assert_eq!(answered, 2 * REPLICAS, "each pod, and its one replacement");

    for node in world.expect_pool_on("store", &["spare3", "spare4"]).values() {
        assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], format!("v{KUBERNETES_VERSION}"));
    }
    world.expect_free("spare1");
    world.expect_free("spare2");
    world.kubectl("delete deployment,service,poddisruptionbudget store");
    world.change("pool delete store", 0);
    world.expect_settled();
}
