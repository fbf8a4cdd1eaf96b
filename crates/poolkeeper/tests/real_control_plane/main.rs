//! The control plane as a pool, and nodes that are brought back, with real etcd and kubelets. It is
//! a program of its own so that no other lab runs beside it: a starved etcd member is an unhealthy one.

#[macro_use]
#[path = "../support/scenarios.rs"]
mod scenarios;
#[expect(dead_code, reason = "the other lab tests use the rest")]
#[path = "../real_cli/lab/checkout.rs"]
mod checkout;
#[path = "../support/guide.rs"]
mod guide;
#[expect(dead_code, reason = "the other lab tests use the rest")]
#[path = "../support/process.rs"]
mod process;
#[expect(dead_code, reason = "the other lab tests use the rest")]
#[path = "../real_cli/lab/world.rs"]
mod world;

mod kubespray;
mod peers;
mod quorum;
mod rejoin;
mod rescue;
mod support;

use poolkeeper_lab::{Lab, Options};

use self::support::Writer;
use self::world::World;

/// Each scenario starts where the one before ended.
#[test]
fn the_control_plane_scales_and_broken_nodes_come_back() {
    let folder = tempfile::tempdir().unwrap();
    let poolkeeper = Some(env!("CARGO_BIN_EXE_poolkeeper").into());
    let options = Options { poolkeeper, ..Options::default() };
    // A lab of the person's own is still there to look at after a failure.
    let lab = match std::env::var_os("POOLKEEPER_LAB") {
        Some(dir) => Lab::open(dir),
        None => Lab::up(folder.path(), &options),
    };
    let world = World { lab: lab.unwrap() };
    first_in_order!(world:
        rejoin::a_healthy_node_is_left_alone,
        rejoin::what_is_stopped_is_started,
        rejoin::stale_credentials_are_renewed_under_running_pods,
        rejoin::a_deleted_node_registers_again,
        rejoin::a_reset_host_joins_afresh_and_keeps_its_labels,
        rejoin::a_reinstalled_host_needs_its_key_confirmed,
        rejoin::a_host_is_followed_to_its_new_address,
        rescue::the_only_control_plane_is_repaired_over_ssh_alone,
        peers::the_only_host_is_not_rebuilt,
        peers::a_second_etcd_cluster_blocks_a_change,
        peers::the_first_host_is_edited_by_hand,
    );
    let writer = Writer::start(&world);
    in_order!(world:
        quorum::clients_are_made_to_point_at_the_first_host,
        peers::the_plan_shows_what_is_carried_and_stops_at_what_cannot_be,
        quorum::a_join_that_is_killed_converges_on_three,
        rejoin::stale_etcd_certificates_are_reissued_on_that_host_alone,
        rejoin::a_host_that_lost_its_member_joins_afresh,
        rejoin::a_healthy_host_is_rebuilt_past_a_kill,
        peers::what_would_break_with_the_first_host_blocks_its_removal,
        quorum::the_first_host_is_replaced,
        quorum::with_one_dead_no_other_may_go,
        rescue::a_second_death_stops_the_change_and_doctor_shows_the_way_back,
        quorum::a_dead_host_goes_before_its_replacement_comes,
        quorum::back_to_one_past_a_pause_and_a_death,
    );
    writer.expect_nothing_lost(&world);
    world.expect_settled();
}
