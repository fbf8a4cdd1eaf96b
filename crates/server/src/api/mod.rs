//! The HTTP API under `/api/v1`.

mod changes;
mod listings;
mod losses;
mod pods;
mod runs;

use axum::http::Method;
use poolkeeper_cluster::{Remembered, RunView};
use poolkeeper_model::{NewPool, PoolEdit, RollRequest, Steering};
use poolkeeper_planner::views::PoolView;
use serde_json::Value;

use self::changes::{Resize, Terms};
use crate::call::{Call, ok};
use crate::openapi;
use crate::routes::{
    CREATE_POOL, DELETE_POOL, READ_MACHINES, READ_PODS, READ_POOLS, READ_RUNS, Route,
    UPDATE_MACHINE, UPDATE_POOL, UPDATE_RUN,
};
use poolkeeper_ops::doctor::Checkup;
use poolkeeper_ops::service::{Answer, ProviderFlavors};

pub(crate) fn routes() -> Vec<Route> {
    [readings(), changes()].concat()
}

fn at(path: &str) -> String {
    format!("/api/v1/{path}")
}

fn readings() -> Vec<Route> {
    let document = async |_: Call| ok(openapi::document(&routes()));
    vec![
        Route::new(Method::GET, at("openapi.json"), READ_POOLS, document)
            .gives::<Value>("This document"),
        Route::new(Method::GET, at("cluster"), READ_POOLS, listings::cluster)
            .gives::<listings::ClusterView>("The cluster, and what the caller may do"),
        Route::new(Method::GET, at("pools"), READ_POOLS, listings::pools)
            .gives::<Vec<PoolView>>("The pools"),
        Route::new(Method::GET, at("pools/{pool}"), READ_POOLS, listings::pool)
            .gives::<PoolView>("One pool"),
        Route::new(Method::GET, at("pools/{pool}/picture"), READ_PODS, pods::picture)
            .gives::<pods::Picture>("A pool's old and new nodes, with their pods"),
        Route::new(Method::GET, at("usage"), READ_POOLS, pods::usage)
            .gives::<pods::Usage>("How full each pool is"),
        Route::new(Method::GET, at("nodes"), READ_MACHINES, listings::nodes)
            .asks::<listings::NodeQuery>()
            .gives::<listings::NodePage>("A page of nodes"),
        Route::new(Method::GET, at("flavors"), READ_POOLS, listings::flavors)
            .gives::<Vec<ProviderFlavors>>("Each provider's flavors"),
        Route::new(Method::GET, at("doctor"), READ_MACHINES, listings::doctor)
            .gives::<Checkup>("The report of `poolkeeper doctor`, which may be a minute old"),
        Route::new(Method::GET, at("losses"), READ_POOLS, losses::list)
            .gives::<Vec<Remembered>>("The losses that are remembered for the cluster"),
        Route::new(Method::GET, at("runs"), READ_RUNS, runs::list)
            .gives::<Vec<RunView>>("The recent runs, newest first"),
        Route::new(Method::GET, at("runs/{run}"), READ_RUNS, runs::show)
            .asks::<runs::LogQuery>()
            .gives::<runs::RunDetail>("One run, with its log"),
    ]
}

fn changes() -> Vec<Route> {
    let of_pool = |action: &str| at(&format!("pools/{{pool}}/{action}"));
    let steer = |steering: Steering, summary| {
        let handler = move |call| changes::steer(call, steering);
        (Route::new(Method::POST, of_pool(&steering.to_string()), UPDATE_POOL, handler), summary)
    };
    let one = at("pools/{pool}");
    let planned = [
        (
            Route::new(Method::POST, at("pools"), CREATE_POOL, changes::create).takes::<NewPool>(),
            "Create a pool",
        ),
        (
            Route::new(Method::PATCH, &one, UPDATE_POOL, changes::update).takes::<PoolEdit>(),
            "Change a pool's size, bounds, labels or taints",
        ),
        (
            Route::new(Method::DELETE, &one, DELETE_POOL, changes::delete),
            "Delete a pool and its nodes",
        ),
        (
            Route::new(Method::POST, of_pool("scale"), UPDATE_POOL, changes::scale)
                .takes::<Resize>(),
            "Resize a pool",
        ),
        (
            Route::new(Method::POST, of_pool("roll"), UPDATE_POOL, changes::roll)
                .takes::<RollRequest>(),
            "Replace a pool's machines",
        ),
        (
            Route::new(Method::POST, of_pool("apply"), UPDATE_POOL, changes::apply),
            "Approve what the pool's record asks for",
        ),
        steer(Steering::Promote, "End a roll's soak, and delete the old machines"),
        steer(Steering::Rollback, "Go back to a roll's old machines"),
        steer(Steering::Pause, "Pause a roll"),
        steer(Steering::Resume, "Go on with a paused roll"),
        (
            Route::new(Method::POST, at("nodes/{node}/replace"), UPDATE_MACHINE, changes::replace),
            "Give a node's place to a new machine",
        ),
    ];
    let planned = planned.map(|(route, summary)| route.asks::<Terms>().gives::<Answer>(summary));
    let cancel = Route::new(Method::POST, at("runs/{run}/cancel"), UPDATE_RUN, runs::cancel)
        .gives::<RunView>("Withdraw a run's approval");
    let withdraw = Route::new(Method::DELETE, at("losses"), UPDATE_POOL, losses::withdraw)
        .asks::<losses::Withdrawal>()
        .gives::<Vec<Remembered>>("Withdraw remembered losses, and list those that were");
    planned.into_iter().chain([cancel, withdraw]).collect()
}
