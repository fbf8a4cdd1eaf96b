//! Installing from a node that has the programs already, for a site with nowhere to download from.

use std::time::Duration;

use poolkeeper_exec::{Script, Session, Ssh};
use poolkeeper_model::{Context, Failure, Host, Version};
use tempfile::NamedTempFile;
use tokio::sync::Mutex;

use super::config::COPIES_FOLDER;
use super::software::minor;
use crate::host::Subject;

const LIMIT: Duration = Duration::from_mins(30);

const RECEIVE: &str =
    r#"lock; rm -rf "$FOLDER"; mkdir -p "$FOLDER"; tar -xf - --no-same-owner -C "$FOLDER" <&3"#;

/// The programs of one version, fetched once for all the hosts that need them.
#[derive(Default)]
pub(super) struct Copies(Mutex<Option<(Version, NamedTempFile)>>);

/// A control-plane host comes first, since a worker's programs are less to be trusted.
pub(super) fn source_node(context: &Context, version: Version) -> Result<Host, Failure> {
    let alike = context.nodes.iter().filter(|(_, node)| node.version == Some(version));
    let serving = alike.filter_map(|(name, node)| {
        let host = Host {
            name: name.clone(),
            address: node.address.clone()?,
            host_key: node.serving.as_ref()?.status.host_key.clone(),
            ..Host::default()
        };
        Some((!node.role.holds_quorum(), host))
    });
    // Its kubeadm comes along, and must be the cluster's.
    let best = serving.min_by_key(|(is_worker, _)| *is_worker);
    let best = best.filter(|_| minor(version) == minor(context.cluster.version));
    best.map(|(_, host)| host).ok_or_else(|| {
        Failure::refused(format!(
            "no working node has Kubernetes {version} and the cluster's kubeadm to copy; give the \
             joiner install.packages or install.binaries in place of install.fromNodes"
        ))
    })
}

impl Copies {
    pub async fn send(
        &self,
        ssh: &Ssh,
        source_node: &Host,
        version: Version,
        to: &Session,
        subject: &Subject,
    ) -> Result<(), Failure> {
        let unwritable = |error| {
            Failure::refused(format!("cannot keep the programs in a temporary file: {error}"))
        };
        let mut kept = self.0.lock().await;
        let archive = match kept.take().filter(|(own, _)| *own == version) {
            Some((_, archive)) => archive,
            None => {
                let archive = NamedTempFile::new().map_err(unwritable)?;
                let mut from = ssh.connect(source_node).await?;
                from.pin()?;
                let sink = tokio::fs::File::from_std(archive.reopen().map_err(unwritable)?);
                let script = Script::new(&[include_str!("scripts/lend.sh")]);
                from.fetch(&script, sink, LIMIT).await?.or_fail(3, |said| {
                    Failure::refused(format!("cannot copy the programs of {from}: {said}"))
                })?;
                archive
            }
        };
        let (_, archive) = kept.insert((version, archive));
        let data = tokio::fs::File::from_std(archive.reopen().map_err(unwritable)?);
        drop(kept);
        let script = subject.script(&[RECEIVE]).with("FOLDER", COPIES_FOLDER);
        let output = to.send(&script, data, LIMIT, |_, _| {}).await?;
        let failed = |said| Failure::refused(format!("cannot copy the programs to {to}: {said}"));
        output.or_fail(3, failed).map(drop)
    }
}
