//! The server's certificate, read again when it has been renewed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use poolkeeper_ops::{Error, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub struct Tls {
    files: [PathBuf; 2],
    read_at: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

/// Installs ring as rustls's crypto provider. It is the only one in the binary, since kube uses it.
pub(crate) fn choose_provider() {
    #[allow(deprecated, reason = "kube uses ring")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn modified(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|path| path.metadata().ok()?.modified().ok())
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))
}

fn acceptor([chain_file, key_file]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let (chain_name, key_name) = (chain_file.display(), key_file.display());
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&read(chain_file)?).flatten().collect();
    if chain.is_empty() {
        return Err(Error::invalid(format!("{chain_name} holds no PEM certificate")));
    }
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?)
        .map_err(|_| Error::invalid(format!("{key_name} holds no PEM private key")))?;
    #[allow(deprecated, reason = "the process has one provider, which is kube's")]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
    let config = config.map_err(|cause| {
        Error::invalid(format!("{key_name} is not the key of {chain_name}: {cause}"))
    })?;
    Ok(Arc::new(config).into())
}

impl Tls {
    pub fn load(chain: PathBuf, key: PathBuf) -> Result<Self> {
        choose_provider();
        let files = [chain, key];
        Ok(Self { read_at: modified(&files), acceptor: acceptor(&files)?, files })
    }

    pub(crate) fn current(&mut self) -> TlsAcceptor {
        let now = modified(&self.files);
        if std::mem::replace(&mut self.read_at, now) != now {
            match acceptor(&self.files) {
                Ok(renewed) => self.acceptor = renewed,
                Err(error) => tracing::warn!(cause = %error, "keeping the earlier certificate"),
            }
        }
        self.acceptor.clone()
    }
}
