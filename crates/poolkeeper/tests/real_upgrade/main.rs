//! A cluster with no spare host is upgraded, patched and given new certificates in place. It is a
//! program of its own so that little runs beside it: a starved etcd member is an unhealthy one.

#[macro_use]
#[path = "../support/scenarios.rs"]
mod scenarios;
#[path = "../support/guide.rs"]
mod guide;
#[expect(dead_code, reason = "the control plane's test uses the rest")]
#[path = "../real_control_plane/support.rs"]
mod support;
#[path = "../real_cli/lab/traffic.rs"]
mod traffic;
#[expect(dead_code, reason = "the other lab tests use the rest")]
#[path = "../real_cli/lab/world.rs"]
mod world;

mod maintain;
mod upgrade;

use poolkeeper_lab::{Lab, OLDER_KUBERNETES_VERSION, Options};

use self::world::World;

/// Each scenario starts where the one before ended.
#[test]
fn a_cluster_is_upgraded_and_patched_in_place() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options {
        version: OLDER_KUBERNETES_VERSION.into(),
        control_planes: 3,
        workers: 2,
        spares: 0,
        poolkeeper: Some(env!("CARGO_BIN_EXE_poolkeeper").into()),
        ..Options::default()
    };
    // A lab of the person's own is still there to look at after a failure.
    let lab = match std::env::var_os("POOLKEEPER_LAB") {
        Some(dir) => Lab::open(dir),
        None => Lab::up(folder.path(), &options),
    };
    let world = World { lab: lab.unwrap() };
    in_order!(world:
        upgrade::the_cluster_is_used_and_edited_by_hand,
        upgrade::what_stands_in_the_way_is_found_first,
        upgrade::it_is_upgraded_under_traffic_past_two_kills,
        maintain::a_pool_is_patched_and_rebooted_a_node_at_a_time,
        maintain::a_command_that_is_repeated_passes_over_what_is_done,
        maintain::a_host_that_does_not_come_back_stops_the_run,
        maintain::one_hosts_certificates_are_renewed,
        maintain::the_network_is_proven_while_dns_has_no_pod,
    );
    world.expect_settled();
}
