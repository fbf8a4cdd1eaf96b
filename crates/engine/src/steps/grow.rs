//! Making a machine and joining it.

use std::sync::Arc;

use poolkeeper_cluster::TokenUse;
use poolkeeper_model::{
    CreateRequest, Express, Failure, FailureKind, Host, Instance, Interval, JoinRequest, Moment,
    Presence, Provider,
};
use poolkeeper_planner::transition::{Fact, Outcome};

use super::Task;
use crate::batch::Seat;
use crate::tokens::Issuer;

/// For booting, installing and joining, by user data.
const BOOT_LIMIT: Interval = Interval::seconds(20 * 60);

impl Task {
    pub(super) async fn create(
        self: &Arc<Self>,
        seat: Seat<CreateRequest, Instance>,
    ) -> Result<Outcome, Failure> {
        let (machine, context) = (self.machine(), self.context());
        let mut request = machine.create_request(&context.cluster.uid);
        if request.resume.is_none() {
            self.require_scripts([Moment::BeforeJoin, Moment::NodeAdded])?;
            // Should an earlier attempt have made a machine after all, it can then never join.
            self.revoke_own_token().await?;
        }
        let joiner =
            self.engine.0.backends.joiner(machine.joiner(&self.pool).unwrap_or_default())?;
        let issuer =
            Issuer::new(self.engine.cluster(), TokenUse::Machine(machine.spec.uid.clone()));
        // A host that exists already has had its first boot.
        let is_new = !self.provider()?.traits().keeps_hosts;
        if is_new {
            let node = machine.node_spec(&self.pool);
            let scripts = self.scripts_at_boot();
            request.user_data =
                joiner.user_data(&context, &node, &request.mark, scripts, &issuer).await?;
        }
        if request.user_data.is_some() {
            self.record(Fact::UserData(true)).await?;
            self.note_scripts_at_boot().await?;
        } else if machine.status.has_user_data && request.resume.is_none() {
            // The site has given up user data since the last attempt.
            self.record(Fact::UserData(false)).await?;
        }
        let instance = seat.submit(request, self.clone()).await?;
        if is_new {
            self.engine.0.just_made.keep(&instance);
        }
        self.note_host_labels(&*self.provider()?, &instance).await?;
        Ok(Outcome::Created(instance.into()))
    }

    pub(super) async fn note_host_labels(
        &self,
        provider: &dyn Provider,
        instance: &Instance,
    ) -> Result<(), Failure> {
        let labels = provider.listed_labels(&instance.id);
        if labels != self.machine().spec.labels {
            self.record(Fact::HostLabels(labels)).await?;
        }
        Ok(())
    }

    pub(super) async fn join(
        self: &Arc<Self>,
        seat: Seat<JoinRequest, ()>,
        is_retry: bool,
    ) -> Result<(), Failure> {
        let machine = self.machine();
        let mut host = self.host_to_join().await?;
        let former = machine.status.carried.as_ref().and_then(|carried| carried.address.clone());
        host.node_address = host.node_address.or(former);
        // A playbook that is still running is past that.
        if !machine.status.has_user_data && self.handle().is_none() {
            self.run_scripts(Moment::BeforeJoin, Some(&host)).await?;
            host.host_key = self.machine().status.host_key.clone().or(host.host_key);
        }
        let parts = &self.engine.0;
        let request = JoinRequest {
            resources: parts.store.read(|now| parts.backends.flavor_of(&machine, now)).await?,
            joins_itself: machine.status.has_user_data,
            node: machine.node_spec(&self.pool),
            mark: machine.mark(&self.engine.cluster().info().uid),
            peers: self.ready_to_join(&host, is_retry).await?,
            host,
            provider_id: machine.status.provider_id.clone().unwrap_or_default(),
            handle: self.handle(),
            express: machine.status.express,
        };
        let joined = seat.submit(request, self.clone()).await;
        if machine.spec.role.holds_quorum() && self.handle().is_none() {
            self.engine.cluster().forget_uploaded_keys().await?;
        }
        joined?;
        if machine.status.has_user_data {
            self.await_node().await?;
        }
        self.revoke_own_token().await
    }

    /// Where an express join or its proof has failed for good, has the machine join again.
    pub(super) async fn or_fall_back<T>(&self, result: Result<T, Failure>) -> Result<T, Failure> {
        let failure = match result {
            Err(failure) if failure.kind == FailureKind::Refused => failure,
            other => return other,
        };
        if self.machine().status.express != Some(Express::Begun) {
            return Err(failure);
        }
        match self.live_node().await? {
            // Someone has lifted its taint, so it may run workloads that a reset would end.
            Some(node) if !node.is_unproven() => return Err(failure),
            Some(node) => self.engine.store().delete_node(&node).await?,
            None => {}
        }
        self.record(Fact::ExpressFailed).await?;
        Err(Failure::try_later(format!(
            "{failure}; its express join is undone, and the playbook takes over"
        )))
    }

    async fn host_to_join(&self) -> Result<Host, Failure> {
        let machine = self.machine();
        // An imported machine joins only when it is rebuilt, at the place where it was examined.
        if machine.spec.external {
            let known =
                self.diagnostics().await?.find(machine.name()).map(|known| known.host.clone());
            return known.ok_or_else(|| Failure::refused("its address is not known"));
        }
        let id = machine.status.provider_id.clone().unwrap_or_default();
        let mark = machine.mark(&self.engine.cluster().info().uid);
        let presence = match self.engine.0.just_made.take(&id, &mark) {
            Some(instance) => Presence::Present(instance.into()),
            None => self.inspect(&id).await?,
        };
        let host = match presence {
            Presence::Present(instance) => self.pinned(instance.host),
            Presence::Absent => {
                return Err(Failure::refused(format!(
                    "its provider says that {id} does not exist; to drop it from the pool, run: \
                     poolkeeper node remove {}",
                    machine.name()
                )));
            }
            Presence::Unknown(reason) => return Err(self.unanswered(reason)?),
        };
        let host = host.ok_or_else(|| Failure::try_later(format!("{id} has no address yet")))?;
        let is_made = !self.provider()?.traits().keeps_hosts;
        Ok(Host { is_new: is_made && machine.status.host_key.is_none(), ..host })
    }

    /// The machine needs its token until its kubelet has credentials, which only its Node shows.
    async fn await_node(&self) -> Result<(), Failure> {
        let advice = format!(
            "the cause is on its console and in /var/log/cloud-init-output.log; user data runs only \
             once, so to try another machine, first run: poolkeeper node remove {}",
            self.machine().name()
        );
        self.await_registration(BOOT_LIMIT, "waiting for it to boot and join", &advice).await
    }

    /// The host, held to the key that was recorded at first contact.
    pub(super) fn pinned(&self, host: Option<Host>) -> Option<Host> {
        host.map(|host| Host {
            host_key: self.machine().status.host_key.clone().or(host.host_key),
            ..host
        })
    }

    /// A cloud that does not answer may soon; a listed host that does not needs a person.
    pub(super) fn unanswered(&self, reason: String) -> Result<Failure, Failure> {
        let keeps_hosts = self.provider()?.traits().keeps_hosts;
        Ok(if keeps_hosts { Failure::refused(reason) } else { Failure::try_later(reason) })
    }

    pub(super) fn handle(&self) -> Option<String> {
        self.machine().status.handle.clone()
    }

    pub(super) async fn revoke_own_token(&self) -> Result<(), Failure> {
        let machine = self.machine();
        if machine.status.has_user_data {
            let purpose = TokenUse::Machine(machine.spec.uid.clone());
            self.engine.cluster().revoke_tokens(&purpose).await?;
        }
        Ok(())
    }
}
