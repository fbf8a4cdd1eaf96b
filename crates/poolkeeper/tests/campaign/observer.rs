//! Holds each request to the promises, at the moment when it would take effect. It goes by what the
//! API server and the provider say, as plain JSON, and by nothing that poolkeeper has concluded.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use reqwest::Method;
use serde_json::Value;

use crate::losses::{Departure, Losses};
use crate::stage::{Actor, BYSTANDERS};
use crate::support::objects::{is_ready, items, name, text};
use crate::truth::{MACHINES, NODES, POOLS, RUNS, Truth, WORKLOAD_PODS, is_unproven};

const LONGEST_TOKEN_LIFE: jiff::SignedDuration = jiff::SignedDuration::from_hours(1);

pub struct Observer {
    pub truth: Truth,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
pub struct Ledger {
    pub breaches: Vec<String>,
    /// What was done, in order, for the account of a failure.
    pub diary: Vec<(Instant, String)>,
    /// Requests that would change something.
    pub writes: u64,
    /// Orders to reboot a host or change its kubelet.
    pub restarts: u64,
    pub secrets: Vec<String>,
    /// Machine UIDs and provider IDs that some run has approved the end of.
    doomed: HashSet<String>,
    /// Machine UIDs that some run has approved work in place on.
    maintained: HashSet<String>,
    /// How many more machines each run may record, by run and pool.
    allowance: HashMap<(String, String), i64>,
    recorded: HashSet<String>,
    /// When an actor last read a Node, unless it has since changed that Node or reset its host.
    looked: HashMap<(Actor, String), Instant>,
    /// When someone else last uncordoned a Node; `None` while they are at it.
    pub uncordoned: HashMap<String, Option<Instant>>,
    /// The UIDs of the Nodes on which a probe pod has run.
    probed: HashSet<String>,
    /// The fewest working nodes that each pool has asked for in this history.
    pub floors: HashMap<String, i64>,
    /// Each working node that was set aside, its pool, and how many that left.
    pub set_aside: Vec<(String, String, i64)>,
    pub losses: Losses,
    tally: BTreeMap<String, u64>,
}

/// What counts only if the API server accepts the request.
pub enum Effect {
    Breach(String),
    Recorded,
    Asked,
    Departed(Departure),
    /// Longhorn's pod on a node of this pool is deleted past its budget.
    Unguarded(String),
    SetAside(String, String, i64),
}

impl Ledger {
    pub fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub fn tell(&mut self, line: String) {
        self.diary.push((Instant::now(), line));
    }

    pub fn must(&mut self, holds: bool, promise: u8, otherwise: impl FnOnce() -> String) {
        self.breaches.extend((!holds).then(|| format!("promise {promise}: {}", otherwise())));
    }

    pub fn lower_floor(&mut self, pool: &str, floor: i64) {
        let least = self.floors.entry(pool.into()).or_insert(floor);
        *least = floor.min(*least);
    }

    fn approve(&mut self, run: &Value) {
        self.losses.note_run(run);
        for (pool, part) in run["spec"]["approval"]["pools"].as_object().into_iter().flatten() {
            let removed = part["remove"].as_object().into_iter().flat_map(|all| all.values());
            self.doomed.extend(removed.chain(items(&part["discard"])).map(|id| text(id).into()));
            let drained = part["drain"].as_object().filter(|_| part["maintain"].is_array());
            self.maintained
                .extend(drained.into_iter().flatten().map(|(_, uid)| text(uid).to_owned()));
            let allowed = part["create"].as_i64().unwrap_or(0);
            self.allowance.insert((name(run).into(), pool.clone()), allowed);
        }
    }

    fn hold_write(&mut self, actor: Actor, line: String, machine: &str) {
        self.writes += 1;
        self.must(actor != Actor::Reader, 1, || format!("a command that only reads sent {line}"));
        let is_bystander = machine.starts_with(BYSTANDERS);
        self.must(!is_bystander, 7, || format!("no command was about that pool: {line}"));
        self.tell(format!("    {actor:?}: {line:.260}"));
    }
}

impl Observer {
    pub fn new(truth: Truth) -> Self {
        Self { truth, ledger: Mutex::default() }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take_tally(&self) -> BTreeMap<String, u64> {
        std::mem::take(&mut self.ledger().tally)
    }

    /// A request to the API server.
    pub async fn judge_request(
        &self,
        actor: Actor,
        method: &Method,
        path: &str,
        body: &Value,
    ) -> Option<Effect> {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let below = |collection: &str| path.strip_prefix(collection)?.strip_prefix('/');
        if method == Method::GET {
            let look = below(NODES).map(|node| ((actor, node.to_owned()), Instant::now()));
            self.ledger().looked.extend(look);
            return None;
        }
        if path.contains("/secrets") {
            self.judge_token(actor, &body["stringData"]);
            return None;
        }
        let is_routine =
            path.contains("/leases") || path.ends_with("/events") || below(RUNS).is_some();
        if !is_routine || actor == Actor::Reader {
            let subject = below(NODES).or(below(MACHINES)).unwrap_or_default();
            let parts = serde_json::json!([body["spec"], body["status"]]);
            let short = path.rsplit("/v1/").next().unwrap_or_default();
            self.ledger().hold_write(actor, format!("{method} {short} {parts}"), subject);
        }
        self.search(&format!("a request to {path}"), &body.to_string());
        match method.as_str() {
            "POST" if path == RUNS => self.ledger().approve(body),
            "POST" if path == MACHINES => {
                self.ledger().recorded.insert(text(&body["spec"]["uid"]).into());
                return Some(Effect::Recorded);
            }
            "POST" | "PATCH" if path.starts_with(POOLS) => return Some(Effect::Asked),
            "PATCH" if below(MACHINES).is_some() => return self.judge_choice(path, body).await,
            "PATCH" if below(NODES).is_some() => {
                return self.judge_node_edit(actor, path, body).await;
            }
            "DELETE" if path.ends_with("/pods") => {
                if !query.starts_with("labelSelector=poolkeeper.dev/probe") {
                    return Some(Effect::Breach(format!("promise 4: {path}?{query} were deleted")));
                }
                for pod in items(&self.truth.get(&format!("{path}?{query}")).await["items"]) {
                    if ["Running", "Succeeded"].contains(&text(&pod["status"]["phase"])) {
                        let node = text(&pod["metadata"]["ownerReferences"][0]["uid"]);
                        self.ledger().probed.insert(node.into());
                    }
                }
            }
            "DELETE" if below(WORKLOAD_PODS).is_some() => {
                return self.judge_departure(path, false).await;
            }
            "POST" if below(WORKLOAD_PODS).is_some() => {
                return self.judge_departure(path.strip_suffix("/eviction")?, true).await;
            }
            "DELETE" if path.contains("/longhorn-system/pods/instance-manager-") => {
                return self.judge_unguarding(path).await;
            }
            "DELETE" if path.contains("/pods/") => {
                return Some(Effect::Breach(format!("promise 4: {path} was deleted, not evicted")));
            }
            _ => {}
        }
        None
    }

    /// `object` is what the API server made of the request.
    pub fn note(&self, effect: Effect, object: &Value) {
        let (mut ledger, spec) = (self.ledger(), &object["spec"]);
        match effect {
            Effect::Breach(breach) => ledger.breaches.push(breach),
            Effect::SetAside(node, pool, left) => ledger.set_aside.push((node, pool, left)),
            Effect::Departed(departure) => ledger.note_departure(departure),
            Effect::Unguarded(pool) => ledger.hold_unguarding(&pool),
            Effect::Recorded if spec["external"] == true => {}
            Effect::Recorded => {
                ledger.hold_name(name(object));
                let by = (text(&spec["createdBy"]).into(), text(&spec["pool"]).into());
                let left = *ledger.allowance.entry(by).and_modify(|left| *left -= 1).or_insert(-1);
                ledger.must(left >= 0, 1, || format!("{} is more than was approved", name(object)));
            }
            Effect::Asked => {
                let rollout = &spec["rollout"];
                let slack = rollout["maxUnavailable"].as_i64().unwrap_or(0);
                let slack = slack.max((rollout["maxSurge"] == 0).into());
                let size = spec["size"].as_i64().filter(|_| spec["lifecycle"].is_null());
                ledger.lower_floor(name(object), size.unwrap_or(0) - slack);
            }
        }
    }

    pub fn search(&self, place: &str, contents: &str) {
        let mut ledger = self.ledger();
        let found = ledger.secrets.iter().find(|secret| contents.contains(*secret)).cloned();
        ledger.must(found.is_none(), 10, || format!("{place} has the secret {found:?}"));
    }

    fn judge_token(&self, actor: Actor, token: &Value) {
        let mut ledger = self.ledger();
        ledger.hold_write(actor, "a join token's making or revocation".into(), "");
        if let Some(secret) = token["token-secret"].as_str() {
            ledger.secrets.push(secret.into());
            ledger.count("join tokens searched for");
            let end = text(&token["expiration"]).parse::<jiff::Timestamp>();
            let is_short = end.is_ok_and(|end| end < jiff::Timestamp::now() + LONGEST_TOKEN_LIFE);
            ledger.must(is_short, 10, || "a join token lives for over an hour".into());
        }
    }

    /// Nodes that others have killed, drained or named for removal are not held against poolkeeper.
    async fn judge_choice(&self, path: &str, patch: &Value) -> Option<Effect> {
        let is_aside = |machine: &Value| {
            ["Outgoing", "Standby", "Surplus"].contains(&text(&machine["spec"]["state"]))
        };
        if !is_aside(patch) {
            return None;
        }
        let (taken, all) = (path.rsplit('/').next()?, self.truth.list(MACHINES).await);
        let node = self.truth.get(&format!("{NODES}/{taken}")).await;
        let own = all.iter().find(|machine| name(machine) == taken)?;
        let is_working = own["spec"]["state"] == "Active"
            && own["status"]["provenAt"].is_string()
            && own["status"]["needsProof"] != true
            && is_ready(&node)
            && node["spec"]["unschedulable"] != true;
        let pool = &own["spec"]["pool"];
        let others =
            all.iter().filter(|machine| machine["spec"]["pool"] == *pool && name(machine) != taken);
        let left = others
            .filter(|machine| !is_aside(machine) && machine["status"]["provenAt"].is_string());
        is_working.then(|| Effect::SetAside(taken.into(), text(pool).into(), left.count() as i64))
    }

    async fn judge_node_edit(&self, actor: Actor, path: &str, patch: &Value) -> Option<Effect> {
        let (node, taints) = (path.rsplit('/').next()?, &patch["spec"]["taints"]);
        self.ledger().looked.remove(&(actor, node.into()));
        // A taint that only prefers holds nothing without a cordon.
        let is_weak = |taint: &Value| is_unproven(taint) && taint["effect"] == "PreferNoSchedule";
        let is_held = patch["spec"]["unschedulable"] == true || !items(taints).iter().any(is_weak);
        if taints.is_null() || (is_unproven(taints) && is_held) {
            return None;
        }
        let live =
            Some(self.truth.get(path).await).filter(|node| is_unproven(&node["spec"]["taints"]))?;
        let mut ledger = self.ledger();
        ledger.count("proofs judged");
        let is_proven = ledger.probed.contains(text(&live["metadata"]["uid"]));
        (!is_proven)
            .then(|| Effect::Breach(format!("promise 8: {node} was opened and has run no pod")))
    }

    /// A request to the provider or the joiner.
    pub async fn judge_order(&self, actor: Actor, request: &Value) {
        let Some((verb, order)) = request.as_object().and_then(|fields| fields.iter().next())
        else {
            return;
        };
        let id = text(if verb == "Leave" { &order["target"]["Ours"]["id"] } else { &order["id"] });
        if ["List", "Inspect"].contains(&verb.as_str()) {
            return;
        }
        self.ledger().hold_write(actor, format!("{verb} {id}{}", text(&order["name"])), "");
        match verb.as_str() {
            "Create" => {
                let mut ledger = self.ledger();
                ledger.count("creates judged");
                let is_recorded = ledger.recorded.contains(text(&order["mark"]["machine"]));
                ledger.must(is_recorded, 2, || format!("{} has no record", order["name"]));
            }
            "Join" if !order["join_token"].is_null() => {
                let is_closed = is_unproven(&order["node"]["taints"]);
                self.ledger().must(is_closed, 8, || format!("{id} joins with no start-up taint"));
            }
            "Leave" | "Destroy" if !id.is_empty() => self.judge_removal(actor, verb, id).await,
            "Reboot" | "Upgrade" => self.judge_restart(verb, &order["machine_id"]).await,
            _ => {}
        }
    }

    async fn judge_restart(&self, verb: &str, machine_id: &Value) {
        let nodes = self.truth.list(NODES).await;
        let is_it = |node: &&Value| node["status"]["nodeInfo"]["machineID"] == *machine_id;
        let Some(node) = nodes.iter().find(is_it) else { return };
        let (called, uid) =
            (name(node), text(&node["metadata"]["labels"]["poolkeeper.dev/machine"]));
        let pods = format!("{WORKLOAD_PODS}?fieldSelector=spec.nodeName%3D{called}");
        let pods = self.truth.list(&pods).await;
        let mut ledger = self.ledger();
        ledger.restarts += 1;
        ledger.count(if verb == "Reboot" { "reboots judged" } else { "changes of kubelet judged" });
        let is_approved = ledger.maintained.contains(uid);
        ledger.must(is_approved, 1, || format!("nobody approved: {verb} {called}"));
        let is_drained = is_drained(node, &pods) || ledger.uncordoned.contains_key(called);
        ledger.must(is_drained, 4, || format!("it is not drained: {verb} {called}"));
    }

    async fn judge_removal(&self, actor: Actor, verb: &str, id: &str) {
        let server = self.truth.server(id).await;
        let (called, uid) = (text(&server["name"]), text(&server["mark"]["machine"]));
        let (record, node, pods) = (
            format!("{MACHINES}/{called}"),
            format!("{NODES}/{called}"),
            format!("{WORKLOAD_PODS}?fieldSelector=spec.nodeName%3D{called}"),
        );
        let (record, node, pods) =
            tokio::join!(self.truth.get(&record), self.truth.get(&node), self.truth.list(&pods));
        if verb == "Destroy" && self.ledger().recorded.contains(uid) {
            self.judge_data(&server).await;
        }
        // It is gone, or a stranger's, which the provider itself refuses to destroy.
        let is_gone = self.truth.server(id).await.is_null();
        let mut ledger = self.ledger();
        if is_gone || !ledger.recorded.contains(uid) && !called.starts_with(crate::stage::CORE) {
            return;
        }
        ledger.count(if verb == "Destroy" { "destroys judged" } else { "resets judged" });
        let what = format!("{verb} {called} ({id})");
        let is_approved = ledger.doomed.contains(uid) || ledger.doomed.contains(id);
        ledger.must(is_approved, 1, || format!("nobody approved: {what}"));
        let recorded_id = text(&record["status"]["providerID"]);
        if record["spec"]["uid"] == uid && recorded_id != id {
            return ledger.count("duplicates discarded");
        }
        let is_meant = ["Surplus", "Removed"].contains(&text(&record["spec"]["state"]));
        // Someone may delete the record while the request is on its way.
        ledger.must(is_meant || record["spec"]["uid"] != uid, 3, || {
            format!("no recorded intent: {what}")
        });
        let labels = &node["metadata"]["labels"];
        if labels["poolkeeper.dev/machine"] != uid {
            return;
        }
        let holds_quorum = labels["node-role.kubernetes.io/control-plane"].is_string();
        ledger.must(!holds_quorum, 6, || format!("it is the only control-plane host: {what}"));

        let Some(looked) = ledger.looked.remove(&(actor, called.into())) else {
            return ledger.must(false, 4, || format!("its Node was not read again: {what}"));
        };
        let was_too_late =
            ledger.uncordoned.get(called).is_some_and(|at| at.is_none_or(|at| at > looked));
        let is_drained = is_drained(&node, &pods) || was_too_late;
        ledger.must(is_drained, 4, || format!("it is not drained: {what}"));
    }
}

fn is_drained(node: &Value, pods: &[Value]) -> bool {
    node["spec"]["unschedulable"] == true
        && pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string())
}
