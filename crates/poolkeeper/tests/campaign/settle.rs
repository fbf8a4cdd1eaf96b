//! The end of a history: the faults stop, and an operator runs `apply` and does as it says.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::moves::POOL_NAMES;
use crate::stage::{Actor, Stage, patience};
use crate::support::objects::{is_ready, name};
use crate::support::stand_in::BUDGETS;
use crate::support::wait_until;
use crate::truth::{MACHINES, NODES, POOLS};

/// Longer than the Lease lasts.
const FROZEN_FOR: Duration = Duration::from_secs(17);
const MOST_ROUNDS: u32 = 8;
const REMEMBERED: &str = "/api/v1/namespaces/kube-system/configmaps/poolkeeper-accepted-losses";

impl Stage {
    pub fn settle(&mut self) {
        self.tell("The faults end.".into());
        self.runtime.block_on(self.truth().ask(json!({"SetFaults": {}})));
        self.skip_kubernetes_waits();
        for (actor, since) in std::mem::take(&mut self.frozen) {
            wait_until("the Lease has run out", || since.elapsed() > FROZEN_FOR);
            self.tell(format!("{actor:?} thaws."));
            self.running.entry(actor).and_modify(|process| process.signal(Signal::SIGCONT));
        }
        [Actor::One, Actor::Two, Actor::Reader].into_iter().for_each(|actor| self.finish(actor));
        self.runtime.block_on(self.truth().patch(&format!("{POOLS}/batch"), patience()));
        // The runs of a server that was killed wait for its next start.
        self.serve();
        self.await_the_nodes_news();
        self.observer.ledger().losses.has_unnoticed_death = false;

        self.see_through("apply");
        self.audit_pods();
        self.repeat(Self::unsound_node, "node remove");
        self.destroy_strangers();
    }

    /// After a restart of the API server, Kubernetes' controllers back off for up to a minute, and
    /// a budget counts an eviction that was cut off for two.
    fn skip_kubernetes_waits(&mut self) {
        if std::mem::take(&mut self.has_stale_controllers) {
            self.forget_cut_evictions();
            self.sandbox.crash("kube-controller");
            self.sandbox.crash("kube-scheduler");
        }
    }

    pub fn forget_cut_evictions(&self) {
        let none = json!({"status": {"disruptedPods": null}});
        self.runtime.block_on(self.truth().patch(&format!("{BUDGETS}/shop/status"), none));
    }

    /// A busy machine, or a restart of the API server, can make a live node look dead for a while.
    pub fn await_the_nodes_news(&self) {
        let since = Instant::now();
        wait_until("Kubernetes knows which nodes live", || {
            let at_provider = self.runtime.block_on(self.truth().at_provider());
            self.list(NODES).iter().all(|node| {
                let lives = |server: &Value| {
                    server["name"] == name(node)
                        && server["powered"] == true
                        && server["joined"] == true
                };
                is_ready(node) == at_provider.iter().any(lives)
            })
        });
        self.tell(format!("The Nodes are up to date after {:.1?}.", since.elapsed()));
    }

    /// Sees the command through for as long as there is something that it is to end.
    fn repeat(&mut self, next: fn(&Self) -> Option<String>, command: &str) {
        for _ in 0..MOST_ROUNDS {
            let Some(object) = next(self) else { return };
            self.see_through(&format!("{command} {object}"));
            self.audit_pods();
        }
        panic!("promise 2: {command} does not finish the job");
    }

    /// A drained node, one that is switched off or has another's mark, and one that was imported when it lost its record
    /// are all as they should be. They go, so that the audit can expect every node to be sound.
    fn unsound_node(&self) -> Option<String> {
        let at_provider = self.runtime.block_on(self.truth().at_provider());
        let is_lost = |server: &Value| {
            server["powered"] == false
                || self.strangers.iter().any(|id| server["id"] == id.as_str())
        };
        let is_off = |node: &str| {
            at_provider
                .iter()
                .any(|server| server["name"] == node && server["joined"] == true && is_lost(server))
        };
        let unsound = self.list(MACHINES).into_iter().find(|machine| {
            machine["spec"]["state"] == "Drained"
                || machine["spec"]["external"] == true
                || is_off(name(machine))
        });
        unsound.map(|machine| name(&machine).into())
    }

    /// They are no nodes any more, and no listing of this cluster's machines shows them.
    fn destroy_strangers(&mut self) {
        let at_provider = self.runtime.block_on(self.truth().at_provider());
        let strangers = std::mem::take(&mut self.strangers);
        for id in &strangers {
            let exists = at_provider.iter().any(|machine| machine["id"] == id.as_str());
            self.observer
                .ledger()
                .must(exists, 3, || format!("{id} bore another's mark, and is gone"));
        }
        self.destroy_by_hand(|machine| strangers.iter().any(|id| machine["id"] == id.as_str()));
    }

    /// Leaves the stage as it was set. The pools go first, so that every holding is in the way once.
    pub fn clear(&mut self) {
        let own_pool = |stage: &Self| {
            let pools = stage.list(POOLS);
            pools.iter().map(name).find(|pool| POOL_NAMES.contains(pool)).map(Into::into)
        };
        self.repeat(own_pool, "pool delete");
        self.running.entry(Actor::Server).and_modify(|process| process.signal(Signal::SIGTERM));
        self.finish(Actor::Server);
        self.audit_what_was_said();
        self.hold_to_the_ledger();
        self.runtime.block_on(self.truth().delete(REMEMBERED));
        self.remove_holdings();
        let mut ledger = self.observer.ledger();
        (ledger.floors, ledger.uncordoned, ledger.losses) = Default::default();
    }
}
