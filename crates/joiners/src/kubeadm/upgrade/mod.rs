//! Upgrading a host in place, with `kubeadm upgrade`.
//!
//! kubeadm writes the static pods and the kubelet's configuration afresh. The pods get their hand
//! edits back as patches, and the kubelet keeps its own file.

mod carry;
mod source;
pub(crate) mod survey;

use std::collections::BTreeMap;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use itertools::Itertools;
use poolkeeper_exec::Script;
use poolkeeper_model::{
    Context, Failure, Installed, Job, NodeHost, Progress, Role, StockAddOns, UpgradePart,
    UpgradeRequest, Upgrader, Version,
};
use serde_json::Value;

use self::source::Source;
use super::KubeadmJoiner;
use super::peer::{Manifests, STOCK, pods_told};
use super::prepare::DOWNLOAD;
use super::software::minor;
use crate::host::CONTROL_PLANE;
use crate::host::upgrade::{UPGRADE, run_on};

const SOURCES: &str = include_str!("scripts/sources.sh");
const STATIC_PODS: &str = include_str!("scripts/static_pods.sh");
/// The first kubeadm whose `upgrade apply` can make its checks and stop there.
const APPLY_IN_PHASES: Version = Version::new(1, 32, 0);
const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// An older kubelet, too, is managed by the cluster's release of kubeadm.
fn kubeadm_for(kubelet: Version, request: &UpgradeRequest) -> Version {
    if minor(kubelet) < minor(request.cluster) { request.cluster } else { kubelet }
}

/// A new minor version of etcd changes its data, so it is left to kubeadm, which keeps a copy to
/// go back to. So is an older etcd, which kubeadm passes over.
fn can_restart_together(
    version: Version,
    actual: &BTreeMap<String, Value>,
    next: &BTreeMap<String, Value>,
) -> bool {
    let [now, then] = [actual, next]
        .map(|pods| pods.get("etcd.yaml").map(|pod| Version::reported(carry::image_of(pod).1)));
    let keeps_etcd = match (now, then) {
        (None, None) => true,
        (Some(Some(now)), Some(Some(then))) => minor(now) == minor(then) && now <= then,
        _ => false,
    };
    keeps_etcd && version >= APPLY_IN_PHASES
}

fn versions(request: &UpgradeRequest) -> Vec<Version> {
    let of_kubelets = request.kubelet.iter().flat_map(|&own| [own, kubeadm_for(own, request)]);
    request.control_plane.iter().copied().chain(of_kubelets).unique().collect()
}

fn configuration(request: &UpgradeRequest) -> Value {
    serde_saphyr::from_str(&request.settings.configuration).unwrap_or_default()
}

fn image(configuration: &Value, name: &str, version: Version) -> String {
    let repository = configuration["imageRepository"].as_str().unwrap_or("registry.k8s.io");
    format!("{repository}/{name}:v{version}")
}

/// kube-proxy follows the control plane, so an older kubelet gets no other.
fn proxy_images(request: &UpgradeRequest) -> Vec<(Version, String)> {
    let coming =
        request.kubelet.iter().filter(|own| request.settings.has_proxy && **own > request.cluster);
    let configuration = configuration(request);
    coming.map(|&version| (version, image(&configuration, "kube-proxy", version))).collect()
}

impl KubeadmJoiner {
    fn upgrade_script(&self, on: &NodeHost, parts: &[&'static str]) -> Result<Script, Failure> {
        let parts = [&[CONTROL_PLANE, UPGRADE, include_str!("scripts/begin.sh")], parts].concat();
        let ignored = self.config.ignore_preflight_errors.iter().flatten().map(String::as_str);
        // That check fails wherever a pod takes over 15 seconds to start. The proof does its job.
        let ignored = match ignored.clone().any(|check| check.eq_ignore_ascii_case("all")) {
            true => "all".to_owned(),
            false => ignored.chain(["CreateJob"]).join(","),
        };
        let script = self.subject(&on.host.name, Role::Worker, None)?.script(&parts);
        Ok(script.with("MACHINE_ID", &on.machine_id).with("IGNORED", ignored))
    }

    /// One that holds the host's lock, and can fetch the request's programs.
    fn fetching_script(
        &self,
        request: &UpgradeRequest,
        last: &'static str,
    ) -> Result<Script, Failure> {
        let source = Source::of(&self.config)?;
        let parts = [&["lock", STOCK], &source.code()[..], &[last]].concat();
        let script = self.upgrade_script(&request.on, &parts)?;
        Ok(source
            .given(script, &versions(request))
            .with("CONFIGURATION", &request.settings.configuration))
    }
}

#[async_trait]
impl Upgrader for KubeadmJoiner {
    async fn stock_add_ons(&self, on: &NodeHost, next: Version) -> Result<StockAddOns, Failure> {
        let script = self.upgrade_script(on, &[STOCK, include_str!("scripts/add_ons.sh")])?;
        let script = script.with("CONFIGURATION", "").with("NEXT", next.to_string());
        let output = run_on(&self.ssh, on, &script, "did not show its add-ons", None).await?;
        let objects = |text| -> Option<Vec<Value>> {
            serde_saphyr::from_slice_multiple(&BASE64_STANDARD.decode(text).ok()?).ok()
        };
        let all: Option<Vec<_>> = output.told("add-on").map(objects).collect();
        let all =
            all.ok_or_else(|| Failure::refused("what kubeadm shows of its add-ons is no YAML"))?;
        Ok(StockAddOns { has_own_dns: false, objects: all.concat() })
    }

    async fn latest_patch(
        &self,
        _: &Context,
        on: &NodeHost,
        wanted: Version,
    ) -> Result<Version, Failure> {
        let parts = [STOCK, DOWNLOAD, SOURCES, include_str!("scripts/latest.sh")];
        let script = self.upgrade_script(on, &parts)?.with("CONFIGURATION", "");
        let script = Source::of(&self.config)?.asking_for_latest(script, wanted);
        let output = run_on(&self.ssh, on, &script, "cannot list its releases", None).await?;
        let releases = output.told("release").filter_map(|text| text.trim().parse().ok());
        let latest = releases.filter(|release| minor(*release) == minor(wanted)).max();
        latest.ok_or_else(|| Failure::refused("the source lists no release of it"))
    }

    async fn survey(
        &self,
        _: &Context,
        requests: &[UpgradeRequest],
    ) -> Vec<Result<Installed, Failure>> {
        join_all(requests.iter().map(|request| self.survey_host(request))).await
    }

    async fn upgrade(&self, _: &Context, part: UpgradePart, jobs: Vec<Job<UpgradeRequest, ()>>) {
        let each = |Job { request, reply }: Job<UpgradeRequest, ()>| async move {
            let progress = &|text: &str| reply.reporter().progress(text);
            let result = match part {
                UpgradePart::Stage => self.stage(&request, progress).await,
                UpgradePart::ControlPlane => self.upgrade_control_plane(&request, progress).await,
                UpgradePart::Kubelet => self.upgrade_kubelet(&request, progress).await,
                UpgradePart::Revert => self.revert_kubelet(&request).await,
            };
            reply.finish(result);
        };
        join_all(jobs.into_iter().map(each)).await;
    }
}

impl KubeadmJoiner {
    async fn survey_host(&self, request: &UpgradeRequest) -> Result<Installed, Failure> {
        let (source, configuration) = (Source::of(&self.config)?, configuration(request));
        let mut needs = Vec::new();
        for &version in &request.control_plane {
            needs.extend(source.needs("kubeadm", version));
            let images = COMPONENTS.map(|name| image(&configuration, name, version));
            needs.extend(images.map(|image| format!("image {version} {image}")));
        }
        for &version in &request.kubelet {
            needs.extend(source.needs("kubelet", version));
            needs.extend(source.needs("kubeadm", kubeadm_for(version, request)));
        }
        let proxies = proxy_images(request).into_iter();
        needs.extend(proxies.map(|(version, image)| format!("image {version} {image}")));

        let parts = [STOCK, DOWNLOAD, SOURCES, include_str!("scripts/survey.sh")];
        let script = source
            .given(self.upgrade_script(&request.on, &parts)?, &[])
            .with("CONFIGURATION", &request.settings.configuration)
            .with("NEEDS", needs.iter().unique().join("\n"))
            .with_flag("HAS_CONTROL_PLANE", !request.control_plane.is_empty());
        let output = run_on(&self.ssh, &request.on, &script, "cannot be upgraded", None).await?;
        let note = |target| {
            format!(
                "kubeadm also upgrades etcd, CoreDNS and kube-proxy; see that your network add-on supports {target}"
            )
        };
        let notes = Vec::from_iter(request.control_plane.last().map(note));
        Ok(Installed { notes, ..survey::read(&output, &configuration) })
    }

    async fn stage(&self, request: &UpgradeRequest, progress: Progress<'_>) -> Result<(), Failure> {
        let kubelets =
            request.kubelet.iter().map(|&own| format!("{own} {}", kubeadm_for(own, request)));
        let script = self
            .fetching_script(request, include_str!("scripts/stage.sh"))?
            .with("CONTROL_PLANE_VERSIONS", request.control_plane.iter().join(" "))
            .with("KUBELETS", kubelets.collect_vec().join("\n"))
            .with("IMAGES", proxy_images(request).iter().map(|(_, image)| image).join(" "));
        run_on(&self.ssh, &request.on, &script, "did not get what it needs", Some(progress))
            .await
            .map(drop)
    }

    async fn upgrade_control_plane(
        &self,
        request: &UpgradeRequest,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let (on, version) = (&request.on, request.next_control_plane()?);
        let script = self.fetching_script(request, include_str!("scripts/compare.sh"))?;
        let script = script.with("VERSION", version.to_string());
        let output =
            run_on(&self.ssh, on, &script, "did not show its static pods", Some(progress)).await?;
        let manifests = Manifests::told(&output);
        if let Some(problem) = manifests.unreadable().or(carry::uncarried(&manifests).pop()) {
            return Err(Failure::blocked(problem));
        }
        let next = pods_told(&output, "next");
        let patches = carry::patches(&manifests, &next);
        let line = |(file, patch): (&String, &Value)| {
            format!("{} {file}", BASE64_STANDARD.encode(patch.to_string()))
        };
        let configured =
            configuration(request)["kubernetesVersion"].as_str().and_then(Version::reported);
        let parts = ["lock", STOCK, STATIC_PODS, include_str!("scripts/control_plane.sh")];
        let script = self
            .upgrade_script(on, &parts)?
            .with("CONFIGURATION", &request.settings.configuration)
            .with("VERSION", version.to_string())
            .with("RUN", &request.run)
            .with("RESTART_LABEL", carry::RESTART_LABEL)
            .with_flag("TOGETHER", can_restart_together(version, &manifests.actual, &next))
            .with("PATCH_FILES", patches.iter().map(line).join("\n"))
            .with_flag("IS_FIRST", configured != Some(version));
        run_on(&self.ssh, on, &script, "was not upgraded by kubeadm", Some(progress))
            .await
            .map(drop)
    }

    async fn upgrade_kubelet(
        &self,
        request: &UpgradeRequest,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let version = request.next_kubelet()?;
        let script = self
            .fetching_script(request, include_str!("scripts/kubelet.sh"))?
            .with("VERSION", version.to_string())
            .with("KUBEADM_VERSION", kubeadm_for(version, request).to_string())
            .with("LATER", request.kubelet[1..].iter().chain(&request.control_plane).join(" "));
        run_on(&self.ssh, &request.on, &script, "did not get its new kubelet", Some(progress))
            .await
            .map(drop)
    }

    async fn revert_kubelet(&self, request: &UpgradeRequest) -> Result<(), Failure> {
        let script =
            self.upgrade_script(&request.on, &["lock", include_str!("scripts/revert.sh")])?;
        let script = script.with("VERSION", request.next_kubelet()?.to_string());
        run_on(&self.ssh, &request.on, &script, "did not get its old kubelet back", Some(&|_| {}))
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_minor_version_of_etcd_is_left_to_kubeadm() {
        let pods = |tag: Option<&str>| {
            let pod = |tag| serde_json::json!({"spec": {"containers": [{"image": format!("r:5000/etcd:{tag}")}]}});
            BTreeMap::from_iter(tag.map(|tag| ("etcd.yaml".to_owned(), pod(tag))))
        };
        let together = |minor, now, then| {
            can_restart_together(Version::new(1, minor, 1), &pods(now), &pods(then))
        };
        assert!(together(33, Some("3.5.16-0"), Some("3.5.21-0")) && together(34, None, None));
        assert!(!together(34, Some("3.5.32-0"), Some("3.6.5-0")));
        assert!(!together(33, Some("3.5.32-0"), Some("3.5.21-0")));
        assert!(!together(33, Some("ours"), Some("3.5.21-0")) && !together(31, None, None));
    }
}
