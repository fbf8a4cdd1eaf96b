//! How work is handed to providers and joiners: in batches, with a result for each machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::channel::oneshot;

use crate::{ClusterInfo, Failure, Machine, Role, Version};

/// The cluster that a provider or joiner is working for.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub cluster: ClusterInfo,
    /// The addresses of the cluster's Nodes, so that no host is handed out twice.
    pub node_addresses: BTreeSet<String>,
    /// By name.
    pub nodes: BTreeMap<String, Neighbour>,
}

/// One of the cluster's Nodes.
#[derive(Clone, Debug)]
pub struct Neighbour {
    pub address: Option<String>,
    pub role: Role,
    /// The joiner through which poolkeeper joined it, unless it has begun to leave.
    pub joiner: Option<String>,
    /// Its record, if it is proven, takes pods and has a host to log in to.
    pub serving: Option<Arc<Machine>>,
    pub version: Option<Version>,
}

/// How the engine should group work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Batching {
    /// Start each machine when it is ready; batches may overlap.
    #[default]
    Eager,
    /// One long run at a time, over as many machines as can be gathered: Terraform, Ansible.
    Exclusive,
}

/// One machine's part of a batch.
pub struct Job<Request, Output> {
    pub request: Request,
    pub reply: Reply<Output>,
}

/// Answer each machine as soon as its result is known, so that a slow one holds up no other.
/// A reply that is dropped unanswered counts as "outcome unknown".
pub struct Reply<Output> {
    result: oneshot::Sender<Result<Output, Failure>>,
    reporter: Arc<dyn Reporter>,
}

/// A fact that must survive a crash in the middle of a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    /// What pods keep on the host, before a drain takes away the only sign of it.
    HostData(Vec<crate::workloads::HostData>),
    /// The machine exists under this ID, though it is not ready yet.
    ProviderId(String),
    /// The SSH host key met at first contact, as "type base64".
    HostKey(String),
    /// The host's /etc/machine-id, by which a Node without poolkeeper's label is known.
    MachineId(String),
    /// Names work that outlives the engine. It comes back in every request, until it is cleared.
    Handle(Option<String>),
    /// Whether the join is an express one, whose failure calls for a second by the slower way.
    Express(bool),
}

/// Where a job's progress and checkpoints go.
#[async_trait]
pub trait Reporter: Send + Sync {
    /// A few words on what is happening now. They are stored and shown, so they hold no secret.
    fn progress(&self, text: &str);

    /// Returns once the fact is stored. On failure the job must stop.
    async fn checkpoint(&self, checkpoint: Checkpoint) -> Result<(), Failure>;
}

/// Takes a few words on what is happening now.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// A reporter for callers that record nothing.
pub struct Silent;

#[async_trait]
impl Reporter for Silent {
    fn progress(&self, _: &str) {}

    async fn checkpoint(&self, _: Checkpoint) -> Result<(), Failure> {
        Ok(())
    }
}

impl<Request, Output> Job<Request, Output> {
    /// A job, and its result to come.
    pub fn new(
        request: Request,
        reporter: Arc<dyn Reporter>,
    ) -> (Self, impl Future<Output = Result<Output, Failure>> + use<Request, Output>) {
        let (result, answer) = oneshot::channel();
        let unanswered = |_| Err(Failure::unknown("the work ended without a result"));
        let job = Self { request, reply: Reply { result, reporter } };
        (job, async move { answer.await.unwrap_or_else(unanswered) })
    }
}

impl<Output> Reply<Output> {
    pub fn reporter(&self) -> &dyn Reporter {
        self.reporter.as_ref()
    }

    pub fn share_reporter(&self) -> Arc<dyn Reporter> {
        self.reporter.clone()
    }

    pub fn finish(self, result: Result<Output, Failure>) {
        // Nobody listens once the engine has stopped, and the record says what was begun.
        let _ = self.result.send(result);
    }
}
