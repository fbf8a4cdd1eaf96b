//! A fault that the histories reach only by luck, played on purpose.

use serde_json::json;

use crate::stage::Stage;
use crate::support::wait_until;
use crate::truth::{MACHINES, NODES, POOLS};

#[test]
fn a_server_whose_watches_are_broken_does_not_plan_for_what_has_gone() {
    let mut stage = Stage::set();
    stage.ok("pool create web --size 2 --yes");
    *stage.weather.unwatchable.lock().unwrap() = [(MACHINES, false), (NODES, false)].into();
    stage.serve();
    wait_until("both watches are broken", || {
        stage.weather.unwatchable.lock().unwrap().values().all(|tried| *tried)
    });
    stage.running.values_mut().for_each(|server| server.wait_for("\"leading\""));

    stage.sandbox.harm("web-02", "vanish");
    stage.runtime.block_on(async {
        let truth = stage.truth();
        truth.delete(&format!("{NODES}/web-02")).await;
        truth.delete(&format!("{MACHINES}/web-02")).await;
        truth.patch(&format!("{POOLS}/web"), json!({"spec": {"size": 1}})).await;
    });
    stage.ok("pool delete web --yes --timeout 1m");
    assert!(stage.sandbox.machines_of("web").is_empty());
    stage.hold_to_the_ledger();
}
