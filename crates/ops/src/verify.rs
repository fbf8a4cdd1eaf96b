//! The proof of a node as it stands, for `node verify` and `doctor --network`.

use std::sync::Arc;

use poolkeeper_cluster::proof::{Candidate, Check, Expected, Prover};
use poolkeeper_model::{Failure, Node};

use crate::{Error, Result, Session};

struct AsItStands(Arc<Node>);

impl Candidate for AsItStands {
    async fn node(&self) -> Result<Arc<Node>, Failure> {
        Ok(self.0.clone())
    }

    async fn changed(&self, _: &Arc<Node>) {
        std::future::pending().await
    }

    fn waiting(&self, _: &str) {}

    fn is_awaited(&self) -> bool {
        false
    }
}

pub async fn verify(session: &Session, prover: &Prover, name: &str) -> Result<Vec<Check>> {
    let ((machine, pool), snapshot) = (session.machine(name)?, &session.snapshot);
    let node = snapshot.node_of(machine).ok_or_else(|| {
        Error::failed(format!("{name} has no Node to verify; see: poolkeeper node show {name}"))
    })?;
    let flavor = session.site.backends.flavor_of(machine, snapshot).await;
    let flavor =
        flavor.map_err(|failure| Error::failed(format!("cannot look up its flavor: {failure}")))?;
    let expected = Expected::of(machine, pool, flavor, snapshot);
    Ok(prover.prove(&AsItStands(node.clone().into()), &expected).await?)
}
