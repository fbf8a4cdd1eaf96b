//! Making a machine and joining it.

use std::sync::Arc;

use poolkeeper_cluster::TokenUse;
use poolkeeper_model::{CreateRequest, Failure, Host, Instance, JoinRequest, Presence};
use poolkeeper_planner::transition::{self, Outcome};

use super::Task;
use crate::batch::Seat;
use crate::tickets::Booth;

impl Task {
    pub(super) async fn create(
        self: &Arc<Self>,
        seat: Seat<CreateRequest, Instance>,
    ) -> Result<Outcome, Failure> {
        let (machine, context) = (self.machine(), self.context());
        let resume = machine.status.provider_id.clone();
        if resume.is_none() {
            // Should an earlier attempt have made a machine after all, it can then never join.
            self.revoke_own_token().await?;
        }
        let joiner =
            self.engine.0.backends.joiner(machine.joiner(&self.pool).unwrap_or_default())?;
        let booth = Booth::new(self.engine.cluster(), TokenUse::Machine(machine.spec.uid.clone()));
        let user_data = joiner.user_data(&context, &machine.node_spec(&self.pool), &booth).await?;
        if user_data.is_some() {
            self.amend(|machine| {
                machine.status.has_user_data = true;
                transition::begin_join(machine, &self.pool);
            })
            .await?;
        }
        let request = CreateRequest {
            name: machine.name().to_owned(),
            pool: machine.spec.pool.clone(),
            mark: machine.mark(&context.cluster.uid),
            shape: machine.spec.revision.machine.clone(),
            user_data,
            resume,
        };
        Ok(Outcome::Created(seat.submit(request, self.clone()).await?.into()))
    }

    pub(super) async fn join(self: &Arc<Self>, seat: Seat<JoinRequest, ()>) -> Result<(), Failure> {
        let machine = self.machine();
        let id = machine.status.provider_id.clone().unwrap_or_default();
        let host = match self.inspect(&id).await? {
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
        let parts = &self.engine.0;
        let request = JoinRequest {
            resources: parts.store.read(|now| parts.backends.flavor_of(&machine, now)).await?,
            joins_itself: machine.status.has_user_data,
            node: machine.node_spec(&self.pool),
            mark: machine.mark(&self.engine.cluster().info().uid),
            host: host.ok_or_else(|| Failure::try_later(format!("{id} has no address yet")))?,
            provider_id: id,
            handle: self.handle(),
        };
        seat.submit(request, self.clone()).await?;
        self.revoke_own_token().await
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
            self.engine
                .cluster()
                .revoke_tickets(&TokenUse::Machine(machine.spec.uid.clone()))
                .await?;
        }
        Ok(())
    }
}
