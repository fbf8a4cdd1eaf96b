//! Magnum's changing requests. It has no step for approval, so a plan with a blocker is a conflict.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use poolkeeper_model::{Lifecycle, NodePool, Remedy, Snapshot, keys};
use poolkeeper_ops::Change;
use serde::Deserialize;
use serde_json::json;

use super::bodies::{Bodies, is_default};
use super::requests::{self, NewGroup, Operation};
use super::{Microversion, named_cluster, named_group};
use crate::Refusal;
use crate::call::{self, Call, Reply};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resize {
    node_count: u32,
    nodegroup: Option<String>,
    nodes_to_remove: Option<Vec<String>>,
}

/// Returns once the run is on record, so that whoever polls next sees it.
async fn submit(call: &Call, change: Change) -> Result<(), Refusal> {
    if call.head.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Refusal::invalid("This request takes no query. For a dry run, use /api/v1."));
    }
    let answer = call.state.service.submit(call.order(change)).await?;
    Refusal::of_answer(&answer, Remedy::as_field).map_or(Ok(()), Err)
}

fn accepted(call: &Call, name: &str) -> Reply {
    call::json(StatusCode::ACCEPTED, Bodies::new(call, &call.state.store.copy()).group(name))
}

/// Magnum takes server IDs. A node's name or address will do too.
fn node_named(snapshot: &Snapshot, pool: &NodePool, id: &str) -> Result<String, Refusal> {
    let found = snapshot.machines_of(pool.name()).find(|machine| {
        let node = snapshot.node_of(machine);
        let of_node = node.and_then(|node| node.provider_id.as_deref()?.rsplit('/').next());
        let address = node.and_then(|node| node.address.as_deref());
        [Some(machine.name()), machine.status.provider_id.as_deref(), of_node, address]
            .contains(&Some(id))
    });
    found
        .map(|machine| machine.name().to_owned())
        .ok_or_else(|| Refusal::invalid(format!("The nodegroup {} has no node {id}.", pool.name())))
}

pub(super) async fn resize(call: Call) -> Reply {
    let snapshot = named_cluster(&call, Microversion::RESIZE).await?;
    let Resize { node_count, nodegroup, nodes_to_remove } = call.body()?;
    requests::check_zero(node_count, Microversion::of(&call.head.headers)?)?;
    let name = nodegroup.as_deref().filter(|name| !name.is_empty());
    let pool = named_group(&snapshot, name.unwrap_or(keys::DEFAULT_WORKER))?;
    if pool.spec.lifecycle != Lifecycle::Active {
        return Err(Refusal::conflict(format!("The nodegroup {} is being deleted.", pool.name())));
    }
    let nodes = nodes_to_remove.iter().flatten().map(|id| node_named(&snapshot, pool, id));
    let nodes = nodes.collect::<Result<_, _>>()?;
    submit(&call, Change::scale(pool.name(), node_count, nodes)).await?;
    call::json(StatusCode::ACCEPTED, json!({"uuid": snapshot.cluster.uid}))
}

pub(super) async fn create(call: Call) -> Reply {
    let snapshot = named_cluster(&call, Microversion::NODE_GROUPS).await?;
    let version = Microversion::of(&call.head.headers)?;
    let pool = call.body::<NewGroup>()?.into_pool(&snapshot, version)?;
    let name = pool.name().to_owned();
    submit(&call, Change::Create(pool.into())).await?;
    accepted(&call, &name)
}

pub(super) async fn update(call: Call) -> Reply {
    let snapshot = named_cluster(&call, Microversion::NODE_GROUPS).await?;
    let pool = named_group(&snapshot, call.part("group"))?;
    let (patch, version): (Vec<Operation>, _) =
        (call.any_body()?, Microversion::of(&call.head.headers)?);
    let count = pool.wanted_size(snapshot.staying(pool.name()));
    let (edit, annotations) = requests::edit(pool, count, &patch, version)?;
    submit(&call, Change::Update { pool: pool.name().to_owned(), edit, annotations }).await?;
    accepted(&call, pool.name())
}

pub(super) async fn delete(call: Call) -> Reply {
    let snapshot = named_cluster(&call, Microversion::NODE_GROUPS).await?;
    let pool = named_group(&snapshot, call.part("group"))?;
    if is_default(pool) {
        let message = format!("{} is a default nodegroup, which cannot be deleted.", pool.name());
        return Err(Refusal::invalid(message));
    }
    submit(&call, Change::Delete { pool: pool.name().to_owned() }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
