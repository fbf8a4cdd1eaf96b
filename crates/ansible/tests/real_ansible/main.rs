//! Inventories, held to real ansible-inventory.

mod corpus_inventories;
mod generated;
mod oracle;
mod reading;
#[allow(dead_code, reason = "the tests of editing use the rest")]
#[path = "../inventory/support.rs"]
mod support;
