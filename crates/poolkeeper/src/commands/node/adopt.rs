use clap::Args;
use poolkeeper_model::{Adopting, Failure, FailureKind, Machine, NodePool};
use poolkeeper_planner::Scope;

use super::Global;
use crate::change::{ChangeFlags, Intent, carry_out};
use crate::error::{Error, Result};
use crate::session::Session;

/// Take over the machine behind an imported node, so that removing the node destroys it
///
/// The machine is found by the Node's providerID, or by its name and address together, and is given
/// this cluster's mark. Nothing is restarted or replaced.
#[derive(Args)]
pub struct Adopt {
    /// The node
    node: String,
    /// The provider that has its machine [default: its pool's]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The machine's ID there, where its name is not the node's
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    flags: ChangeFlags,
}

impl Adopt {
    pub async fn run(self, global: &Global) -> Result {
        let session = global.session().await?;
        let (machine, pool) = session.machine(&self.node)?;
        let scope = Scope::Machine { pool: pool.name().into(), name: self.node.clone() };
        let mut intent = Intent::new(scope);
        // One that is ours already needs nothing, so the command can be repeated.
        if machine.spec.external {
            let (adopting, changes) = self.locate(&session, machine, pool).await?;
            intent.adoption = Some((self.node.clone(), adopting));
            intent.notes = changes;
        }
        carry_out(session, intent, &self.flags, global.output).await
    }

    async fn locate(
        &self,
        session: &Session,
        machine: &Machine,
        pool: &NodePool,
    ) -> Result<(Adopting, Vec<String>)> {
        let (snapshot, name) = (&session.snapshot, &self.node);
        if machine.is_leaving() {
            return Err(Error::usage(format!(
                "{name} is being removed; to keep it, first run: poolkeeper node uncordon {name}"
            )));
        }
        let node = snapshot.node_of(machine).ok_or_else(|| {
            Error::blocked(format!(
                "{name} has no Node to recognise its machine by; restart its kubelet to register it again"
            ))
        })?;
        let named = self.provider.as_deref().or(pool.spec.provider.as_deref());
        let (provider, _) = snapshot.site.provider_for(named).map_err(|text| {
            Error::usage(if named.is_some() { text } else { format!("{text}, or give --provider") })
        })?;

        let mut request = machine.adopt_request(pool, node, &snapshot.cluster.uid);
        request.id.clone_from(&self.id);
        let context = poolkeeper_engine::context(snapshot);
        let located = session.site.backends.providers[provider].locate(&context, &request).await;
        let found = located.map_err(|Failure { kind, message, .. }| {
            let text = format!("cannot adopt {name} at provider {provider}: {message}");
            if kind == FailureKind::Refused { Error::usage(text) } else { Error::blocked(text) }
        })?;
        if let Some(owner) = snapshot.other_owner(&found.instance, provider, machine) {
            return Err(Error::usage(format!(
                "cannot adopt {name}: {} is the machine of the node {owner}; check --id",
                found.instance.id
            )));
        }
        let adopting =
            Adopting { provider: provider.to_owned(), id: found.instance.id, machine: found.shape };
        Ok((adopting, found.changes))
    }
}
