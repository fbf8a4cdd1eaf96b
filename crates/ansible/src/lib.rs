//! Ansible without running it: reading and editing inventories, and diagnosing playbook logs.

pub mod log;
