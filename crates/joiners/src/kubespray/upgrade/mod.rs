//! Upgrading hosts in place with `upgrade-cluster.yml`, a part of it at a time.
//!
//! The playbook as a whole would restart a control-plane host's runtime and kubelet before its API
//! server. Taken apart by its tags, it follows the same steps as an upgrade by kubeadm.

mod inventory;
mod parts;
mod survey;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use itertools::Itertools;
use poolkeeper_ansible::kubespray::{Cluster, host_of_node};
use poolkeeper_exec::Script;
use poolkeeper_model::{
    Context, Failure, Host, Installed, Job, NodeHost, Reporter, Role, StockAddOns, UpgradePart,
    UpgradeRequest, Upgrader, Version,
};

use self::parts::UPGRADE_CLUSTER;
use super::KubesprayJoiner;
use super::plays::{FACTS, Surroundings};
use super::store::InventoryCopy;
use crate::host::upgrade::{UPGRADE, run_on};
use crate::host::{CONTROL_PLANE, Subject};
use crate::playbook::{
    Batch, Contact, Handle, Purpose, Target, Upgrades, check_name, clear_handle,
};

#[async_trait]
impl Upgrader for KubesprayJoiner {
    async fn stock_add_ons(&self, _: &NodeHost, _: Version) -> Result<StockAddOns, Failure> {
        Ok(StockAddOns { has_own_dns: true, objects: Vec::new() })
    }

    async fn latest_patch(
        &self,
        context: &Context,
        _: &NodeHost,
        wanted: Version,
    ) -> Result<Version, Failure> {
        let known = self.runner.inspect(&context.cluster.uid, &[]).await?.kubernetes;
        survey::newest_like(wanted, &known)
            .ok_or_else(|| Failure::refused(survey::to_get(wanted, &known)))
    }

    async fn survey(
        &self,
        context: &Context,
        requests: &[UpgradeRequest],
    ) -> Vec<Result<Installed, Failure>> {
        let surveyed = self.survey_hosts(context, requests).await;
        surveyed.unwrap_or_else(|failure| vec![Err(failure); requests.len()])
    }

    async fn upgrade(
        &self,
        context: &Context,
        part: UpgradePart,
        jobs: Vec<Job<UpgradeRequest, ()>>,
    ) {
        if part == UpgradePart::Revert {
            let revert = |Job { request, reply }: Job<UpgradeRequest, ()>| async move {
                let done = async {
                    self.call(("revert", ""), &request, request.next_kubelet()?, reply.reporter())
                        .await
                }
                .await;
                reply.finish(done);
            };
            join_all(jobs.into_iter().map(revert)).await;
        } else {
            self.upgrade_batch(context, part, Batch::new(jobs)).await;
        }
    }
}

/// A batch's view of the inventory.
struct Work<'a> {
    joiner: &'a KubesprayJoiner,
    copy: &'a InventoryCopy,
    around: &'a Surroundings<'a>,
}

/// The host is checked at the inventory's address, since that is where the playbook will go.
fn target(around: &Surroundings, request: &UpgradeRequest) -> Result<Target, Failure> {
    let own = &request.on.host;
    let entry = host_of_node(&around.members, &own.name, Some(&own.address)).ok_or_else(|| {
        Failure::blocked("the inventory lacks it; bring your copy up to date, or add it with `poolkeeper inventory add-host`")
    })?;
    check_name(around.cluster.0, &entry.name)?;
    let host = around.host_of(entry).map(|host| Host { host_key: own.host_key.clone(), ..host });
    Ok(Target::new(&entry.name, Some(host.unwrap_or_else(|| own.clone()))))
}

/// The request, with the host as the playbook reaches it.
fn at_target(request: &UpgradeRequest, target: &Target) -> UpgradeRequest {
    let mut request = request.clone();
    request.on.host = target.host.clone().unwrap_or(request.on.host);
    request
}

fn script(request: &UpgradeRequest, parts: &[&'static str]) -> Result<Script, Failure> {
    let parts = [&[CONTROL_PLANE, UPGRADE, include_str!("scripts/begin.sh")], parts].concat();
    let script = Subject::new(&request.node.name, None)?.script(&parts);
    Ok(script.with("MACHINE_ID", &request.on.machine_id))
}

/// One group after another, each with the version that it shares.
fn by_version(
    mut batch: Upgrades,
    version_of: impl Fn(&UpgradeRequest) -> Result<Version, Failure>,
) -> Vec<(Version, Upgrades)> {
    batch = batch.sift(|request, target| version_of(request).map(|_| target));
    let versions = batch.iter().flat_map(|(request, _)| version_of(request)).unique().collect_vec();
    let group =
        |version| (version, batch.split_off(|request, _| version_of(request) == Ok(version)));
    versions.into_iter().map(group).collect()
}

impl KubesprayJoiner {
    async fn upgrade_batch(
        &self,
        context: &Context,
        part: UpgradePart,
        mut batch: Batch<UpgradeRequest>,
    ) -> Option<()> {
        if part == UpgradePart::Stage {
            let requests = batch.iter().map(|(request, ())| request.clone()).collect_vec();
            batch.need(self.save_versions(context, &requests).await)?;
        }
        let copy = batch.need(self.store.newest().await)?;
        let inventory = batch.need(copy.read())?;
        let around = batch.need(Surroundings::new(&self.config, context, Cluster(&inventory)))?;
        let reach = |request, target: Target, _| async move {
            let host = at_target(&request, &target).on.host;
            Ok(Target { contact: Some(Contact::make(&self.runner.ssh, &host).await?), ..target })
        };
        let batch = batch.sift(|request, ()| target(&around, request)).each(reach).await;
        let work = Work { joiner: self, copy: &copy, around: &around };
        let mut done = match part {
            UpgradePart::Stage => work.stage(batch).await,
            UpgradePart::ControlPlane => work.upgrade_control_plane(batch).await,
            UpgradePart::Kubelet | UpgradePart::Revert => work.upgrade_kubelets(batch).await,
        };
        done.finish(Ok(()));
        Some(())
    }

    /// Calls a function of `steps.sh` on the host.
    async fn call(
        &self,
        (action, digest): (&'static str, &str),
        request: &UpgradeRequest,
        version: Version,
        log: &dyn Reporter,
    ) -> Result<(), Failure> {
        let script = script(request, &[include_str!("scripts/steps.sh")])?
            .with("ACTION", action)
            .with("VERSION", version.to_string())
            .with("DIGEST", digest);
        let progress = |text: &str| log.progress(text);
        run_on(&self.runner.ssh, &request.on, &script, "is not upgraded", Some(&progress))
            .await
            .map(drop)
    }
}

impl Work<'_> {
    async fn call_on_each(
        &self,
        batch: Upgrades,
        action: &'static str,
        version: Version,
    ) -> Upgrades {
        let call = |request, target, log: Arc<dyn Reporter>| async move {
            let request = at_target(&request, &target);
            let digest = (action == "end_kubelet")
                .then(|| self.joiner.digest_of_worker(self.around, &request.node));
            let digest = digest.flatten().unwrap_or_default();
            self.joiner.call((action, &digest), &request, version, &*log).await?;
            Ok(target)
        };
        batch.each(call).await
    }

    async fn stage(&self, batch: Upgrades) -> Upgrades {
        let versions_of =
            |request: &UpgradeRequest| [&request.control_plane[..], &request.kubelet].concat();
        let all = batch.iter().flat_map(|(request, _)| versions_of(request));
        let all = all.sorted().dedup().collect_vec();
        let mut batch = self.call_on_each(batch, "note_edits", Version::default()).await;
        for version in all {
            let mut needy = batch.split_off(|request, _| versions_of(request).contains(&version));
            batch.append(self.joiner.split_off_copies(self.around, &mut needy, version));
            batch.append(self.play(needy, Purpose::Download, version).await);
        }
        batch
    }

    /// The engine gives one host at a time its turn.
    async fn upgrade_control_plane(&self, batch: Upgrades) -> Upgrades {
        let Some((version, mut batch)) =
            by_version(batch, UpgradeRequest::next_control_plane).pop()
        else {
            return Upgrades::default();
        };
        let Some((request, own)) = batch.iter().next().map(|(a, b)| (a.clone(), b.clone())) else {
            return batch;
        };
        let mut parts = self.around.parts_for(&request, &own.name);
        if let Some(earlier) = request.handle.as_ref().and_then(|text| text.parse::<Handle>().ok())
        {
            let known = earlier.purpose.clamp(Purpose::Etcd, Purpose::AddOns);
            let place = parts.iter().position(|(part, _)| *part == known);
            let host = place.map_or(own.name.as_str(), |place| parts[place].1);
            batch = batch.sift(|_, _| Ok(Target::new(host, None)));
            let played = self.joiner.flow(self.around.context).reattach(&mut batch, known).await;
            // The engine looks at etcd again before a playbook begins afresh.
            batch.finish(Err(Failure::try_later("its earlier playbook never began")));
            batch = played;
            parts.drain(..place.map_or(0, |place| place + 1));
        }
        for (part, host) in parts {
            let target = match self.around.member(host).filter(|_| host != own.name) {
                Some(other) => {
                    self.joiner.contact(self.around, other).await.map(|(at, contact)| Target {
                        contact: Some(contact),
                        ..Target::new(host, Some(at))
                    })
                }
                None => Ok(own.clone()),
            };
            batch = self.play(batch.sift(|_, _| target.clone()), part, version).await;
        }
        let batch = batch.sift(|_, _| Ok(own.clone()));
        self.call_on_each(without_handles(batch).await, "confirm_control_plane", version).await
    }

    async fn upgrade_kubelets(&self, batch: Upgrades) -> Upgrades {
        let (flow, mut done) = (self.joiner.flow(self.around.context), Upgrades::default());
        for (version, mut batch) in by_version(batch, UpgradeRequest::next_kubelet) {
            let mut played = flow.reattach(&mut batch, Purpose::Kubelet).await;
            let mut batch = self.call_on_each(batch, "begin_kubelet", version).await;
            played.append(self.joiner.upgrade_by_copy(self.around, &mut batch, version).await);
            // They differ in their tags.
            let members = batch.split_off(|request, _| request.node.role == Role::ControlPlane);
            let etcd_hosts = batch.split_off(|request, _| request.node.role == Role::Etcd);
            // Those that have their copy do not wait for the others' playbook.
            self.end_kubelets(played, version).await.finish(Ok(()));
            for alike in [members, etcd_hosts, batch] {
                let played = self.play(alike, Purpose::Kubelet, version).await;
                done.append(self.end_kubelets(played, version).await);
            }
        }
        done
    }

    async fn end_kubelets(&self, played: Upgrades, version: Version) -> Upgrades {
        self.call_on_each(without_handles(played).await, "end_kubelet", version).await
    }

    /// Returns the hosts for which it went well.
    async fn play(&self, batch: Upgrades, part: Purpose, version: Version) -> Upgrades {
        self.try_play(batch, part, version).await.unwrap_or_default()
    }

    async fn try_play(
        &self,
        mut batch: Upgrades,
        part: Purpose,
        version: Version,
    ) -> Option<Upgrades> {
        let (runner, around) = (&self.joiner.runner, self.around);
        let (flow, cluster) = (self.joiner.flow(around.context), &around.context.cluster.uid);
        let mut spec = batch.need(runner.spec(&self.copy.path, batch.iter().count()))?;
        let inspection = batch.need(runner.inspect(cluster, &[FACTS, UPGRADE_CLUSTER]).await)?;
        let others = self
            .joiner
            .reach_helpers(around, &mut batch, &mut spec, &inspection, part == Purpose::Etcd)
            .await?;
        spec.steps.push(around.upgrade(
            part,
            &batch.iter().collect_vec(),
            version,
            inspection.version,
        ));
        // A download changes nothing that runs, and is simply begun again after a crash.
        let (batch, handle) = match part {
            Purpose::Download => {
                let place = batch.need(runner.place(cluster).await)?;
                (batch, Handle::new(part, &place))
            }
            _ => flow.record_handle(batch, part).await?,
        };
        Some(flow.play(batch, &handle, spec, &others).await)
    }
}

async fn without_handles(batch: Upgrades) -> Upgrades {
    let clear = |_, target, log: Arc<dyn Reporter>| async move {
        clear_handle(&*log).await.map(|()| target)
    };
    batch.each(clear).await
}
