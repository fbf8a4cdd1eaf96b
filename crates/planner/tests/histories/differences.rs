//! Zones, kubelet settings and moves between pools, wherever the engine is killed.

use std::collections::BTreeSet;

use itertools::Itertools;
use poolkeeper_model::{
    Action, Amount, FindingKind, KubeletSettings, Lifecycle, MachineState, PoolSpec, RunPhase, keys,
};
use poolkeeper_planner::{Roll, Scope, preview, transition};
use rand::prelude::*;

use crate::cloud::ZONES;
use crate::world::{Chaos, World};

/// A kubelet that is given this does not start.
pub const FATAL: u32 = 13;

fn taking(pods: u32) -> KubeletSettings {
    KubeletSettings { max_pods: Some(pods), ..KubeletSettings::default() }
}

fn zones(count: usize) -> Vec<String> {
    ZONES[..count].iter().map(|&zone| zone.into()).collect()
}

impl World {
    /// Writes what one of these commands would, if it would accept.
    pub fn write_difference(&mut self, pool: &str, node: Option<&str>) -> Option<Scope> {
        let (kind, choice) = (self.rng.random_range(0..4), self.rng.random_range(0..=3));
        if kind == 0 {
            self.note(format!("> pool update {pool} --zones {choice}"));
            self.spec(pool).zones = zones(choice);
        } else if kind == 1 {
            self.note(format!("> pool update {pool} --kubelet {choice}"));
            self.spec(pool).kubelet =
                if choice == 0 { Default::default() } else { taking(100 * choice as u32) };
        } else {
            let others = self
                .snapshot
                .pools
                .values()
                .filter(|own| own.name() != pool && !own.spec.role.holds_quorum());
            let to = others.choose(&mut self.rng)?.name().to_owned();
            // It may be killed before it has written either size.
            return self.may_move(node?, &to).then(|| self.ask_to_move(node.unwrap(), &to, choice));
        }
        Some(Scope::pool(pool))
    }

    fn may_move(&self, node: &str, to: &str) -> bool {
        let (snapshot, machine) = (&self.snapshot, &self.snapshot.machines[node]);
        let is_settled = |name: &str| {
            let pool = &snapshot.pools[name];
            pool.spec.lifecycle == Lifecycle::Active
                && Roll::in_pool(snapshot, pool).is_none()
                && pool.spec.size == Some(snapshot.staying(name))
        };
        let node = snapshot.node_of(machine);
        snapshot.machines.values().all(|own| own.spec.moved_from.is_none())
            && is_settled(&machine.spec.pool)
            && is_settled(to)
            && matches!(machine.spec.state, MachineState::Active | MachineState::Drained)
            && !machine.is_in_maintenance()
            && machine.spec.rejoin.is_none()
            && machine.status.work.is_none()
            && node.is_some_and(|node| machine.is_proven(node))
            && !snapshot.pools[to].is_old(machine, node)
    }

    /// `node move`, as far as the first so many of the two pools' records.
    fn ask_to_move(&mut self, node: &str, to: &str, written: usize) -> Scope {
        self.note(format!("> node move {node} --to {to}, with {written} sizes written"));
        let from = self.machine(node).spec.pool.clone();
        let pools = [&*from, to].map(|name| self.snapshot.pools[name].clone());
        transition::ask_to_move(self.machine(node), &pools[0], &pools[1]);
        for pool in pools.iter().take(written) {
            *self.spec(pool.name()) =
                self.snapshot.after_move(pool, &self.snapshot.machines[node]).spec;
        }
        Scope::Machines(
            pools.map(|pool| (pool.name().to_owned(), BTreeSet::from([node.to_owned()]))).into(),
        )
    }

    pub fn finish_move(&mut self, node: &str) {
        let machine = self.snapshot.machines[node].clone();
        for name in machine.spec.moved_from.iter().chain([&machine.spec.pool]) {
            if let Some(pool) = self.snapshot.pools.get(name) {
                *self.spec(name) = self.snapshot.after_move(pool, &machine).spec;
            }
        }
    }

    fn spread(&self, pool: &str) -> Vec<usize> {
        let nodes = self.snapshot.machines_of(pool).map(|own| &self.snapshot.nodes[own.name()]);
        let counts = nodes.counts_by(|node| node.labels[keys::ZONE].as_str());
        ZONES.iter().map(|zone| counts.get(zone).copied().unwrap_or(0)).collect()
    }

    /// What the kubelet runs with, whatever its record says.
    fn pods_of(&self, node: &str) -> Option<u32> {
        self.kubelets.get(&self.snapshot.nodes[node].uid)?.max_pods
    }
}

/// For each moment in turn: kills the run there, finishes the job, and looks at the result.
fn wherever_killed(
    spec: PoolSpec,
    change: impl Fn(&mut World) -> Scope,
    check: impl Fn(&mut World, RunPhase),
) {
    for moment in 0.. {
        let mut world = World::new(moment.into(), Chaos::default());
        world.put_pool("app", spec.clone());
        assert_eq!(world.run(&Scope::Everything).phase, RunPhase::Succeeded);
        let scope = change(&mut world);
        (world.chaos.crash_at, world.moments_in_chaos) = (Some(moment), 0);
        let mut phase = world.run(&scope).phase;
        world.chaos = Chaos::default();
        if world.crashes > 0 {
            phase = world.run(&Scope::Everything).phase;
        }
        check(&mut world, phase);
        if world.crashes == 0 {
            return;
        }
    }
}

fn app(size: u32, zone_count: usize) -> PoolSpec {
    PoolSpec { size: Some(size), zones: zones(zone_count), ..PoolSpec::default() }
}

#[test]
fn a_pool_stays_even_as_it_grows_and_shrinks() {
    for (from, to) in [(1, 6), (7, 3)] {
        let resize = |world: &mut World| {
            world.spec("app").size = Some(to);
            Scope::pool("app")
        };
        wherever_killed(app(from, 3), resize, |world, phase| {
            assert_eq!(
                (phase, world.spread("app")),
                (RunPhase::Succeeded, vec![to as usize / 3; 3])
            );
        });
    }
}

#[test]
fn a_replacement_stays_in_its_predecessors_zone_however_uneven_the_pool() {
    for (surge, unavailable) in
        [(None, None), (Some(1), Some(0)), (Some(0), Some(1)), (Some(2), Some(1))]
    {
        let mut spec = app(3, 2);
        (spec.rollout.max_surge, spec.rollout.max_unavailable) =
            (surge.map(Amount::Nodes), unavailable.map(Amount::Nodes));
        let roll = |world: &mut World| {
            world.ask_for("app-01", MachineState::Removed);
            world.spec("app").size = Some(2);
            world.run(&Scope::pool("app"));
            world.spec("app").zones = vec![ZONES[1].into()];
            world.spec("app").size = Some(3);
            world.run(&Scope::pool("app"));
            assert_eq!(world.spread("app"), [1, 2, 0]);
            world.spec("app").zones = zones(3);
            world.spec("app").machine.image = Some("next".into());
            Scope::pool("app")
        };
        wherever_killed(spec, roll, |world, phase| {
            assert_eq!(
                (phase, world.spread("app")),
                (RunPhase::Succeeded, vec![1, 2, 0]),
                "{surge:?}"
            );
        });
    }
}

#[test]
fn a_surge_takes_no_more_hosts_of_a_zone_than_its_plan_asked_for_whichever_step_ends_first() {
    let shapes = itertools::iproduct!(
        [(3, 2), (5, 2), (4, 3), (7, 3)],
        [(1, 0), (2, 0), (3, 0), (0, 2), (2, 1)]
    );
    for (((size, zone_count), (surge, unavailable)), seed) in shapes.cartesian_product(0..8) {
        let (mut world, mut spec) = (World::new(seed, Chaos::default()), app(size, zone_count));
        world.cloud.lists_hosts = true;
        (spec.rollout.max_surge, spec.rollout.max_unavailable) =
            (Some(Amount::Nodes(surge)), Some(Amount::Nodes(unavailable)));
        world.put_pool("app", spec);
        world.run(&Scope::Everything);
        world.spec("app").machine.image = Some("next".into());
        world.list();
        let mut hosts = world.cloud.peaks.clone();
        let planned = preview(&world.snapshot, &Scope::pool("app"));
        for request in planned.orders.values().flat_map(|by_pool| &by_pool["app"].orders.create) {
            *hosts.get_mut(request.zone.as_ref().unwrap()).unwrap() += 1;
        }
        assert_eq!(world.run(&Scope::pool("app")).phase, RunPhase::Succeeded);
        let peaks = &world.cloud.peaks;
        assert!(
            peaks.iter().all(|(zone, peak)| *peak <= hosts[zone]),
            "{surge} and {unavailable}: {peaks:?} of {hosts:?}"
        );
    }
}

#[test]
fn a_moved_node_is_the_same_node_and_no_machine_is_made_or_lost_for_it() {
    for written in 0..=2 {
        let spec = PoolSpec {
            kubelet: taking(200),
            labels: [("tier".into(), "app".into())].into(),
            ..app(1, 0)
        };
        wherever_killed(
            spec,
            |world| world.ask_to_move("old1", "app", written),
            |world, phase| {
                let sizes =
                    ["app", keys::DEFAULT_WORKER].map(|pool| world.spec(pool).size.unwrap());
                assert_eq!(
                    (phase, sizes, world.pods_of("old1")),
                    (RunPhase::Succeeded, [2, 1], Some(200))
                );
                assert_eq!(
                    world.snapshot.machines.keys().collect_vec(),
                    ["app-01", "cp1", "old1", "old2"]
                );
                let node = &world.snapshot.nodes["old1"];
                assert_eq!([&node.labels[keys::POOL], &node.labels["tier"]], ["app", "app"]);
                assert!(
                    node.uid == world.snapshot.machines["old1"].spec.uid && !node.unschedulable
                );
            },
        );
    }
}

#[test]
fn a_move_drains_only_for_other_kubelet_settings() {
    let mut world = World::new(0, Chaos::default());
    world.put_pool("app", app(0, 0));
    let scope = world.ask_to_move("old1", "app", 2);
    let taken = world.run(&scope).taken.into_iter().map(|step| step.action).collect_vec();
    assert_eq!(taken, [Action::Move, Action::Label]);
}

#[test]
fn settings_reach_every_node_one_at_a_time() {
    let change = |world: &mut World| {
        world.spec("app").kubelet = taking(200);
        Scope::pool("app")
    };
    wherever_killed(app(2, 0), change, |world, phase| {
        assert_eq!((phase, world.most_out), (RunPhase::Succeeded, 1));
        assert_eq!(["app-01", "app-02"].map(|node| world.pods_of(node)), [Some(200); 2]);
    });
}

#[test]
fn settings_that_stop_a_kubelet_are_undone_there_and_reach_no_other() {
    let change = |world: &mut World| {
        world.spec("app").kubelet = taking(FATAL);
        Scope::pool("app")
    };
    wherever_killed(PoolSpec { kubelet: taking(200), ..app(2, 0) }, change, |world, phase| {
        assert_eq!(phase, RunPhase::Failed);
        assert_eq!(["app-01", "app-02"].map(|node| world.pods_of(node)), [Some(200); 2]);
        assert!(world.snapshot.nodes.values().all(|node| !node.unschedulable));
        assert_eq!(world.machine("app-02").status.roll.workloads, None, "it was drained");

        world.spec("app").kubelet = taking(200);
        let ran = world.run(&Scope::pool("app"));
        assert!(ran.findings.iter().all(|finding| finding.kind != FindingKind::StepFailed));
        assert!(
            ran.phase == RunPhase::Succeeded
                && ran.taken.iter().all(|step| step.action == Action::Prepare)
        );
        assert!(world.snapshot.machines.values().all(|own| own.spec.maintenance.is_none()));
    });
}
