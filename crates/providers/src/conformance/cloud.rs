//! The part of the suite that needs a counterpart which can be made to go wrong.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolkeeper_model::{
    Context, CreateRequest, DestroyRequest, Failure, FailureKind, FindingKind, Instance,
    MachineShape, Orders, Presence, Provider,
};
use tokio::time::Instant;

use super::{create, destroy, expect_listed, is, requests, run};

/// How long a machine may take to show in its counterpart's own listing.
const PATIENCE: Duration = Duration::from_mins(3);
/// Any pause at all between attempts makes three of them take this long.
const LEAST_BACK_OFF: Duration = Duration::from_millis(500);

/// A provider's counterpart, with no machine of ours in it yet.
#[async_trait]
pub trait Rig: Sync {
    /// A new one each time, as after a restart.
    fn provider(&self) -> Arc<dyn Provider>;

    /// The provider that another cluster in the same project would have.
    fn neighbour(&self) -> Arc<dyn Provider> {
        self.provider()
    }

    fn shape(&self) -> MachineShape;

    /// The most machines that one page of a listing holds.
    fn page_size(&self) -> usize;

    /// The ID of every machine, by the counterpart's own listing.
    async fn machines(&self) -> BTreeSet<String>;

    /// Makes a machine with this name and no mark, and returns its ID.
    async fn make_stranger(&self, name: &str) -> String;

    /// The error says why this fault cannot happen to this kind of provider.
    async fn inject(&self, fault: Fault) -> Result<(), &'static str>;

    /// Takes back every fault.
    async fn heal(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// There is room for only so many more machines.
    Quota(u32),
    /// The next create is acted on and its answer is lost. Listings leave out all machines.
    LostReply,
    /// The next so many requests are answered with 429.
    Throttle(u32),
    /// The next so many requests are answered with 503.
    Outage(u32),
    /// The token or session in use is no longer accepted, and a new one can be had.
    ExpiredToken,
}

/// The whole suite. Returns the faults that the rig said cannot apply. Strangers are left behind.
pub async fn run_cloud(rig: &dyn Rig, context: &Context) -> Vec<Fault> {
    let mut suite = Suite { rig, context, provider: rig.provider(), spared: Vec::new() };
    run(suite.provider.as_ref(), context, &rig.shape()).await;
    suite.lists_over_several_pages().await;
    suite.keeps_to_its_quota().await;
    suite.outlasts_a_lost_reply().await;
    suite.outlasts(Fault::Throttle(3)).await;
    suite.outlasts(Fault::Outage(3)).await;
    suite.outlasts(Fault::ExpiredToken).await;
    suite.leaves_namesakes_alone().await;
    suite.spared
}

struct Suite<'a> {
    rig: &'a dyn Rig,
    context: &'a Context,
    provider: Arc<dyn Provider>,
    spared: Vec<Fault>,
}

impl Suite<'_> {
    fn requests(&self, count: usize) -> Vec<CreateRequest> {
        requests(self.context, &self.rig.shape(), count)
    }

    async fn inject(&mut self, fault: Fault) -> bool {
        let applies = self.rig.inject(fault).await.is_ok();
        self.spared.extend((!applies).then_some(fault));
        applies
    }

    async fn create(&self, requests: &[CreateRequest]) -> Vec<Result<Instance, Failure>> {
        create(self.provider.as_ref(), self.context, requests.to_vec()).await
    }

    async fn make(&self, requests: &[CreateRequest]) -> Vec<Instance> {
        let results = self.create(requests).await.into_iter();
        results.map(|result| result.expect("a machine is made")).collect()
    }

    /// Destroys these, after which the counterpart must have exactly `rest`.
    async fn clear(&self, made: &[Instance], rest: &BTreeSet<String>) {
        for result in destroy(self.provider.as_ref(), self.context, destroy_requests(made)).await {
            result.expect("a machine is destroyed");
        }
        let left = self.rig.machines().await;
        assert_eq!(left, *rest, "only what was asked for is gone, and all of it");
    }

    async fn lists_over_several_pages(&self) {
        let before = self.rig.machines().await;
        let requests = self.requests(self.rig.page_size() + 1);
        let made = self.make(&requests).await;
        expect_listed(self.rig.provider().as_ref(), self.context, &requests, &ids(&made)).await;
        self.clear(&made, &before).await;
    }

    async fn keeps_to_its_quota(&mut self) {
        let before = self.rig.machines().await;
        if !self.inject(Fault::Quota(1)).await {
            return;
        }
        let requests = self.requests(2);
        let orders = Orders { create: requests.clone(), ..Orders::default() };
        let findings =
            self.provider.preflight(self.context, &orders).await.expect("it has a preflight");
        assert_eq!(self.rig.machines().await, before, "a preflight makes nothing");
        let only_quota = findings
            .iter()
            .all(|finding| !finding.is_blocker() || finding.kind == FindingKind::Quota);
        assert!(only_quota, "nothing but the quota stands in the way: {findings:?}");

        let made = self.make(&requests[..1]).await;
        let failure =
            self.create(&requests[1..]).await.remove(0).expect_err("the quota is used up");
        assert_eq!(failure.kind, FailureKind::OutOfQuota, "{failure}");
        self.rig.heal().await;
        self.clear(&made, &before).await;
    }

    /// Does what the engine does: waits until the mark is listed, and resumes that machine.
    async fn outlasts_a_lost_reply(&mut self) {
        let before = self.rig.machines().await;
        if !self.inject(Fault::LostReply).await {
            return;
        }
        let requests = self.requests(1);
        if let Err(failure) = self.create(&requests).await.remove(0) {
            assert_eq!(failure.kind, FailureKind::OutcomeUnknown, "{failure}");
        }
        let deadline = Instant::now() + PATIENCE;
        let new = loop {
            let new: Vec<String> = self.rig.machines().await.difference(&before).cloned().collect();
            if !new.is_empty() {
                break new;
            }
            assert!(Instant::now() < deadline, "the create was not acted on");
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        assert_eq!(new.len(), 1, "a create with no answer is not sent again");
        let seen = self.provider.inspect(self.context, &new).await;
        assert_ne!(seen, [Presence::Absent], "a late listing does not make a machine absent");

        self.rig.heal().await;
        self.provider = self.rig.provider();
        expect_listed(self.provider.as_ref(), self.context, &requests, &new).await;
        let resume = CreateRequest { resume: Some(new[0].clone()), ..requests[0].clone() };
        let made = self.make(&[resume]).await;
        assert_eq!(ids(&made), new, "the machine is finished, and no other is made");
        self.clear(&made, &before).await;
    }

    async fn outlasts(&mut self, fault: Fault) {
        let before = self.rig.machines().await;
        if !self.inject(fault).await {
            return;
        }
        let requests = self.requests(1);
        let began = Instant::now();
        self.provider.list(self.context).await.expect("a listing outlasts the fault");
        let backed_off = fault == Fault::ExpiredToken || began.elapsed() >= LEAST_BACK_OFF;
        assert!(backed_off, "it pauses between attempts after {fault:?}");

        // A 5xx leaves a create's outcome unknown, which the lost reply has covered.
        if !matches!(fault, Fault::Outage(_)) {
            self.inject(fault).await;
        }
        let made = self.make(&requests).await;
        self.inject(fault).await;
        self.clear(&made, &before).await;
        self.rig.heal().await;
    }

    /// A stranger's machine and another cluster's, both under the name that ours is to have.
    async fn leaves_namesakes_alone(&self) {
        let mut elsewhere = self.context.clone();
        elsewhere.cluster.uid = format!("other-{}", self.context.cluster.uid);
        let (ours, neighbour) = (self.requests(2), self.rig.neighbour());
        let mut theirs = ours[1].clone();
        theirs.mark.cluster.clone_from(&elsewhere.cluster.uid);
        let stranger = self.rig.make_stranger(&ours[0].name).await;
        let before = self.rig.machines().await;
        let other = create(neighbour.as_ref(), &elsewhere, vec![theirs.clone()]).await.remove(0);
        let other = other.expect("another cluster's machine is made");
        let others = self.rig.machines().await;

        let mut made = Vec::new();
        for result in self.create(&ours).await {
            match result {
                Ok(instance) => made.push(instance),
                // Where names must be unique.
                Err(failure) => assert_eq!(failure.kind, FailureKind::Refused, "{failure}"),
            }
        }
        assert!(ids(&made).iter().all(|id| !others.contains(id)), "a namesake is not taken over");
        let listing = self.provider.list(self.context).await.expect("the machines can be listed");
        let foreign =
            listing.instances.iter().find(|listed| listed.id == stranger || listed.id == other.id);
        assert_eq!(foreign, None, "a namesake is not listed");

        for (id, request) in [(&stranger, &ours[0]), (&other.id, &ours[1])] {
            let request = DestroyRequest { id: id.clone(), mark: request.mark.clone() };
            // A provider that cannot see the machine at all takes it for gone.
            if let Err(failure) =
                destroy(self.provider.as_ref(), self.context, vec![request]).await.remove(0)
            {
                assert_eq!(failure.kind, FailureKind::Refused, "{failure}");
            }
        }
        self.clear(&made, &others).await;
        let seen = neighbour.inspect(&elsewhere, std::slice::from_ref(&other.id)).await;
        assert!(is(&seen[0], &other), "the other cluster's machine is as it was: {seen:?}");
        let gone = destroy(neighbour.as_ref(), &elsewhere, destroy_requests(&[other])).await;
        assert_eq!((gone, self.rig.machines().await), (vec![Ok(())], before));
    }
}

fn ids(instances: &[Instance]) -> Vec<String> {
    instances.iter().map(|instance| instance.id.clone()).collect()
}

fn destroy_requests(instances: &[Instance]) -> Vec<DestroyRequest> {
    let request = |instance: &Instance| DestroyRequest {
        id: instance.id.clone(),
        mark: instance.mark.clone().expect("a machine bears its mark"),
    };
    instances.iter().map(request).collect()
}
