//! Gathers the steps of one round into one call for each provider and joiner.
//!
//! Each step prepares by itself, and then hands in its job or drops out. The call is made when all
//! have done one or the other.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use poolkeeper_cluster::{TokenUse, random_text};
use poolkeeper_model::{
    Action, Backend, Context, CreateRequest, DestroyRequest, Failure, Instance, Job, JoinRequest,
    LeaveRequest, Reporter, UpgradePart, UpgradeRequest,
};
use tokio::sync::mpsc;

use crate::Engine;
use crate::tokens::Issuer;

pub(crate) struct Seat<Request, Output>(mpsc::UnboundedSender<Job<Request, Output>>);

impl<Request, Output> Seat<Request, Output> {
    pub async fn submit(
        self,
        request: Request,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Output, Failure> {
        let (job, result) = Job::new(request, reporter);
        // A batch that has gone drops the job, and that is its answer.
        _ = self.0.send(job);
        drop(self);
        result.await
    }
}

/// A step's place in a batch.
pub(crate) enum Booking {
    None,
    Create(Seat<CreateRequest, Instance>),
    Destroy(Seat<DestroyRequest, ()>),
    Join(Seat<JoinRequest, ()>),
    Leave(Seat<LeaveRequest, ()>),
    Upgrade(Seat<UpgradeRequest, ()>),
}

type Senders<Request, Output> = HashMap<String, mpsc::UnboundedSender<Job<Request, Output>>>;

#[derive(Default)]
pub(crate) struct Batches {
    creates: Senders<CreateRequest, Instance>,
    destroys: Senders<DestroyRequest, ()>,
    joins: Senders<JoinRequest, ()>,
    leaves: Senders<LeaveRequest, ()>,
    upgrades: HashMap<Action, Senders<UpgradeRequest, ()>>,
    calls: Vec<BoxFuture<'static, ()>>,
}

impl Batches {
    pub fn book(&mut self, engine: &Engine, action: Action, backend: Option<&Backend>) -> Booking {
        let (backends, calls) = (&engine.0.backends, &mut self.calls);
        match (backend, action) {
            (Some(Backend::Provider(name)), Action::Create) => {
                let Ok(provider) = backends.provider(name) else { return Booking::None };
                let call =
                    move |context, jobs| async move { provider.create(&context, jobs).await };
                Booking::Create(seat(engine, &mut self.creates, calls, name, call))
            }
            (Some(Backend::Provider(name)), Action::Destroy | Action::Discard) => {
                let Ok(provider) = backends.provider(name) else { return Booking::None };
                let call =
                    move |context, jobs| async move { provider.destroy(&context, jobs).await };
                Booking::Destroy(seat(engine, &mut self.destroys, calls, name, call))
            }
            (Some(Backend::Joiner(name)), Action::Join) => {
                let Ok(joiner) = backends.joiner(name) else { return Booking::None };
                let mut issuer = Issuer::new(engine.cluster(), TokenUse::Batch(random_text(8)));
                let store = engine.store().clone();
                let call = move |context, jobs: Vec<Job<JoinRequest, ()>>| async move {
                    issuer.inherit(jobs.iter().filter_map(|job| job.request.handle.clone()));
                    let members = jobs.iter().filter(|job| job.request.node.role.holds_quorum());
                    issuer.inherit(members.map(|job| job.request.mark.machine.clone()));
                    joiner.join(&context, jobs, &issuer).await;
                    issuer.close(&store).await;
                };
                Booking::Join(seat(engine, &mut self.joins, calls, name, call))
            }
            (Some(Backend::Joiner(name)), Action::Unjoin) => {
                let Ok(joiner) = backends.joiner(name) else { return Booking::None };
                let call = move |context, jobs| async move { joiner.leave(&context, jobs).await };
                Booking::Leave(seat(engine, &mut self.leaves, calls, name, call))
            }
            (Some(Backend::Joiner(name)), _) => {
                let part = match action {
                    Action::Prepare => UpgradePart::Stage,
                    Action::Upgrade => UpgradePart::ControlPlane,
                    Action::Maintain => UpgradePart::Kubelet,
                    Action::Revert => UpgradePart::Revert,
                    _ => return Booking::None,
                };
                let joiner = backends.joiner(name).ok().filter(|own| own.upgrader().is_some());
                let Some(joiner) = joiner else { return Booking::None };
                let call = move |context, jobs| async move {
                    if let Some(upgrader) = joiner.upgrader() {
                        upgrader.upgrade(&context, part, jobs).await;
                    }
                };
                let senders = self.upgrades.entry(action).or_default();
                Booking::Upgrade(seat(engine, senders, calls, name, call))
            }
            _ => Booking::None,
        }
    }

    /// The calls to run. No more seats can be booked.
    pub fn close(self) -> Vec<BoxFuture<'static, ()>> {
        self.calls
    }
}

fn seat<Request: Send + 'static, Output: Send + 'static, Call: Future<Output = ()> + Send>(
    engine: &Engine,
    senders: &mut Senders<Request, Output>,
    calls: &mut Vec<BoxFuture<'static, ()>>,
    backend: &str,
    call: impl FnOnce(Context, Vec<Job<Request, Output>>) -> Call + Send + 'static,
) -> Seat<Request, Output> {
    let sender = senders.entry(backend.to_owned()).or_insert_with(|| {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let engine = engine.clone();
        let gather = async move {
            let mut jobs = Vec::new();
            while let Some(job) = receiver.recv().await {
                jobs.push(job);
            }
            if !jobs.is_empty() && engine.0.lease.is_held() {
                call(engine.store().read(crate::backends::context), jobs).await;
            }
        };
        calls.push(gather.boxed());
        sender
    });
    Seat(sender.clone())
}
