//! Ansible without running it: reading and editing inventories, and diagnosing playbook logs.

mod inventory;
pub mod checks;
pub mod kubespray;
pub mod log;

pub use inventory::{
    Change, Definition, Dialect, Editor, Error, Inventory, Owner, Vars, is_secret, typed_value,
};
