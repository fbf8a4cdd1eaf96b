//! The cloud providers against their counterparts, in one binary so that they share one OpenStack.

mod caller;
mod digitalocean;
mod openstack;
mod terraform;
mod vsphere;

use poolkeeper_model::{ClusterInfo, Context};

/// A cluster that no other test has.
fn context() -> Context {
    let uid = format!("{:08x}-0000-4000-8000-{:012x}", rand::random::<u32>(), std::process::id());
    Context {
        cluster: ClusterInfo { name: "test".into(), uid, ..ClusterInfo::default() },
        ..Context::default()
    }
}
