//! What the providers share in answering a batch of jobs.

use std::sync::Arc;

use futures::future::join_all;
use poolkeeper_model::{CreateRequest, Failure, Instance, Job, MachineShape, Presence, Reporter};
use tokio::sync::OnceCell;

pub(crate) type Order = Job<CreateRequest, Instance>;

/// Runs the jobs concurrently, and answers each as soon as it has ended.
pub(crate) async fn answer_each<Request, Output, F: Future<Output = Result<Output, Failure>>>(
    jobs: Vec<Job<Request, Output>>,
    mut work: impl FnMut(Request, Arc<dyn Reporter>) -> F,
) {
    let begin = |Job { request, reply }: Job<Request, Output>| {
        let result = work(request, reply.share_reporter());
        async move { reply.finish(result.await) }
    };
    join_all(jobs.into_iter().map(begin)).await;
}

/// The same for creates. Jobs of one shape get the same cell, so that its flavor and image are
/// looked up only once.
pub(crate) async fn side_by_side<T, F: Future<Output = Result<Instance, Failure>>>(
    jobs: Vec<Order>,
    create: impl Fn(CreateRequest, Arc<OnceCell<T>>, Arc<dyn Reporter>) -> F,
) {
    let mut cells: Vec<(MachineShape, Arc<OnceCell<T>>)> = Vec::new();
    let begin = |request: CreateRequest, reporter| {
        let known = cells.iter().find(|(shape, _)| *shape == request.shape);
        let cell = known.map(|(_, cell)| cell.clone()).unwrap_or_default();
        cells.push((request.shape.clone(), cell.clone()));
        create(request, cell, reporter)
    };
    answer_each(jobs, begin).await;
}

pub(crate) fn fail_all<Request, Output>(jobs: Vec<Job<Request, Output>>, failure: &Failure) {
    jobs.into_iter().for_each(|job| job.reply.finish(Err(failure.clone())));
}

/// What look-ups by ID have shown. One that failed never counts as an absence.
pub(crate) fn presences<T>(
    answers: Vec<Result<Option<T>, Failure>>,
    instance: impl Fn(T) -> Instance,
) -> Vec<Presence> {
    let presence = |answer: Result<Option<T>, Failure>| match answer {
        Ok(Some(machine)) => Presence::Present(instance(machine).into()),
        Ok(None) => Presence::Absent,
        Err(failure) => Presence::Unknown(failure.message),
    };
    answers.into_iter().map(presence).collect()
}
