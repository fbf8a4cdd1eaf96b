//! Real ansible-playbook over real SSH, with small playbooks that do a real `kubeadm join`.

mod any_playbook;
mod direct;
mod review;
pub mod stage;

use self::stage::Stage;

/// Each scenario starts where the one before ended.
#[test]
fn playbooks_join_and_remove_real_nodes() {
    let stage = Stage::set();
    in_order!(stage:
        direct::the_plan_lists_each_run_and_changes_nothing,
        direct::a_first_etcd_host_that_cannot_sign_yet_is_in_the_limit,
        direct::a_pool_joins_beside_a_dead_worker_and_one_bad_host_fails_alone,
        direct::apply_reattaches_to_the_playbook_of_a_killed_command,
        direct::a_changed_label_follows_into_the_group,
        direct::a_node_that_moves_changes_its_group,
        direct::a_checkout_that_is_behind_is_refused,
        direct::removal_works_for_a_dead_host_too_and_restores_the_bytes,
        review::a_change_is_held_for_review_and_runs_on_the_runner_once_merged,
        review::a_second_operator_who_is_behind_loses_nobodys_hosts,
        any_playbook::a_clean_recap_is_not_taken_for_a_node,
        any_playbook::a_host_that_drops_out_is_tried_again,
        any_playbook::openshift_hosts_join_from_the_inventory_alone,
    );
}
