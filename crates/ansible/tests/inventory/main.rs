//! Inventories, held to real ansible-inventory.

mod corpus;
mod edits;
mod generated;
mod reading;
mod saving;
mod support;
