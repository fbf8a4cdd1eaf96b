//! The real binary with real nodes, clouds, clients and a browser. Needs root.

#[macro_use]
#[path = "../support/scenarios.rs"]
mod scenarios;
#[expect(dead_code, unused_imports, reason = "the other suites use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod corpus;
mod diagnose;
mod import_inventory;
mod lab;
mod manual;
mod openstack;
mod serve;
mod terraform;
mod vsphere;
