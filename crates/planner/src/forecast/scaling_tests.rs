//! The autoscaler's choices.

use std::sync::Arc;

use poolkeeper_model::workloads::{Budget, Needs, Pod, PodTerm, Selector, Spread, Tie, Workloads};
use poolkeeper_model::{
    Action, Catalog, Failure, Flavor, Machine, MachineState, Node, NodePool, Observed, PoolSpec,
    ProviderView, Readiness, Resources, Run, Snapshot, keys,
};

use super::*;
use crate::transition::{fail, imported};

/// Each with its CPUs and GPUs. A pool is named after its flavor.
const FLAVORS: [(&str, u64, u64); 3] = [("gpu", 4, 1), ("large", 8, 0), ("small", 2, 0)];

#[derive(Default)]
struct Scene {
    snapshot: Snapshot,
    workloads: Workloads,
}

impl Scene {
    fn new() -> Self {
        let mut scene = Self::default();
        let flavors = FLAVORS.map(|(name, cpus, gpus)| {
            let resources = Resources { cpu_millis: cpus * 1000, memory_bytes: 1 << 32, gpus };
            let mut spec = PoolSpec { size: Some(0), autoscale: true, ..PoolSpec::default() };
            spec.machine.flavor = Some(name.into());
            scene.snapshot.pools.insert(name.into(), NodePool::new(name, spec).into());
            (name.to_owned(), Flavor { resources, monthly_price: None })
        });
        let catalog = Catalog { flavors: Some(flavors.into()), ..Catalog::default() };
        let observed = Some(Ok(Observed { catalog, ..Observed::default() }.into()));
        let view = ProviderView { observed, ..ProviderView::default() };
        scene.snapshot.site.providers.insert("cloud".into(), view);
        scene
    }

    fn spec(&mut self, pool: &str) -> &mut PoolSpec {
        &mut Arc::make_mut(self.snapshot.pools.get_mut(pool).unwrap()).spec
    }

    /// Of the pool `small`, with a pod for each amount of CPU.
    fn node(&mut self, name: &str, pods: &[i64]) {
        let (labels, readiness) = ([(keys::HOSTNAME.into(), name.into())].into(), Readiness::Ready);
        let node =
            Node { name: name.into(), uid: name.into(), labels, readiness, ..Node::default() };
        let machine = imported(&self.snapshot.pools["small"], &node);
        self.snapshot.machines.insert(name.into(), machine.into());
        self.snapshot.nodes.insert(name.into(), node.into());
        let room = [("cpu".into(), 2000), ("pods".into(), 110)];
        self.workloads.allocatable.insert(name.into(), room.into());
        self.spec("small").size = Some(self.snapshot.nodes.len() as u32);
        pods.iter().for_each(|cpu| self.pod(*cpu, 0).node = Some(name.into()));
    }

    fn machine(&mut self, name: &str) -> &mut Machine {
        Arc::make_mut(self.snapshot.machines.get_mut(name).unwrap())
    }

    /// Of the pool `gpu`, and with none.
    fn bad_gpu_node(&mut self) -> &mut Node {
        self.node("bad", &[]);
        (self.spec("small").size, self.spec("gpu").size) = (Some(0), Some(1));
        let spec = &mut self.machine("bad").spec;
        (spec.pool, spec.revision.machine.flavor) = ("gpu".into(), Some("gpu".into()));
        Arc::make_mut(self.snapshot.nodes.get_mut("bad").unwrap())
    }

    fn begin_run(&mut self, pool: &str) {
        let mut run = Run::default();
        run.spec.approval.pools.entry(pool.into()).or_default();
        self.snapshot.runs.insert("run".into(), run.into());
        self.snapshot.acting.insert("run".into());
    }

    fn pod(&mut self, cpu: i64, gpus: i64) -> &mut Pod {
        let asked = [("cpu".to_owned(), cpu), (keys::GPU.into(), gpus)];
        let requests = asked.into_iter().filter(|(_, amount)| *amount > 0).collect();
        let pods = &mut self.workloads.pods;
        pods.push(Pod {
            namespace: "shop".into(),
            name: pods.len().to_string(),
            is_unschedulable: true,
            needs: Needs { requests, ..Needs::default() }.into(),
            ..Pod::default()
        });
        pods.last_mut().unwrap()
    }

    /// With room for so many in each pool.
    fn demand(&self, room: u32) -> String {
        let offer = |pool| Offer { pool: Arc::as_ref(pool), room, spurned: BTreeSet::new() };
        let offers: Vec<Offer> = self.snapshot.pools.values().map(offer).collect();
        let Demand { growths, unmet } = demand(&self.snapshot, &self.workloads, &offers);
        let growths = growths.iter().map(|growth| format!("{}+{}", growth.pool, growth.by));
        growths.chain(unmet).collect::<Vec<_>>().join(" ")
    }

    fn idle(&self) -> Vec<String> {
        let idle = idle_nodes(&self.snapshot, &self.workloads, |_| false, |node| node == "kept");
        idle.into_iter().map(|node| node.name).collect()
    }
}

#[test]
fn pods_get_the_pool_that_wastes_least_and_gpus_only_if_they_ask() {
    let mut scene = Scene::new();
    scene.pod(1900, 0);
    assert_eq!(scene.demand(5), "small+1");
    scene.pod(100, 1);
    scene.pod(100, 1);
    assert_eq!(scene.demand(5), "small+1 gpu+2");

    let mut scene = Scene::new();
    scene.pod(4000, 0);
    scene.pod(9000, 0);
    assert_eq!(scene.demand(5), "large+1 shop/1");
}

#[test]
fn what_one_pool_has_no_room_for_goes_to_the_next() {
    let mut scene = Scene::new();
    (0..3).for_each(|_| _ = scene.pod(2000, 0));
    assert_eq!(scene.demand(1), "small+1 large+1");
}

#[test]
fn nodes_on_their_way_are_not_asked_for_again() {
    let mut scene = Scene::new();
    (0..3).for_each(|_| _ = scene.pod(0, 1));
    scene.spec("gpu").size = Some(2);
    assert_eq!(scene.demand(5), "gpu+1");
}

#[test]
fn no_node_is_made_for_a_pod_that_fits_is_ballast_or_waits_for_something_else() {
    let mut scene = Scene::new();
    scene.node("a", &[1000]);
    scene.pod(1000, 0);
    scene.pod(1500, 0).is_unschedulable = false;
    Arc::make_mut(&mut scene.pod(1500, 0).needs).priority = -11;
    assert_eq!(scene.demand(5), "");
}

#[test]
fn idle_nodes_never_count_on_each_other() {
    let mut scene = Scene::new();
    scene.node("a", &[900]);
    scene.node("b", &[800]);
    scene.node("c", &[]);
    scene.node("full", &[1500]);
    assert_eq!(scene.idle(), ["c", "b"]);
    scene.spec("small").min_size = Some(3);
    assert_eq!(scene.idle(), ["c"]);
}

#[test]
fn annotations_keep_an_idle_node() {
    let mut scene = Scene::new();
    scene.node("a", &[100]);
    scene.node("b", &[]);
    scene.workloads.pods[0].stay_request = Some("safe-to-evict");
    Arc::make_mut(scene.snapshot.nodes.get_mut("b").unwrap()).scale_down_disabled = true;
    assert_eq!(scene.idle(), [""; 0]);
}

#[test]
fn a_node_that_had_to_be_kept_does_not_stand_in_the_way_of_another() {
    let mut scene = Scene::new();
    scene.node("a", &[500]);
    scene.node("kept", &[]);
    scene.spec("small").min_size = Some(1);
    assert_eq!(scene.idle(), ["a"]);
}

#[test]
fn a_budget_that_allows_no_disruption_keeps_a_node_unless_its_pod_stays() {
    let idle = |needed, tie| {
        let mut scene = Scene::new();
        scene.node("a", &[100]);
        scene.node("full", &[1500]);
        scene.workloads.budgets.push(Budget { expected: 1, needed, ..Budget::default() });
        let pod = &mut scene.workloads.pods[0];
        (pod.budgets, pod.tie) = (vec![0], tie);
        scene.idle()
    };
    assert_eq!(idle(1, Tie::Replaced), [""; 0]);
    assert_eq!(idle(0, Tie::Replaced), ["a"]);
    assert_eq!(idle(1, Tie::Daemon), ["a"]);
}

fn every_pod_on_hosts() -> PodTerm {
    PodTerm {
        selector: Some(Selector::default()),
        namespaces: vec!["shop".into()],
        namespace_selector: None,
        topology_key: keys::HOSTNAME.into(),
    }
}

#[test]
fn a_pod_that_only_waits_for_a_node_to_be_gone_is_no_demand() {
    let demand = |cpu, state| {
        let mut scene = Scene::new();
        scene.node("a", &[1000]);
        scene.node("emptied", &[]);
        Arc::make_mut(scene.snapshot.nodes.get_mut("emptied").unwrap()).unschedulable = true;
        scene.machine("emptied").spec.state = state;
        scene.spec("small").size = None;
        scene.begin_run("small");
        let spread = Spread { term: every_pod_on_hosts(), max_skew: 1, ..Spread::default() };
        Arc::make_mut(&mut scene.pod(cpu, 0).needs).spread = vec![spread];
        scene.demand(5)
    };
    assert_eq!(demand(500, MachineState::Surplus), "");
    assert_eq!(demand(500, MachineState::Drained), "small+1");
    assert_eq!(demand(1500, MachineState::Surplus), "small+1");
}

#[test]
fn a_pod_that_only_waits_for_its_companion_is_no_demand() {
    let mut scene = Scene::new();
    scene.node("a", &[]);
    let selector =
        Selector { match_labels: [("app".into(), "db".into())].into(), ..Selector::default() };
    let labels = selector.match_labels.clone();
    let beside_db = PodTerm { selector: Some(selector), ..every_pod_on_hosts() };
    Arc::make_mut(&mut scene.pod(900, 0).needs).affinity = vec![beside_db];
    scene.pod(100, 0).labels = labels.into();
    assert_eq!(scene.demand(5), "");
}

#[test]
fn a_node_that_has_lost_its_gpu_is_no_model_for_new_ones() {
    let mut scene = Scene::new();
    scene.bad_gpu_node();
    scene.pod(0, 1);
    assert_eq!(scene.demand(5), "gpu+1");
}

#[test]
fn a_node_that_failed_its_proof_is_no_model_and_is_not_waited_for() {
    let mut scene = Scene::new();
    let node = scene.bad_gpu_node();
    // It has its GPU, and half of the CPUs.
    (node.taints, node.allocatable.gpus) = (vec![keys::startup_taint()], 1);
    scene.pod(3000, 1);
    scene.begin_run("gpu");
    assert_eq!(scene.demand(5), "");
    let now = scene.snapshot.now;
    fail(scene.machine("bad"), Action::Prove, Failure::refused("too small"), "run", now);
    assert_eq!(scene.demand(5), "gpu+1");
}
