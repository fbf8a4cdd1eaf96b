//! Longhorn's node and instance-manager controllers.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::volumes::Volume;
use super::{API, manifests};
use crate::support::objects::{is_ready, items, name, text};
use crate::support::stand_in::{Api, NODES};

const PODS: &str = "/api/v1/namespaces/longhorn-system/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/longhorn-system/poddisruptionbudgets";

pub type Members = BTreeMap<String, Member>;

/// The cluster at the start of a pass.
pub struct Seen {
    nodes: Vec<Value>,
    records: Vec<Value>,
    managers: Vec<Value>,
    pods: Vec<Value>,
    budgets: Vec<Value>,
    pub machines: Vec<Value>,
}

/// A node that Longhorn has a record of. An object that does not exist is null.
pub struct Member {
    pub name: String,
    /// The ID of the machine whose disk Longhorn first found under this name.
    pub machine: String,
    /// That machine is running.
    has_disk: bool,
    node: Value,
    record: Value,
    manager: Value,
    pod: Value,
    has_budget: bool,
}

fn named(objects: &[Value], wanted: &str) -> Value {
    objects.iter().find(|object| name(object) == wanted).cloned().unwrap_or_default()
}

impl Seen {
    pub fn through(api: &Api) -> Result<Self> {
        Ok(Self {
            nodes: api.list(NODES)?,
            records: api.list(&format!("{API}/nodes"))?,
            managers: api.list(&format!("{API}/instancemanagers"))?,
            pods: api
                .list(&format!("{PODS}?labelSelector=longhorn.io/component%3Dinstance-manager"))?,
            budgets: api.list(BUDGETS)?,
            // Last, so that no rebuild ends from a machine that went during the other listings.
            machines: api.machines()?,
        })
    }

    pub fn members(&self, before: &Members) -> Members {
        let member = |record: &Value| {
            let node = name(record);
            let entry = self.machines.iter().find(|machine| machine["name"] == node);
            let id = entry.map_or("", |machine| text(&machine["id"]));
            let known = before.get(node);
            let known = known.filter(|m| m.record["metadata"]["uid"] == record["metadata"]["uid"]);
            let machine = known.map_or(id, |member| &member.machine);
            let manager = manifests::manager_name(node);
            let member = Member {
                name: node.into(),
                machine: machine.into(),
                has_disk: machine == id && entry.is_some_and(|entry| entry["powered"] == true),
                node: named(&self.nodes, node),
                record: record.clone(),
                manager: named(&self.managers, &manager),
                pod: named(&self.pods, &manager),
                has_budget: named(&self.budgets, &manager).is_object(),
            };
            (node.to_owned(), member)
        };
        self.records.iter().map(member).collect()
    }

    /// A node gets its record from Longhorn's DaemonSet, which does not run on an unproven one.
    pub fn admit(&self, api: &Api, pools: &[String]) -> Result<()> {
        for node in &self.nodes {
            let pool = text(&node["metadata"]["labels"]["poolkeeper.dev/pool"]);
            let is_open = is_ready(node) && !node["spec"].to_string().contains("/unproven");
            let is_new = named(&self.records, name(node)).is_null();
            if is_open && is_new && pools.iter().any(|chosen| chosen == pool) {
                api.create(&format!("{API}/nodes"), &manifests::node(name(node)))?;
            }
        }
        Ok(())
    }

    pub fn drop_stray_budgets(&self, api: &Api) -> Result<()> {
        for budget in &self.budgets {
            let component = &budget["spec"]["selector"]["matchLabels"]["longhorn.io/component"];
            if component == "instance-manager" && named(&self.managers, name(budget)).is_null() {
                api.delete(&format!("{BUDGETS}/{}", name(budget)))?;
            }
        }
        Ok(())
    }
}

impl Member {
    fn is_cordoned(&self) -> bool {
        self.node["spec"]["unschedulable"] == true
    }

    fn is_up(&self) -> bool {
        is_ready(&self.node)
    }

    fn has_manager(&self) -> bool {
        self.is_up() && is_ready(&self.pod) && self.pod["metadata"]["deletionTimestamp"].is_null()
    }

    /// Whether engines and replicas can run here.
    pub fn serves(&self) -> bool {
        self.has_manager() && self.has_disk
    }

    pub fn is_guarded(&self) -> bool {
        self.serves() && self.has_budget && !self.is_cordoned()
    }

    pub fn takes_replicas(&self) -> bool {
        self.serves() && !self.is_cordoned() && self.record["spec"]["allowScheduling"] == true
    }

    /// The request counts for nothing on a node that is down or deleted.
    pub fn is_evicting(&self) -> bool {
        self.is_up() && self.record["spec"]["evictionRequested"] == true
    }

    pub fn reconcile(
        &self,
        api: &Api,
        members: &Members,
        volumes: &BTreeMap<String, Volume>,
    ) -> Result<()> {
        self.report(api, volumes)?;
        let mut replicas = volumes.values().flat_map(|volume| &volume.replicas);
        // It tries whenever the Node is gone, and these are the times when its webhook agrees.
        if self.node.is_null()
            && self.record["spec"]["allowScheduling"] != true
            && replicas.all(|replica| replica.node != self.name)
        {
            return api.delete(&format!("{API}/nodes/{}", self.name));
        }
        let manager = manifests::manager_name(&self.name);
        let path = format!("{API}/instancemanagers/{manager}");
        if self.manager.is_null() {
            return api.apply(&path, &manifests::manager(&self.record)).map(drop);
        }
        let state = match (self.is_up(), self.has_manager()) {
            (false, _) => "unknown",
            (true, false) => "error",
            (true, true) => "running",
        };
        if self.manager["status"]["currentState"] != state {
            api.patch(&format!("{path}/status"), &json!({"status": {"currentState": state}}))?;
        }
        if self.pod.is_null() && self.is_up() && !self.is_cordoned() {
            api.create(PODS, &manifests::manager_pod(&self.manager))?;
        }
        // The budget of a manager that does not run is left as it is, on a dead node too.
        if !self.has_manager() {
            return Ok(());
        }
        if !self.is_cordoned() && !self.has_budget {
            api.create(BUDGETS, &manifests::budget(&self.name))?;
        } else if self.is_cordoned() && self.has_budget && self.can_be_spared(members, volumes) {
            api.delete(&format!("{BUDGETS}/{manager}"))?;
        }
        Ok(())
    }

    /// The policy `block-if-contains-last-replica`.
    fn can_be_spared(&self, members: &Members, volumes: &BTreeMap<String, Volume>) -> bool {
        volumes.values().all(|volume| {
            let mut replicas = volume.replicas.iter();
            let has_guarded_copy = replicas.clone().any(|replica| {
                replica.is_good() && members.get(&replica.node).is_some_and(Member::is_guarded)
            });
            let is_here = replicas.any(|r| r.node == self.name && !r.is_rebuilding());
            volume.attached_to.as_ref() != Some(&self.name) && (has_guarded_copy || !is_here)
        })
    }

    fn report(&self, api: &Api, volumes: &BTreeMap<String, Volume>) -> Result<()> {
        let path = format!("{API}/nodes/{}", self.name);
        let replicas = volumes.values().flat_map(|volume| &volume.replicas);
        let here: Vec<_> = replicas.filter(|r| r.node == self.name).map(|r| &r.name).collect();
        let count = here.len().to_string();
        if self.record["metadata"]["annotations"][manifests::REPLICA_COUNT] != count {
            let patch = json!({"metadata": {"annotations": {manifests::REPLICA_COUNT: count}}});
            api.patch(&path, &patch)?;
        }

        let trouble = match (self.node.is_null(), self.is_up()) {
            (true, _) => "KubernetesNodeGone",
            (false, false) => "KubernetesNodeNotReady",
            (false, true) => "",
        };
        let cordon = if self.is_cordoned() { "KubernetesNodeCordoned" } else { "" };
        let conditions = [condition("Ready", trouble), condition("Schedulable", cordon)];
        let old = &self.record["status"];
        let mut status = json!({"conditions": conditions, "diskStatus": old["diskStatus"]});
        // Only the node itself reports on its disks, so a dead node's report goes stale.
        if self.is_up() {
            let fault = if self.has_disk { "" } else { "DiskFilesystemChanged" };
            let scheduled: BTreeMap<_, _> = here.iter().map(|name| (name, 1 << 30)).collect();
            status["diskStatus"] = json!({"default-disk": {
                "conditions": [condition("Ready", fault), condition("Schedulable", fault)],
                "diskUUID": self.machine,
                "scheduledReplica": scheduled,
                "storageAvailable": 100_u64 << 30,
                "storageMaximum": 100_u64 << 30,
            }});
        }
        if items(&old["conditions"]) != conditions || old["diskStatus"] != status["diskStatus"] {
            let mut record = manifests::object("Node", &self.name);
            record["status"] = status;
            api.apply(&format!("{path}/status"), &record)?;
        }
        Ok(())
    }
}

/// True unless there is a reason.
fn condition(kind: &str, reason: &str) -> Value {
    let status = if reason.is_empty() { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": reason})
}
