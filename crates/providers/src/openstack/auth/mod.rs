//! From clouds.yaml and the OS_* variables to a token and a catalog.

mod clouds_file;
mod credentials;
mod environment;
mod keystone;
mod profile;
#[cfg(test)]
mod tests;

pub use environment::Environment;
pub(super) use keystone::{Keystone, Login};
