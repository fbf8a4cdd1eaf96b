//! Express join: a new worker gets a healthy sibling's set-up, in place of `scale.yml`.
//!
//! The inventory gives each host a `profile`. A `sibling` with the same one is read once into a
//! `capture`: the `allowed` files, and a `recipe` for the rest, from which `install` makes a node.
//! `upgrade` unpacks one on a worker that has joined already.
//! A check that fails gives an [`Obstacle`].

mod allowed;
mod baseline;
mod capture;
mod install;
mod outlook;
mod profile;
mod recipe;
mod sibling;
mod upgrade;
mod variables;

use std::sync::Arc;

use poolkeeper_ansible::kubespray::Cluster;
use poolkeeper_model::{
    Checkpoint, Context, Express, Failure, JoinRequest, Progress, Reporter, TokenIssuer,
};
use tokio::sync::Semaphore;

use self::baseline::Baseline;
use self::capture::Capture;
pub(super) use self::capture::Captures;
use self::install::Installation;
use self::profile::Profile;
use super::plays::Surroundings;
use super::store::InventoryCopy;
use super::{ExpressMode, KubesprayJoiner};
use crate::playbook::{Joins, Target};

/// Why the playbook is needed, as a clause that follows "since".
type Obstacle = String;

/// More would only share the same link, and all finish late.
const COPIES_AT_ONCE: usize = 16;

fn express_required(obstacle: &str) -> Failure {
    Failure::refused(format!(
        "an express join is not possible, since {obstacle}; to allow the playbook, set express: auto"
    ))
}

impl KubesprayJoiner {
    /// Puts the machines in the inventory, joins those that it can, and returns the ones that are
    /// left to the playbook.
    pub(super) async fn admit_and_join_express(
        &self,
        context: &Context,
        mut batch: Joins,
        copy: &InventoryCopy,
        tokens: &dyn TokenIssuer,
    ) -> Joins {
        let Some(inventory) = batch.need(copy.read()) else { return batch };
        let Some(baseline) = batch.need(self.baseline(context, &inventory)) else { return batch };
        let mut batch = self.admit(context, batch, copy).await;
        let mut workers = batch.split_off(|request, _| {
            !request.node.role.holds_quorum() && request.express != Some(Express::Failed)
        });
        let Some(inventory) = workers.need(copy.read()) else { return batch };
        let around = Surroundings::new(&self.config, context, Cluster(&inventory));
        let Some(around) = workers.need(around) else { return batch };
        let mut workers =
            workers.sift(|request, target| Ok((target, self.profile(&around, &request.node))));

        let copies = &Semaphore::new(COPIES_AT_ONCE);
        let key_of = |profile: &Result<Profile, Obstacle>| {
            profile.as_ref().map(|profile| profile.key.clone()).map_err(Clone::clone)
        };
        loop {
            let first = workers.iter().next().map(|(_, (_, profile))| profile.clone());
            let Some(first) = first else { return batch };
            let alike = workers.split_off(|_, (_, other)| key_of(other) == key_of(&first));
            let capture = &match &first {
                Ok(profile) => self.capture(&baseline, profile, &|text| alike.progress(text)).await,
                Err(obstacle) => Err(obstacle.clone()),
            };
            let join = |request: JoinRequest,
                        note: (Target, Result<Profile, Obstacle>),
                        log: Arc<dyn Reporter>| async move {
                let (target, profile) = note;
                let obstacle = match (profile, capture) {
                    (Ok(profile), Ok(capture)) => {
                        let (ssh, log) = (&self.runner.ssh, &*log);
                        let work = Installation { ssh, request: &request, profile, capture, log };
                        self.install(work, &target, tokens, copies).await?
                    }
                    (Err(obstacle), _) => Some(obstacle),
                    (_, Err(obstacle)) => Some(obstacle.clone()),
                };
                let Some(obstacle) = obstacle else { return Ok(None) };
                if self.config.express == ExpressMode::Always {
                    return Err(express_required(&obstacle));
                }
                log.progress(&format!("joining by the playbook, since {obstacle}"));
                Ok(Some(target))
            };
            batch.append(alike.each_unless_done(join).await);
        }
    }

    /// The stored capture for this profile, or else a new one from a sibling.
    async fn capture(
        &self,
        baseline: &Baseline<'_>,
        profile: &Profile,
        progress: Progress<'_>,
    ) -> Result<Capture, Obstacle> {
        let refusal = match self.captures.open(&profile.key).await {
            Ok(Some(capture)) => return Ok(capture),
            Ok(None) => None,
            Err(refusal) => Some(refusal),
        };
        refusal.iter().for_each(|refusal| progress(refusal));
        let mut sibling =
            self.sibling(baseline, profile).await.map_err(|obstacle| after(refusal, obstacle))?;
        progress(&format!("capturing the set-up of {}", sibling.recipe.sibling));
        sibling.capture(&self.captures, &profile.key).await
    }

    /// An obstacle leaves the host as it was.
    async fn install(
        &self,
        work: Installation<'_>,
        target: &Target,
        tokens: &dyn TokenIssuer,
        copies: &Semaphore,
    ) -> Result<Option<Obstacle>, Failure> {
        let has_fallback = self.config.express == ExpressMode::Auto;
        let host = &work.request.host;
        let host = target.contact.as_ref().map_or(host.clone(), |contact| contact.pinned(host));
        let findings = match work.examine(&host).await? {
            Ok(findings) => findings,
            Err(obstacle) => {
                // The pool's image may have moved on, and this host is then the better sibling.
                if has_fallback {
                    self.captures.retire(&work.profile.key);
                }
                return Ok(Some(obstacle));
            }
        };
        if has_fallback {
            work.log.checkpoint(Checkpoint::Express(true)).await?;
        }
        work.carry_out(host, &findings, tokens, copies).await.map(|()| None)
    }

    /// Comes before the hosts are looked at, since one that has failed its proof passes for joined.
    pub(super) async fn undo_failed_express(&self, mut batch: Joins) -> Joins {
        let failed = batch.split_off(|request, _| request.express == Some(Express::Failed));
        let undo = |request: JoinRequest, target, log: Arc<dyn Reporter>| async move {
            let key = install::undo(&self.runner.ssh, &request, "", &*log).await?;
            key.inspect(|key| self.captures.retire(key));
            Ok(target)
        };
        batch.append(failed.each(undo).await);
        batch
    }

    /// Undoes an express join that was cut short, and notes on each worker which variables it gets,
    /// so that it can be a sibling.
    pub(super) async fn clear_for_playbook(
        &self,
        mut batch: Joins,
        around: &Surroundings<'_>,
    ) -> Joins {
        let workers = batch.split_off(|request, _| {
            !request.node.role.holds_quorum()
                && (self.config.express != ExpressMode::Never || request.express.is_some())
        });
        let clear = |request: JoinRequest, target, log: Arc<dyn Reporter>| async move {
            let digest =
                self.profile(around, &request.node).map(|profile| profile.variables.digest());
            install::undo(&self.runner.ssh, &request, &digest.unwrap_or_default(), &*log).await?;
            if request.express == Some(Express::Begun) {
                log.checkpoint(Checkpoint::Express(false)).await?;
            }
            Ok(target)
        };
        batch.append(workers.each(clear).await);
        batch
    }
}

/// Puts the reason why a stored capture was refused, if one was, before the obstacle.
fn after(refusal: Option<Obstacle>, obstacle: Obstacle) -> Obstacle {
    refusal.map_or(obstacle.clone(), |refusal| format!("{refusal}, and {obstacle}"))
}
