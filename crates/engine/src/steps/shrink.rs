//! Taking a machine away. Each step that cannot be undone first asks the API server and the
//! provider afresh whether it may.

use std::sync::Arc;
use std::time::Duration;

use poolkeeper_cluster::Error;
use poolkeeper_cluster::drain::{Drain, is_dead};
use poolkeeper_model::workloads::Ending;
use poolkeeper_model::{
    Accepted, DestroyRequest, Failure, Host, Job, LeaveRequest, Moment, Occupant, PoolLabels,
    Presence, Reporter,
};
use poolkeeper_planner::transition::Fact;

use super::Task;
use crate::batch::Seat;

/// Longer than Kubernetes takes by default to notice that a kubelet has stopped.
const NOTICE_OF_DEATH: Duration = Duration::from_secs(90);

impl Task {
    pub(super) async fn drain(&self) -> Result<(), Failure> {
        if self.has_nothing_to_drain().await? {
            return Ok(());
        }
        let drain = self.drainer(self.accepted().await?);
        let (machine, is_maintained) = (self.machine(), self.machine().is_in_maintenance());
        if drain.ending != Ending::Kept || is_maintained {
            self.await_turn(&drain).await?;
        }
        if machine.spec.state.is_of_roll() || is_maintained {
            self.note_workloads(&drain.accepted).await?;
        }
        drain.run(self).await
    }

    /// A node that lives though its provider denies it is a sign of the wrong project, and is not
    /// worth a drain that could never end in its removal.
    pub(super) async fn cordon(&self) -> Result<(), Failure> {
        let machine = self.machine();
        let is_denied = self.engine.store().read(|now| {
            let answer = now.site.providers.get(machine.spec.provider.as_ref()?)?.answer()?;
            answer.absent.get(machine.status.provider_id.as_ref()?).map(drop)
        });
        if is_denied.is_some() && machine.is_leaving() {
            self.locate().await?;
        }
        if machine.is_leaving() && machine.has_come() {
            self.require_scripts([Moment::AfterLeave, Moment::NodeRemoved])?;
        }
        self.edit_node(|node| node.unschedulable = true).await
    }

    /// It never began to join, or its name is a stranger's, whose pods are none of our business.
    async fn has_nothing_to_drain(&self) -> Result<bool, Failure> {
        let machine = self.machine();
        let status = &machine.status;
        match self.engine.cluster().node(machine.name()).await? {
            None => Ok(!status.has_begun_join()),
            Some(node) if machine.is_behind(&node) => Ok(false),
            Some(_) if status.is_unjoined() || !status.is_joined() => Ok(true),
            Some(_) => Err(Failure::try_later("its Node has been replaced by another")),
        }
    }

    pub(super) async fn end_surges(&self) -> Result<(), Error> {
        self.drainer(Accepted::default()).end_surges().await
    }

    pub(super) fn drainer(&self, accepted: Accepted) -> Drain<'_> {
        let (policy, machine) = (&self.pool.spec.drain, self.machine());
        let ending = if machine.is_going() {
            Ending::Removed
        } else if machine.is_to_be_rebuilt() {
            Ending::Rebuilt
        } else {
            Ending::Kept
        };
        let part = self.run.spec.approval.pools.get(&self.step.pool);
        let others = self.engine.store().read(|now| {
            let going = now.machines_of(&self.step.pool).filter(|other| {
                other.is_going()
                    && other.name() != machine.name()
                    && part.is_some_and(|part| part.may_drain(other))
            });
            going.map(|other| other.name().to_owned()).collect()
        });
        Drain {
            store: self.engine.store(),
            node: &self.step.machine,
            others,
            accepted,
            ending,
            surge: policy.surge_single_replicas,
            patience: policy.timeout.map(|timeout| timeout.0),
            deadline: self.run.spec.deadline.map(|deadline| self.engine.instant_of(deadline)),
        }
    }

    /// Sends the machine back to be drained if it no longer is.
    pub(super) async fn confirm_drained(&self, untouched: bool) -> Result<(), Failure> {
        if self.has_nothing_to_drain().await? {
            return Ok(());
        }
        self.heed_objection(&self.drainer(self.accepted().await?), untouched).await
    }

    pub(super) async fn heed_objection(
        &self,
        drain: &Drain<'_>,
        untouched: bool,
    ) -> Result<(), Failure> {
        let Some(objection) = drain.objection().await? else { return Ok(()) };
        self.record(Fact::Undrained { untouched }).await?;
        Err(Failure::try_later(format!("{objection}, so it must be drained again")))
    }

    pub(super) async fn unjoin(
        self: &Arc<Self>,
        seat: Seat<LeaveRequest, ()>,
        first: bool,
    ) -> Result<(), Failure> {
        let machine = self.machine();
        self.revoke_own_token().await?;
        let (host, host_survives) = self.locate().await?;
        self.confirm_drained(first).await?;
        let occupant = match machine.is_imported() {
            true => Occupant::Imported {
                machine_id: machine.status.machine_id.clone().unwrap_or_default(),
            },
            false => Occupant::Ours(machine.mark(&self.engine.cluster().info().uid)),
        };
        let request = LeaveRequest {
            name: machine.name().to_owned(),
            pool: machine.spec.pool.clone(),
            role: machine.spec.role,
            occupant,
            pool_labels: PoolLabels::of(&self.pool),
            provider_id: machine.status.provider_id.clone(),
            must_reset: host_survives && !is_dead(self.node().as_deref()),
            host: self.pinned(host.clone()),
            handle: self.handle(),
        };
        let may_be_dead = host.is_none() || is_dead(self.node().as_deref());
        seat.submit(request, self.clone()).await?;
        self.run_after_leave(host.as_ref(), may_be_dead).await
    }

    /// Where the machine is, by the word of its provider or its Node, and whether it will live on.
    async fn locate(&self) -> Result<(Option<Host>, bool), Failure> {
        let machine = self.machine();
        if machine.spec.external {
            // One whose rebuild was given up has no Node.
            let rebuilt = machine.status.address.clone().filter(|_| !machine.status.is_joined());
            let address = self.live_node().await?.and_then(|node| node.address).or(rebuilt);
            let at = |address| Host { name: machine.name().into(), address, ..Host::default() };
            return Ok((address.map(at), true));
        }
        let Some(id) = &machine.status.provider_id else { return Ok((None, false)) };
        let keeps_hosts = self.provider()?.traits().keeps_hosts;
        let doubt = match self.inspect(id).await? {
            Presence::Present(instance) => return Ok((instance.host, keeps_hosts)),
            Presence::Unknown(reason) if !keeps_hosts => return Err(Failure::try_later(reason)),
            Presence::Unknown(reason) => reason,
            Presence::Absent => format!("its provider says that {id} does not exist"),
        };
        // A machine is taken for dead only once Kubernetes says so too.
        if !is_dead(self.node().as_deref()) {
            self.progress(&format!("waiting for Kubernetes to notice whether it is dead: {doubt}"));
            let dead =
                self.engine.store().wait_for(|now| is_dead(now.node_of(&machine)).then_some(()));
            let alive = |_| {
                Failure::refused(format!(
                    "its kubelet is still reporting, and yet: {doubt}; check that the site file and \
                     the credentials lead to where the machine is, or to keep the node, run: \
                     poolkeeper node uncordon {}",
                    machine.name()
                ))
            };
            tokio::time::timeout(NOTICE_OF_DEATH, dead).await.map_err(alive)?;
        }
        Ok((None, false))
    }

    pub(super) async fn destroy(
        self: &Arc<Self>,
        seat: Seat<DestroyRequest, ()>,
    ) -> Result<(), Failure> {
        let id = self.machine().status.provider_id.clone().unwrap_or_default();
        let keeps_hosts = self.provider()?.traits().keeps_hosts;
        if let Presence::Unknown(reason) = self.inspect(&id).await?
            && !keeps_hosts
        {
            return Err(Failure::try_later(reason));
        }
        self.confirm_drained(false).await?;
        // Also one that is absent: its provider may have ports or volumes left to clear.
        self.submit_destroy(seat, id).await
    }

    pub(super) async fn discard(
        self: &Arc<Self>,
        seat: Seat<DestroyRequest, ()>,
    ) -> Result<(), Failure> {
        let id = self.step.instance.clone().unwrap_or_default();
        let addresses = match self.inspect(&id).await? {
            Presence::Present(instance) => {
                instance.host.map(|host| [Some(host.address), host.node_address])
            }
            Presence::Absent => None,
            Presence::Unknown(reason) => return Err(self.unanswered(reason)?),
        };
        let own = self.live_node().await?.and_then(|node| node.address);
        if own.is_some() && addresses.is_some_and(|addresses| addresses.contains(&own)) {
            return Err(Failure::blocked(format!(
                "{id} looks like a duplicate, but has the Node's own address; check at the provider \
                 which machine is the node, and destroy the other there"
            )));
        }
        self.submit_destroy(seat, id).await
    }

    async fn submit_destroy(
        self: &Arc<Self>,
        seat: Seat<DestroyRequest, ()>,
        id: String,
    ) -> Result<(), Failure> {
        let mark = self.machine().mark(&self.engine.cluster().info().uid);
        seat.submit(DestroyRequest { id, mark }, self.clone()).await
    }

    /// The Node goes last: it keeps its cordon for as long as a kubelet could come back.
    pub(super) async fn forget(self: &Arc<Self>) -> Result<(), Failure> {
        let store = self.engine.store();
        if self.machine().spec.external {
            self.give_up_earlier_claim().await?;
        }
        if self.machine().has_come() {
            self.run_scripts(Moment::NodeRemoved, None).await?;
        }
        if let Some(node) = self.live_node().await? {
            store.delete_node(&node).await?;
        }
        Ok(store.remove(&*self.machine()).await?)
    }

    async fn give_up_earlier_claim(self: &Arc<Self>) -> Result<(), Failure> {
        let (store, name) = (self.engine.store(), &self.step.machine);
        let Some((provider, request)) = store.read(|now| now.earlier_claim(name)) else {
            return Ok(());
        };
        let id = request.id.clone();
        let (job, result) = Job::new(request, self.clone());
        self.engine.0.backends.provider(&provider)?.destroy(&self.context(), vec![job]).await;
        result.await?;
        store.amend(|now| now.site.unlist(&provider, &id));
        Ok(())
    }
}
