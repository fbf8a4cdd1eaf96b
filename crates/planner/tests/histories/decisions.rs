//! Single decisions, each on a world that is set up for it.

use poolkeeper_model::{
    Action, Adopting, Departure, Disruption, DrainState, FailedAttempt, Failure, FindingKind,
    Lifecycle, MachineState, MachineStatus, Node, PoolApproval, PoolSpec, Readiness, Repair, Run,
    RunPhase, Step, WideStep, keys,
};
use poolkeeper_planner::{
    Check, Grouping, Refusal, Scope, group_nodes, plan, pool_statuses, preview, timed_out,
};

use crate::world::{Chaos, PROVIDER, World};

/// The name web-02 is taken by a stranger's server, so a pool of 4 is 01, 03, 04 and 05.
fn with_web(size: u32) -> World {
    let mut world = World::new(0, Chaos::default());
    world.put_pool("web", PoolSpec { size: Some(size), ..PoolSpec::default() });
    assert_eq!(world.run(&Scope::Everything).phase, RunPhase::Succeeded);
    world
}

fn planned(world: &World, action: Action) -> Vec<String> {
    let steps = preview(&world.snapshot, &Scope::Everything).steps.into_iter();
    steps.filter(|step| step.action == action).map(|step| step.machine).collect()
}

#[test]
fn a_scale_down_takes_the_broken_then_the_least_disruptive() {
    let mut world = with_web(4);
    world.node("web-01").unwrap().readiness = Readiness::Unreachable;
    let costs = [("web-01", 5, 9), ("web-03", 0, 2), ("web-04", 0, 7), ("web-05", 1, 1)];
    for (name, obstacles, pods) in costs {
        world.snapshot.disruption.insert(name.into(), Disruption { obstacles, budgeted: 0, pods });
    }
    let order = ["web-01", "web-03", "web-04", "web-05"];
    for gone in 1..=4 {
        world.spec("web").size = Some(4 - gone as u32);
        assert_eq!(planned(&world, Action::Destroy), order[..gone]);
    }
}

#[test]
fn a_replacement_that_is_called_off_costs_the_successor_and_not_the_working_node() {
    let mut world = with_web(2);
    world.spec("web").size = Some(1);
    world.node("web-03").unwrap().taints.push(keys::startup_taint());
    let remove = [("web-01".to_owned(), world.machine("web-01").spec.uid.clone())].into();
    let mut run = Run::default();
    run.spec
        .approval
        .pools
        .insert("web".into(), PoolApproval { create: 1, remove, ..PoolApproval::default() });
    (world.snapshot.runs, world.snapshot.acting) =
        ([("run".into(), run.into())].into(), ["run".into()].into());
    let steps = plan(&world.snapshot).steps;
    let retired = steps.iter().filter(|step| step.action == Action::Retire);
    assert_eq!(retired.map(|step| &step.machine).collect::<Vec<_>>(), ["web-03"]);
}

#[test]
fn a_run_that_ends_waiting_on_a_dead_node_says_how_to_give_it_up() {
    let mut world = with_web(1);
    world.node("web-01").unwrap().taints.push(keys::startup_taint());
    let mut run = Run::default();
    run.spec.approval.pools.insert("web".into(), PoolApproval::default());
    let said = |world: &World| timed_out(&world.snapshot, &run).pop().unwrap().message;
    assert_eq!(said(&world), "time ran out while checking that the node works");
    world.node("web-01").unwrap().readiness = Readiness::Unreachable;
    assert!(said(&world).ends_with("run: poolkeeper node remove web-01"));
}

#[test]
fn an_unlisted_node_of_an_unanswered_create_says_how_to_give_it_up() {
    let mut world = with_web(1);
    let id = world.machine("web-01").status.provider_id.clone().unwrap();
    world.cloud.servers.remove(&id);
    let unknown_since = Some(jiff::Timestamp::UNIX_EPOCH);
    world.machine("web-01").status = MachineStatus { unknown_since, ..Default::default() };
    world.list();
    let said = |world: &World| {
        let findings = preview(&world.snapshot, &Scope::Everything).findings();
        findings.into_iter().find(|finding| finding.is_blocker()).unwrap().message
    };
    assert!(said(&world).ends_with("run: kubectl delete machines.poolkeeper.dev web-01"));
    world.node("web-01").unwrap().readiness = Readiness::Unreachable;
    assert!(said(&world).ends_with("first run: kubectl delete node web-01"));
}

#[test]
fn an_imported_machine_leaves_and_is_not_destroyed() {
    let mut world = with_web(0);
    world.spec(keys::DEFAULT_WORKER).size = Some(0);
    assert_eq!(planned(&world, Action::Unjoin), ["old1", "old2"]);
    assert!(planned(&world, Action::Destroy).is_empty());
}

#[test]
fn an_empty_listing_is_no_reason_to_do_anything() {
    let mut world = with_web(2);
    world.snapshot.site.providers.get_mut(PROVIDER).unwrap().observed =
        Some(Ok(Default::default()));
    assert_eq!(preview(&world.snapshot, &Scope::Everything).steps, []);
}

#[test]
fn a_pool_without_a_size_keeps_its_count_within_its_bounds() {
    let mut world = with_web(3);
    world.spec("web").size = None;
    assert_eq!(plan(&world.snapshot).steps, []);
    world.spec("web").max_size = Some(2);
    assert_eq!(planned(&world, Action::Destroy), ["web-04"]);
}

#[test]
fn a_kubelet_newer_than_the_control_plane_blocks_growth() {
    let mut world = with_web(0);
    (world.spec("web").size, world.spec("web").version) = (Some(1), "1.35.0".parse().ok());
    let preview = preview(&world.snapshot, &Scope::Everything);
    assert_eq!((preview.steps.len(), preview.findings()[0].kind), (0, FindingKind::VersionSkew));
}

#[test]
fn the_check_refuses_what_a_wrong_planner_might_ask() {
    let mut world = with_web(1);
    let verdict = |world: &mut World, action, pool: &str, name: &str, uid: Option<&str>| {
        let uid = uid.map_or(world.machine(name).spec.uid.clone(), str::to_owned);
        let part = PoolApproval { remove: [(name.into(), uid)].into(), ..PoolApproval::default() };
        let mut run = Run::default();
        run.spec.approval.pools.insert(pool.into(), part);
        world.snapshot.runs = [("run".into(), run.into())].into();
        world.snapshot.acting = ["run".into()].into();
        Check::new(&world.snapshot).admit(&Step::new(action, pool, name)).err()
    };
    let destroy = |world: &mut World, uid| verdict(world, Action::Destroy, "web", "web-01", uid);
    let because = |reason| Some(Refusal::Unsafe(reason));

    assert_eq!(destroy(&mut world, None), because("its record does not ask for its removal"));
    assert_eq!(
        verdict(&mut world, Action::Retire, "web", "web-01", None),
        because("the pool would fall below its size")
    );
    for name in ["web-01", "old1", "cp1"] {
        world.ask_for(name, MachineState::Removed);
        let status = &mut world.machine(name).status;
        status.drain = DrainState::Drained;
        status.departure = Departure::Unjoined { withdrawn: false };
    }
    assert_eq!(destroy(&mut world, None), because("it has not been drained"));
    world.node("web-01").unwrap().unschedulable = true;
    assert_eq!(destroy(&mut world, None), None);
    assert_eq!(destroy(&mut world, Some("an-earlier-web-01")), Some(Refusal::NotApproved));
    assert_eq!(
        verdict(&mut world, Action::Destroy, keys::DEFAULT_WORKER, "old1", None),
        because("poolkeeper did not make it")
    );
    assert_eq!(
        verdict(&mut world, Action::Unjoin, keys::CONTROL_PLANE, "cp1", None),
        because("it would change the control plane or etcd without their guards")
    );

    world.rejoin("cp1", Repair::Rebuild);
    let reset =
        |world: &mut World, uid| verdict(world, Action::Unjoin, keys::CONTROL_PLANE, "cp1", uid);
    assert_eq!(reset(&mut world, None), because("its record does not ask for its removal"));
    world.machine("cp1").status.carried = Some(Default::default());
    assert_eq!(reset(&mut world, Some("another-cp1")), Some(Refusal::NotApproved));
    assert_eq!(
        reset(&mut world, None),
        because("it would change the control plane or etcd without their guards")
    );
    world.machine("cp1").status.departure = Departure::Withdrawn;
    assert_eq!(reset(&mut world, None), because("it has not been drained"));
}

#[test]
fn the_check_lets_a_pool_go_only_when_that_was_asked_for_approved_and_it_is_empty() {
    let mut world = with_web(1);
    let step = WideStep::DeletePool("web".into());
    let verdict = |world: &World| Check::new(&world.snapshot).admit_wide(&step).err();
    assert_eq!(verdict(&world), Some(Refusal::NotApproved));

    let mut run = Run::default();
    let part = PoolApproval { delete: true, ..PoolApproval::default() };
    run.spec.approval.pools.insert("web".into(), part);
    world.snapshot.runs = [("run".into(), run.into())].into();
    world.snapshot.acting = ["run".into()].into();
    assert_eq!(verdict(&world), Some(Refusal::Unsafe("its record does not ask for its removal")));
    world.spec("web").lifecycle = Lifecycle::Deleting;
    assert_eq!(verdict(&world), Some(Refusal::Unsafe("it still has machines")));
    world.snapshot.machines.remove("web-01");
    assert_eq!(verdict(&world), None);
}

#[test]
fn a_join_by_user_data_is_stopped_only_for_a_removal() {
    let mut world = with_web(1);
    world.machine("web-01").status.has_user_data = true;
    world.snapshot.busy.insert("web-01".into(), Step::new(Action::Join, "web", "web-01"));
    for (state, stopped) in [(MachineState::Drained, 0), (MachineState::Removed, 1)] {
        world.ask_for("web-01", state);
        assert_eq!(plan(&world.snapshot).withdrawn.len(), stopped);
    }
}

#[test]
fn only_the_approved_machine_is_adopted_and_it_is_not_destroyed_before() {
    let mut world = with_web(0);
    let ask = |world: &mut World, id: &str| {
        let adopting = Adopting { provider: PROVIDER.into(), id: id.into(), ..Adopting::default() };
        world.machine("old1").spec.adopting = Some(adopting);
    };
    ask(&mut world, "server-7");
    let predicted = preview(&world.snapshot, &Scope::Everything);
    let actions: Vec<Action> = predicted.steps.iter().map(|step| step.action).collect();
    assert_eq!((&actions[..], predicted.findings()), (&[Action::Adopt, Action::Label][..], vec![]));

    let mut run = Run::default();
    run.spec.approval = predicted.approval;
    (world.snapshot.runs, world.snapshot.acting) =
        ([("run".into(), run.into())].into(), ["run".into()].into());
    let verdict = |world: &World| Check::new(&world.snapshot).admit(&predicted.steps[0]).err();
    assert_eq!(verdict(&world), None);
    ask(&mut world, "server-8");
    assert_eq!(verdict(&world), Some(Refusal::NotApproved));

    world.ask_for("old1", MachineState::Removed);
    assert_eq!(planned(&world, Action::Unjoin), ["old1"]);
    assert!(
        planned(&world, Action::Adopt).is_empty() && planned(&world, Action::Destroy).is_empty()
    );
}

#[test]
fn a_machine_that_failed_and_was_cleared_away_is_made_anew() {
    let mut world = with_web(1);
    let id = world.machine("web-01").status.provider_id.clone().unwrap();
    world.machine("web-01").status =
        MachineStatus { provider_id: Some(id.clone()), ..Default::default() };
    world.snapshot.nodes.remove("web-01");
    world.cloud.servers.remove(&id);
    let ran = world.run(&Scope::Everything);
    assert_eq!((ran.phase, ran.findings), (RunPhase::Succeeded, vec![]));
    assert!(world.snapshot.nodes.contains_key("web-01"));
}

#[test]
fn status_is_in_progress_until_every_node_is_proven() {
    let mut world = with_web(1);
    let status = |world: &World| {
        let status = pool_statuses(&world.snapshot, &plan(&world.snapshot)).remove("web").unwrap();
        (status.phase.to_string(), status.ready)
    };
    assert_eq!(status(&world), ("CREATE_COMPLETE".into(), 1));
    world.node("web-01").unwrap().taints.push(keys::startup_taint());
    assert_eq!(status(&world), ("CREATE_IN_PROGRESS".into(), 0));
}

#[test]
fn a_pools_status_names_a_failed_step_in_todays_word() {
    let mut world = with_web(1);
    let failed = FailedAttempt {
        action: Action::Repair,
        run: "ended".into(),
        at: world.snapshot.now,
        attempts: 1,
        failure: Failure::refused("no login"),
    };
    world.machine("web-01").status.failed_attempt = Some(failed);
    let status = pool_statuses(&world.snapshot, &plan(&world.snapshot)).remove("web").unwrap();
    assert_eq!(status.reason, "web-01: cannot repair: no login");
}

#[test]
fn import_groups_by_label_and_keeps_only_what_a_pool_shares() {
    let mut world = World::new(0, Chaos::default());
    for (name, rack) in [("a1", "r1"), ("a2", "r2")] {
        let zone = ("topology.kubernetes.io/zone", rack);
        let labels =
            [("nodepool", "Batch_Jobs"), ("rack", rack), ("kubernetes.io/os", "linux"), zone];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        world.register(Node { name: name.into(), labels, ..Node::default() });
    }
    world.register(Node { name: "plain".into(), ..Node::default() });
    let Grouping { pools, notes } = group_nodes(&world.snapshot);
    let names_zones = |note: &String| note.starts_with("batch-jobs") && note.ends_with("[r1, r2]");
    assert!(notes.iter().any(names_zones), "{notes:?}");
    let sizes: Vec<_> = pools.iter().map(|pool| (pool.name(), pool.spec.size.unwrap())).collect();
    assert_eq!(sizes, [("batch-jobs", 2), ("control-plane", 1), ("default-worker", 3)]);
    assert_eq!(pools[0].spec.labels.keys().collect::<Vec<_>>(), ["nodepool"]);
}
