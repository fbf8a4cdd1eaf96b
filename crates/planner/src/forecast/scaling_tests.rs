//! The autoscaler's choices.

use std::sync::Arc;

use poolkeeper_model::workloads::{Needs, Pod, Workloads};
use poolkeeper_model::{
    Catalog, Flavor, Node, NodePool, Observed, PoolSpec, ProviderView, Readiness, Resources,
    Snapshot, keys,
};

use super::*;
use crate::transition::imported;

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
        let readiness = Readiness::Ready;
        let node = Node { name: name.into(), uid: name.into(), readiness, ..Node::default() };
        let machine = imported(&self.snapshot.pools["small"], &node);
        self.snapshot.machines.insert(name.into(), machine.into());
        self.snapshot.nodes.insert(name.into(), node.into());
        let room = [("cpu".into(), 2000), ("pods".into(), 110)];
        self.workloads.allocatable.insert(name.into(), room.into());
        self.spec("small").size = Some(self.snapshot.nodes.len() as u32);
        pods.iter().for_each(|cpu| self.pod(*cpu, 0).node = Some(name.into()));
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
        let growths = growths.iter().map(|it| format!("{}+{}", it.pool, it.by));
        growths.chain(unmet).collect::<Vec<_>>().join(" ")
    }

    fn idle(&self) -> Vec<String> {
        let idle = idle_nodes(&self.snapshot, &self.workloads, |_| false);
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
