//! A route, with the right that it needs. Every one is authenticated and authorised in the same way.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Request};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use futures::future::BoxFuture;
use poolkeeper_cluster::Permission;
use poolkeeper_model::GROUP;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::Refusal;
use crate::auth::{AskedBy, Caller};
use crate::call::{Call, Reply};
use crate::state::State;

const LARGEST_BODY: usize = 64 << 10;
const BODY_TIME: Duration = Duration::from_secs(10);

pub(crate) const READ_POOLS: Permission = own("list", "nodepools");
pub(crate) const CREATE_POOL: Permission = own("create", "nodepools");
pub(crate) const UPDATE_POOL: Permission = own("update", "nodepools");
pub(crate) const DELETE_POOL: Permission = own("delete", "nodepools");
pub(crate) const READ_MACHINES: Permission = own("list", "machines");
pub(crate) const UPDATE_MACHINE: Permission = own("update", "machines");
pub(crate) const READ_RUNS: Permission = own("list", "runs");
pub(crate) const UPDATE_RUN: Permission = own("update", "runs");
pub(crate) const READ_PODS: Permission = Permission { verb: "list", group: "", resource: "pods" };

const fn own(verb: &'static str, resource: &'static str) -> Permission {
    Permission { verb, group: GROUP, resource }
}

pub(crate) type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone)]
pub(crate) struct Route {
    pub method: Method,
    pub path: String,
    pub needs: Permission,
    pub summary: &'static str,
    pub query: Option<Describe>,
    pub body: Option<Describe>,
    pub answer: Option<Describe>,
    handler: Arc<dyn Fn(Call) -> BoxFuture<'static, Reply> + Send + Sync>,
}

impl Route {
    pub fn new<F: Future<Output = Reply> + Send + 'static>(
        method: Method,
        path: impl Into<String>,
        needs: Permission,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(move |call| Box::pin(handler(call)) as BoxFuture<Reply>);
        let path = path.into();
        Self { method, path, needs, summary: "", query: None, body: None, answer: None, handler }
    }

    pub fn gives<T: JsonSchema>(self, summary: &'static str) -> Self {
        Self { summary, answer: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn asks<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub async fn answer(&self, state: Arc<State>, peer: IpAddr, request: Request) -> Reply {
        let caller = state.authenticator.identify(request.headers(), peer).await?;
        let asked_by = axum::Extension(AskedBy(caller.name.clone()));
        Ok((asked_by, self.serve(state, caller, request).await).into_response())
    }

    async fn serve(&self, state: Arc<State>, caller: Caller, request: Request) -> Reply {
        let (mut head, body) = request.into_parts();
        let Path(path) = Path::<HashMap<String, String>>::from_request_parts(&mut head, &())
            .await
            .map_err(|cause| Refusal::invalid(cause.body_text()))?;

        let is_change = !self.method.is_safe();
        let name = path.get("pool").filter(|_| is_change).map(String::as_str);
        if !state.authenticator.allows(&caller, self.needs, name).await? {
            let Permission { verb, resource, .. } = self.needs;
            let message = format!("{} may not {verb} {resource}; ask for that right", caller.name);
            return Err(Refusal::forbidden(message));
        }
        if is_change {
            state.changes.spend(caller.name.clone())?;
        }
        let body = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, LARGEST_BODY)).await;
        let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to come");
        let body = body.map_err(late)?.map_err(|_| {
            let message = format!("the body must be whole, and at most {} KiB", LARGEST_BODY >> 10);
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        })?;
        (self.handler)(Call { state, caller, head, path, body }).await
    }
}
