//! A real OpenStack on loopback: Keystone, Nova with its fake hypervisor, Neutron, Glance, Placement
//! and Cinder, on MariaDB. It needs no root. See `docs/lab.md`.
//!
//! Tests share one cloud, and each takes a [`Project`] of its own.
//!
//! ```no_run
//! use poolkeeper_lab::openstack::{self, Quotas};
//!
//! # async fn test() -> anyhow::Result<()> {
//! let cloud = openstack::shared();
//! let project = cloud.project(Quotas::servers(3)).await?;
//! std::fs::write("clouds.yaml", project.clouds_yaml(&cloud.auth_url()))?;
//! assert!(project.servers().await?.is_empty());
//! # Ok(())
//! # }
//! ```

mod api;
mod cloud;
mod project;
mod site;

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
pub use reqwest::Method;

pub use self::api::{Api, Service};
pub use self::cloud::Cloud;
pub use self::project::{Project, Quotas};
pub use self::site::CloudLab;
use crate::parts;

/// The cloud's name in a project's `clouds.yaml`.
pub const CLOUD: &str = "lab";
pub const REGION: &str = "RegionOne";
/// 2 CPUs, 4 GiB and a 20 GB disk. `medium` has twice that, and `large` four times.
pub const FLAVOR: &str = "small";
/// Like `small` without a disk, so a member can boot it only from a volume.
pub const DISKLESS_FLAVOR: &str = "diskless";
/// Within quota, but its servers end in ERROR with "No valid host was found".
pub const HUGE_FLAVOR: &str = "huge";
/// It needs a disk of 5 GB, which the flavor `tiny` lacks. There is also `debian`.
pub const IMAGE: &str = "ubuntu";
/// Shared, and routed to [`EXTERNAL_NETWORK`]. There is also `storage`, which has no router.
pub const NETWORK: &str = "private";
pub const EXTERNAL_NETWORK: &str = "public";
pub const ZONES: [&str; 2] = ["zone-a", "zone-b"];
pub const KEY_PAIR: &str = "lab";
pub const SECURITY_GROUP: &str = "lab";

/// The cloud's folder within that of `scripts/lab up --openstack`.
const FOLDER: &str = "openstack";

/// Downloads and builds what clouds are made of, so that the next [`Cloud::start`] needs no network.
pub fn prepare() -> Result<()> {
    parts::openstack::prepare().map(drop)
}

/// For tests, which fail if it does not start. It is the running lab's that `POOLKEEPER_OPENSTACK`
/// names, or else one that ends with this process.
pub fn shared() -> &'static Cloud {
    static SHARED: LazyLock<Result<Cloud>> = LazyLock::new(open_or_start);
    SHARED.as_ref().unwrap_or_else(|error| panic!("{error:#}"))
}

fn open_or_start() -> Result<Cloud> {
    if let Some(lab) = std::env::var_os("POOLKEEPER_OPENSTACK").filter(|dir| !dir.is_empty()) {
        return Cloud::open(&Path::new(&lab).join(FOLDER))
            .context("cannot use the cloud that POOLKEEPER_OPENSTACK names");
    }
    let name = format!("poolkeeper-openstack-{:016x}", rand::random::<u64>());
    Cloud::start(&std::env::temp_dir().join(name))
}
