//! Real Ansible for tests and benchmarks.

use anyhow::Result;

pub use crate::venv::Venv;

pub const VERSION: &str = "2.19.15";
/// That Ansible imports DSA, which later releases are to drop.
const CRYPTOGRAPHY: &str = "cryptography==51.0.1";

impl Venv {
    /// One with ansible-core. `more` are further pinned requirements.
    pub fn with(more: &[&str]) -> Result<Venv> {
        let core = format!("ansible-core=={VERSION}");
        Venv::of("ansible", &[&[core.as_str(), CRYPTOGRAPHY], more].concat())
    }
}

/// For a test, which fails where Ansible cannot be installed.
pub fn venv(more: &[&str]) -> Venv {
    Venv::with(more).unwrap_or_else(|error| panic!("{error:#}"))
}
