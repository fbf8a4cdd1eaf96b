//! Puts the routes of both APIs, the metrics and the dashboard together, behind the guard.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, get, on};
use axum::{Extension, Router, middleware};
use poolkeeper_ops::service::Health;

use crate::auth::Peer;
use crate::guard::guard;
use crate::routes::{READ_POOLS, Route};
use crate::state::State;
use crate::{Refusal, api, dashboard, magnum, metrics};

pub(crate) fn router(state: Arc<State>) -> Router {
    let mut router = open_routes(state.clone());
    let metrics = Route::new(Method::GET, "/metrics", READ_POOLS, metrics::show);
    for route in api::routes().into_iter().chain(magnum::routes()).chain([metrics]) {
        let Ok(method) = MethodFilter::try_from(route.method.clone()) else { continue };
        let (path, route, state) = (route.path.clone(), Arc::new(route), state.clone());
        let handler = on(method, move |Extension(Peer(peer)), request: Request| async move {
            route.answer(state, peer, request).await
        });
        // Magnum's clients end some paths with a slash.
        router = router.route(&format!("{path}/"), handler.clone()).route(&path, handler);
    }
    router
        .fallback(async || Refusal::not_found("there is no such route; see /api/v1/openapi.json"))
        .method_not_allowed_fallback(async |method: Method| {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}"))
        })
        .layer(middleware::from_fn_with_state(state, guard))
}

/// These need no token, and say nothing about the cluster.
fn open_routes(state: Arc<State>) -> Router {
    let ready = move || async move {
        match state.service.health() {
            Health::Unready => Err(Refusal::unavailable("this replica is not ready; see its log")),
            _ => Ok("ok\n"),
        }
    };
    dashboard::files().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}
