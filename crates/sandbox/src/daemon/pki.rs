//! The keys and certificates of one sandbox.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PublicKeyData,
};
use sha2::{Digest, Sha256};

use super::random_hex;
use crate::layout::KUBECONFIG_NAME;

pub struct Pki {
    pub ca_der: Vec<u8>,
    /// The pin of the CA's public key, as kubeadm writes it.
    pub ca_hash: String,
    pub admin_token: String,
    /// What the components read: names in the state folder, and their contents.
    pub files: Vec<(&'static str, String)>,
    ca_pem: String,
}

impl Pki {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "poolkeeper sandbox CA");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages =
            vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let ca = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?;
        server.distinguished_name.push(DnType::CommonName, "kube-apiserver");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let server_key = KeyPair::generate()?;
        let accounts_key = KeyPair::generate()?;
        let admin_token = random_hex::<32>();

        let files = vec![
            ("ca.crt", ca.pem()),
            ("server.crt", server.signed_by(&server_key, &ca)?.pem()),
            ("server.key", server_key.serialize_pem()),
            ("service-account.pub", accounts_key.public_key_pem()),
            ("service-account.key", accounts_key.serialize_pem()),
            ("tokens.csv", format!("{admin_token},sandbox-admin,sandbox-admin,system:masters\n")),
        ];
        let pin = Sha256::digest(ca.key().subject_public_key_info());
        let ca_hash = format!("sha256:{}", hex::encode(pin));
        Ok(Self { ca_der: ca.der().to_vec(), ca_hash, admin_token, files, ca_pem: ca.pem() })
    }

    /// A kubeconfig with no user and a nameless cluster, as kubeadm publishes in cluster-info.
    pub fn public_kubeconfig(&self, endpoint: &str) -> String {
        self.cluster_entry("\"\"", endpoint)
    }

    pub fn admin_kubeconfig(&self, endpoint: &str) -> String {
        let (name, token) = (KUBECONFIG_NAME, &self.admin_token);
        let cluster = self.cluster_entry(name, endpoint);
        format!(
            "{cluster}\
users:
- name: {name}
  user:
    token: \"{token}\"
contexts:
- name: {name}
  context:
    cluster: {name}
    user: {name}
current-context: {name}
"
        )
    }

    fn cluster_entry(&self, name: &str, endpoint: &str) -> String {
        let authority = BASE64_STANDARD.encode(&self.ca_pem);
        format!(
            "\
apiVersion: v1
kind: Config
clusters:
- name: {name}
  cluster:
    server: https://{endpoint}
    certificate-authority-data: {authority}
"
        )
    }
}
