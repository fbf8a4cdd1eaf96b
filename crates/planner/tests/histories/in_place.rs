//! The order of upgrades and reboots in place, wherever the engine is killed.

use poolkeeper_model::{
    Action, Amount, FindingKind, Maintenance, MaintenanceStage, PoolSpec, Reboot, RunPhase,
    Version, keys,
};
use poolkeeper_planner::{Scope, preview, preview_without_maintenance, transition};

use crate::quorum::with_three;
use crate::world::{Chaos, World};

fn at(minor: u32) -> Version {
    Version::new(1, minor, 3)
}

fn taken(steps: &[poolkeeper_model::Step], actions: &[Action]) -> Vec<String> {
    let chosen = steps.iter().filter(|step| actions.contains(&step.action));
    chosen.map(|step| format!("{} {}", step.action, step.machine)).collect()
}

fn reboots(world: &World, most: u32) -> Maintenance {
    let (asked_at, max_unavailable) = (Some(world.snapshot.now), Some(Amount::Nodes(most)));
    Maintenance { asked_at, reboot: Reboot::Always, max_unavailable, ..Maintenance::default() }
}

fn with_web(size: u32) -> World {
    let mut world = World::new(0, Chaos::default());
    world.put_pool(
        "web",
        PoolSpec { size: Some(size), version: Some(at(34)), ..PoolSpec::default() },
    );
    assert_eq!(world.run(&Scope::Everything).phase, RunPhase::Succeeded);
    world
}

/// The skew and the quorum are asserted where each step takes effect.
#[test]
fn four_minor_versions_are_gone_through_with_two_drains_each_whenever_the_engine_is_killed() {
    for moment in (0..).step_by(3) {
        let mut world = with_three(moment.into());
        world.ask_to_upgrade(&[35, 36, 37, 38].map(at), &[37, 38].map(at));
        (world.chaos.crash_at, world.moments_in_chaos) = (Some(moment), 0);
        let first = world.run(&Scope::Everything);
        world.chaos = Chaos::default();
        assert_eq!(world.run(&Scope::Everything).phase, RunPhase::Succeeded, "killed at {moment}");
        let snapshot = &world.snapshot;
        assert!(
            snapshot.nodes.values().all(|node| node.version == Some(at(38)) && !node.unschedulable)
        );
        assert!(world.api_servers.values().all(|version| *version == at(38)));
        assert!(snapshot.machines.values().all(|machine| machine.spec.maintenance.is_none()));
        if world.crashes == 0 {
            assert_eq!(taken(&first.taken, &[Action::Drain]).len(), 2 * snapshot.nodes.len());
            assert_eq!(taken(&first.shown, &[Action::Drain]).len(), 2 * snapshot.nodes.len());
            return;
        }
    }
}

#[test]
fn a_canary_goes_alone_and_the_rest_in_a_window() {
    let mut world = with_web(6);
    world.ask_to_maintain("web", Some(reboots(&world, 3)));
    let ran = world.run(&Scope::pool("web"));
    let turns = taken(&ran.taken, &[Action::Select, Action::Finish]);
    assert_eq!(turns[..2], ["select web-01", "finish web-01"]);
    assert_eq!((ran.phase, turns.len(), world.most_out), (RunPhase::Succeeded, 12, 3));
}

#[test]
fn a_node_whose_work_is_dropped_half_way_is_proven_before_it_is_uncordoned() {
    let is_half_way = |world: &World| {
        let work = &world.snapshot.machines["web-01"].status.work;
        work.as_ref().is_some_and(|work| work.action == Action::Maintain)
    };
    let mut killed = (0..100).map(|moment| {
        let mut world = with_web(1);
        world.ask_to_maintain("web", Some(reboots(&world, 1)));
        (world.chaos.crash_at, world.moments_in_chaos) = (Some(moment), 0);
        world.run(&Scope::pool("web"));
        world
    });
    let mut world = killed.find(is_half_way).unwrap();
    world.chaos = Chaos::default();
    world.ask_to_maintain("web", None);
    let ran = world.run(&Scope::pool("web"));
    assert_eq!(
        taken(&ran.taken, &[Action::Prove, Action::Uncordon]),
        ["prove web-01", "uncordon web-01"]
    );
}

#[test]
fn a_cordon_that_was_there_before_stays() {
    let mut world = with_web(2);
    world.node("web-01").unwrap().unschedulable = true;
    world.ask_to_maintain("web", Some(reboots(&world, 1)));
    assert_eq!(
        taken(&world.run(&Scope::pool("web")).taken, &[Action::Uncordon]),
        ["uncordon web-03"]
    );
    assert!(
        world.run(&Scope::Everything).shown.is_empty()
            && world.snapshot.nodes["web-01"].unschedulable
    );
}

#[test]
fn a_kubelet_that_fails_its_proof_is_taken_back_and_no_other_node_is_touched() {
    let mut world = with_web(3);
    world.bad_version = Some(at(33));
    world.spec("web").version = Some(at(33));
    world.ask_to_maintain("web", Some(Maintenance::of_kubelet(at(33))));
    let ran = world.run(&Scope::pool("web"));
    assert_eq!((ran.phase, ran.findings[0].kind), (RunPhase::Failed, FindingKind::StepFailed));
    assert_eq!(
        taken(&ran.taken, &[Action::Drain, Action::Revert]),
        ["drain web-01", "revert web-01"]
    );
    assert!(
        world
            .snapshot
            .nodes
            .values()
            .all(|node| node.version == Some(at(34)) && !node.unschedulable)
    );

    world.bad_version = None;
    assert_eq!(world.run(&Scope::pool("web")).phase, RunPhase::Succeeded);
    assert_eq!(world.snapshot.nodes["web-03"].version, Some(at(33)));
}

#[test]
fn a_resize_leaves_unfinished_maintenance_alone() {
    let mut world = with_web(2);
    world.ask_to_maintain("web", Some(reboots(&world, 1)));
    world.spec("web").size = Some(3);
    let planned = preview_without_maintenance(&world.snapshot, &Scope::pool("web"));
    let actions = Vec::from_iter(planned.steps.iter().map(|step| step.action));
    assert_eq!(actions, [Action::Record, Action::Create, Action::Join, Action::Prove]);
    assert_eq!(planned.findings(), []);
}

#[test]
fn nothing_begins_outside_the_window_but_for_a_person() {
    let mut world = with_web(2);
    let policy = serde_json::json!({"window": {"start": "12:00", "duration": "1h"}});
    world.spec("web").maintenance = serde_json::from_value(policy).unwrap();
    world.ask_to_maintain("web", Some(reboots(&world, 1)));
    world.keeps_to_windows = true;
    let ran = world.run(&Scope::pool("web"));
    assert_eq!((ran.taken, ran.findings[0].kind), (vec![], FindingKind::OutsideWindow));
    world.keeps_to_windows = false;
    assert_eq!(world.run(&Scope::pool("web")).phase, RunPhase::Succeeded);
}

#[test]
fn an_upgrade_that_has_reached_only_some_control_plane_hosts_does_not_begin() {
    let mut world = with_three(0);
    world.ask_to_upgrade(&[at(35)], &[at(35)]);
    transition::ask_to_maintain(world.machine("cp1"), None);
    let planned = preview(&world.snapshot, &Scope::Everything);
    assert!(planned.blocked_pools().contains(keys::CONTROL_PLANE));
    assert!(planned.steps.iter().all(|step| step.action == Action::Prepare));
    assert_eq!(world.snapshot.machines["old1"].status.maintenance.stage, MaintenanceStage::Asked);
}
