//! What is wrong with a host or with etcd, judged from an [`Examination`](poolkeeper_model::Examination).

mod certificates;
mod cluster;
mod identity;
mod node;
mod peers;
#[cfg(test)]
mod tests;

pub use self::certificates::{Flaw, days_left, expiring_authorities, renewals, signer_for};
pub use self::cluster::{clocks, etcd, recovery, versions};
pub use self::node::{Diagnosis, Subject, diagnose};
pub use self::peers::{differences, unlike_peers};
