//! A local Kubernetes control plane with simulated machines.

pub mod conda;
mod error;

pub use conda::cache_dir;
pub use error::Error;

/// Makes ring the TLS provider, unless the program has chosen one already.
fn install_tls() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
