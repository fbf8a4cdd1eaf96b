//! What would stop Kubespray's upgrade of a host, and what a plan says of it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use itertools::Itertools;
use poolkeeper_ansible::Owner;
use poolkeeper_ansible::kubespray::{Cluster, literal};
use poolkeeper_exec::Output;
use poolkeeper_model::{
    Context, Failure, Installed, Missing, MissingCause, UpgradeRequest, Version,
};
use serde_json::{Value, json};

use super::inventory::{new_versions, set_versions};
use super::parts::UPGRADE_CLUSTER;
use super::{at_target, script, target};
use crate::host::upgrade::run_on;
use crate::kubeadm::peer::{Manifests, STOCK, pods_told};
use crate::kubeadm::upgrade::survey;
use crate::kubespray::plays::{FACTS, Surroundings};
use crate::kubespray::{Changes, KubesprayJoiner};

/// Kubespray 2.N brings Kubernetes 1.(N + 4), and still has the two minor versions before it.
const MINORS_AHEAD: u32 = 4;
/// From this version on, Kubespray's own choice is etcd 3.6.
const NEXT_ETCD: Version = Version::new(1, 35, 0);

/// The checkout's newest release of that minor version.
pub(super) fn newest_like(wanted: Version, known: &BTreeSet<Version>) -> Option<Version> {
    known.iter().rfind(|release| release.minor == wanted.minor).copied()
}

/// How to come by a checkout that has this release.
pub(super) fn to_get(wanted: Version, known: &BTreeSet<Version>) -> String {
    let (minor, tag) = (wanted.minor, wanted.minor.saturating_sub(MINORS_AHEAD));
    match newest_like(wanted, known) {
        Some(newest) => format!(
            "its newest release of 1.{minor} is {newest}; name one that it has, or check out a later \
             tag, such as the newest v2.{tag}.x"
        ),
        None => format!(
            "Kubespray has 1.{minor} from its tag v2.{tag}.0 on; check that out, and never skip a minor tag"
        ),
    }
}

/// Kubespray writes the static pods from the inventory, so an edit cannot be carried. It is one only
/// where a pod is unlike both the cluster's configuration and the host's own newer copy of that.
fn lost_edits(output: &Output) -> Vec<String> {
    let mut manifests = Manifests::told(output);
    let unlike_cluster = manifests.changed_parts();
    manifests.stock = pods_told(output, "own-stock");
    let unlike_own = BTreeMap::from_iter(manifests.changed_parts());
    let line = |(name, parts): (&str, BTreeSet<String>)| {
        let parts = parts.intersection(unlike_own.get(name)?).join(", ");
        (!parts.is_empty()).then(|| {
            format!(
                "Kubespray would undo the edits by hand to {name}'s {parts}; put them in the inventory \
                 and run cluster.yml, or take them out of the manifest"
            )
        })
    };
    unlike_cluster.into_iter().filter_map(line).chain(manifests.unreadable()).collect()
}

impl KubesprayJoiner {
    /// Fails for what is wrong with them all.
    pub(super) async fn survey_hosts(
        &self,
        context: &Context,
        requests: &[UpgradeRequest],
    ) -> Result<Vec<Result<Installed, Failure>>, Failure> {
        let copy = self.store.as_last_fetched().await?;
        let inventory = copy.read()?;
        let around = Surroundings::new(&self.config, context, Cluster(&inventory))?;
        let is = |name, default, wanted| around.setting_is(name, default, &[wanted]);
        let is_calico_in_etcd =
            is("kube_network_plugin", "calico", "calico") && is("calico_datastore", "kdd", "etcd");
        if is_calico_in_etcd && around.has_etcd_in_pods() {
            return Err(Failure::blocked(
                "with Calico's data in an etcd that kubeadm runs, Kubespray cannot upgrade a part at a time; run upgrade-cluster.yml yourself",
            ));
        }
        let checkout = self.runner.inspect(&context.cluster.uid, &[FACTS, UPGRADE_CLUSTER]).await?;
        let changes = new_versions(&around, requests, checkout.version)?;
        set_versions(&mut copy.edit()?, &changes)?;

        let file = self.config.settings.inventory.display();
        let is_reviewed = self.config.inventory_changes == Changes::Review;
        let how = if is_reviewed { ", on a branch for review" } else { "" };
        let edit = |(Owner::Group(name) | Owner::Host(name), version): &(Owner, String)| {
            format!("{file}: set kube_version to {version} for {name}{how}")
        };
        let edits = changes.iter().map(edit).collect_vec();
        let (around, known, edits) = (&around, &checkout.kubernetes, &edits);
        let look = |request| async move {
            let mut installed = self.survey_host(around, request, known).await?;
            installed.notes.extend(edits.iter().cloned());
            Ok(installed)
        };
        Ok(join_all(requests.iter().map(look)).await)
    }

    async fn survey_host(
        &self,
        around: &Surroundings<'_>,
        request: &UpgradeRequest,
        known: &BTreeSet<Version>,
    ) -> Result<Installed, Failure> {
        let target = target(around, request)?;
        let request = &at_target(request, &target);
        let script = script(request, &[STOCK, include_str!("scripts/survey.sh")])?
            .with("CONFIGURATION", &request.settings.configuration)
            .with_flag("HAS_CONTROL_PLANE", !request.control_plane.is_empty());
        let output =
            run_on(&self.runner.ssh, &request.on, &script, "cannot be upgraded", None).await?;

        let mut vars = around.member(&target.name).map(|own| own.vars.clone()).unwrap_or_default();
        vars.extend(self.config.settings.extra_vars.0.clone());
        let has_own_checksums = vars.contains_key("kubelet_checksums");
        let versions = request.control_plane.iter().chain(&request.kubelet).unique();
        let missing = versions.filter(|version| !has_own_checksums && !known.contains(version));
        let missing = missing.map(|&version| Missing {
            version,
            what: format!("the checkout {}", self.config.settings.checkout.display()),
            cause: MissingCause::Unsupported(to_get(version, known)),
        });
        let found = survey::read(&output, &Value::Null);
        let keeps_series = request.control_plane.last().is_some_and(|last| *last < NEXT_ETCD);
        let pinned = literal(&vars, &["etcd_version"]).and_then(|text| Version::reported(&text));
        let kept = output.told("edited").map(|file| format!("the whole of {file}"));
        Ok(Installed {
            pinned_etcd: pinned.or(found.etcd.filter(|_| keeps_series)),
            edits: kept.collect(),
            uncarried: lost_edits(&output),
            missing: missing.collect(),
            notes: self.notes(around, request, output.fact("uncompared").is_some()),
            written_from: Some(json!([vars, output.told("edited-line").collect_vec()]).to_string()),
            ..found
        })
    }

    fn notes(
        &self,
        around: &Surroundings,
        request: &UpgradeRequest,
        is_uncompared: bool,
    ) -> Vec<String> {
        let (name, pool) = (&request.node.name, &request.node.pool);
        let on = self.runner.remote().map(|runner| format!(" on {runner}")).unwrap_or_default();
        let notes = [
            Some(format!("Kubespray's {UPGRADE_CLUSTER} runs{on}, limited to the hosts whose turn it is")),
            (!request.control_plane.is_empty()).then(|| {
                "it also upgrades etcd and the add-ons that it has installed, the network's among them".into()
            }),
            is_uncompared.then(|| {
                format!("{name} has the kubeadm of another version, so edits to its static pods cannot be found")
            }),
            self.copy_outlook(around, &request.node).map(|outlook| match outlook {
                Ok(()) => format!("in the pool {pool}, a worker gets a copy of a like one that is upgraded"),
                Err(obstacle) => format!("in the pool {pool}, each worker needs the playbook, since {obstacle}"),
            }),
        ];
        notes.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tag_to_check_out_is_named() {
        let at = |minor, patch| Version::new(1, minor, patch);
        let known = [at(32, 11), at(33, 7), at(34, 3)].into();
        assert!(to_get(at(35, 1), &known).contains("its tag v2.31.0"));
        assert!(to_get(at(31, 4), &known).contains("its tag v2.27.0"));
        assert!(to_get(at(33, 9), &known).contains("newest release of 1.33 is 1.33.7"));
    }
}
