//! An operator who types a command, and then does what poolkeeper says until nothing is left to do.

use std::collections::BTreeSet;

use rand::RngExt;
use serde_json::Value;

use crate::advice::{Remedy, remedy};
use crate::stage::Stage;
use crate::support::objects::{is_ready, items, name, text};
use crate::truth::{MACHINES, NODES, POOLS, WORKLOAD_PODS};

/// Not counting those that follow advice.
const MOST_APPLIES: u32 = 8;
const MOST_COMMANDS: u32 = 60;
/// Advice that is given more often than this does not work. The server acts meanwhile, and a flag
/// covers only what its plan names, so once is not always enough.
const MOST_REPEATS: u32 = 3;
const APPLY: &str = "apply";

impl Stage {
    /// Returns once an `apply` has nothing to do and nothing to advise.
    pub fn see_through(&mut self, first: &str) {
        let (mut line, mut flags, mut applies) = (first.to_owned(), BTreeSet::new(), 0);
        // What the command in hand was advised for, and what the one before was refused for.
        let (mut purpose, mut refused) = (None, None);
        for _ in 0..MOST_COMMANDS {
            let pools = self.list(POOLS).len();
            let (status, result) = self.change(&line, &flags);
            let remedies = self.remedies(&result);
            // A refusal is right only if the server has dealt with the matter meanwhile.
            if let Some((_, about)) =
                remedies.iter().find(|known| refused.as_ref() == Some(&known.1))
            {
                panic!("promise 2: the command that was advised for {about} is refused");
            }
            refused = purpose.filter(|_| result.is_null());
            purpose = remedies.first().map(|(_, about)| about.clone());
            // One at a time, since advice is for the state that printed it. Flags go together.
            match remedies.first() {
                Some((Remedy::Pass(_), _)) => {
                    for (remedy, about) in &remedies {
                        let Remedy::Pass(flag) = remedy else { continue };
                        self.note_advice(remedy, about);
                        flags.insert(flag.clone());
                    }
                    if self.dice.random_ratio(1, 4) {
                        flags.insert("--remember".into());
                    }
                    // What a run has asked for is recorded.
                    if result["run"].is_string() {
                        line = APPLY.into();
                    }
                    continue;
                }
                Some((remedy, about)) => {
                    self.note_advice(remedy, about);
                    line = self.take(remedy).unwrap_or(APPLY).into();
                }
                None => {
                    // Deleting an emptied pool is no step, and the next apply may have more to say.
                    let is_idle =
                        items(&result["steps"]).is_empty() && self.list(POOLS).len() == pools;
                    if line == APPLY && status == 0 && is_idle {
                        return;
                    }
                    applies += u32::from(line == APPLY);
                    assert!(applies < MOST_APPLIES, "promise 2: apply does not finish the job");
                    line = APPLY.into();
                }
            }
            flags.clear();
        }
        panic!("promise 2: the advice has no end");
    }

    fn change(&mut self, line: &str, flags: &BTreeSet<String>) -> (i32, Value) {
        let flags = String::from_iter(flags.iter().flat_map(|flag| [" ", flag]));
        let output = self.run(&format!("{line}{flags} --yes --timeout 1m -o json"));
        (output.status, serde_json::from_str(&output.stdout).unwrap_or_default())
    }

    /// Each with what it is for.
    fn remedies(&mut self, result: &Value) -> Vec<(Remedy, String)> {
        let findings = items(&result["findings"]);
        if findings.is_empty() {
            return Vec::new();
        }
        let (nodes, machines) = (self.list(NODES), self.list(MACHINES));
        let is_given_up = |node: &str| {
            machines
                .iter()
                .any(|machine| name(machine) == node && machine["spec"]["state"] == "Removed")
        };
        let dead =
            nodes.iter().filter(|node| !is_ready(node)).map(name).find(|node| !is_given_up(node));
        let mut remedies = BTreeSet::new();
        for finding in findings {
            let [kind, object] = ["kind", "object"].map(|field| text(&finding[field]));
            // A provider's word that a machine is gone is not news once its removal is under way.
            if finding["severity"] != "blocker" && is_given_up(object) {
                continue;
            }
            let about = format!("{kind} {}", finding["loss"]["object"].as_str().unwrap_or(object));
            remedies.extend(remedy(finding, dead, &mut self.dice).map(|command| (command, about)));
        }
        remedies.into_iter().collect()
    }

    fn note_advice(&mut self, remedy: &Remedy, about: &str) {
        self.tell(format!("For {about}: {remedy:?}"));
        let kind = about.split(' ').next().unwrap_or_default();
        self.observer.ledger().count(format!("advice followed for {kind}").as_str());
        let times = self.advised.entry((remedy.clone(), about.into())).or_default();
        *times += 1;
        assert!(*times <= MOST_REPEATS, "promise 2: {remedy:?} does not clear {about}");
    }

    /// Does what is done outside poolkeeper's changing commands, or returns the one to type.
    fn take<'a>(&mut self, remedy: &'a Remedy) -> Option<&'a str> {
        match remedy {
            Remedy::Run(line) => match line.split_once(' ') {
                Some(("kubectl", rest)) => self.kubectl(rest),
                Some((_, rest)) if rest.starts_with("sandbox ") => {
                    self.sandbox.ok(&rest.replace("DIR", "."));
                    self.await_the_nodes_news();
                }
                other => return other.map(|(_, rest)| rest),
            },
            Remedy::Destroy(id) => {
                let uid = self.runtime.block_on(self.truth().server(id))["mark"]["machine"].take();
                let has_record =
                    self.list(MACHINES).iter().any(|machine| machine["spec"]["uid"] == uid);
                assert!(!has_record, "promise 2: {id} has a record, and is called stray");
                self.destroy_by_hand(|machine| machine["id"] == id.as_str());
            }
            Remedy::Again => self.forget_cut_evictions(),
            Remedy::Pass(_) => {}
        }
        None
    }

    fn kubectl(&mut self, line: &str) {
        match Vec::from_iter(line.split(' '))[..] {
            ["uncordon", node] => return self.uncordon(node),
            ["delete", "machines.poolkeeper.dev", machine] => return self.delete_record(machine),
            // The advice is to save the data first.
            ["delete", "pv", volume] => {
                self.observer.ledger().losses.stored.retain(|data| data.app != volume)
            }
            _ => {}
        }
        let output = self.sandbox.try_kubectl(line);
        self.outputs.push(output);
    }

    /// At the provider.
    pub fn destroy_by_hand(&mut self, is_meant: impl Fn(&Value) -> bool) {
        let at_provider = self.runtime.block_on(self.truth().at_provider());
        for machine in at_provider.iter().filter(|machine| is_meant(machine)) {
            let (id, node) = (text(&machine["id"]), text(&machine["name"]));
            self.tell(format!("> destroy {node} ({id}) by hand"));
            self.strangers.retain(|stranger| stranger != id);
            self.runtime.block_on(self.truth().befall(id, "Vanish"));
            let is_the_node = machine["joined"] == true
                || at_provider.iter().all(|other| other["name"] != node || other["id"] == id);
            if is_the_node && self.list(MACHINES).iter().all(|machine| name(machine) != node) {
                self.runtime.block_on(self.truth().delete(&format!("{NODES}/{node}")));
                // Kubernetes would take a minute over them, and meanwhile they use up the budget.
                let pods = format!("{WORKLOAD_PODS}?fieldSelector=spec.nodeName%3D{node}");
                self.runtime.block_on(self.truth().delete(&pods));
            }
        }
    }
}
