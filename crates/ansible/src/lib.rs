//! Ansible without running it: reading and editing inventories, and diagnosing playbook logs.

pub mod checks;
mod inventory;
pub mod kubespray;
pub mod log;
mod secrets;

pub use inventory::{
    Change, Definition, Dialect, Editor, Error, Inventory, Owner, Vars, is_secret, typed_value,
};
pub use secrets::without_secrets;
