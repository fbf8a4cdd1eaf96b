//! Providers make and destroy machines. Each has a module, and passes the [`conformance`] suite.

pub mod conformance;
pub mod digitalocean;
mod http;
pub mod openstack;
mod quota;
pub mod static_hosts;
pub mod terraform;
pub mod vsphere;
