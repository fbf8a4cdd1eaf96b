//! Magnum's API under `/v1`, for one cluster whose node groups are the pools.

mod bodies;
mod changes;
mod literal;
mod paging;
mod protocol;
mod requests;

use axum::http::Method;
use poolkeeper_model::{NodePool, Snapshot};
use serde_json::json;

use self::bodies::Bodies;
pub(crate) use self::protocol::{Microversion, announce, error_body, is_its_path};
use crate::Refusal;
use crate::call::{Call, Reply, ok};
use crate::routes::{CREATE_POOL, DELETE_POOL, READ_POOLS, Route, UPDATE_POOL};

pub(crate) fn routes() -> Vec<Route> {
    let resize = "/v1/clusters/{cluster}/actions/resize";
    let groups = "/v1/clusters/{cluster}/nodegroups";
    let group = "/v1/clusters/{cluster}/nodegroups/{group}";
    vec![
        Route::new(Method::GET, "/v1", READ_POOLS, root),
        Route::new(Method::GET, "/v1/clusters", READ_POOLS, clusters),
        Route::new(Method::GET, "/v1/clusters/detail", READ_POOLS, clusters),
        Route::new(Method::GET, "/v1/clusters/{cluster}", READ_POOLS, cluster),
        Route::new(Method::POST, resize, UPDATE_POOL, changes::resize),
        Route::new(Method::GET, groups, READ_POOLS, list_groups),
        Route::new(Method::POST, groups, CREATE_POOL, changes::create),
        Route::new(Method::GET, group, READ_POOLS, show_group),
        Route::new(Method::PATCH, group, UPDATE_POOL, changes::update),
        Route::new(Method::DELETE, group, DELETE_POOL, changes::delete),
    ]
}

/// The cluster that the path names, for a client that speaks at least this version.
async fn named_cluster(call: &Call, since: Microversion) -> Result<Snapshot, Refusal> {
    Microversion::of(&call.head.headers)?.require(since)?;
    let (snapshot, name) = (call.state.snapshot().await?, call.part("cluster"));
    let own = &snapshot.cluster.name;
    if name != own && name != snapshot.cluster.uid {
        let message = format!("Cluster {name} could not be found. This server has only {own}.");
        return Err(Refusal::not_found(message));
    }
    Ok(snapshot)
}

fn named_group<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a NodePool, Refusal> {
    let by_uid = || snapshot.pools.values().find(|pool| pool.metadata.uid == name);
    let found = snapshot.pools.get(name).or_else(by_uid).map(AsRef::as_ref);
    found.ok_or_else(|| Refusal::not_found(format!("Nodegroup {name} could not be found.")))
}

async fn root(call: Call) -> Reply {
    Microversion::of(&call.head.headers)?;
    let link = |path| json!([{"href": format!("{}{path}", call.origin()), "rel": "self"}]);
    ok(json!({"id": "v1", "links": link("/v1/"), "clusters": link("/v1/clusters/")}))
}

async fn clusters(call: Call) -> Reply {
    Microversion::of(&call.head.headers)?;
    let snapshot = call.state.snapshot().await?;
    ok(paging::page(&call, "clusters", vec![Bodies::new(&call, &snapshot).cluster()])?)
}

async fn cluster(call: Call) -> Reply {
    ok(Bodies::new(&call, &named_cluster(&call, Microversion::OLDEST).await?).cluster())
}

async fn list_groups(call: Call) -> Reply {
    let snapshot = named_cluster(&call, Microversion::NODE_GROUPS).await?;
    ok(paging::page(&call, "nodegroups", Bodies::new(&call, &snapshot).groups())?)
}

async fn show_group(call: Call) -> Reply {
    let snapshot = named_cluster(&call, Microversion::NODE_GROUPS).await?;
    let pool = named_group(&snapshot, call.part("group"))?;
    ok(Bodies::new(&call, &snapshot).group(pool.name()))
}
