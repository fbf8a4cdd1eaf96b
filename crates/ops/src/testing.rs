//! A small cluster for tests of decisions, which need no API server.

use std::sync::Arc;

use poolkeeper_model::{
    Finding, FindingKind, Interval, Machine, Node, NodePool, PoolApproval, Readiness, Run,
    RunPhase, Snapshot,
};
use poolkeeper_planner::{Scope, preview};
use serde_json::json;

use crate::Plan;

pub struct World(pub Snapshot);

impl World {
    /// The pool `web`, at rest with the proven nodes web-01 and web-02.
    pub fn new() -> Self {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut world = Self(Snapshot { now, ..Snapshot::default() });
        world.0.cluster.version = "1.34.3".parse().unwrap();
        world.0.site.providers.insert("cloud".into(), Default::default());
        world.0.site.joiners.insert("kubeadm".into(), Default::default());
        let spec = json!({"size": 2, "version": "1.34.3", "machine": {"image": "old"}});
        let metadata = json!({"name": "web", "uid": "pool-uid", "generation": 1});
        let pool: NodePool =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        for name in ["web-01", "web-02"] {
            let machine: Machine = serde_json::from_value(json!({
                "metadata": {"name": name},
                "spec": {
                    "pool": "web", "uid": name, "role": "worker", "provider": "cloud", "joiner": "kubeadm",
                    "revision": {"version": "1.34.3", "image": "old"},
                },
                "status": {"providerID": name, "created": true, "joinBegun": true, "joined": true, "nodeUID": name},
            }))
            .unwrap();
            let node = Node {
                name: name.into(),
                uid: name.into(),
                readiness: Readiness::Ready,
                version: pool.spec.version,
                ..Node::default()
            };
            world.0.machines.insert(name.into(), machine.into());
            world.0.nodes.insert(name.into(), node.into());
        }
        world.0.pools.insert("web".into(), pool.into());
        world
    }

    pub fn web(&self) -> &NodePool {
        &self.0.pools["web"]
    }

    pub fn edit(&mut self) -> &mut NodePool {
        Arc::make_mut(self.0.pools.get_mut("web").unwrap())
    }

    pub fn machine(&mut self, name: &str) -> &mut Machine {
        Arc::make_mut(self.0.machines.get_mut(name).unwrap())
    }

    pub fn ask_for_a_roll(&mut self) {
        self.edit().spec.machine.image = Some("new".into());
    }

    pub fn wait(&mut self, seconds: u64) {
        self.0.now = Interval::seconds(seconds).after(self.0.now);
    }

    /// A run of the server's about the pool as it is now. One that has failed says why.
    pub fn add_run(&mut self, caller: &str, phase: RunPhase) -> &mut Run {
        self.wait(1);
        let (name, mut run) = (format!("run-{}", self.0.runs.len()), Run::default());
        run.metadata.name.clone_from(&name);
        run.spec.caller = caller.into();
        run.spec.served = true;
        run.spec.started_at = self.0.now;
        run.spec.approval.pools.insert("web".into(), PoolApproval::default());
        run.status.phase = phase;
        run.status.generations.insert("pool-uid".into(), self.web().metadata.generation);
        run.status.finished_at = (!run.is_open()).then_some(self.0.now);
        if phase == RunPhase::Failed {
            run.status.findings.push(Finding::blocker(FindingKind::StepFailed, "web", "no luck"));
        }
        Arc::make_mut(self.0.runs.entry(name).or_insert(run.into()))
    }

    /// The real planner's steps and approval, without what needs a cluster to find out.
    pub fn plan(&self) -> Plan {
        let preview = preview(&self.0, &Scope::pool("web"));
        let mut plan = Plan::default();
        plan.findings = preview.findings();
        plan.approval = preview.approval;
        plan.steps = preview.steps;
        plan
    }
}
