//! Real Kubernetes nodes in Linux namespaces, for tests.
//!
//! A [`Lab`] is a private network with a kubeadm cluster and some bare spare hosts. Each host runs
//! systemd and sshd. See `docs/lab.md`.
//!
//! ```no_run
//! use poolkeeper_lab::{Lab, Options};
//!
//! # fn main() -> anyhow::Result<()> {
//! let lab = Lab::up("target/lab", &Options::default())?;
//! lab.power_off("worker1")?;
//! assert!(lab.kubectl().args(["get", "nodes"]).status()?.success());
//! # Ok(())
//! # }
//! ```

mod add_ons;
mod address;
pub mod ansible;
mod cgroup;
mod cloud_init;
mod cluster;
pub mod digitalocean;
mod folder;
mod hosts;
mod kubeadm;
mod kubespray;
mod lab;
mod namespaces;
pub mod openstack;
mod parts;
mod prerequisites;
pub mod proxy;
mod server_thread;
mod services;
mod setup;
mod site;
mod step;
pub mod tofu;
pub mod vcsim;
mod venv;

pub use address::{FILES, Host, Role};
pub use kubespray::Playbooks;
pub use lab::Lab;
pub use parts::{
    ControlPlanePrograms, KUBERNETES_VERSION, OLDER_KUBERNETES_VERSION, control_plane_programs,
};
pub use server_thread::ServerThread;
pub use setup::Options;
pub use step::in_parallel;
pub use venv::Venv;

const IS_LINUX_64: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));

/// An image that does nothing, and ends at once when asked to.
pub const PAUSE_IMAGE: &str = "registry.lab:5000/pause:3.10.1";
/// An image for test workloads, with `sh`, `httpd`, `wget`, `nc` and the rest.
pub const BUSYBOX_IMAGE: &str = "registry.lab:5000/busybox:1.35";

/// Downloads and builds what labs are made of, so that the next [`Lab::up`] needs no network.
pub fn prepare() -> anyhow::Result<()> {
    parts::prepare(KUBERNETES_VERSION)?;
    parts::cloud_init().map(drop)
}

/// The outside test material that `POOLKEEPER_CORPUS` names, which is no part of the repository.
pub fn corpus() -> Option<std::path::PathBuf> {
    std::env::var_os("POOLKEEPER_CORPUS").map(Into::into)
}
