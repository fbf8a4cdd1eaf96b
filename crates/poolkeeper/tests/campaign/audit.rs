//! What must be true once a history has settled.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;

use crate::advice::strays_in;
use crate::stage::{Actor, INVENTORY, Stage};
use crate::support::objects::{name, text};
use crate::support::{names, wait_until};
use crate::truth::{MACHINES, NODES, POOLS, RUNS, WORKLOAD_PODS, is_unproven};

/// The scheduler backs off a pod for up to 10 s, and may just have been restarted.
const TIME_TO_SCHEDULE: Duration = Duration::from_secs(30);

impl Stage {
    pub fn audit(&mut self) {
        let at_provider = self.runtime.block_on(self.truth().at_provider());
        let (machines, nodes) = (self.list(MACHINES), self.list(NODES));
        assert_eq!(
            names(&machines),
            names(&at_provider),
            "promise 2: the records, and the provider's listing"
        );
        assert_eq!(
            names(&nodes),
            names(&at_provider),
            "promise 2: the Nodes, and the provider's listing"
        );
        for (machine, node) in machines.iter().zip(&nodes) {
            let is_it = |server: &Value| {
                server["id"] == machine["status"]["providerID"] && server["joined"] == true
            };
            assert!(
                at_provider.iter().any(is_it),
                "promise 2: another machine is the node {}",
                name(node)
            );
            let spec = &node["spec"];
            let is_open = spec["unschedulable"] != true && !is_unproven(&spec["taints"]);
            assert!(is_open, "promise 2: {} takes no pods: {spec}", name(node));
        }
        for pool in self.list(POOLS) {
            let members = machines.iter().filter(|machine| machine["spec"]["pool"] == name(&pool));
            assert_eq!(
                pool["spec"]["size"],
                members.count(),
                "promise 2: the size of {}",
                name(&pool)
            );
        }
        // The server tidies up between its spells of work.
        wait_until("promise 10: every join token is revoked", || {
            self.list("/api/v1/secrets?labelSelector=poolkeeper.dev/join-token").is_empty()
        });
        self.audit_files();
        for path in [POOLS, MACHINES, RUNS, NODES, "/api/v1/events"] {
            let answer =
                async { self.truth().request(Method::GET, path).send().await?.text().await };
            self.observer.search(path, &self.runtime.block_on(answer).unwrap());
        }
        self.hold_to_the_ledger();
    }

    /// No pod that poolkeeper has evicted is left with no node, unless that was accepted.
    pub fn audit_pods(&self) {
        let since = Instant::now();
        wait_until("every evicted pod has a node", || {
            let pending = self.list(&format!("{WORKLOAD_PODS}?fieldSelector=spec.nodeName%3D"));
            let machines = self.list(MACHINES);
            let drained = machines.iter().filter(|machine| machine["spec"]["state"] == "Drained");
            let drained: Vec<&str> = drained.map(name).collect();
            let ledger = self.observer.ledger();
            let apps = pending.iter().map(|pod| text(&pod["metadata"]["labels"]["app"]));
            let apps = apps.filter(|app| !ledger.losses.awaits_one_of(app, &drained));
            let stranded = Vec::from_iter(apps.filter(|app| ledger.losses.must_run(app)));
            let may_be_scheduled = stranded.is_empty() || since.elapsed() < TIME_TO_SCHEDULE;
            assert!(may_be_scheduled, "promise 5: nobody accepted that {stranded:?} stay Pending");
            stranded.is_empty()
        });
    }

    /// Every accepted loss was shown, and poolkeeper called none of its own machines stray.
    pub fn audit_what_was_said(&self) {
        let mut ledger = self.observer.ledger();
        let unshown = ledger.losses.unshown(&self.outputs);
        ledger.must(unshown.is_empty(), 1, || format!("accepted, and never shown: {unshown:?}"));
        for output in &self.outputs {
            for id in strays_in(&output.stdout).chain(strays_in(&output.stderr)) {
                let destroyed = ledger.losses.destroyed.get(id);
                let is_false = destroyed.is_some_and(|id| !ledger.losses.unrecorded.contains(id));
                ledger.must(!is_false, 2, || format!("{id} had a record, and was called stray"));
            }
        }
    }

    fn audit_files(&self) {
        let mut ledger = self.observer.ledger();
        for (file, written) in &self.files {
            let now = self.sandbox.read(file);
            let is_added = |line: &&str| {
                file == INVENTORY && self.listed.iter().any(|host| *line == format!("{host}\r\n"))
            };
            let (added, kept): (Vec<&str>, Vec<&str>) =
                now.split_inclusive('\n').partition(is_added);
            ledger.must(kept.concat() == *written, 9, || format!("{file} has become {now:?}"));
            let is_whole = file != INVENTORY || added.len() == self.listed.len();
            ledger.must(is_whole, 9, || format!("{file} lacks one of {:?}", self.listed));
        }
        drop(ledger);
        for actor in [Actor::One, Actor::Two, Actor::Server, Actor::Reader] {
            self.search_folder(&self.sandbox.path(&format!("{actor:?}/.poolkeeper")));
        }
        self.search_folder(&self.sandbox.path("state"));
    }

    fn search_folder(&self, folder: &Path) {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            match fs::read(&path) {
                Ok(bytes) => {
                    self.observer.search(&path.to_string_lossy(), &String::from_utf8_lossy(&bytes))
                }
                Err(_) => self.search_folder(&path),
            }
        }
    }

    /// Of the processes that run in the stage's folder.
    pub fn search_arguments(&self) {
        for process in
            fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if fs::read_link(process.join("cwd"))
                .is_ok_and(|folder| folder.starts_with(self.sandbox.dir()))
            {
                let line = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
                self.observer.search("a command line", &line);
            }
        }
    }

    /// Fails the history if the observer has found anything.
    pub fn hold_to_the_ledger(&self) {
        for output in &self.outputs {
            self.observer.search("what a command printed", &output.to_string());
            assert!(!output.contains("panicked at"), "{output}");
        }
        let mut ledger = self.observer.ledger();
        for (node, pool, left) in std::mem::take(&mut ledger.set_aside) {
            let floor = ledger.floors.get(&pool).copied().unwrap_or(0);
            ledger.count("choices of a working node judged");
            ledger.must(left >= floor, 5, || {
                format!("without {node}, {pool} has {left} of {floor} nodes")
            });
        }
        assert!(ledger.breaches.is_empty(), "{}", ledger.breaches.join("\n"));
    }
}
