//! The objects that Longhorn makes, with the fields that matter to a drain.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::API;
use super::volumes::{Replica, Volume};
use crate::support::objects::{definition, list_of, name, owner_reference, text};

const NAMESPACE: &str = "longhorn-system";
const DRIVER: &str = "driver.longhorn.io";

/// Not Longhorn's: it tells the admission policy what the real webhook looks up.
pub const REPLICA_COUNT: &str = "stand-in.test/replicas";

pub fn definitions() -> String {
    let kinds = ["Node", "Volume", "Replica", "InstanceManager", "Setting"];
    list_of(&kinds.map(|kind| definition("longhorn.io/v1beta2", kind)))
}

/// The policy refuses what Longhorn's webhook for nodes does.
pub fn installation() -> String {
    let may_change = "object == null || !(object.spec.?evictionRequested.orValue(false) \
        && object.spec.?allowScheduling.orValue(false))";
    let may_go = format!(
        "object != null || (!oldObject.spec.?allowScheduling.orValue(false) \
         && oldObject.metadata.annotations['{REPLICA_COUNT}'] == '0' \
         && oldObject.status.conditions.exists(c, c.reason == 'KubernetesNodeGone'))"
    );
    let rule = json!({
        "apiGroups": ["longhorn.io"],
        "apiVersions": ["v1beta2"],
        "resources": ["nodes"],
        "operations": ["UPDATE", "DELETE"],
    });
    let global = |version: &str, kind: &str, name: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [
            {"expression": may_change, "message": "a node cannot both evict and take replicas"},
            {"expression": may_go, "message": "the node is not gone, closed and empty"},
        ],
    });
    let binding = json!({"policyName": "longhorn", "validationActions": ["Deny"]});
    let admission = "admissionregistration.k8s.io/v1";
    list_of(&[
        global("v1", "Namespace", NAMESPACE, json!({})),
        // Nothing in the sandbox would answer a VolumeAttachment.
        global("storage.k8s.io/v1", "CSIDriver", DRIVER, json!({"attachRequired": false})),
        global(admission, "ValidatingAdmissionPolicy", "longhorn", policy),
        global(admission, "ValidatingAdmissionPolicyBinding", "longhorn", binding),
    ])
}

pub fn object(kind: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    json!({"apiVersion": "longhorn.io/v1beta2", "kind": kind, "metadata": metadata})
}

/// Each with its path.
pub fn settings() -> Vec<(String, Value)> {
    let defaults = [
        ("node-drain-policy", "block-if-contains-last-replica"),
        ("replica-soft-anti-affinity", "false"),
        ("disable-scheduling-on-cordoned-node", "true"),
    ];
    let setting = |(name, value): (&str, &str)| {
        let mut setting = object("Setting", name);
        setting["value"] = value.into();
        (format!("{API}/settings/{name}"), setting)
    };
    defaults.map(setting).into()
}

pub fn node(name: &str) -> Value {
    let disk =
        json!({"path": "/var/lib/longhorn/", "diskType": "filesystem", "allowScheduling": true});
    let mut node = object("Node", name);
    node["spec"] = json!({
        "name": name,
        "allowScheduling": true,
        "evictionRequested": false,
        "disks": {"default-disk": disk},
    });
    node
}

/// A real one ends in a hash, which does not give the node away either.
pub fn manager_name(node: &str) -> String {
    format!("instance-manager-{}", hex::encode(node))
}

fn manager_labels(node: &str) -> Value {
    json!({
        "longhorn.io/component": "instance-manager",
        "longhorn.io/data-engine": "v1",
        "longhorn.io/instance-manager-image": "imi-0123abcd",
        "longhorn.io/instance-manager-type": "aio",
        "longhorn.io/managed-by": "longhorn-manager",
        "longhorn.io/node": node,
    })
}

pub fn manager(record: &Value) -> Value {
    let node = name(record);
    let mut manager = object("InstanceManager", &manager_name(node));
    manager["metadata"]["labels"] = manager_labels(node);
    manager["metadata"]["ownerReferences"] = json!([owner_reference(record)]);
    manager["spec"] = json!({"nodeID": node, "type": "aio", "dataEngine": "v1", "image": "im"});
    manager
}

pub fn manager_pod(manager: &Value) -> Value {
    let node = text(&manager["spec"]["nodeID"]);
    let folders = [
        ("host", "/"),
        ("engine-binaries", "/var/lib/longhorn/engine-binaries/"),
        ("metadata", "/var/lib/longhorn/metadata/"),
        ("unix-domain-socket", "/var/lib/longhorn/unix-domain-socket/"),
        ("log", "/var/lib/longhorn/logs/"),
    ];
    let volumes = folders.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}}));
    let mounts = folders.map(|(name, _)| json!({"name": name, "mountPath": format!("/{name}")}));
    json!({
        "metadata": {
            "name": name(manager),
            "labels": manager_labels(node),
            "ownerReferences": [owner_reference(manager)],
        },
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "containers": [{"name": "instance-manager", "image": "im", "volumeMounts": mounts}],
            "volumes": volumes,
        },
    })
}

/// It has neither labels nor an owner.
pub fn budget(node: &str) -> Value {
    json!({
        "metadata": {"name": manager_name(node)},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": manager_labels(node)}},
    })
}

/// Its replicas, itself, its PersistentVolume and its claim, each with its path.
pub fn of_volume(volume: &Volume) -> Vec<(String, Value)> {
    let (name, node) = (&volume.name, volume.attached_to.as_deref().unwrap_or_default());
    let mut own = object("Volume", name);
    own["spec"] = json!({
        "numberOfReplicas": volume.wanted,
        "nodeID": node,
        "size": "1073741824",
        "dataEngine": "v1",
        "dataLocality": "disabled",
        "replicaSoftAntiAffinity": "ignored",
        "staleReplicaTimeout": 30,
    });
    own["status"] = json!({
        "state": if node.is_empty() { "detached" } else { "attached" },
        "robustness": volume.robustness,
        "currentNodeID": node,
        "kubernetesStatus": {"namespace": "default", "pvName": name, "pvcName": name},
    });
    let persistent = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": DRIVER, "volumeHandle": name},
        },
    });
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
            "volumeName": name,
        },
    });
    let replicas = volume.replicas.iter();
    let replicas = replicas.map(|r| (format!("{API}/replicas/{}", r.name), replica(r, volume)));
    let rest = [
        (format!("{API}/volumes/{name}"), own),
        (format!("/api/v1/persistentvolumes/{name}"), persistent),
        (format!("/api/v1/namespaces/default/persistentvolumeclaims/{name}"), claim),
    ];
    replicas.chain(rest).collect()
}

fn replica(replica: &Replica, volume: &Volume) -> Value {
    let time = |at: Option<Timestamp>| at.map(|at| format!("{at:.0}")).unwrap_or_default();
    let runs = volume.attached_to.is_some() && replica.failed_at.is_none();
    let state = if runs { "running" } else { "stopped" };
    let mut own = object("Replica", &replica.name);
    own["metadata"]["labels"] =
        json!({"longhornvolume": volume.name, "longhornnode": replica.node});
    own["spec"] = json!({
        "volumeName": volume.name,
        "nodeID": replica.node,
        "diskID": replica.machine,
        "active": true,
        "desireState": state,
        "evictionRequested": replica.is_evicting,
        "healthyAt": time(replica.healthy_at),
        "lastHealthyAt": time(replica.last_healthy_at),
        "failedAt": time(replica.failed_at),
    });
    own["status"] = json!({"currentState": state});
    own
}
