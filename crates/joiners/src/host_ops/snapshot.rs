//! A snapshot of etcd: made and checked on a host, and copied here where the site asks for that.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use poolkeeper_exec::resolve_path;
use poolkeeper_model::{Etcd, Failure, Host, Version};
use tempfile::NamedTempFile;

use super::etcd::GATEWAY;
use super::{SshHostOperations, script, succeeded};

const LIMIT: Duration = Duration::from_hours(1);
/// How a name starts, before its time. Each kind is pruned by itself.
const ORDINARY: &str = "poolkeeper-";
const BEFORE_UPGRADE: &str = "poolkeeper-upgrade-";

impl SshHostOperations {
    pub(super) async fn snapshot(
        &self,
        etcd: &Etcd,
        on: &Host,
        before: Option<Version>,
    ) -> Result<String, Failure> {
        let settings = &self.settings.snapshots;
        let url =
            etcd.leader().or(etcd.sound().next()).and_then(|member| member.client_url.as_ref());
        let url = url.ok_or_else(|| Failure::blocked("no etcd member can give a snapshot"))?;
        let (start, end) = match before {
            Some(version) => (BEFORE_UPGRADE, format!("-before-{version}.db")),
            None => (ORDINARY, ".db".into()),
        };
        let name = format!("{start}{}{end}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let folder = settings.copy_to.as_ref().map(|folder| resolve_path(&self.base, folder));
        let uncopied = |cause: io::Error| {
            Failure::blocked(format!(
                "cannot copy etcd's snapshot to {}: {cause}; fix controlPlane.snapshots.copyTo in \
                 the site file",
                folder.as_deref().unwrap_or(Path::new("")).display()
            ))
        };
        let mut copy = folder.as_deref().map(begin_copy).transpose().map_err(uncopied)?;

        let script = script(&[GATEWAY, include_str!("scripts/snapshot.sh")])
            .with("URL", url)
            .with("FOLDER", &settings.on_host)
            .with("FILE", &name)
            .with("START", start)
            .with("KEEP", settings.keep.to_string())
            .with_flag("SEND", copy.is_some());
        let mut session = self.log_in(on).await?;
        session.pin()?;
        let (mut written, mut size) = (Ok(()), None);
        let listener = |key: &str, value: &str| match (key, &mut copy) {
            ("size", _) => size = value.trim().parse().ok(),
            ("data", Some(file)) if written.is_ok() => {
                let bytes = BASE64_STANDARD.decode(value).map_err(io::Error::other);
                written = bytes.and_then(|bytes| file.write_all(&bytes));
            }
            _ => {}
        };
        let output = session.follow(&script, LIMIT, listener).await?;
        succeeded(output, &session, "take a snapshot of etcd")
            .map_err(|failure| Failure::blocked(failure.message))?;

        let mut places =
            format!("{}/{name} on {}", settings.on_host.trim_end_matches('/'), on.name);
        if let Some((file, folder)) = copy.zip(folder.as_deref()) {
            written.and_then(|()| end_copy(file, size, &folder.join(&name))).map_err(uncopied)?;
            prune(folder, start, settings.keep as usize).map_err(uncopied)?;
            places += &format!(", and in {}", folder.display());
        }
        Ok(places)
    }
}

/// It holds every Secret of the cluster, so only its owner may read it.
fn begin_copy(folder: &Path) -> io::Result<NamedTempFile> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    NamedTempFile::new_in(folder)
}

fn end_copy(file: NamedTempFile, size: Option<u64>, path: &Path) -> io::Result<()> {
    if size != Some(file.as_file().metadata()?.len()) {
        return Err(io::Error::other("it did not arrive whole"));
    }
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

fn prune(folder: &Path, start: &str, keep: usize) -> io::Result<()> {
    let names =
        fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let own = names.filter(|name| {
        let rest = name.strip_prefix(start).unwrap_or_default();
        rest.starts_with('2')
            && (rest.ends_with("Z.db") || rest.contains("Z-before-") && rest.ends_with(".db"))
    });
    own.sorted().rev().skip(keep).try_for_each(|name| fs::remove_file(folder.join(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_snapshots_do_not_push_out_the_way_back_from_an_upgrade() {
        let folder = tempfile::tempdir().unwrap();
        let kept = [
            "poolkeeper-20270103T000000Z.db",
            "poolkeeper-20270104T000000Z.db.part",
            "poolkeeper-upgrade-20270101T000000Z-before-1.34.3.db",
        ];
        let old = [
            "poolkeeper-20270102T000000Z.db",
            "poolkeeper-upgrade-20260101T000000Z-before-1.33.4.db",
        ];
        kept.iter().chain(&old).for_each(|name| fs::write(folder.path().join(name), "").unwrap());
        for start in [ORDINARY, BEFORE_UPGRADE] {
            prune(folder.path(), start, 1).unwrap();
        }
        let left = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(left.sorted().collect_vec(), kept);
    }
}
