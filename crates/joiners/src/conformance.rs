//! One suite that every [`Joiner`] must pass. It is for tests, and panics at the first breach.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;
use poolkeeper_model::{
    Checkpoint, Context, Express, Failure, FailureKind, Job, JoinRequest, Joiner, LeaveRequest,
    Mark, NodeSpec, Occupant, Reporter, TokenIssuer,
};
use tokio::time::Instant;

const PATIENCE: Duration = Duration::from_secs(90);

/// The suite's view of the cluster that the machines join.
#[async_trait]
pub trait Nodes: Send + Sync {
    /// Whether a Node of this name exists now. It may also check its labels, taints and version.
    async fn is_registered(&self, node: &NodeSpec) -> bool;

    /// Deletes the Node if there is one, as the engine does after a leave.
    async fn delete(&self, name: &str);
}

/// Joins the machines, which exist and are no nodes yet, holds the joiner to its contract, and
/// leaves them as no nodes again.
pub async fn run(
    joiner: &dyn Joiner,
    context: &Context,
    mut requests: Vec<JoinRequest>,
    tokens: &dyn TokenIssuer,
    nodes: &dyn Nodes,
) {
    assert!(!requests.is_empty(), "the suite needs a machine");
    for request in &requests {
        assert!(!nodes.is_registered(&request.node).await, "the suite starts without its Nodes");
    }

    for rule in ["each machine of a batch joins", "joining a joined machine is a success"] {
        for result in join(joiner, context, &mut requests, tokens).await {
            result.expect(rule);
        }
        for request in &requests {
            until_registered(nodes, &request.node).await;
        }
    }

    let mut stranger = requests[0].clone();
    stranger.node.name = format!("not-{}", stranger.node.name);
    stranger.mark = Mark { machine: format!("not-{}", stranger.mark.machine), ..stranger.mark };
    stranger.handle = None;
    let joined = join(joiner, context, &mut [stranger.clone()], tokens).await;
    assert!(is_refusal(&joined), "a host that is another node is not joined: {joined:?}");
    let left = leave(joiner, context, vec![leaving(&stranger)]).await;
    assert!(is_refusal(&left), "a host that is another node is not reset: {left:?}");
    // Had the host been reset, its Node's name would now be in the way.
    let again = join(joiner, context, &mut requests[..1], tokens).await;
    assert_eq!(again, [Ok(())], "the refusals leave the occupant as it was");

    for rule in ["each machine of a batch leaves", "leaving twice is a success"] {
        for result in leave(joiner, context, requests.iter().map(leaving).collect()).await {
            result.expect(rule);
        }
        for request in &requests {
            nodes.delete(&request.node.name).await;
            assert!(!nodes.is_registered(&request.node).await, "a node that left stays away");
        }
    }
}

/// Runs one batch of joins, and keeps what was checkpointed in the requests, as the engine would.
pub async fn join(
    joiner: &dyn Joiner,
    context: &Context,
    requests: &mut [JoinRequest],
    tokens: &dyn TokenIssuer,
) -> Vec<Result<(), Failure>> {
    let recorder: Vec<Arc<Recorder>> = requests.iter().map(|_| Arc::default()).collect();
    let (jobs, results): (_, Vec<_>) = (requests.iter().zip(&recorder))
        .map(|(request, recorder)| Job::new(request.clone(), recorder.clone()))
        .unzip();
    joiner.join(context, jobs, tokens).await;
    for (request, recorder) in requests.iter_mut().zip(recorder) {
        for checkpoint in recorder.0.lock().drain(..) {
            match checkpoint {
                Checkpoint::HostData(_) => panic!("only a drain records host data"),
                Checkpoint::ProviderId(id) => request.provider_id = id,
                Checkpoint::HostKey(key) => request.host.host_key = Some(key),
                Checkpoint::Handle(handle) => request.handle = handle,
                Checkpoint::Express(is) => request.express = is.then_some(Express::Begun),
                Checkpoint::MachineId(_) => {}
            }
        }
    }
    join_all(results).await
}

/// Runs one batch of leaves, and returns the results in the order of the requests.
pub async fn leave(
    joiner: &dyn Joiner,
    context: &Context,
    requests: Vec<LeaveRequest>,
) -> Vec<Result<(), Failure>> {
    let job = |request| Job::new(request, Arc::new(Recorder::default()));
    let (jobs, results): (_, Vec<_>) = requests.into_iter().map(job).unzip();
    joiner.leave(context, jobs).await;
    join_all(results).await
}

/// The request that undoes a join.
pub fn leaving(joined: &JoinRequest) -> LeaveRequest {
    LeaveRequest {
        name: joined.node.name.clone(),
        pool: joined.node.pool.clone(),
        role: joined.node.role,
        occupant: Occupant::Ours(joined.mark.clone()),
        pool_labels: Default::default(),
        provider_id: Some(joined.provider_id.clone()),
        host: Some(joined.host.clone()),
        must_reset: true,
        handle: None,
    }
}

/// A join may answer a moment before its Node exists.
pub async fn until_registered(nodes: &dyn Nodes, node: &NodeSpec) {
    let deadline = Instant::now() + PATIENCE;
    while !nodes.is_registered(node).await {
        assert!(Instant::now() < deadline, "{} joined, and never registered", node.name);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn is_refusal(results: &[Result<(), Failure>]) -> bool {
    matches!(results, [Err(failure)] if failure.kind == FailureKind::Refused)
}

#[derive(Default)]
struct Recorder(Mutex<Vec<Checkpoint>>);

#[async_trait]
impl Reporter for Recorder {
    fn progress(&self, _: &str) {}

    async fn checkpoint(&self, checkpoint: Checkpoint) -> Result<(), Failure> {
        self.0.lock().push(checkpoint);
        Ok(())
    }
}
