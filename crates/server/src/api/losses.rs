//! The routes about the losses that are remembered for the whole cluster.

use poolkeeper_model::Loss;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Refusal;
use crate::call::{Call, Nothing, Reply, ok};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Withdrawal {
    /// As it is listed, such as "Deployment shop/web".
    object: Option<String>,
    /// Only this one of the object's losses, such as deleteEmptyDirData.
    kind: Option<String>,
    /// Those of every object.
    all: bool,
}

pub(super) async fn list(call: Call) -> Reply {
    ok(call.state.store.cluster().remembered_losses().await?)
}

pub(super) async fn withdraw(call: Call) -> Reply {
    let (Withdrawal { object, kind, all }, Nothing {}) = (call.query()?, call.body()?);
    if all == object.is_some() {
        return Err(Refusal::invalid("say which to withdraw, with either ?object= or ?all=true"));
    }
    let cluster = call.state.store.cluster();
    let mut withdrawn = cluster.remembered_losses().await?;
    withdrawn.retain(|entry| {
        object.as_ref().is_none_or(|object| *object == entry.loss.object)
            && kind.as_ref().is_none_or(|kind| *kind == entry.loss.kind.to_string())
    });
    if let Some(object) = object.filter(|_| withdrawn.is_empty()) {
        let message = format!("no such loss is remembered for {object:?}; see /api/v1/losses");
        return Err(Refusal::not_found(message));
    }
    let losses: Vec<Loss> = withdrawn.iter().map(|entry| entry.loss.clone()).collect();
    cluster.withdraw_losses(&losses).await?;
    ok(withdrawn)
}
