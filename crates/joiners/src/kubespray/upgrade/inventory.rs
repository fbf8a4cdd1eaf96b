//! `kube_version` in the inventory, which must follow an upgrade or the next playbook would undo it.

use poolkeeper_ansible::kubespray::{CLUSTER, Cluster};
use poolkeeper_ansible::{Editor, Owner, Vars};
use poolkeeper_model::{Context, Failure, UpgradeRequest, Version};
use serde_json::Value;

use super::target;
use crate::kubespray::plays::{Surroundings, written};
use crate::kubespray::{KubesprayJoiner, refusal};

const NAME: &str = "kube_version";

/// Each group or host whose `kube_version` is to change, with the new one. What the control plane
/// reads changes only with the control plane.
pub(super) fn new_versions(
    around: &Surroundings,
    requests: &[UpgradeRequest],
    kubespray: Option<Version>,
) -> Result<Vec<(Owner, String)>, Failure> {
    let mut defined = around.cluster.0.definitions();
    defined.retain(|definition| definition.name == NAME);
    let of_control_plane = around.owners(&around.first_control_plane()?.name);
    let mut changes: Vec<(Owner, String)> = Vec::new();
    for request in requests {
        let Some(&last) = request.control_plane.last().or(request.kubelet.last()) else { continue };
        let Ok(host) = target(around, request) else { continue };
        let (version, mut owners) = (written(last, kubespray), around.owners(&host.name));
        owners
            .retain(|owner| !request.control_plane.is_empty() || !of_control_plane.contains(owner));
        let read = Vec::from_iter(defined.iter().filter(|own| owners.contains(&own.owner)));
        let mut stale = Vec::from_iter(
            read.iter().filter(|own| own.value != *version).map(|own| own.owner.clone()),
        );
        // Without one, Kubespray takes the newest release that it knows.
        if read.is_empty() && !request.control_plane.is_empty() {
            stale.push(Owner::Group(around.cluster.own_name(CLUSTER).into()));
        }
        for owner in stale {
            if changes.iter().all(|(known, _)| *known != owner) {
                changes.push((owner, version.clone()));
            }
        }
    }
    Ok(changes)
}

pub(super) fn set_versions(
    editor: &mut Editor,
    changes: &[(Owner, String)],
) -> Result<(), Failure> {
    let set = |(owner, version): &(Owner, String)| {
        let value = Value::from(version.as_str());
        match owner {
            Owner::Group(group) => editor.set_group_var(group, NAME, Some(&value)),
            Owner::Host(host) => {
                editor.set_host_vars(host, &Vars::from_iter([(NAME.into(), value)]))
            }
        }
    };
    changes.iter().try_for_each(set).map_err(refusal)
}

impl KubesprayJoiner {
    pub(super) async fn save_versions(
        &self,
        context: &Context,
        requests: &[UpgradeRequest],
    ) -> Result<(), Failure> {
        let (copy, cluster) = (self.store.newest().await?, &context.cluster);
        let kubespray = self.runner.inspect(&cluster.uid, &[]).await?.version;
        let mut editor = copy.edit()?;
        let around = Surroundings::new(&self.config, context, Cluster(editor.inventory()))?;
        let changes = new_versions(&around, requests, kubespray)?;
        let Some((_, version)) = changes.first() else { return Ok(()) };
        set_versions(&mut editor, &changes)?;
        let title = format!("Upgrade {} to {version}", cluster.name);
        self.store.save(&copy, editor, &title, Some(&format!("{changes:?}"))).await
    }
}
