//! A sandbox with two operators, a server and a reader, each behind its gate.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::advice::Remedy;
use crate::gates::{Gate, Weather};
use crate::moves::{self, Move};
use crate::observer::Observer;
use crate::support::objects::definition;
use crate::support::stand_in::StandIn;
use crate::support::{Output, Running, Sandbox};
use crate::truth::{Truth, WORKLOAD_PODS};

/// No command is about this pool, which takes the pods of the others.
pub const BYSTANDERS: &str = "default-worker";
/// A pool of one, whose Node has joined the control plane behind its record's back.
pub const CORE: &str = "core";
pub const SERVER_TOKEN: &str = "canary-of-the-server-4f1c9b7e";
const CLUSTER_TOKEN: &str = "canary-of-the-kubeconfig-a83d";
const SUDO_PASSWORD: &str = "canary-of-the-inventory-77e2";
pub const INVENTORY: &str = "hosts.ini";
const FIRST_POOLS: &str = "first-pools.yaml";
/// The sandbox gives up on a component that keeps ending.
const MOST_RESTARTS: u32 = 4;

/// Ends every history at its next command.
pub static CALLED_OFF: AtomicBool = AtomicBool::new(false);

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers: [{name: shop, image: shop}]
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference: {matchExpressions: [{key: ng, operator: NotIn, values: [default-worker, core]}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shop}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: shop}}}
";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Actor {
    One,
    Two,
    Server,
    /// Runs only commands that must change nothing.
    Reader,
}

/// The part of a pool that has its drains and rolls give up in seconds, and not in minutes.
pub fn patience() -> Value {
    json!({"spec": {"drain": {"timeout": "5s"}, "rollout": {"healthTimeout": "10s"}}})
}

fn first_pools() -> String {
    let pools = [("gpu", 1), ("web", 2)].map(|(name, size)| {
        let mut spec = patience()["spec"].take();
        spec["size"] = size.into();
        let version = "poolkeeper.dev/v1";
        json!({"apiVersion": version, "kind": "NodePool", "metadata": {"name": name}, "spec": spec})
    });
    format!("{}\n---\n{}\n", pools[0], pools[1])
}

pub struct Stage {
    pub seed: u64,
    /// For the operator's choices among remedies.
    pub dice: StdRng,
    /// How often each remedy was taken, with what for.
    pub advised: BTreeMap<(Remedy, String), u32>,
    /// Whether the history's first command has been given.
    pub has_begun: bool,
    /// It manages a budget.
    pub operator: Option<StandIn>,
    /// What each actor is running.
    pub running: BTreeMap<Actor, Running>,
    pub frozen: BTreeMap<Actor, Instant>,
    /// Of the commands that have ended in this history.
    pub outputs: Vec<Output>,
    /// The files that operators wrote, as they wrote them.
    pub files: BTreeMap<String, String>,
    /// The hosts that a command has said that it added to the inventory.
    pub listed: Vec<String>,
    /// The provider IDs of machines that bear another's mark, or whose record was deleted.
    pub strangers: Vec<String>,
    pub restarts: u32,
    pub has_stale_controllers: bool,
    pub observer: Arc<Observer>,
    pub weather: Arc<Weather>,
    pub runtime: Runtime,
    pub sandbox: Sandbox,
}

impl Stage {
    pub fn set() -> Self {
        let sandbox = Sandbox::up_with("--node-grace 10s");
        sandbox.ok(&format!("pool create {CORE} --size 1 --yes"));
        sandbox.kubectl(&format!("label node {CORE}-01 node-role.kubernetes.io/control-plane="));
        sandbox
            .kubectl_apply(&format!("{WORKLOAD}---\n{}", definition("example.test/v1", "Queue")));
        let (observer, weather) = (Arc::new(Observer::new(Truth::of(&sandbox))), Arc::default());
        observer.ledger().secrets =
            [SERVER_TOKEN, CLUSTER_TOKEN, SUDO_PASSWORD].map(Into::into).into();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .unwrap();

        let inventory = format!(
            "# ours\r\n[kube_node]\r\nold  ansible_become_password={SUDO_PASSWORD}  # keep\r\n"
        );
        let mut files = BTreeMap::from([
            (INVENTORY.to_owned(), inventory),
            (FIRST_POOLS.into(), first_pools()),
        ]);
        for actor in [Actor::One, Actor::Two, Actor::Server, Actor::Reader] {
            let gate = Gate { actor, observer: observer.clone(), weather: Arc::clone(&weather) };
            let url = runtime.block_on(gate.open(&sandbox.path(&format!("{actor:?}"))));
            let kubeconfig = json!({
                "current-context": "gate",
                "contexts": [{"name": "gate", "context": {"cluster": "gate", "user": "gate"}}],
                "clusters": [{"name": "gate", "cluster": {"server": url}}],
                "users": [{"name": "gate", "user": {"token": CLUSTER_TOKEN}}],
            });
            files.insert(format!("{actor:?}/kubeconfig"), kubeconfig.to_string());
            files.insert(format!("{actor:?}/poolkeeper.yaml"), sandbox.read("poolkeeper.yaml"));
        }
        files.iter().for_each(|(name, text)| sandbox.write(name, text));
        let (running, frozen, outputs, listed, strangers) = Default::default();
        Self {
            seed: 0,
            dice: StdRng::seed_from_u64(0),
            advised: BTreeMap::new(),
            has_begun: false,
            operator: None,
            running,
            frozen,
            outputs,
            files,
            listed,
            strangers,
            restarts: 0,
            has_stale_controllers: false,
            observer,
            weather,
            runtime,
            sandbox,
        }
    }

    pub fn is_fit(&self) -> bool {
        self.restarts < MOST_RESTARTS
    }

    pub fn play(&mut self, seed: u64) {
        self.begin(seed);
        for step in moves::of_seed(seed) {
            self.tell(format!("{step:?}"));
            self.observer.ledger().count(step.kind());
            self.has_begun |= !matches!(step, Move::Bring(..));
            self.make(step);
            self.search_arguments();
        }
        self.settle();
        self.audit();
        self.clear();
    }

    /// Every history starts from the same pools, with the workload on them.
    fn begin(&mut self, seed: u64) {
        (self.seed, self.dice, self.has_begun) = (seed, StdRng::seed_from_u64(seed), false);
        self.advised.clear();
        self.outputs.clear();
        self.observer.ledger().diary.clear();
        self.ok(&format!("apply -f {FIRST_POOLS} --yes"));
        self.runtime.block_on(self.truth().delete(WORKLOAD_PODS));
    }

    pub fn truth(&self) -> &Truth {
        &self.observer.truth
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.runtime.block_on(self.truth().list(path))
    }

    pub fn tell(&self, line: String) {
        self.observer.ledger().tell(line);
    }

    pub fn command(&self, actor: Actor, line: &str) -> Command {
        let mut command = self.sandbox.command(&format!("--site {actor:?} {line}"));
        command
            .env("POOLKEEPER_TOKEN", SERVER_TOKEN)
            .env("XDG_STATE_HOME", self.sandbox.path("state"));
        command
    }

    pub fn start(&mut self, actor: Actor, line: &str) {
        assert!(!CALLED_OFF.load(Ordering::Relaxed), "another history has failed");
        assert!(self.running.insert(actor, Running::start(self.command(actor, line))).is_none());
    }

    /// Waits for the actor's command, if it has one.
    pub fn finish(&mut self, actor: Actor) {
        let Some(output) = self.running.remove(&actor).map(Running::wait) else { return };
        self.tell(format!("{actor:?} has exited {}.", output.status));
        self.outputs.push(output);
    }

    /// As the first operator.
    pub fn run(&mut self, line: &str) -> &Output {
        self.tell(format!("> {line}"));
        self.start(Actor::One, line);
        self.finish(Actor::One);
        self.outputs.last().unwrap()
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) {
        let output = self.run(line);
        assert!(output.status == 0, "{output}");
    }

    /// Everything that happened in this history.
    pub fn account(&self) -> String {
        let ledger = self.observer.ledger();
        let outputs = self.outputs.iter().map(ToString::to_string);
        let unfinished = self
            .running
            .iter()
            .map(|(actor, process)| format!("{actor:?} so far:\n{}", process.said()));
        let diary = ledger.diary.iter().map(|(at, line)| {
            format!("{:6.1} {line}", at.duration_since(ledger.diary[0].0).as_secs_f32())
        });
        let parts = outputs.chain(unfinished).chain(diary).chain(ledger.breaches.iter().cloned());
        parts.collect::<Vec<_>>().join("\n")
    }
}
