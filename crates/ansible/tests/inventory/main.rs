//! Editing and saving inventories.

mod edits;
mod saving;
#[expect(dead_code, reason = "the tests with real Ansible use the rest")]
mod support;
