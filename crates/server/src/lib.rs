//! What `poolkeeper serve` answers over HTTP.
//!
//! It reads the cluster's records itself. A change goes to an [`Operator`], which plans it and writes
//! its intent just as a command would.

mod api;
mod approval;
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
mod operator;
mod refusal;
mod routes;
mod state;
mod tls;

pub use keystone::{Keystone, KeystoneSettings};
pub use listener::{Server, Settings};
pub use operator::{Answer, Change, FlavorView, Health, Operator, Order, Outcome, ProviderFlavors};
pub use refusal::Refusal;
pub use tls::Tls;
