//! The machines of one call, from which those that fail drop out one by one.

use std::sync::Arc;

use futures::TryFutureExt;
use futures::future::join_all;
use poolkeeper_model::names::natural_key;
use poolkeeper_model::{Failure, Job, JoinRequest, LeaveRequest, Reporter, UpgradeRequest};

/// What joins, leaves and upgrades have in common.
pub(crate) trait PlaybookRequest: Clone + Send + Sync {
    fn name(&self) -> &str;

    fn handle(&self) -> Option<&str>;
}

impl PlaybookRequest for JoinRequest {
    fn name(&self) -> &str {
        &self.node.name
    }

    fn handle(&self) -> Option<&str> {
        self.handle.as_deref()
    }
}

impl PlaybookRequest for LeaveRequest {
    fn name(&self) -> &str {
        &self.name
    }

    fn handle(&self) -> Option<&str> {
        self.handle.as_deref()
    }
}

impl PlaybookRequest for UpgradeRequest {
    fn name(&self) -> &str {
        &self.node.name
    }

    fn handle(&self) -> Option<&str> {
        self.handle.as_deref()
    }
}

/// Each job with what has been found out about it.
pub(crate) struct Batch<Request, Note = ()>(Vec<(Job<Request, ()>, Note)>);

impl<Request: PlaybookRequest> Batch<Request> {
    /// Jobs arrive in any order, and an inventory or a branch's name should not depend on it.
    pub fn new(mut jobs: Vec<Job<Request, ()>>) -> Self {
        jobs.sort_by(|a, b| natural_key(a.request.name()).cmp(&natural_key(b.request.name())));
        Self(jobs.into_iter().map(|job| (job, ())).collect())
    }
}

impl<Request, Note> Default for Batch<Request, Note> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Request: Clone, Note> Batch<Request, Note> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Request, &Note)> {
        self.0.iter().map(|(job, note)| (&job.request, note))
    }

    pub fn progress(&self, text: &str) {
        self.0.iter().for_each(|(job, _)| job.reply.reporter().progress(text));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Takes out the machines that `chosen` accepts.
    pub fn split_off(&mut self, chosen: impl Fn(&Request, &Note) -> bool) -> Self {
        Self(self.0.extract_if(.., |(job, note)| chosen(&job.request, note)).collect())
    }

    pub fn finish(&mut self, result: Result<(), Failure>) {
        self.0.drain(..).for_each(|(job, _)| job.reply.finish(result.clone()));
    }

    /// Fails every machine if something that they all need has failed. `None` then, and also where
    /// the batch is empty.
    pub fn need<T>(&mut self, result: Result<T, Failure>) -> Option<T> {
        result.map_err(|failure| self.finish(Err(failure))).ok().filter(|_| !self.is_empty())
    }

    /// Takes one step for each machine in turn, and keeps those for which it goes well.
    pub fn sift<Next>(
        self,
        mut step: impl FnMut(&Request, Note) -> Result<Next, Failure>,
    ) -> Batch<Request, Next> {
        let kept = self.0.into_iter().filter_map(|(job, note)| match step(&job.request, note) {
            Ok(next) => Some((job, next)),
            Err(failure) => {
                job.reply.finish(Err(failure));
                None
            }
        });
        Batch(kept.collect())
    }

    /// The same, for all machines at once. One that fails gets its result without waiting for the
    /// others.
    pub async fn each<Next, Step: Future<Output = Result<Next, Failure>>>(
        self,
        step: impl Fn(Request, Note, Arc<dyn Reporter>) -> Step,
    ) -> Batch<Request, Next> {
        self.each_unless_done(|request, note, log| step(request, note, log).map_ok(Some)).await
    }

    /// The same, where `None` says that a machine needs nothing more.
    pub async fn each_unless_done<Next, Step: Future<Output = Result<Option<Next>, Failure>>>(
        self,
        step: impl Fn(Request, Note, Arc<dyn Reporter>) -> Step,
    ) -> Batch<Request, Next> {
        let steps = self.0.into_iter().map(|(job, note)| {
            let step = step(job.request.clone(), note, job.reply.share_reporter());
            async move {
                match step.await {
                    Ok(Some(next)) => Some((job, next)),
                    ended => {
                        job.reply.finish(ended.map(drop));
                        None
                    }
                }
            }
        });
        Batch(join_all(steps.collect::<Vec<_>>()).await.into_iter().flatten().collect())
    }
}
