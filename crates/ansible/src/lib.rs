//! Ansible without running it: reading and editing inventories, and diagnosing playbook logs.

pub mod checks;
mod inventory;
pub mod kubespray;
pub mod log;
mod secrets;

pub use inventory::{
    Change, Definition, Dialect, Editor, Error, Fault, Inventory, Owner, Vars, typed_value,
};
pub use secrets::{is_secret, without_secrets};
