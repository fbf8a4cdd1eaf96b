//! `poolkeeper serve`, with the rights that its manifests give it.

mod access;
mod api;
mod autoscale;
mod controller;
mod deputy;
mod harmless;
mod repair;
