//! Drains and rolls among operators. Stand-ins play them, each after its project's source.

mod custom;
mod databases;
mod evictions;
mod gates;
mod longhorn;
mod rook;
mod stage;
mod webhook;

use crate::support::Sandbox;

#[test]
fn drains_wait_for_operators() {
    Sandbox::up().play(&[
        databases::a_primary_is_drained_after_its_switchover,
        databases::zalando_keeps_its_primary_under_ignore_budgets,
        databases::cloudnative_pg_is_rolled_without_losing_its_primary,
        databases::elasticsearch_is_left_alone_until_it_is_green,
        custom::a_storage_engine_goes_after_its_clients,
        custom::a_pod_for_each_node_needs_no_replacement,
        custom::a_custom_controllers_pod_counts_toward_health,
        rook::any_budget_is_waited_for_on_request,
        rook::osds_are_drained_a_host_at_a_time_and_block_a_removal,
        evictions::strimzi_moves_its_own_broker,
        evictions::a_virtual_machine_migrates_and_is_never_shut_down,
        evictions::an_unknown_webhook_is_given_its_chance,
        gates::gates_hold_a_roll_between_nodes,
        gates::a_gate_keeps_blue,
    ]);
}
