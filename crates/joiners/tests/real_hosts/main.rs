//! SSH, the static provider and the kubeadm joiner against real hosts. Needs root.

mod interruptions;
mod joining;
mod packages;
mod ssh;
mod static_hosts;
mod world;

use poolkeeper_lab::{Lab, Options};

use crate::world::World;

const TEST: &str = "real_hosts";
const INSIDE: &str = "POOLKEEPER_TEST_LAB";

/// One lab for all of it. Its hosts can be reached only from inside, so the test starts itself
/// again there.
#[test]
fn real_hosts() {
    if let Some(folder) = std::env::var_os(INSIDE) {
        let world = World::new(Lab::open(folder).unwrap());
        return tokio::runtime::Runtime::new().unwrap().block_on(scenarios(&world));
    }
    let folder = tempfile::tempdir().unwrap();
    let lab = Lab::up(folder.path(), &Options::default()).unwrap();
    world::watch_ssh(&lab);
    let mut inside = lab.command(std::env::current_exe().unwrap());
    inside.args(["--exact", TEST, "--nocapture"]).env(INSIDE, lab.dir());
    assert!(inside.status().unwrap().success(), "the test failed inside the lab");
}

macro_rules! in_order {
    ($world:ident: $($scenario:path,)+) => {$(
        eprintln!("{}", stringify!($scenario));
        $scenario($world).await;
    )+};
}

/// Each leaves its hosts free. spare3 stays bare until it gets packages, and spare4 is the one that
/// dies.
async fn scenarios(world: &World) {
    in_order!(world:
        ssh::a_key_is_pinned_only_when_asked_and_a_changed_one_is_refused,
        ssh::a_new_machine_is_awaited_and_replaces_the_key_pinned_for_its_address,
        ssh::the_users_own_known_hosts_has_a_say_at_first_contact,
        ssh::logins_work_by_jump_host_and_as_root_and_a_refusal_is_explained,
        static_hosts::passes_the_conformance_suite,
        static_hosts::two_clusters_never_take_one_host,
        static_hosts::flavors_and_nodes_limit_the_choice,
        static_hosts::a_dead_host_is_passed_over_and_given_up,
        joining::a_preflight_reports_everything_and_changes_nothing,
        joining::a_wrong_or_missing_checksum_installs_nothing,
        joining::passes_the_conformance_suite,
        joining::a_host_serves_two_versions_while_a_dead_one_fails_alone,
        joining::an_imported_node_leaves_and_its_image_is_enough_to_join,
        interruptions::a_repeated_join_waits_for_the_one_still_running,
        interruptions::a_join_cut_off_by_a_power_cut_is_finished,
        packages::apt_installs_the_pools_version_up_and_down,
        static_hosts::a_stale_mark_is_cleared_by_the_documented_command,
    );
    world.expect_no_secret_in_arguments();
}
