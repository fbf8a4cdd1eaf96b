//! Reads what `survey.sh` tells.

use base64::prelude::{BASE64_STANDARD, Engine};
use poolkeeper_exec::Output;
use poolkeeper_model::{Installed, Missing, MissingCause, Version};
use serde_json::Value;

use super::carry::{image_of, uncarried};
use crate::kubeadm::peer::{Manifests, words};

/// `configuration` is the cluster's.
pub(crate) fn read(output: &Output, configuration: &Value) -> Installed {
    let manifests = Manifests::told(output);
    let of_pods = manifests.components().map(|(name, pod, _)| (name, words(pod).collect()));
    let arguments = of_pods.chain([("kubelet", output.told("kubelet-word").collect::<Vec<_>>())]);
    let owned = |words: Vec<&str>| words.into_iter().map(str::to_owned).collect();
    let kubelet = BASE64_STANDARD.decode(output.fact("kubelet-configuration").unwrap_or_default());
    let tag = |tag: &str| Version::reported(tag);
    Installed {
        arguments: arguments.map(|(name, words)| (name.to_owned(), owned(words))).collect(),
        kubelet_configuration: serde_saphyr::from_slice(&kubelet.unwrap_or_default())
            .unwrap_or_default(),
        has_cgroup_v1: output.fact("cgroup-v1").is_some(),
        containerd: output.fact("containerd").and_then(tag),
        etcd: manifests
            .actual
            .get("etcd.yaml")
            .map(|pod| image_of(pod).1)
            .or(output.fact("etcd"))
            .and_then(tag),
        pinned_etcd: configuration["etcd"]["local"]["imageTag"].as_str().and_then(tag),
        etcd_bytes: output.fact("etcd-bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
        disks: crate::host::disks(output),
        deprecated_requests: output
            .fact("metrics")
            .map(|_| owned(output.told("deprecated").collect())),
        edits: manifests.differences(),
        uncarried: manifests.unreadable().into_iter().chain(uncarried(&manifests)).collect(),
        missing: output.told("missing").filter_map(missing).collect(),
        ..Installed::default()
    }
}

fn missing(line: &str) -> Option<Missing> {
    let mut parts = line.splitn(4, ' ');
    let (cause, version, what) = (parts.next()?, parts.next()?.parse().ok()?, parts.next()?.into());
    let detail = parts.next().unwrap_or_default().to_owned();
    let cause = match cause {
        "no-release" => MissingCause::NoRelease,
        "unchecked" => MissingCause::Unchecked(detail),
        _ => MissingCause::Unavailable(detail),
    };
    Some(Missing { version, what, cause })
}
