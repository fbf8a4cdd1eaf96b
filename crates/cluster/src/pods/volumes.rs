//! A pod's volumes, and which of them hold something that its node would take along.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Metadata, Pod, host_paths};
use crate::operators;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Volume {
    name: String,
    empty_dir: Option<EmptyDir>,
    host_path: Option<HostPath>,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<Claim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct HostPath {
    pub path: String,
    r#type: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Mount {
    name: String,
    read_only: bool,
    sub_path: String,
}

impl Volume {
    pub fn claim_name(&self) -> Option<&str> {
        Some(&self.persistent_volume_claim.as_ref()?.claim_name)
    }
}

impl Pod {
    /// Those that are on disk, and that neither its owner nor its project calls disposable.
    pub fn empty_dirs(&self) -> Vec<&str> {
        let is_on_disk =
            |volume: &&Volume| volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.is_empty());
        let is_all_disposable = self.metadata.annotations.safe_to_evict.as_deref() == Some("true");
        let names = self.spec.volumes.iter().filter(is_on_disk).map(|volume| volume.name.as_str());
        let is_disposable = |name: &str| {
            is_all_disposable
                || self.disowns(name)
                || operators::is_scratch(&self.metadata.labels, name)
        };
        names.filter(|name| !is_disposable(name)).collect()
    }

    fn disowns(&self, volume: &str) -> bool {
        let listed = self.metadata.annotations.safe_volumes.as_deref().unwrap_or_default();
        listed.split(',').any(|name| name.trim() == volume)
    }

    pub fn has_host_path(&self) -> bool {
        self.spec.volumes.iter().any(|volume| volume.host_path.is_some())
    }

    pub fn host_paths(&self) -> impl Iterator<Item = String> {
        let folders = self.spec.volumes.iter().filter_map(|volume| volume.host_path.as_ref());
        folders.map(|folder| host_paths::cleaned(&folder.path))
    }

    pub fn may_store(&self) -> bool {
        self.has_host_path() || self.claims().next().is_some()
    }

    /// The paths on its host to which it may write data.
    pub fn data_paths(&self) -> impl Iterator<Item = String> {
        // Wherever etcd keeps its data, the quorum guards answer for it.
        let is_control_plane = self.is_mirror()
            && self.metadata.labels.get("tier").is_some_and(|tier| tier == "control-plane");
        let volumes = self.spec.volumes.iter().filter(move |_| !is_control_plane);
        let folders = volumes.filter_map(|volume| Some((&volume.name, volume.host_path.as_ref()?)));
        let folders = folders.filter(|(name, folder)| {
            !matches!(folder.r#type.as_str(), "Socket" | "CharDevice" | "BlockDevice")
                && !self.disowns(name)
        });
        let written = folders.flat_map(|(name, folder)| {
            let mounts: Vec<&Mount> =
                self.spec.mounts().filter(|mount| mount.name == *name).collect();
            let writable = mounts.iter().filter(|mount| !mount.read_only);
            // Only a read-only mount shows that nothing is written.
            let unmounted = mounts.is_empty().then_some("");
            let below = writable.map(|mount| mount.sub_path.as_str()).chain(unmounted);
            below
                .map(|below| host_paths::cleaned(&format!("{}/{below}", folder.path)))
                .collect::<Vec<_>>()
        });
        written.filter(|path| host_paths::holds_data(path))
    }

    /// Its PersistentVolumeClaims, as namespace/name.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        let Metadata { name, namespace, .. } = &self.metadata;
        self.spec.volumes.iter().filter_map(move |volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(format!("{namespace}/{}", claim.claim_name)),
            None => volume.ephemeral.map(|_| format!("{namespace}/{name}-{}", volume.name)),
        })
    }

    /// Those of its claims that outlive it.
    pub fn lasting_claims(&self) -> impl Iterator<Item = String> {
        let claims = self.spec.shared_claims().into_iter();
        claims.map(|claim| format!("{}/{claim}", self.metadata.namespace))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const NOTE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

    #[test]
    fn an_empty_dir_in_memory_or_marked_by_its_owner_is_no_loss() {
        let lost = |annotations: Value| {
            let volumes = json!([
                {"name": "socket", "emptyDir": {"medium": "Memory"}},
                {"name": "cache", "emptyDir": {}},
                {"name": "work", "emptyDir": {"sizeLimit": "1Gi"}},
            ]);
            let pod =
                json!({"metadata": {"annotations": annotations}, "spec": {"volumes": volumes}});
            from_value::<Pod>(pod).unwrap().empty_dirs().join(" ")
        };
        assert_eq!(lost(json!({})), "cache work");
        assert_eq!(lost(json!({NOTE: "false"})), "cache work");
        assert_eq!(lost(json!({NOTE: "true"})), "");
        assert_eq!(lost(json!({format!("{NOTE}-local-volumes"): "other, cache"})), "work");
    }

    #[test]
    fn a_host_path_holds_data_where_any_container_may_write_to_it() {
        let written = |host_path: Value, mounts: Value| {
            let spec = json!({
                "volumes": [{"name": "v", "hostPath": host_path}],
                "containers": [{"volumeMounts": [mounts[0]]}],
                "initContainers": [{"volumeMounts": [mounts[1]]}],
            });
            Vec::from_iter(from_value::<Pod>(json!({"spec": spec})).unwrap().data_paths()).join(" ")
        };
        let (reads, writes) = (json!({"name": "v", "readOnly": true}), json!({"name": "v"}));
        let (data, other) = (|| json!({"path": "/srv/db/"}), json!({"name": "other"}));
        assert_eq!(written(data(), json!([reads, writes])), "/srv/db");
        assert_eq!(written(data(), json!([reads, other])), "");
        assert_eq!(written(data(), json!([other, other])), "/srv/db");
        assert_eq!(
            written(json!({"path": "/srv/ctl", "type": "Socket"}), json!([writes, other])),
            ""
        );
        let below = json!({"name": "v", "subPath": "lib/mysql"});
        assert_eq!(written(json!({"path": "/var"}), json!([below, writes])), "/var/lib/mysql");
    }
}
