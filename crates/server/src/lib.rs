//! What `poolkeeper serve` answers over HTTP.
//!
//! It reads the cluster's records itself, and hands each change to `poolkeeper-ops`.

mod api;
mod auth;
mod call;
mod dashboard;
mod guard;
mod keystone;
mod limits;
mod listener;
mod magnum;
mod metrics;
mod openapi;
mod refusal;
mod router;
mod routes;
mod state;
mod tls;
#[cfg(test)]
mod typescript;

pub use keystone::Keystone;
pub use listener::Server;
use refusal::Refusal;
pub use state::Settings;
pub use tls::Tls;
