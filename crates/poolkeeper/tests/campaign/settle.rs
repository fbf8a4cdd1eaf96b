//! The end of a history: the faults stop, and an operator runs `apply` and does as it says.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::moves::POOL_NAMES;
use crate::stage::{Actor, Stage};
use crate::support::objects::{is_ready, items, name, text};
use crate::support::wait_until;
use crate::truth::{MACHINES, NODES, POOLS, WORKLOAD_PODS};

/// Longer than the Lease lasts.
const FROZEN_FOR: Duration = Duration::from_secs(17);
const MOST_APPLIES: u32 = 8;

impl Stage {
    pub fn settle(&mut self) {
        self.tell("The faults end.".into());
        self.runtime.block_on(self.truth().ask(json!({"SetFaults": {}})));
        for (actor, since) in std::mem::take(&mut self.frozen) {
            wait_until("the Lease has run out", || since.elapsed() > FROZEN_FOR);
            self.tell(format!("{actor:?} thaws."));
            self.running.entry(actor).and_modify(|it| it.signal(Signal::SIGCONT));
        }
        [Actor::One, Actor::Two, Actor::Reader].into_iter().for_each(|actor| self.finish(actor));
        // The runs of a server that was killed wait for its next start.
        self.serve();
        self.await_the_nodes_news();

        for _ in 0..MOST_APPLIES {
            let pools = self.list(POOLS).len();
            let (status, result) = self.change("apply");
            let mut is_settled = status == 0 && items(&result["steps"]).iter().next().is_none();
            // Deleting an emptied pool is no step, and the next apply may have more to say.
            is_settled &= self.list(POOLS).len() == pools;
            for finding in items(&result["findings"]) {
                is_settled &= !self.heed(finding);
            }
            if is_settled && !self.end_what_operators_chose() {
                return;
            }
        }
        panic!("promise 2: apply does not finish the job");
    }

    fn change(&mut self, line: &str) -> (i32, Value) {
        let output = self.run(&format!("{line} --yes --timeout 1m -o json"));
        (output.status, serde_json::from_str(&output.stdout).unwrap_or_default())
    }

    /// Runs a command that was advised, which may have advice of its own.
    fn follow(&mut self, line: &str) {
        let (_, result) = self.change(line);
        for finding in items(&result["findings"]).iter().filter(|it| it["kind"] == "not-ours") {
            self.heed(finding);
        }
    }

    /// A busy machine, or a restart of the API server, can make a live node look dead for a while.
    fn await_the_nodes_news(&self) {
        let since = Instant::now();
        wait_until("Kubernetes knows which nodes live", || {
            let books = self.runtime.block_on(self.truth().books());
            self.list(NODES).iter().all(|node| {
                let lives = |it: &Value| {
                    it["name"] == name(node) && it["powered"] == true && it["joined"] == true
                };
                is_ready(node) == books.iter().any(lives)
            })
        });
        self.tell(format!("The Nodes are up to date after {:.1?}.", since.elapsed()));
    }

    /// Does what the finding's message tells an operator to, and says whether there was anything.
    fn heed(&mut self, finding: &Value) -> bool {
        let (object, message) = (text(&finding["object"]), text(&finding["message"]));
        let line = match text(&finding["kind"]) {
            "paused" => format!("pool resume {object}"),
            "awaiting-promotion" => format!("pool promote {object}"),
            "node-not-ready" if message.contains("kubectl uncordon") => {
                self.uncordon(object);
                return true;
            }
            "machine-gone" | "node-not-ready" if !POOL_NAMES.contains(&object) => {
                format!("node remove {object}")
            }
            "step-failed" if message.contains("run: poolkeeper node replace") => {
                format!("node replace {object}")
            }
            // The pods of a dead node use up the budget.
            "budget-blocks" => match self.list(NODES).iter().find(|node| !is_ready(node)) {
                Some(dead) => format!("node remove {}", name(dead)),
                None => return false,
            },
            "step-failed" if message.contains("is powered off") => format!("node remove {object}"),
            "timed-out" if message.contains("node remove") => format!("node remove {object}"),
            kind if kind == "not-ours" || message.contains("run: kubectl delete machines") => {
                self.observer.ledger().count("strangers' machines reported");
                self.tell(format!("> delete the record of {object}"));
                self.runtime.block_on(self.truth().delete(&format!("{MACHINES}/{object}")));
                return true;
            }
            "provider-unreachable" if message.contains("run: kubectl delete node") => {
                self.tell(format!("> delete the Node {object}"));
                self.runtime.block_on(self.truth().delete(&format!("{NODES}/{object}")));
                return true;
            }
            "orphaned-machine" if message.contains("run: poolkeeper pool create") => {
                self.observer.ledger().count("nodes with no record or pool reported");
                message.split("run: poolkeeper ").last().unwrap().into()
            }
            "stray-machine" => {
                self.observer.ledger().count("stray machines reported");
                self.destroy_by_hand(|machine| message.contains(text(&machine["id"])));
                return true;
            }
            _ => return false,
        };
        self.follow(&line);
        true
    }

    /// At the provider.
    fn destroy_by_hand(&mut self, is_meant: impl Fn(&Value) -> bool) {
        let books = self.runtime.block_on(self.truth().books());
        for machine in books.iter().filter(|machine| is_meant(machine)) {
            let (id, node) = (text(&machine["id"]), text(&machine["name"]));
            self.tell(format!("> destroy {node} ({id}) by hand"));
            self.strangers.retain(|stranger| stranger != id);
            self.runtime.block_on(self.truth().befall(id, "Vanish"));
            let is_the_node = machine["joined"] == true
                || books.iter().all(|other| other["name"] != node || other["id"] == id);
            if is_the_node && self.list(MACHINES).iter().all(|it| name(it) != node) {
                self.runtime.block_on(self.truth().delete(&format!("{NODES}/{node}")));
                // Kubernetes would take a minute over them, and meanwhile they use up the budget.
                let pods = format!("{WORKLOAD_PODS}?fieldSelector=spec.nodeName%3D{node}");
                self.runtime.block_on(self.truth().delete(&pods));
            }
        }
    }

    /// A drained node, one that is switched off or has another's mark, and one that was imported when it lost its record
    /// are all as they should be. They go, so that the audit can expect every node to be sound.
    fn end_what_operators_chose(&mut self) -> bool {
        let books = self.runtime.block_on(self.truth().books());
        let is_lost = |it: &Value| {
            it["powered"] == false || self.strangers.iter().any(|id| it["id"] == id.as_str())
        };
        let is_off = |node: &str| {
            books.iter().any(|it| it["name"] == node && it["joined"] == true && is_lost(it))
        };
        let mut machines = self.list(MACHINES);
        machines.retain(|it| {
            it["spec"]["state"] == "Drained" || it["spec"]["external"] == true || is_off(name(it))
        });
        for machine in &machines {
            self.follow(&format!("node remove {}", name(machine)));
        }
        if !machines.is_empty() {
            return true;
        }
        // They are no nodes any more, and no listing of this cluster's machines shows them.
        let strangers = std::mem::take(&mut self.strangers);
        for id in &strangers {
            let exists = books.iter().any(|machine| machine["id"] == id.as_str());
            self.observer
                .ledger()
                .must(exists, 3, || format!("{id} bore another's mark, and is gone"));
        }
        self.destroy_by_hand(|machine| strangers.iter().any(|id| machine["id"] == id.as_str()));
        false
    }

    /// Leaves the stage as it was set.
    pub fn clear(&mut self) {
        for pool in self.list(POOLS).iter().map(name).filter(|pool| POOL_NAMES.contains(pool)) {
            self.ok(&format!("pool delete {pool} --yes"));
        }
        self.running.entry(Actor::Server).and_modify(|it| it.signal(Signal::SIGTERM));
        self.finish(Actor::Server);
        self.hold_to_the_ledger();
        let mut ledger = self.observer.ledger();
        (ledger.floors, ledger.uncordoned) = Default::default();
    }
}
