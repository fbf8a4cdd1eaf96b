//! `poolkeeper serve`, with the rights that its manifests give it, and real clients.

#[expect(dead_code, reason = "the command line's tests use the rest")]
#[path = "../cli/drain_support.rs"]
mod drain_support;
#[expect(dead_code, reason = "the command line's tests use the rest")]
#[path = "../cli/support/mod.rs"]
mod support;

mod access;
mod api;
mod autoscale;
mod browser;
mod controller;
mod dashboard;
mod dashboard_dialogs;
mod dashboard_losses;
mod deputy;
mod harmless;
mod magnum;
mod repair;
mod server;
