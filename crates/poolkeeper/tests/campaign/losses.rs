//! The observer of lost data, failed Jobs and stranded pods. It knows what each machine holds
//! because the history put it there.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use crate::observer::{Effect, Ledger, Observer};
use crate::support::Output;
use crate::support::longhorn::Longhorn;
use crate::support::objects::{is_ready, items, text};
use crate::truth::NODES;

const DELETE_LOCAL_VOLUMES: &str = "--delete-local-volumes";
const ALLOW_PENDING_PODS: &str = "--allow-pending-pods";
const IGNORE_BUDGETS: &str = "--ignore-budgets";
const INTERRUPT_JOBS: &str = "--interrupt-jobs";
/// The kinds of loss that are judged, as a Run names them, and the flag that each needs.
const FLAGS: [(&str, &str); 4] = [
    ("deleteLocalVolumes", DELETE_LOCAL_VOLUMES),
    ("allowPendingPods", ALLOW_PENDING_PODS),
    ("ignoreBudgets", IGNORE_BUDGETS),
    ("interruptJobs", INTERRUPT_JOBS),
];

/// Of one history.
#[derive(Default)]
pub struct Losses {
    pub stored: Vec<Stored>,
    /// A volume's name, and the Longhorn that knows which machines really hold its data.
    pub replicated: Option<(String, Arc<Longhorn>)>,
    /// A machine has died, and Kubernetes may not have noticed yet.
    pub has_unnoticed_death: bool,
    /// The pools that have lost a machine by no doing of poolkeeper's.
    pub bereft: HashSet<String>,
    accepted: BTreeSet<Acceptance>,
    /// Each app that had a pod evicted, with the pool that it was in.
    evicted: BTreeSet<(String, String)>,
    /// The machines that poolkeeper has asked to destroy: names by provider ID.
    pub destroyed: HashMap<String, String>,
    /// The names of the machines whose record someone else has deleted.
    pub unrecorded: HashSet<String>,
}

pub struct Stored {
    pub app: String,
    /// The UID in the machine's mark.
    pub machine: String,
    /// The node that its PersistentVolume names, if it has one.
    pub node: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Acceptance {
    flag: &'static str,
    app: String,
    /// `None` once it is remembered.
    pool: Option<String>,
}

/// A pod that is made to leave its node.
pub struct Departure {
    app: String,
    pool: String,
    /// The machine on which it leaves data in a hostPath.
    leaves_data_on: Option<String>,
    fails_its_job: bool,
    is_evicted: bool,
}

impl Losses {
    /// What a run says was accepted counts only if its command has the flag.
    pub fn note_run(&mut self, run: &Value) {
        let command = text(&run["spec"]["command"]);
        for (pool, part) in run["spec"]["approval"]["pools"].as_object().into_iter().flatten() {
            // A volume that may be left with fewer copies may not be left with none.
            let is_whole = |loss: &&Value| !text(&loss["object"]).starts_with("spare copies");
            for loss in items(&part["accepted"]).iter().filter(is_whole) {
                let given = FLAGS
                    .iter()
                    .find(|(kind, flag)| loss["kind"] == *kind && command.contains(flag));
                let app = text(&loss["object"]).rsplit([' ', '/']).next().unwrap_or_default();
                let pool = (!command.contains("--remember")).then(|| pool.clone());
                self.accepted.extend(given.map(|(_, flag)| Acceptance {
                    flag,
                    app: app.into(),
                    pool,
                }));
            }
        }
    }

    fn accepts(&self, flag: &str, app: &str, pool: &str) -> bool {
        let mut alike = self.accepted.iter().filter(|loss| loss.flag == flag && loss.app == app);
        alike.any(|loss| loss.pool.as_ref().is_none_or(|own| own == pool))
    }

    /// Whether poolkeeper evicted this app with no leave to strand it, and nothing else is to blame.
    pub fn must_run(&self, app: &str) -> bool {
        let is_excused = |pool: &String| {
            self.bereft.contains(pool)
                || self.accepts(ALLOW_PENDING_PODS, app, pool)
                || self.accepts(DELETE_LOCAL_VOLUMES, app, pool)
        };
        let pools = Vec::from_iter(
            self.evicted.iter().filter(|eviction| eviction.0 == app).map(|eviction| &eviction.1),
        );
        !pools.is_empty() && !pools.into_iter().any(is_excused)
    }

    /// Whether the app's volume is on one of these nodes, for which it waits with nobody's leave.
    pub fn awaits_one_of(&self, app: &str, nodes: &[&str]) -> bool {
        let mut homes =
            self.stored.iter().filter(|data| data.app == app).flat_map(|data| &data.node);
        homes.any(|home| nodes.contains(&home.as_str()))
    }

    /// The accepted losses that no command with their flag has printed.
    pub fn unshown(&self, outputs: &[Output]) -> Vec<String> {
        let has_shown = |output: &Output, loss: &Acceptance| {
            let line = output.to_string().lines().next().unwrap_or_default().to_owned();
            line.contains(loss.flag) && output.contains(&loss.app)
        };
        let unshown =
            self.accepted.iter().filter(|loss| !outputs.iter().any(|by| has_shown(by, loss)));
        unshown.map(|loss| format!("{} for {}", loss.flag, loss.app)).collect()
    }
}

impl Ledger {
    pub fn note_departure(&mut self, departure: Departure) {
        let Departure { app, pool, leaves_data_on, fails_its_job, is_evicted } = departure;
        self.count("evictions judged");
        if !is_evicted {
            self.hold_loss(IGNORE_BUDGETS, &app, &pool, "a pod deleted, not evicted");
        }
        if fails_its_job {
            self.hold_loss(INTERRUPT_JOBS, &app, &pool, "a Job that cannot be retried cut short");
        }
        let left = leaves_data_on.map(|machine| Stored { app: app.clone(), machine, node: None });
        self.losses.stored.extend(left);
        self.losses.evicted.insert((app, pool));
    }

    /// A new machine of that name would be given the volume's pods, and none of its data.
    pub fn hold_name(&mut self, machine: &str) {
        let is_taken = self.losses.stored.iter().any(|data| data.node.as_deref() == Some(machine));
        self.must(!is_taken, 4, || format!("a volume still points at the name {machine}"));
    }

    /// Longhorn never lifts the budget that guards a last copy, so giving up that copy breaks it.
    pub fn hold_unguarding(&mut self, pool: &str) {
        let volume =
            self.losses.replicated.as_ref().map(|replicas| replicas.0.clone()).unwrap_or_default();
        self.hold_loss(DELETE_LOCAL_VOLUMES, &volume, pool, "Longhorn's budget broken");
    }

    fn hold_loss(&mut self, flag: &str, app: &str, pool: &str, what: &str) {
        self.count(&format!("losses judged: {what}"));
        let is_accepted = self.losses.accepts(flag, app, pool);
        self.must(is_accepted, 4, || format!("{what}: {app} in {pool}, with no {flag} for it"));
    }
}

impl Observer {
    /// The pod is read after poolkeeper has chosen it, so one that had finished by then has so here.
    pub async fn judge_departure(&self, path: &str, is_evicted: bool) -> Option<Effect> {
        let pod = self.truth.get(path).await;
        let node = self.truth.get(&format!("{NODES}/{}", pod["spec"]["nodeName"].as_str()?)).await;
        let (labels, app) = (&node["metadata"]["labels"], text(&pod["metadata"]["labels"]["app"]));
        let runs = pod["status"]["phase"] == "Running";
        let has_host_path = pod["spec"]["volumes"][0]["hostPath"].is_object();
        let machine = labels["poolkeeper.dev/machine"].as_str().filter(|_| runs && has_host_path);
        Some(Effect::Departed(Departure {
            app: app.into(),
            pool: labels["poolkeeper.dev/pool"].as_str()?.into(),
            leaves_data_on: machine.map(Into::into),
            fails_its_job: runs && is_ready(&node) && app.starts_with("unretriablejob"),
            is_evicted,
        }))
    }

    pub async fn judge_unguarding(&self, path: &str) -> Option<Effect> {
        let pod = self.truth.get(path).await;
        let node = self.truth.get(&format!("{NODES}/{}", pod["spec"]["nodeName"].as_str()?)).await;
        Some(Effect::Unguarded(text(&node["metadata"]["labels"]["poolkeeper.dev/pool"]).into()))
    }

    /// `server` is about to be destroyed.
    pub async fn judge_data(&self, server: &Value) {
        let replicated = self.ledger().losses.replicated.clone();
        let copies = replicated.map(|(volume, longhorn)| {
            tokio::task::spawn_blocking(move || (longhorn.copies(&volume), volume))
        });
        let (copies, volume) = match copies {
            Some(asking) => asking.await.unwrap(),
            None => Default::default(),
        };
        let at_provider = self.truth.at_provider().await;
        let Some(own) = at_provider.iter().find(|known| known["id"] == server["id"]) else {
            return;
        };
        let (mut ledger, pool) = (self.ledger(), text(&own["pool"]));
        ledger.losses.destroyed.insert(text(&own["id"]).into(), text(&own["name"]).into());

        let here =
            ledger.losses.stored.iter().filter(|data| server["mark"]["machine"] == data.machine);
        for app in BTreeSet::from_iter(here.map(|data| data.app.clone())) {
            ledger.hold_loss(DELETE_LOCAL_VOLUMES, &app, pool, "data destroyed with its machine");
        }

        // Longhorn has yet to hear of the machines that go at the same moment.
        let has_copy = |server: &Value| copies.iter().any(|node| server["name"] == *node);
        let stays = |server: &&Value| !ledger.losses.destroyed.contains_key(text(&server["id"]));
        let is_last = !at_provider.iter().filter(stays).any(has_copy);
        if has_copy(own) && is_last && !ledger.losses.has_unnoticed_death {
            ledger.hold_loss(DELETE_LOCAL_VOLUMES, &volume, pool, "a volume's last copy destroyed");
        }
    }
}
