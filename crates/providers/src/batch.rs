//! What the providers share in answering a batch of jobs.

use std::sync::Arc;

use futures::future::join_all;
use poolkeeper_model::{CreateRequest, Failure, Instance, Job, MachineShape};
use tokio::sync::OnceCell;

type Order = Job<CreateRequest, Instance>;

/// Runs the creates concurrently. Jobs of one shape get the same cell, so that its flavor and image
/// are looked up only once.
pub(crate) async fn side_by_side<T, F: Future<Output = ()>>(
    jobs: Vec<Order>,
    create: impl Fn(Order, Arc<OnceCell<T>>) -> F,
) {
    let mut cells: Vec<(MachineShape, Arc<OnceCell<T>>)> = Vec::new();
    let begin = |job: Order| {
        let known = cells.iter().find(|(shape, _)| *shape == job.request.shape);
        let cell = known.map(|(_, cell)| cell.clone()).unwrap_or_default();
        cells.push((job.request.shape.clone(), cell.clone()));
        create(job, cell)
    };
    join_all(jobs.into_iter().map(begin)).await;
}

pub(crate) fn fail_all<Request, Output>(jobs: Vec<Job<Request, Output>>, failure: &Failure) {
    jobs.into_iter().for_each(|job| job.reply.finish(Err(failure.clone())));
}
