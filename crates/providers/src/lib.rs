//! Providers make and destroy machines. Each has a module, and passes the [`conformance`] suite.

pub mod conformance;
pub mod static_hosts;
