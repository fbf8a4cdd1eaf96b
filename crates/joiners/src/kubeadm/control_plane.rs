//! The keys that all control-plane hosts share. They travel encrypted, in a Secret of the cluster
//! itself.

use std::time::Duration;

use poolkeeper_exec::{Script, Ssh};
use poolkeeper_model::{Failure, Peers};
use secrecy::SecretString;

const LIMIT: Duration = Duration::from_secs(120);

/// Has a peer upload them, and returns the certificate key that decrypts them. The engine deletes
/// them after the join.
pub(super) async fn upload_keys(ssh: &Ssh, peers: &Peers) -> Result<SecretString, Failure> {
    let peer = peers.hosts.first();
    let peer =
        peer.ok_or_else(|| Failure::blocked("no control-plane host has a ready API server"))?;
    let key = hex::encode(rand::random::<[u8; 32]>());
    let version = peers.configuration.lines().find(|line| line.starts_with("apiVersion:"));
    let documents = format!(
        "{}\n---\n{}\nkind: InitConfiguration\ncertificateKey: \"{key}\"",
        peers.configuration,
        version.unwrap_or_default()
    );
    let key = SecretString::from(key);
    let script =
        Script::new(&[include_str!("scripts/upload.sh")]).with("DOCUMENTS", documents).hiding(&key);
    let mut session = ssh.connect(peer).await?;
    session.pin()?;
    let output = session.run(&script, LIMIT).await?;
    output.or_fail(4, |said| {
        Failure::try_later(format!("{session} did not upload the control plane's keys: {said}"))
    })?;
    Ok(key)
}
