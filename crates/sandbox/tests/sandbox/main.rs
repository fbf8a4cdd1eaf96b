//! The sandbox, with its real control plane. The first run downloads the pinned binaries.

mod conformance;
mod lifecycle;
mod machines;
mod support;
mod workloads;
