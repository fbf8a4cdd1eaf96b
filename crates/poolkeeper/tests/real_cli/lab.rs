//! Pools of real kubelets, in the lab. Needs root.

mod checkout;
mod cloud_init;
mod differences;
mod express;
mod in_cluster;
mod kubespray;
mod kubespray_differences;
mod kubespray_express;
mod kubespray_upgrade;
mod mishaps;
mod playbooks;
mod pools;
mod proof;
mod rolls;
mod running;
mod scripts;
mod traffic;
mod watch;
mod world;

use poolkeeper_lab::{Lab, Options};

use self::world::World;

/// One lab for all of it, so each scenario starts where the one before ended.
#[test]
fn pools_of_real_nodes_grow_and_shrink() {
    let folder = tempfile::tempdir().unwrap();
    let lab = match std::env::var_os("POOLKEEPER_LAB") {
        Some(dir) => Lab::open(dir),
        None => Lab::up(folder.path(), &Options::default()),
    };
    let world = World { lab: lab.unwrap() };
    in_order!(world:
        pools::import_and_apply_add_only_the_pool_labels,
        rolls::a_roll_goes_back_half_way_to_the_same_machines,
        rolls::a_pool_goes_blue_green_and_no_request_fails,
        pools::a_new_pool_is_joined_and_proven,
        pools::shrinking_never_breaks_the_budget,
        pools::growing_again_takes_the_released_host,
        pools::a_deleted_pool_leaves_its_hosts_free,
        proof::each_broken_host_is_named_with_its_cause_and_gets_no_workload,
        proof::a_gpu_pool_passes_with_a_stock_plugin_in_a_strict_namespace,
        proof::what_is_broken_everywhere_is_not_held_against_a_node,
        proof::an_imported_site_needs_only_a_hosts_address,
        pools::a_pool_has_its_own_version_and_is_tainted_from_registration,
        pools::an_imported_pool_grows_onto_a_spare,
        pools::an_imported_node_is_unjoined_and_keeps_running,
        mishaps::one_bad_host_fails_alone,
        mishaps::a_dead_host_is_named_with_the_next_thing_to_try,
        mishaps::apply_finishes_a_join_that_was_killed,
        cloud_init::a_server_of_nova_joins_by_its_user_data,
    );
}
