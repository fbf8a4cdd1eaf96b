//! The course of a batch through its playbook, alike for every joiner that runs one.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_model::{
    Checkpoint, Context, Failure, Host, Job, JoinRequest, LeaveRequest, Progress, Reporter, Silent,
    UpgradeRequest,
};

use super::batch::PlaybookRequest;
use super::follow::Ending;
use super::{Batch, Contact, Found, Handle, Purpose, Runner, Spec, Target, hosts};

/// How long a host that dropped out of a run has to answer again.
const RETURN_PATIENCE: Duration = Duration::from_secs(90);

pub(crate) type Joins = Batch<JoinRequest, Target>;
pub(crate) type Leaves = Batch<LeaveRequest, Target>;
pub(crate) type Upgrades = Batch<UpgradeRequest, Target>;

pub(crate) struct Flow<'a> {
    pub runner: &'a Runner,
    pub context: &'a Context,
}

impl Flow<'_> {
    fn cluster(&self) -> &str {
        &self.context.cluster.uid
    }

    /// Waits for the runs that an earlier engine began. Returns the machines whose playbook went
    /// well, and leaves in `batch` those that still need one.
    pub async fn reattach<R: PlaybookRequest>(
        &self,
        batch: &mut Batch<R, Target>,
        purpose: Purpose,
    ) -> Batch<R, Target> {
        let mut played = Batch::default();
        let mut waiting = batch.split_off(|request, _| request.handle().is_some());
        loop {
            let first = waiting.iter().find_map(|(request, _)| request.handle().map(str::to_owned));
            let Some(text) = first else { return played };
            let mut same = waiting.split_off(|request, _| request.handle() == Some(&text));
            let Some(handle) = same.need(text.parse::<Handle>()) else { continue };
            same.progress(&format!("reattaching to the playbook that began {} ago", handle.age()));
            let ending = self.await_earlier(&handle, &|text| same.progress(text)).await;
            let Some(ending) = same.need(ending) else { continue };
            match ending.filter(|_| handle.purpose == purpose) {
                Some(ending) => played.append(self.judge(same, &ending, &[]).await),
                None => {
                    let cleared = same.each(|_, target, log| async move {
                        clear_handle(&*log).await.map(|()| target)
                    });
                    batch.append(cleared.await);
                }
            }
        }
    }

    /// Finishes the joins whose playbook an earlier engine began, and returns the rest.
    pub async fn resume_joins(&self, jobs: Vec<Job<JoinRequest, ()>>) -> Joins {
        let mut batch = Batch::new(jobs)
            .sift(|request, ()| Ok(Target::new(&request.node.name, Some(request.host.clone()))));
        self.finish_joins(self.reattach(&mut batch, Purpose::Join).await).await;
        batch
    }

    async fn await_earlier(
        &self,
        handle: &Handle,
        progress: Progress<'_>,
    ) -> Result<Option<Ending>, Failure> {
        let timeout = self.runner.settings.timeout();
        // A laptop's name may change, so a run that is found here is followed even if its handle
        // names another machine.
        let ending = self.runner.follow(self.cluster(), handle, progress).await?;
        if ending.is_some()
            || handle.age() > timeout
            || handle.place == self.runner.place(self.cluster()).await?
        {
            Ok(ending)
        } else {
            Err(Failure::blocked(format!(
                "its playbook began on {} {} ago, and may still be running there; run `poolkeeper \
                 apply` there, or here once it is {timeout} old. If you know that it has ended, \
                 remove status.handle from the Machine's record",
                handle.place,
                handle.age()
            )))
        }
    }

    /// For `run logs --follow`.
    pub async fn watch(
        &self,
        handle: &str,
        progress: Progress<'_>,
    ) -> Result<Vec<String>, Failure> {
        let handle: Handle = handle.parse()?;
        let ending = self.await_earlier(&handle, progress).await?.unwrap_or_default();
        let told = |host| match ending.result(host) {
            Ok(()) => format!("{host}: its playbook has ended with no failure"),
            Err(shortfall) => format!("{host}: {}", shortfall.failure),
        };
        Ok(ending.hosts().map(told).collect())
    }

    /// Drops the hosts that do not answer or are some other node, before a playbook waits for them.
    pub async fn check_newcomers(&self, batch: Joins) -> Joins {
        let ssh = &self.runner.ssh;
        let check = |request, target, log: Arc<dyn Reporter>| async move {
            Ok(Target { contact: hosts::check_newcomer(ssh, &request, &*log).await?, ..target })
        };
        let mut batch = batch.each(check).await;
        batch.split_off(|_, target| target.contact.is_none()).finish(Ok(()));
        batch
    }

    pub async fn claim(&self, batch: Joins, set_hostname: bool) -> Joins {
        let ssh = &self.runner.ssh;
        let claim = |request, target, _| async move {
            hosts::claim(ssh, &request, set_hostname).await.map(|()| target)
        };
        batch.each(claim).await
    }

    /// Returns the machines with nothing to undo, and leaves in `batch` those that need a playbook.
    pub async fn check_leavers(&self, batch: &mut Leaves) -> Leaves {
        let ssh = &self.runner.ssh;
        let check = |request, target: Target, log: Arc<dyn Reporter>| async move {
            Ok(match hosts::check_leaver(ssh, &request, target.host.as_ref(), &*log).await? {
                Found::Node(contact) => (Target { contact: Some(contact), ..target }, true),
                Found::Dead => (target, true),
                Found::Nothing => (target, false),
            })
        };
        let mut checked = std::mem::take(batch).each(check).await;
        let unfinished = checked.split_off(|_, (_, needs_playbook)| *needs_playbook);
        *batch = unfinished.sift(|_, (target, _)| Ok(target));
        checked.sift(|_, (target, _)| Ok(target))
    }

    /// Names the run in each record before it starts, so that it is never started twice.
    pub async fn record_handle<R: PlaybookRequest>(
        &self,
        mut batch: Batch<R, Target>,
        purpose: Purpose,
    ) -> Option<(Batch<R, Target>, Handle)> {
        let handle = Handle::new(purpose, &batch.need(self.runner.place(self.cluster()).await)?);
        let text = &handle.to_string();
        let note = |_, target, log: Arc<dyn Reporter>| async move {
            log.checkpoint(Checkpoint::Handle(Some(text.clone()))).await.map(|()| target)
        };
        Some((batch.each(note).await, handle)).filter(|(batch, _)| !batch.is_empty())
    }

    /// Runs the playbooks, and returns the machines for which they went well. `others` are the
    /// hosts that they may reach besides.
    pub async fn play<R: PlaybookRequest>(
        &self,
        mut batch: Batch<R, Target>,
        handle: &Handle,
        mut spec: Spec,
        others: &[Host],
    ) -> Batch<R, Target> {
        spec.hosts.extend(batch.iter().filter_map(|(_, target)| target.contact.clone()));
        spec.forget.extend(batch.iter().map(|(_, target)| target.name.clone()));
        if batch.is_empty() {
            return batch;
        }
        let run = async {
            self.runner.start(self.cluster(), handle, &spec).await?;
            let ending =
                self.runner.follow(self.cluster(), handle, &|text| batch.progress(text)).await?;
            ending.ok_or_else(|| Failure::try_later("the run's folder has been deleted"))
        };
        let ending = run.await;
        match batch.need(ending) {
            Some(ending) => self.judge(batch, &ending, others).await,
            None => batch,
        }
    }

    /// Keeps the machines whose playbook succeeded, and fails the rest. A transient failure makes
    /// the engine try again, with those machines alone.
    async fn judge<R: PlaybookRequest>(
        &self,
        batch: Batch<R, Target>,
        ending: &Ending,
        others: &[Host],
    ) -> Batch<R, Target> {
        let ssh = &self.runner.ssh;
        let judge = |_, target: Target, log: Arc<dyn Reporter>| async move {
            let Err(shortfall) = ending.result(&target.name) else { return Ok(target) };
            clear_handle(&*log).await?;
            let silent = match &shortfall.unreachable {
                Some(culprit) if *culprit == target.name => target.host.as_ref(),
                Some(culprit) => others.iter().find(|host| host.name == *culprit),
                None => None,
            };
            let Some(host) = silent else { return Err(shortfall.failure) };
            let name = &host.name;
            log.progress(&format!("{name} dropped out of the run; waiting for it to answer"));
            Err(match Contact::awaited(ssh, host, RETURN_PATIENCE).await {
                true => shortfall.failure,
                false => Failure::refused(shortfall.failure.message),
            })
        };
        batch.each(judge).await
    }

    pub async fn finish_joins(&self, played: Joins) {
        let ssh = &self.runner.ssh;
        let confirm = |request, _, log: Arc<dyn Reporter>| async move {
            let confirmed = hosts::confirm_joined(ssh, &request, &*log).await;
            // A host that is only out of reach for a moment needs no second playbook.
            if !confirmed.as_ref().is_err_and(|failure| failure.kind.is_transient()) {
                clear_handle(&*log).await?;
            }
            confirmed
        };
        played.each(confirm).await.finish(Ok(()));
    }

    /// Checks that each host that was to be reset is no longer a node.
    pub async fn release(&self, played: Leaves) -> Leaves {
        let ssh = &self.runner.ssh;
        let release = |request: LeaveRequest, target: Target, log: Arc<dyn Reporter>| async move {
            clear_handle(&*log).await?;
            let found = hosts::check_leaver(ssh, &request, target.host.as_ref(), &Silent).await?;
            if let (Found::Node(_), Some(host)) = (found, &target.host) {
                hosts::release(ssh, &request, host).await?;
            }
            Ok(target)
        };
        played.each(release).await
    }
}

/// The machine has no run any more, so its token can be revoked.
pub(crate) async fn clear_handle(log: &dyn Reporter) -> Result<(), Failure> {
    log.checkpoint(Checkpoint::Handle(None)).await
}
