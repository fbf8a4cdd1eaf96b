//! Upgrade by copy: a drained worker gets the set-up of a sibling that the playbook has upgraded.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use poolkeeper_exec::Script;
use poolkeeper_model::{Failure, NodeSpec, Reporter, UpgradeRequest, Version};
use tokio::sync::Semaphore;

use super::capture::Capture;
use super::install::{UNPACK, unpack};
use super::profile::Profile;
use super::recipe::Recipe;
use super::sibling::{PLATFORM, SURVEY, SURVEY_LIMIT, TRANSFER_LIMIT};
use super::variables::is_off;
use super::{COPIES_AT_ONCE, Obstacle, allowed};
use crate::host::{Subject, require_success};
use crate::kubespray::plays::Surroundings;
use crate::kubespray::{ExpressMode, KubesprayJoiner};
use crate::playbook::{Target, Upgrades};

/// So that the host passes the survey's checks of a version and of variables, which it is about to get.
const AS_IT_IS: &str = r#"require_its_node; VERSION=$(kubelet_version); DIGEST=$(cat "$VARIABLES" 2>/dev/null || true)"#;
const STOP: &str = include_str!("scripts/stop.sh");
const RESTART: &str = include_str!("scripts/restart.sh");

impl KubesprayJoiner {
    /// `None` where it is not one for express at all.
    fn upgraded_profile(
        &self,
        around: &Surroundings,
        node: &NodeSpec,
        version: Version,
    ) -> Option<Result<Profile, Obstacle>> {
        let profile = || {
            let profile = self.profile(around, &NodeSpec { version, ..node.clone() })?;
            match profile.variables.values.get("post_upgrade_hooks").is_none_or(is_off) {
                true => Ok(profile),
                false => Err("post_upgrade_hooks is set".into()),
            }
        };
        (self.config.express != ExpressMode::Never && !node.role.holds_quorum()).then(profile)
    }

    /// Whether the inventory lets this worker have a copy.
    pub(in crate::kubespray) fn copy_outlook(
        &self,
        around: &Surroundings,
        node: &NodeSpec,
    ) -> Option<Result<(), Obstacle>> {
        self.upgraded_profile(around, node, node.version).map(|profile| profile.map(drop))
    }

    /// Of the variables that it is set up with, by which it can be a sibling later.
    pub(in crate::kubespray) fn digest_of_worker(
        &self,
        around: &Surroundings,
        node: &NodeSpec,
    ) -> Option<String> {
        let member = around.member(&node.name).filter(|_| !node.role.holds_quorum())?;
        Some(self.variables(around, member).digest())
    }

    /// Takes out the workers that can expect a copy: all but the first of each kind that has no sibling yet.
    pub(in crate::kubespray) fn split_off_copies(
        &self,
        around: &Surroundings,
        batch: &mut Upgrades,
        version: Version,
    ) -> Upgrades {
        let (mut kinds, mut copies) = (HashSet::new(), HashSet::new());
        for (request, _) in batch.iter() {
            if let Some(Ok(profile)) = self.upgraded_profile(around, &request.node, version)
                && (self.candidates(around, &profile).is_ok() || !kinds.insert(profile.key))
            {
                copies.insert(request.node.name.clone());
            }
        }
        batch.split_off(|request, _| copies.contains(&request.node.name))
    }

    /// Returns the workers that have got a copy, and leaves in `batch` those that need the playbook.
    pub(in crate::kubespray) async fn upgrade_by_copy(
        &self,
        around: &Surroundings<'_>,
        batch: &mut Upgrades,
        version: Version,
    ) -> Upgrades {
        let Some(baseline) = batch.need(self.baseline(around.context, around.cluster.0)) else {
            return Upgrades::default();
        };
        let profiled = std::mem::take(batch).sift(|request, target| {
            Ok((target, self.upgraded_profile(around, &request.node, version)))
        });
        let mut captures = HashMap::new();
        for profile in profiled.iter().filter_map(|(_, (_, own))| own.as_ref()?.as_ref().ok()) {
            if !captures.contains_key(&profile.key) {
                let capture =
                    self.capture(&baseline, profile, &|text| profiled.progress(text)).await;
                captures.insert(profile.key.clone(), capture);
            }
        }
        let (captures, copies) = (&captures, &Semaphore::new(COPIES_AT_ONCE));
        let copy = |request: UpgradeRequest,
                    note: (Target, Option<Result<Profile, Obstacle>>),
                    log: Arc<dyn Reporter>| async move {
            let (target, profile) = note;
            let Some(profile) = profile else { return Ok((target, false)) };
            let found = profile.and_then(|own| Ok((captures[&own.key].as_ref()?, own)));
            let obstacle = match found {
                Ok((capture, profile)) => {
                    let _turn = copies.acquire().await;
                    self.copy_onto(&request, &target, &profile, capture, &*log).await?.err()
                }
                Err(obstacle) => Some(obstacle),
            };
            obstacle.iter().for_each(|cause| {
                log.progress(&format!("upgrading by the playbook, since {cause}"))
            });
            Ok((target, obstacle.is_none()))
        };
        let mut tried = profiled.each(copy).await;
        let copied = tried.split_off(|_, (_, is_copied)| *is_copied);
        *batch = tried.sift(|_, (target, _)| Ok(target));
        copied.sift(|_, (target, _)| Ok(target))
    }

    /// An obstacle leaves the host as it was. One whose copy was cut short has an obstacle the next time.
    async fn copy_onto(
        &self,
        request: &UpgradeRequest,
        target: &Target,
        profile: &Profile,
        capture: &Capture,
        log: &dyn Reporter,
    ) -> Result<Result<(), Obstacle>, Failure> {
        let (host, recipe) = (target.host.as_ref().unwrap_or(&request.on.host), &capture.recipe);
        let subject = Subject::new(&request.node.name, None)?;
        let script = |parts: &[&'static str]| -> Script {
            subject.script(parts).with("MACHINE_ID", &request.on.machine_id)
        };
        // A host that could not be a sibling has things that a copy would break.
        let survey = script(&[AS_IT_IS, PLATFORM, SURVEY, r#"tell address "$address""#])
            .with("ALLOWED", allowed::PATHS)
            .with("PACKAGES", allowed::PACKAGES)
            .with("NOT_BEFORE", "0")
            .with("COMPLAINT", "")
            .with("ALIASES", "")
            .with_flag("HAS_APPROVER", profile.has_approver());
        let mut session = self.runner.ssh.connect(host).await?;
        let told = session.run(&survey, SURVEY_LIMIT).await?;
        let own = match told.succeeded() {
            true => Recipe::new(&request.node.name, &told),
            false => Err(told.last_words(1)),
        };
        let own = match own.and_then(|own| recipe.unlike(&own).map_or(Ok(own), Err)) {
            Ok(own) => own,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let Some(address) = told.fact("address").filter(|text| text.parse::<IpAddr>().is_ok())
        else {
            return Ok(Err("its address cannot be told".into()));
        };

        let missing = recipe.packages.iter().filter(|name| !own.packages.contains(name));
        let missing = Vec::from_iter(missing.map(String::as_str)).join(" ");
        let begin = script(&[STOP, UNPACK]);
        unpack(begin, &session, capture, &missing, log).await?;
        let restart = script(&[RESTART])
            .with("KUBELET_CONFIG", recipe.kubelet_config(address))
            .with("LASTING_ENV", recipe.kubelet_env(&profile.node, address, &[]));
        log.progress(&format!("restarting its kubelet at {}", profile.node.version));
        let output = session.run(&restart, TRANSFER_LIMIT).await?;
        require_success(output, &session, "did not get its new kubelet").map(|_| Ok(()))
    }
}
