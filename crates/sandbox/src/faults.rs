use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What the sandbox is to get wrong. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Faults {
    /// The most machines there may be. It shows in listings, and refuses further creates.
    pub quota: Option<u32>,
    /// How long a new machine takes until it can be joined.
    pub boot_delay: Duration,
    /// How long a join takes until the kubelet starts.
    pub join_delay: Duration,
    /// The next so many creates are refused.
    pub fail_creates: u32,
    /// The next so many creates are told to try later.
    pub throttle_creates: u32,
    /// The next so many creates or destroys take effect, but answer "outcome unknown".
    pub lose_replies: u32,
    /// How long a new machine stays out of listings. It may exceed the lag that the provider
    /// declares.
    pub listing_lag: Duration,
    pub fail_listings: bool,
    pub empty_listings: bool,
    /// The next so many joins are refused.
    pub fail_joins: u32,
    /// New and upgraded nodes advertise no GPU, as when the driver is missing.
    pub missing_gpus: bool,
    /// New machines get a token in their user data, and join by themselves at boot.
    pub user_data: bool,
    /// New nodes wait to be initialised by a cloud controller manager.
    pub cloud_controller: Option<CloudController>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CloudController {
    Running,
    Down,
}

/// Uses up one of a counted fault, and tells whether there was one left.
pub(crate) fn take_fault(remaining: &mut u32) -> bool {
    let is_left = *remaining > 0;
    *remaining -= u32::from(is_left);
    is_left
}
