//! Joiners turn machines into nodes and back. Each has a module. [`conformance`] tries a
//! joiner against the contract of the trait.

pub mod ansible;
pub mod conformance;
mod host;
pub mod host_ops;
pub mod kubeadm;
pub mod kubespray;
pub mod playbook;
