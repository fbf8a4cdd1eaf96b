//! Rolls, each on a world that is set up for it. The random histories have them too.

use poolkeeper_model::{
    Action, Amount, FindingKind, MachineState, PoolSpec, Readiness, Rollout, RunPhase, Soak, Step,
    keys,
};
use poolkeeper_planner::{Roll, Scope, preview, transition};

use crate::engine::Ran;
use crate::world::{Chaos, World};

const BLUE: [&str; 3] = ["app-01", "app-02", "app-03"];
const GREEN: [&str; 3] = ["app-04", "app-05", "app-06"];

/// A pool of three that has just been asked for another image.
fn about_to_roll(seed: u64, rollout: Rollout) -> World {
    let mut world = World::new(seed, Chaos::default());
    world.put_pool("app", PoolSpec { size: Some(3), rollout, ..PoolSpec::default() });
    assert_eq!(apply(&mut world).phase, RunPhase::Succeeded);
    world.spec("app").machine.image = Some("next".into());
    world
}

fn manual() -> Rollout {
    Rollout { soak: Some(Soak::Manual), ..Rollout::default() }
}

fn surge(surge: u32, unavailable: u32) -> Rollout {
    let (max_surge, max_unavailable) =
        (Some(Amount::Nodes(surge)), Some(Amount::Nodes(unavailable)));
    Rollout { max_surge, max_unavailable, ..Rollout::default() }
}

fn apply(world: &mut World) -> Ran {
    world.run(&Scope::Everything)
}

fn members(world: &World) -> Vec<&str> {
    world.snapshot.machines_of("app").map(|machine| machine.name()).collect()
}

fn positions(steps: &[Step], action: Action) -> Vec<usize> {
    (0..steps.len()).filter(|&at| steps[at].action == action).collect()
}

fn has(ran: &Ran, kind: FindingKind) -> bool {
    ran.findings.iter().any(|finding| finding.kind == kind && finding.is_blocker())
}

#[test]
fn blue_green_keeps_its_order() {
    for seed in 0..20 {
        let mut world = about_to_roll(seed, Rollout::default());
        let ran = apply(&mut world);
        assert_eq!((ran.phase, members(&world)), (RunPhase::Succeeded, GREEN.to_vec()));
        let at = |action| positions(&ran.taken, action);
        assert!(at(Action::Prove)[0] < at(Action::Create)[1], "one is proven before the rest");
        assert!(at(Action::Prove)[2] < at(Action::Cordon)[0], "all are proven before blue closes");
        assert!(at(Action::Cordon)[2] < at(Action::Drain)[0], "all of blue closes before a drain");
        assert!(at(Action::Settle)[0] < at(Action::Drain)[1], "a batch of 25% is one node");
        assert!(
            at(Action::Settle)[2] < at(Action::Soak)[0]
                && at(Action::Soak)[0] < at(Action::Unjoin)[0]
        );
    }
}

#[test]
fn a_manual_soak_waits_for_a_promotion_that_is_good_only_once() {
    let mut world = about_to_roll(0, manual());
    for (next, left) in [("later", GREEN), ("last", BLUE)] {
        for _ in 0..2 {
            let ran = apply(&mut world);
            assert!(has(&ran, FindingKind::AwaitingPromotion) && members(&world).len() == 6);
        }
        assert!(world.promote("app"));
        assert_eq!(
            (apply(&mut world).phase, members(&world)),
            (RunPhase::Succeeded, left.to_vec())
        );
        world.spec("app").machine.image = Some(next.into());
    }
}

#[test]
fn a_rollback_returns_to_the_same_machines_and_holds_the_revision() {
    let mut world = about_to_roll(0, manual());
    let servers = world.cloud.servers.keys().cloned().collect::<Vec<_>>();
    apply(&mut world);
    assert!(world.roll_back("app"));
    let ran = apply(&mut world);
    assert_eq!((ran.phase, members(&world)), (RunPhase::Succeeded, BLUE.to_vec()));
    assert!(positions(&ran.taken, Action::Prove)[2] < positions(&ran.taken, Action::Cordon)[0]);
    assert_eq!(world.cloud.servers.keys().cloned().collect::<Vec<_>>(), servers);

    world.spec("app").size = Some(4);
    apply(&mut world);
    assert_eq!(
        (members(&world).len(), world.machine("app-04").spec.revision.machine.image.clone()),
        (4, None)
    );
    world.spec("app").machine.image = Some("fixed".into());
    assert!(has(&apply(&mut world), FindingKind::AwaitingPromotion));
}

#[test]
fn a_rollback_gives_up_an_unfinished_roll_that_came_between() {
    let mut world = about_to_roll(0, Rollout::default());
    apply(&mut world);
    world.spec("app").rollout = manual();
    // These take the first names again, which must not count in their favour.
    for image in ["never-promoted", "worse"] {
        world.spec("app").machine.image = Some(image.into());
        assert!(has(&apply(&mut world), FindingKind::AwaitingPromotion));
    }
    assert!(world.roll_back("app"));
    assert_eq!((apply(&mut world).phase, members(&world)), (RunPhase::Succeeded, GREEN.to_vec()));
}

#[test]
fn unhealthy_workloads_stop_the_roll_or_turn_it_back() {
    for (rollout, auto_rollback) in [Rollout::default(), surge(1, 0)]
        .into_iter()
        .flat_map(|rollout| [(rollout.clone(), false), (rollout, true)])
    {
        let mut world = about_to_roll(0, Rollout { auto_rollback, ..rollout });
        world.bad_image = Some("next".into());
        let ran = apply(&mut world);
        assert!(members(&world).starts_with(&BLUE), "{:?}", members(&world));
        assert_eq!(has(&ran, FindingKind::RolledBack), auto_rollback);
        match auto_rollback {
            true => assert_eq!((ran.phase, members(&world).len()), (RunPhase::Failed, 3)),
            false => assert_eq!(
                (ran.phase, positions(&ran.taken, Action::Drain).len()),
                (RunPhase::Blocked, 1)
            ),
        }
    }
}

#[test]
fn green_that_dies_keeps_blue_from_being_deleted() {
    let mut world = about_to_roll(0, manual());
    apply(&mut world);
    world.node("app-05").unwrap().readiness = Readiness::Unreachable;
    assert!(world.promote("app"));
    assert!(has(&apply(&mut world), FindingKind::NodeNotReady));
    assert_eq!(members(&world).len(), 6);
}

#[test]
fn a_surge_keeps_within_its_bounds_and_asks_only_for_that_room() {
    for (seed, (extra, unavailable)) in (0..).zip([(1, 0), (0, 1), (2, 1), (0, 3)].repeat(5)) {
        let mut world = about_to_roll(seed, surge(extra, unavailable));
        let orders = preview(&world.snapshot, &Scope::Everything).orders;
        assert_eq!(orders["cloud"]["app"].orders.create.len(), extra as usize);
        let ran = apply(&mut world);
        assert_eq!((ran.phase, members(&world)), (RunPhase::Succeeded, GREEN.to_vec()));
        let (made, gone) =
            (positions(&ran.taken, Action::Create), positions(&ran.taken, Action::Forget));
        assert!(made.iter().skip(extra as usize).zip(gone).all(|(made, gone)| gone < *made));
        assert!(positions(&ran.taken, Action::Label)[2] < positions(&ran.taken, Action::Drain)[0]);
    }
}

#[test]
fn a_pause_holds_a_roll_where_it_is() {
    let mut world = about_to_roll(0, Rollout::default());
    world.spec("app").roll.paused = true;
    let ran = apply(&mut world);
    assert!(has(&ran, FindingKind::Paused) && ran.taken.is_empty());
}

#[test]
fn an_imported_node_is_replaced_only_when_named_and_is_never_destroyed() {
    let mut world = World::new(0, Chaos::default());
    world.spec(keys::DEFAULT_WORKER).machine.image = Some("next".into());
    assert_eq!(apply(&mut world).taken, []);
    let pool = world.snapshot.pools[keys::DEFAULT_WORKER].clone();
    transition::ask_to_replace(world.machine("old1"), Some(&pool.asked()));
    assert_eq!(Roll::in_pool(&world.snapshot, &pool).unwrap().old.len(), 1);
    let ran = apply(&mut world);
    assert_eq!((ran.phase, positions(&ran.taken, Action::Destroy)), (RunPhase::Succeeded, vec![]));
    assert!(!world.snapshot.nodes.contains_key("old1"));
    assert_eq!(world.machine("old2").spec.state, MachineState::Active);
}
