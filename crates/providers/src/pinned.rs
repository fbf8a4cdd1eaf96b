//! Trusts a CA file as curl and the clouds' own clients do: the file may hold a server's own
//! self-signed certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// rustls by itself refuses a certificate that calls itself a CA as a server's.
#[derive(Debug)]
struct Verifier {
    listed: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

pub(crate) enum Flaw {
    Authorities,
    Identity,
}

/// Both are PEM. The identity has a client's certificates and its key.
pub(crate) fn config(authorities: &[u8], identity: Option<&[u8]>) -> Result<ClientConfig, Flaw> {
    let certificates = |pem| Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten());
    let (listed, mut roots) = (certificates(authorities), RootCertStore::empty());
    roots.add_parsable_certificates(listed.clone());
    #[allow(deprecated, reason = "kube uses ring, and the binary carries only one provider")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), ring.clone())
        .build()
        .map_err(|_| Flaw::Authorities)?;
    let builder = ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions();
    let builder = builder.map_err(|_| Flaw::Authorities)?.dangerous();
    let builder = builder.with_custom_certificate_verifier(Arc::new(Verifier { listed, usual }));
    let Some(identity) = identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(identity).map_err(|_| Flaw::Identity)?;
    builder.with_client_auth_cert(certificates(identity), key).map_err(|_| Flaw::Identity)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use rustls::CertificateError::{Other, UnknownIssuer};
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // Its dates have been checked by then.
            Err(Error::InvalidCertificate(Other(_) | UnknownIssuer))
                if self.listed.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
