//! The cluster and the cloud as they really are, and what must be true of them in the end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use poolkeeper_model::{
    Action, Batching, ClusterInfo, Failure, FindingKind, JoinerTraits, KubeletSettings, Machine,
    MachineState, Mark, Node, NodePool, PoolSpec, ProviderTraits, ProviderView, Readiness, Role,
    RunPhase, Snapshot, Version, keys,
};
use poolkeeper_planner::{Scope, plan, transition};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::cloud::{Cloud, LISTING_LAG};

pub const CLUSTER: &str = "cluster-uid";
pub const PROVIDER: &str = "cloud";

/// How likely each kind of trouble is, at each moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chaos {
    /// Nobody asks for work in place, so that a seed from before there was any means what it did.
    pub never_in_place: bool,
    /// People also give pools zones and kubelet settings, and move nodes between them.
    pub pools_differ: bool,
    pub faults: f64,
    pub crashes: f64,
    pub meddling: f64,
    pub crash_at: Option<u32>,
}

pub struct World {
    pub snapshot: Snapshot,
    pub cloud: Cloud,
    /// The Nodes that hold a workload's pods.
    pub occupied: BTreeSet<String>,
    /// The Nodes on which a probe pod has run, by UID.
    pub probed: BTreeSet<String>,
    /// The servers that nothing may destroy: strangers', released, or with their record deleted.
    pub untouchable: BTreeSet<String>,
    /// Workloads that move while their pool asks for this image never turn healthy.
    pub bad_image: Option<String>,
    /// A kubelet of this version never passes its proof.
    pub bad_version: Option<Version>,
    /// What each control-plane host that has been upgraded runs.
    pub api_servers: BTreeMap<String, Version>,
    /// The settings that each kubelet runs with, by its Node's UID.
    pub kubelets: BTreeMap<String, KubeletSettings>,
    /// The most nodes that have been out for maintenance at once.
    pub most_out: usize,
    /// Its runs are the server's own.
    pub keeps_to_windows: bool,
    pub chaos: Chaos,
    pub rng: StdRng,
    pub moments_in_chaos: u32,
    pub crashes: u32,
    pub actions_taken: BTreeSet<Action>,
    seed: u64,
    serial: u32,
    history: Vec<String>,
}

impl World {
    /// A cluster with one control plane and two workers, imported, beside another cluster's server.
    pub fn new(seed: u64, chaos: Chaos) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut batching = || if rng.random() { Batching::Exclusive } else { Batching::Eager };
        let version = "1.34.3".parse().unwrap();
        let mut snapshot = Snapshot {
            now: "2030-01-01T00:00:00Z".parse().unwrap(),
            cluster: ClusterInfo { name: "test".into(), uid: CLUSTER.into(), version },
            ..Snapshot::default()
        };
        let traits =
            ProviderTraits { batching: batching(), listing_lag: LISTING_LAG, keeps_hosts: false };
        snapshot.site.providers.insert(PROVIDER.into(), ProviderView { traits, observed: None });
        snapshot.site.joiners.insert(
            "joiner".into(),
            JoinerTraits { batching: batching(), control_planes: true, etcd_hosts: true },
        );
        let mut cloud = Cloud::default();
        cloud.lists_hosts = chaos.pools_differ && seed % 4 == 3;
        let mut world = Self {
            snapshot,
            cloud,
            occupied: BTreeSet::new(),
            probed: BTreeSet::new(),
            untouchable: BTreeSet::new(),
            bad_image: None,
            bad_version: None,
            api_servers: BTreeMap::new(),
            kubelets: BTreeMap::new(),
            most_out: 0,
            keeps_to_windows: false,
            chaos: Chaos::default(),
            rng,
            moments_in_chaos: 0,
            crashes: 0,
            actions_taken: BTreeSet::new(),
            seed,
            serial: 0,
            history: Vec::new(),
        };
        world.found_pool(keys::CONTROL_PLANE, Role::ControlPlane, &["cp1"]);
        world.found_pool(keys::DEFAULT_WORKER, Role::Worker, &["old1", "old2"]);
        let mark = Mark { cluster: "another-cluster".into(), machine: "uid-00000009".into() };
        let stranger = world.cloud.make("web-02", Some(mark), world.snapshot.now);
        world.untouchable.insert(stranger);
        assert_eq!(world.run(&Scope::Everything).phase, RunPhase::Succeeded);
        (world.chaos, world.moments_in_chaos) = (chaos, 0);
        world
    }

    fn found_pool(&mut self, pool: &str, role: Role, nodes: &[&str]) {
        for name in nodes {
            let labels = [(keys::role_label(role), String::new())].into();
            self.register(Node { name: name.to_string(), labels, ..Node::default() });
            self.untouchable.insert(self.cloud.make(name, None, self.snapshot.now));
        }
        let imported_nodes = nodes.iter().map(|name| name.to_string()).collect();
        let size = Some(nodes.len() as u32);
        self.put_pool(pool, PoolSpec { role, size, imported_nodes, ..PoolSpec::default() });
    }

    pub fn register(&mut self, mut node: Node) {
        (node.uid, node.readiness) = (self.fresh("uid"), Readiness::Ready);
        let recorded = self.snapshot.machines.get(&node.name).map(|own| own.spec.revision.version);
        node.version = recorded.filter(|own| own.major > 0).or(Some(self.snapshot.cluster.version));
        self.snapshot.nodes.insert(node.name.clone(), node.into());
    }

    pub fn put_pool(&mut self, name: &str, spec: PoolSpec) {
        self.snapshot.pools.insert(name.into(), NodePool::new(name, spec).into());
    }

    pub fn fresh(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}-{:08}", self.serial)
    }

    pub fn note(&mut self, text: String) {
        self.history.push(text);
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.rng.random_bool(probability)
    }

    pub fn spec(&mut self, pool: &str) -> &mut PoolSpec {
        &mut Arc::make_mut(self.snapshot.pools.get_mut(pool).unwrap()).spec
    }

    pub fn machine(&mut self, name: &str) -> &mut Machine {
        Arc::make_mut(self.snapshot.machines.get_mut(name).unwrap())
    }

    pub fn node(&mut self, name: &str) -> Option<&mut Node> {
        self.snapshot.nodes.get_mut(name).map(Arc::make_mut)
    }

    pub fn ask_for(&mut self, name: &str, state: MachineState) {
        let node = self.snapshot.nodes.get(name).cloned();
        transition::ask_for(self.machine(name), state, node.as_deref());
    }

    /// The scheduler fills every node that will take a pod.
    pub fn schedule(&mut self) {
        let open = self.snapshot.nodes.values().filter(|n| !n.unschedulable && !n.is_unproven());
        self.occupied.extend(open.map(|node| node.name.clone()));
    }

    pub fn list(&mut self) {
        let machines = self.snapshot.machines.values();
        let recorded: Vec<_> = machines
            .filter_map(|machine| {
                Some((machine.status.provider_id.clone()?, machine.mark(CLUSTER)))
            })
            .collect();
        let (fails, blind) = (self.chance(self.chaos.faults / 2.0), self.chance(self.chaos.faults));
        self.cloud.has_lied |= blind;
        self.note(format!("list: fails={fails} blind={blind}"));
        let observed = match fails {
            true => Err(Failure::try_later("503")),
            false => Ok(self.cloud.observe(self.snapshot.now, &recorded, blind).into()),
        };
        self.snapshot.site.providers.get_mut(PROVIDER).unwrap().observed = Some(observed);
    }

    /// Ends all trouble and runs `apply`, following its advice, then holds the provider's listing against the
    /// world.
    pub fn settle(&mut self) {
        let moments = self.moments_in_chaos;
        self.chaos = Chaos::default();
        for attempt in 0.. {
            assert!(attempt < 8, "apply does not converge");

            let ran = self.run(&Scope::Everything);
            // A duplicate can be dealt with only once it is listed.
            self.snapshot.now = LISTING_LAG.after(self.snapshot.now);
            if attempt > 0
                && ran.shown.is_empty()
                && !ran.findings.iter().any(|finding| finding.is_blocker())
            {
                break;
            }
            let blockers = Vec::from_iter(ran.findings.iter().filter(|own| own.is_blocker()));
            for finding in &blockers {
                match finding.kind {
                    FindingKind::MachineGone => {
                        self.ask_for(&finding.object, MachineState::Removed)
                    }
                    // Imported nodes were rolled back to, and nothing says what others should be made from.
                    FindingKind::InvalidRecord if finding.message.contains("rolled back") => {
                        self.spec(&finding.object).roll.hold = None;
                    }
                    FindingKind::Paused => self.spec(&finding.object).roll.paused = false,
                    FindingKind::AwaitingPromotion => assert!(self.promote(&finding.object)),
                    FindingKind::NodeNotReady
                        if !self.snapshot.machines.contains_key(&finding.object) =>
                    {
                        self.snapshot.nodes.remove(&finding.object);
                    }
                    FindingKind::NodeNotReady => {
                        transition::ask_to_replace(self.machine(&finding.object), None)
                    }
                    FindingKind::NotOurs => self.delete_record(&finding.object),
                    FindingKind::UnfinishedRun if self.is_orphan(&finding.object) => {
                        self.delete_record(&finding.object)
                    }
                    // A move waits for whatever blocks its new pool.
                    FindingKind::UnfinishedRun if blockers.len() > 1 => {}
                    _ => panic!("apply cannot finish: {finding:?}"),
                }
            }
        }
        self.moments_in_chaos = moments;
        self.audit();
    }

    fn is_orphan(&self, name: &str) -> bool {
        let machine = self.snapshot.machines.get(name);
        machine.is_some_and(|machine| !self.snapshot.pools.contains_key(&machine.spec.pool))
    }

    pub fn delete_record(&mut self, name: &str) {
        let Some(machine) = self.snapshot.machines.remove(name) else { return };
        let marked =
            self.cloud.servers.iter().filter(|(_, s)| s.mark == Some(machine.mark(CLUSTER)));
        self.untouchable.extend(marked.map(|(id, _)| id.clone()));
    }

    fn audit(&self) {
        let (snapshot, next) = (&self.snapshot, plan(&self.snapshot));
        assert_eq!((&next.steps[..], &next.waits[..]), (&[][..], &[][..]));
        let recorded: BTreeMap<_, _> = (snapshot.machines.values())
            .filter_map(|machine| Some((machine.status.provider_id.as_ref()?, machine)))
            .collect();
        for (id, server) in &self.cloud.servers {
            let orphan = self.is_orphan(&server.name);
            let reported = next.reports.iter().any(|report| {
                matches!(report.finding.kind, FindingKind::StrayMachine | FindingKind::MachineGone)
                    && report.finding.message.contains(id)
            });
            let known = recorded.contains_key(id) || self.untouchable.contains(id);
            assert!(known || orphan || reported, "{id} ({}) has leaked", server.name);
        }
        for pool in snapshot.pools.values() {
            let machines: Vec<_> = snapshot.machines_of(pool.name()).collect();
            assert!(
                machines.iter().all(|machine| machine.spec.maintenance.is_none()),
                "{machines:?}"
            );
            assert_eq!(Some(machines.len() as u32), pool.spec.size, "the size of {}", pool.name());
            // The Node of a machine that is reported as gone only waits to be removed.
            let is_gone = |name: &str| {
                let mut findings = next.reports.iter().map(|report| &report.finding);
                findings.any(|found| found.kind == FindingKind::MachineGone && found.object == name)
            };
            let nodes = machines.iter().filter_map(|machine| snapshot.node_of(machine));
            for node in nodes.filter(|node| !is_gone(&node.name)) {
                let labelled = |(key, value)| node.labels.get(key) == Some(value);
                assert!(pool.node_labels().iter().all(labelled), "{node:?}");
                assert!(pool.spec.taints.iter().all(|taint| node.taints.contains(taint)));
                let (machine, wanted) = (&snapshot.machines[&node.name], &pool.spec.kubelet);
                let settings = self.kubelets.get(&node.uid).cloned().unwrap_or_default();
                // What a kubelet was given is forgotten with its record.
                let is_unknown = wanted.is_empty() && machine.spec.external;
                // One that was drained before its first proof gets them with that.
                let is_unproven = machine.status.node_uid.is_none();
                assert!(
                    settings == *wanted || is_unknown || is_unproven,
                    "{machine:?} runs with {settings:?}"
                );
                let zone = machine.spec.placement.zone.as_ref();
                assert!(zone.is_none() || node.labels.get(keys::ZONE) == zone, "{node:?}");
            }
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\nPOOLKEEPER_SEED={}", self.history.join("\n"), self.seed);
        }
    }
}
