//! The order in which control-plane hosts come and go, wherever the engine is killed.

use poolkeeper_model::{Action, FindingKind, MachineState, Readiness, Repair, RunPhase, keys};
use poolkeeper_planner::Scope;

use crate::world::{Chaos, World};

const POOL: &str = keys::CONTROL_PLANE;

pub fn with_three(seed: u64) -> World {
    let mut world = World::new(seed, Chaos::default());
    world.spec(POOL).size = Some(3);
    assert_eq!(world.run(&Scope::Everything).phase, RunPhase::Succeeded);
    world
}

/// For each moment in turn: kills the run there, finishes it, and expects these changes in order.
fn expect_order(change: impl Fn(&mut World), expected: &[&str]) {
    for moment in 0.. {
        let mut world = with_three(moment.into());
        change(&mut world);
        (world.chaos.crash_at, world.moments_in_chaos) = (Some(moment), 0);
        let mut taken = world.run(&Scope::Everything).taken;
        world.chaos = Chaos::default();
        let ran = world.run(&Scope::Everything);
        assert_eq!(ran.phase, RunPhase::Succeeded, "{:?}", ran.findings);
        taken.extend(ran.taken);
        taken.retain(|step| step.action.touches_quorum() || step.action == Action::Drain);
        let mut taken: Vec<_> =
            taken.iter().map(|step| format!("{} {}", step.action, step.machine)).collect();
        taken.dedup();
        assert_eq!(taken, expected, "killed at {moment}");
        if world.crashes == 0 {
            return;
        }
    }
}

#[test]
fn each_host_is_announced_before_the_next_joins() {
    let order = [
        "join control-plane-03",
        "announce control-plane-03",
        "join control-plane-04",
        "announce control-plane-04",
    ];
    expect_order(|world| world.spec(POOL).size = Some(5), &order);
}

#[test]
fn a_living_host_leaves_after_its_replacement_and_a_dead_one_before() {
    let comes = ["join control-plane-03", "announce control-plane-03"];
    let goes = ["drain cp1", "withdraw cp1", "unjoin cp1"];
    let replace = |world: &mut World| world.machine("cp1").spec.replace = true;
    expect_order(replace, &[&comes[..], &goes].concat());
    let replace_dead = |world: &mut World| {
        replace(world);
        world.node("cp1").unwrap().readiness = Readiness::Unreachable;
    };
    expect_order(replace_dead, &[&goes[..], &comes].concat());
    // Kubernetes takes a while to notice a death, and etcd none.
    let replace_ailing = |world: &mut World| {
        replace(world);
        world.snapshot.site.ailing = ["cp1".to_owned()].into();
    };
    expect_order(replace_ailing, &[&goes[..], &comes].concat());
}

const REBUILD: [&str; 6] =
    ["mend cp1", "drain cp1", "withdraw cp1", "unjoin cp1", "join cp1", "announce cp1"];

#[test]
fn a_rebuilt_host_leaves_and_joins_by_the_ordinary_steps() {
    expect_order(|world| world.rejoin("cp1", Repair::Rebuild), &REBUILD);
}

/// Release 0.1.0 did all up to the join in one step, and may have been killed anywhere in it.
#[test]
fn a_rebuild_that_the_first_release_began_is_finished() {
    for (has_carried, has_node) in [(false, true), (true, true), (true, false), (false, false)] {
        let begun = |world: &mut World| {
            world.rejoin("cp1", Repair::Rebuild);
            let stored = serde_json::json!({
                "created": true, "joinBegun": true, "joined": true, "cordoned": has_carried,
                "machineID": "host", "nodeUID": world.machine("cp1").status.node_uid,
                "carried": has_carried.then(|| serde_json::json!({"labels": {}, "taints": []})),
                "work": {"action": "mend", "run": "old", "owner": "", "since": world.snapshot.now},
            });
            world.machine("cp1").status = serde_json::from_value(stored).unwrap();
            if !has_node {
                world.snapshot.nodes.remove("cp1");
                world.occupied.remove("cp1");
            }
        };
        expect_order(begun, &REBUILD[usize::from(has_carried)..]);
    }
}

#[test]
fn a_scale_down_takes_the_ailing_member_first() {
    let shrink = |world: &mut World| {
        world.spec(POOL).size = Some(1);
        world.snapshot.site.ailing = ["cp1".to_owned()].into();
    };
    let last = ["drain control-plane-02", "withdraw control-plane-02", "unjoin control-plane-02"];
    expect_order(shrink, &[["drain cp1", "withdraw cp1", "unjoin cp1"], last].concat());
}

#[test]
fn an_even_size_and_none_at_all_are_refused() {
    for (size, removed) in [(4, None), (2, None), (2, Some("cp1")), (0, None)] {
        let mut world = with_three(0);
        world.spec(POOL).size = Some(size);
        removed.inspect(|name| world.ask_for(name, MachineState::Removed));
        let ran = world.run(&Scope::Everything);
        assert_eq!((ran.taken, ran.findings[0].kind), (vec![], FindingKind::Quorum), "{size}");
        world.spec(POOL).allow_even_size = true;
        world.run(&Scope::Everything);
        assert_eq!(
            world.snapshot.machines_of(POOL).count(),
            if size == 0 { 3 } else { size as usize }
        );
    }
}

#[test]
fn a_worker_that_has_joined_the_control_plane_blocks_the_plan_that_would_take_it() {
    let mut world = World::new(0, Chaos::default());
    let label = keys::role_label(poolkeeper_model::Role::ControlPlane);
    world.node("old1").unwrap().labels.insert(label, String::new());
    world.spec(keys::DEFAULT_WORKER).size = Some(0);
    let ran = world.run(&Scope::Everything);
    assert_eq!((ran.taken, ran.findings[0].kind), (vec![], FindingKind::Quorum));
    assert!(ran.shown.iter().all(|step| step.machine != "old1"));
}
