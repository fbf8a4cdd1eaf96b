//! The `ansible` joiner: runs the site's own playbooks, with new hosts in an overlay inventory.

mod config;
mod openshift;
mod plays;

use std::path::Path;

use async_trait::async_trait;
use itertools::Itertools;
use poolkeeper_exec::Ssh;
use poolkeeper_model::{
    Batching, Context, Failure, Job, JoinRequest, Joiner, JoinerTraits, LeaveRequest, PlannedRun,
    Preflight, Progress, Prospect, Prospects, Role, TokenIssuer,
};

pub use self::config::{Config, Preset, RoleSettings, Roles};
pub use self::openshift::{Newcomer, Pending, Survey};
use crate::playbook::{Batch, Flow, Joins, Leaves, Purpose, Runner, Target, check_unused};

pub struct AnsibleJoiner {
    /// Its name in the site file.
    name: String,
    config: Config,
    runner: Runner,
}

impl AnsibleJoiner {
    /// Touches no file. Relative paths start at `base`, the site file's folder.
    pub fn new(name: &str, config: Config, ssh: Ssh, base: &Path) -> Self {
        let runner = Runner::new(config.settings.clone(), ssh, base);
        Self { name: name.to_owned(), config, runner }
    }

    fn flow<'a>(&'a self, context: &'a Context) -> Flow<'a> {
        Flow { runner: &self.runner, context }
    }

    fn playbook(&self, role: Role, joining: bool) -> Result<String, Failure> {
        let settings = self.config.role(role);
        let (field, playbook) = match joining {
            true => ("playbook", settings.playbook),
            false => ("leavePlaybook", settings.leave_playbook),
        };
        playbook.ok_or_else(|| {
            Failure::refused(format!(
                "the joiner {} has no {field} for the role {role}; add one under its roles.{role} \
                 in the site file",
                self.name
            ))
        })
    }

    /// An unknown playbook cannot be held to the rules that keep a quorum.
    fn check_role(&self, role: Role) -> Result<(), Failure> {
        let refusal = || format!("the joiner {} adds and removes no {role} hosts", self.name);
        if self.traits().serves(role) { Ok(()) } else { Err(Failure::refused(refusal())) }
    }

    async fn join_role(
        &self,
        context: &Context,
        role: Role,
        mut batch: Joins,
        tokens: &dyn TokenIssuer,
    ) -> Option<()> {
        let (flow, runner, settings) = (self.flow(context), &self.runner, self.config.role(role));
        batch.need(self.check_role(role))?;
        let playbook = batch.need(self.playbook(role, true))?;
        batch.need(runner.inspect(&context.cluster.uid, &[&playbook]).await)?;
        let inventory = batch.need(runner.listing(&context.cluster.uid).await)?;
        let mut batch =
            batch.sift(|_, target| plays::check_target(&inventory, &target).map(|()| target));
        let groups = settings.groups.clone().unwrap_or_default();
        let names: Vec<&str> = batch.iter().map(|(_, target)| target.name.as_str()).collect();
        batch.need(plays::check_scope(&inventory, &settings, &groups, &names))?;
        let mut spec = batch.need(runner.spec(&runner.settings.inventory, batch.iter().count()))?;

        let claimed = flow.claim(batch, settings.set_hostname != Some(false)).await;
        let (mut batch, handle) = flow.record_handle(claimed, Purpose::Join).await?;
        let targets: Vec<&Target> = batch.iter().map(|(_, target)| target).collect();
        let mut play = self.play(&playbook, &settings, &groups, &targets);
        for (request, target) in batch.iter() {
            play.overlay.set_all(&target.name, settings.vars.0.clone());
            play.overlay.set_all(&target.name, plays::node_vars(&request.node));
            if let Some(address) = &request.host.node_address {
                play.overlay.set(&target.name, "poolkeeper_node_address", address.as_str());
            }
        }
        self.add_members(&mut play, context, &inventory);
        if settings.join_token != Some(false) {
            let join_token = tokens.issue_for(&handle.to_string(), runner.settings.timeout()).await;
            plays::give_token(&mut play, &batch.need(join_token)?);
        }
        spec.steps.push(play);
        flow.finish_joins(flow.play(batch, &handle, spec, &[]).await).await;
        Some(())
    }

    async fn leave_role(&self, context: &Context, role: Role, mut batch: Leaves) -> Option<()> {
        let (flow, runner, settings) = (self.flow(context), &self.runner, self.config.role(role));
        batch.need(self.check_role(role))?;
        let playbook = self.playbook(role, false);
        // A machine that is about to be destroyed can do without.
        batch.split_off(|request, _| playbook.is_err() && !request.must_reset).finish(Ok(()));
        let playbook = batch.need(playbook)?;
        batch.need(runner.inspect(&context.cluster.uid, &[&playbook]).await)?;
        let inventory = batch.need(runner.listing(&context.cluster.uid).await)?;
        let mut batch =
            batch.sift(|_, target| plays::check_target(&inventory, &target).map(|()| target));
        let mut spec = batch.need(runner.spec(&runner.settings.inventory, batch.iter().count()))?;

        let (batch, handle) = flow.record_handle(batch, Purpose::Leave).await?;
        let targets: Vec<&Target> = batch.iter().map(|(_, target)| target).collect();
        // A playbook that resets hosts is always limited.
        let settings = RoleSettings { limit: Some(true), ..settings };
        let groups = settings.leave_groups.as_deref().unwrap_or_default();
        let mut play = self.play(&playbook, &settings, groups, &targets);
        self.add_members(&mut play, context, &inventory);
        spec.steps.push(play);
        flow.release(flow.play(batch, &handle, spec, &[]).await).await.finish(Ok(()));
        Some(())
    }
}

#[async_trait]
impl Joiner for AnsibleJoiner {
    fn traits(&self) -> JoinerTraits {
        JoinerTraits { batching: Batching::Exclusive, ..JoinerTraits::default() }
    }

    async fn preflight(&self, context: &Context, work: &Prospects) -> Result<Preflight, Failure> {
        let (mut preflight, prospects) = (Preflight::default(), &work.machines);
        if prospects.is_empty() && !work.is_empty() {
            return Ok(preflight);
        }
        let inventory = self.runner.listing(&context.cluster.uid).await?;
        prospects.iter().try_for_each(|prospect| check_unused(&inventory, prospect))?;
        if work.is_empty() {
            let roles =
                [Role::Worker, Role::Infra, Role::ControlPlane].map(|role| self.config.role(role));
            let playbooks =
                roles.iter().flat_map(|role| role.playbook.iter().chain(&role.leave_playbook));
            let playbooks: Vec<&str> = playbooks.map(String::as_str).collect();
            self.runner.inspect(&context.cluster.uid, &playbooks).await?;
        }
        let kind = |prospect: &Prospect| (prospect.node.role, prospect.joining);
        for (role, joining) in prospects.iter().map(kind).sorted().dedup() {
            let alike = || prospects.iter().filter(|prospect| kind(prospect) == (role, joining));
            let playbook = match self.playbook(role, joining) {
                Err(_) if !joining && !alike().any(|prospect| prospect.host_survives) => continue,
                playbook => playbook?,
            };
            self.runner.inspect(&context.cluster.uid, &[&playbook]).await?;
            let settings = self.config.role(role);
            let unlimited = joining && settings.limit == Some(false);
            let reaches = unlimited.then(|| "whichever hosts its plays name".to_owned());
            if joining {
                let names = alike().map(|prospect| prospect.node.name.as_str()).collect_vec();
                let groups = settings.groups.as_deref().unwrap_or_default();
                plays::check_scope(&inventory, &settings, groups, &names)?;
            }
            preflight.runs.push(PlannedRun {
                playbook,
                hosts: alike().map(|prospect| prospect.node.name.clone()).collect(),
                reaches: Vec::from_iter(reaches),
                on: self.runner.remote(),
                begun: alike().all(|prospect| prospect.handle.is_some()),
            });
        }
        Ok(preflight)
    }

    async fn join(
        &self,
        context: &Context,
        jobs: Vec<Job<JoinRequest, ()>>,
        tokens: &dyn TokenIssuer,
    ) {
        let flow = self.flow(context);
        let mut batch = flow.check_newcomers(flow.resume_joins(jobs).await).await;
        for role in batch.iter().map(|(request, _)| request.node.role).sorted().dedup() {
            let alike = batch.split_off(|request, _| request.node.role == role);
            self.join_role(context, role, alike, tokens).await;
        }
    }

    async fn leave(&self, context: &Context, jobs: Vec<Job<LeaveRequest, ()>>) {
        let flow = self.flow(context);
        let target =
            |request: &LeaveRequest, ()| Ok(Target::new(&request.name, request.host.clone()));
        let mut batch = Batch::new(jobs).sift(target);
        flow.release(flow.reattach(&mut batch, Purpose::Leave).await).await.finish(Ok(()));
        flow.check_leavers(&mut batch).await.finish(Ok(()));
        batch.split_off(|_, target| target.contact.is_none()).finish(Ok(()));
        for role in batch.iter().map(|(request, _)| request.role).sorted().dedup() {
            let alike = batch.split_off(|request, _| request.role == role);
            self.leave_role(context, role, alike).await;
        }
    }

    async fn watch(
        &self,
        context: &Context,
        handle: &str,
        progress: Progress<'_>,
    ) -> Result<Vec<String>, Failure> {
        self.flow(context).watch(handle, progress).await
    }
}
