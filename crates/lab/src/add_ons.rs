//! What makes a lab's cluster like a real one: a network add-on, DNS and a device plugin.

use anyhow::Result;
use serde_json::json;

use crate::Lab;
use crate::step::{output, write};

const MANIFESTS: &str = include_str!("../assets/add-ons/add-ons.yaml");

/// kubeadm's, less the options that the lab's old CoreDNS does not know.
const COREFILE: &str = ".:53 {
    errors
    health
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
    }
    prometheus :9153
    forward . /etc/resolv.conf
    cache 30
    loop
    reload
    loadbalance
}
";

/// Until this, no node is Ready and CoreDNS is Pending.
pub fn install(lab: &Lab) -> Result<()> {
    let patch = |kind: &str, patch: serde_json::Value| {
        let words = ["patch", "--namespace=kube-system", kind, "coredns", "--patch"];
        output(lab.kubectl().args(words).arg(patch.to_string()))
    };
    patch("configmap", json!({"data": {"Corefile": COREFILE}}))?;
    // Every lab would otherwise wait ten seconds more.
    let container = json!({"name": "coredns", "readinessProbe": {"periodSeconds": 2}});
    let spec = json!({"replicas": 2, "template": {"spec": {"containers": [container]}}});
    patch("deployment", json!({"spec": spec}))?;

    let file = lab.folder.state().join("add-ons.yaml");
    write(&file, MANIFESTS)?;
    // kubectl would split a path at its commas.
    output(lab.kubectl().args(["create", "--filename=-"]).stdin(std::fs::File::open(file)?))
        .map(drop)
}

/// How many pods they come to in a cluster of this many nodes, none with a GPU.
pub fn pods(nodes: usize) -> usize {
    nodes + 2
}
