//! Stored data, and the budgets of the operators that keep it.

use poolkeeper_model::workloads::{
    CopyState, Data, Ending, Manager, ReplicatedVolume, Stored, Tie,
};
use poolkeeper_model::{Interval, Labels, Losses};

use super::tests::{Scene, cpu, removal, replacement};

#[test]
fn a_rebuild_loses_only_what_goes_with_the_node_object() {
    let forecast_for = |ending, ends_with_node| {
        let mut scene = Scene::with(&[("old", 1000)]);
        let data =
            Data::Volume { name: "pv".into(), claim: Some("shop/db".into()), ends_with_node };
        scene.workloads.stored.push(Stored { node: "old".into(), data });
        let mut course = removal("db", &["old"]);
        (course.departures[0].ending, course.departures[0].is_settled) =
            (ending, ending == Ending::Rebuilt);
        scene.forecast_for(&[course])
    };
    assert_eq!(forecast_for(Ending::Kept, true), [""; 0]);
    assert_eq!(forecast_for(Ending::Rebuilt, false), [""; 0]);
    assert_eq!(forecast_for(Ending::Rebuilt, true), ["db blocker pinned-volume"]);
    assert_eq!(forecast_for(Ending::Removed, false), ["db blocker pinned-volume"]);
}

fn with_copies(on: &[&str], open: &[&str]) -> Scene {
    let mut scene = Scene::with(&[("a", 1000), ("b", 1000), ("c", 1000)]);
    let copies = on.iter().map(|&node| (node.into(), CopyState::Good)).collect();
    let replicated = &mut scene.workloads.replicated;
    replicated.volumes.push(ReplicatedVolume {
        name: "data".into(),
        wanted: 2,
        copies,
        ..Default::default()
    });
    replicated.open = open.iter().map(|&node| node.into()).collect();
    scene
}

#[test]
fn copies_are_moved_where_there_is_a_node_for_them_and_the_last_ones_block_where_there_is_none() {
    let forecast_for =
        |open, going| with_copies(&["a", "b"], open).forecast_for(&[removal("db", going)]);
    assert_eq!(forecast_for(&["a", "b", "c"], &["a", "b"]), ["db warning volume-copies"]);
    assert_eq!(forecast_for(&["a", "b"], &["a"]), ["db warning storage-unhealthy"]);
    assert_eq!(forecast_for(&["a", "b"], &["a", "b"]), ["db blocker pinned-volume"]);
    assert_eq!(forecast_for(&["a", "b"], &["c"]), [""; 0]);
}

#[test]
fn a_plain_drain_is_told_only_of_a_last_copy() {
    let forecast_for = |on| {
        let mut drain = removal("db", &["a"]);
        drain.departures[0].ending = Ending::Kept;
        with_copies(on, &["a", "b"]).forecast_for(&[drain])
    };
    assert_eq!(forecast_for(&["a"]), ["db warning volume-copies"]);
    assert_eq!(forecast_for(&["a", "b"]), [""; 0]);
}

#[test]
fn a_flag_for_some_other_volume_gives_up_none_that_a_roll_can_move() {
    let mut roll = replacement("db", &["a", "b"], &Labels::new());
    roll.accepted.kinds.delete_local_volumes = true;
    assert_eq!(
        with_copies(&["a", "b"], &["a", "b"]).forecast_for(&[roll]),
        ["db warning volume-copies"]
    );
}

#[test]
fn an_operators_budget_is_waited_for_and_its_per_node_pod_needs_no_room() {
    let forecast_for = |guards_data: Option<bool>, kinds: Losses| {
        let mut scene = Scene::with(&[("old", 1000)]);
        let budgets = scene.budget(1, 1);
        let engine = scene.pod("engine", "old", cpu(500));
        (engine.tie, engine.budgets) = (Tie::PerNode, budgets);
        scene.workloads.budgets[0].manager = guards_data.map(|guards_data| Manager {
            name: "Longhorn".into(),
            guards_data,
            patience: Interval::default(),
            advice: "",
        });
        let mut course = removal("db", &["old"]);
        course.accepted.kinds = kinds;
        scene.forecast_for(&[course])
    };
    let none = Losses::default();
    assert_eq!(forecast_for(None, none), ["db blocker budget-blocks"]);
    assert_eq!(
        forecast_for(None, Losses { wait_for_budgets: true, ..none }),
        ["db warning budget-waits"]
    );
    assert_eq!(forecast_for(Some(false), none), ["db warning budget-waits"]);
    assert_eq!(
        forecast_for(Some(true), Losses { ignore_budgets: true, ..none }),
        ["db warning budget-waits"]
    );
}
