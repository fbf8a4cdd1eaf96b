//! Nodes that die, with nobody watching.

use crate::support::Sandbox;
use crate::support::drain::{bind_volume, local_to};
use crate::support::server::{Server, await_event, events};

#[test]
fn a_dead_machine_is_replaced_and_half_a_pool_dying_triggers_nothing() {
    let sandbox = Sandbox::up_with("--node-grace 15s");
    sandbox.ok("pool create web --size 4 --auto-repair --repair-after 20s --yes");
    sandbox.ok("pool create lone --size 1 --auto-repair --repair-after 25s --yes");
    let server = Server::start(&sandbox);
    let before = sandbox.machines_of("web");
    for machine in ["web-01", "web-02", "lone-01"] {
        sandbox.harm(machine, "power-off");
    }
    sandbox.ok("pool scale default-worker 5 --yes");
    await_event(&sandbox, "web", "RepairHalted", "2 of the pool's 4 nodes");
    // It waits longer than web does, so web's time has come and gone.
    await_event(&sandbox, "lone", "Replacing", "lone-01 has been unready for 25s");
    server.await_size("lone", 1);
    assert_eq!(sandbox.machines_of("lone"), ["lone-02"]);
    assert_eq!(
        (sandbox.machines_of("web"), events(&sandbox, "web", "Replacing")),
        (before, vec![])
    );

    sandbox.harm("web-02", "power-on");
    await_event(&sandbox, "web", "Replacing", "web-01");
    server.await_size("web", 4);
    assert_eq!(sandbox.machines_of("web"), ["web-02", "web-03", "web-04", "web-05"]);
    assert_eq!(server.get("runs")[0]["caller"], "auto-repair");
    sandbox.assert_settled();

    a_machine_with_a_local_volume_outlives_its_node(&sandbox);
}

fn a_machine_with_a_local_volume_outlives_its_node(sandbox: &Sandbox) {
    sandbox.ok("pool create db --size 1 --auto-repair --repair-after 1s --yes");
    bind_volume(sandbox, "rows", local_to("db-01"));
    sandbox.harm("db-01", "power-off");
    sandbox.kubectl("delete node db-01");
    await_event(sandbox, "db", "NotRepaired", "default/rows");
    assert_eq!(sandbox.machines_of("db"), ["db-01"]);
    assert_eq!(events(sandbox, "db", "Replacing"), [""; 0]);
}
