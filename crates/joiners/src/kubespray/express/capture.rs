//! Captures on this machine's disk: a folder for each, with an archive, a recipe and their checksum.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::recipe::Recipe;
use super::{Obstacle, allowed};

const ARCHIVE: &str = "files.tar";
const MANIFEST: &str = "recipe.json";
/// Each takes some hundreds of megabytes. Those that were last used longest ago go first.
const MOST_KEPT: usize = 12;

#[derive(Clone)]
pub(in crate::kubespray) struct Captures {
    folder: PathBuf,
    /// By checksum, the file that was found to match it. A plan and its join so read it once.
    verified: Arc<Mutex<HashMap<String, Stamp>>>,
}

/// A file's inode and the time of its last change, which no write can leave as it was.
type Stamp = (u64, i64, i64);

pub(super) struct Capture {
    pub recipe: Recipe,
    pub archive: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    sha256: String,
    recipe: Recipe,
}

/// A capture that is being written.
pub(super) struct Draft(TempDir);

impl Draft {
    pub fn archive(&self) -> PathBuf {
        self.0.path().join(ARCHIVE)
    }
}

fn stamp(archive: &File) -> io::Result<Stamp> {
    archive.metadata().map(|facts| (facts.ino(), facts.ctime(), facts.ctime_nsec()))
}

/// The start of a capture's checksum. It covers the key, so that one capture cannot be passed off
/// as another.
fn seal(key: &str, recipe: &Recipe) -> Sha256 {
    Sha256::new_with_prefix(serde_json::json!([key, recipe]).to_string())
}

fn checksum(mut hash: Sha256, mut archive: &File) -> io::Result<String> {
    allowed::check_archive(archive)?;
    archive.rewind()?;
    let mut reader = BufReader::with_capacity(1 << 20, archive);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}

fn damage_in(file: &str) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::other(format!("{file} is damaged: {cause}"))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

impl Captures {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, verified: Arc::default() }
    }

    /// Fails on one that is not as it was captured. Changes nothing.
    pub(super) async fn open(&self, key: &str) -> Result<Option<Capture>, Obstacle> {
        let (captures, folder, key) = (self.clone(), self.folder.join(key), key.to_owned());
        if !folder.join(MANIFEST).exists() {
            return Ok(None);
        }
        let refusal = |cause| format!("the capture in {} is refused ({cause})", folder.display());
        off_thread(move || captures.verify(&key)).await.map(Some).map_err(refusal)
    }

    fn verify(&self, key: &str) -> io::Result<Capture> {
        let folder = self.folder.join(key);
        let manifest =
            fs::read(folder.join(MANIFEST)).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        let Manifest { sha256, recipe } = manifest.map_err(damage_in(MANIFEST))?;
        let archive = File::open(folder.join(ARCHIVE)).map_err(damage_in(ARCHIVE))?;
        let seal = seal(key, &recipe);
        let stamp = stamp(&archive)?;
        let claim = hex::encode(seal.clone().chain_update(&sha256).finalize());
        let mut verified = self.verified.lock();
        if verified.get(&claim) != Some(&stamp)
            && checksum(seal, &archive).map_err(damage_in(ARCHIVE))? != sha256
        {
            return Err(io::Error::other("it does not match its checksum"));
        }
        verified.insert(claim, stamp);
        Ok(Capture { recipe, archive: folder.join(ARCHIVE) })
    }

    pub(super) fn draft(&self) -> io::Result<Draft> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        tempfile::Builder::new().prefix("draft-").tempdir_in(&self.folder).map(Draft)
    }

    /// Takes the place of any earlier one under this key.
    pub(super) async fn keep(
        &self,
        draft: Draft,
        key: &str,
        recipe: Recipe,
    ) -> io::Result<Capture> {
        let (captures, key) = (self.clone(), key.to_owned());
        off_thread(move || {
            let sha256 = checksum(seal(&key, &recipe), &File::open(draft.archive())?)?;
            let manifest = Manifest { sha256, recipe };
            fs::write(draft.0.path().join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
            let folder = captures.folder.join(&key);
            _ = fs::remove_dir_all(&folder);
            fs::rename(draft.0.path(), &folder)?;
            captures.prune();
            Ok(Capture { recipe: manifest.recipe, archive: folder.join(ARCHIVE) })
        })
        .await
    }

    /// Has the next batch capture afresh. Copies that are under way still find the archive.
    pub(super) fn retire(&self, key: &str) {
        if key.chars().all(|c| c.is_ascii_hexdigit()) {
            _ = fs::remove_file(self.folder.join(key).join(MANIFEST));
        }
    }

    fn prune(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let dated = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())));
        dated.sorted().rev().skip(MOST_KEPT).for_each(|(_, old)| _ = fs::remove_dir_all(old));
    }
}

impl Capture {
    /// Also counts as a use, which keeps it from being pruned.
    pub async fn read(&self) -> io::Result<tokio::fs::File> {
        let folder = self.archive.parent().unwrap_or(Path::new("."));
        _ = File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        tokio::fs::File::open(&self.archive).await
    }
}

#[cfg(test)]
mod tests {
    use tar::EntryType;

    use super::allowed::tests::archive;
    use super::*;

    async fn keep(captures: &Captures, key: &str, path: &str) -> io::Result<Capture> {
        let draft = captures.draft()?;
        fs::write(draft.archive(), archive(path, EntryType::Regular, 0o644, ""))?;
        let mut recipe = Recipe::default();
        recipe.sibling = "web-01".into();
        captures.keep(draft, key, recipe).await
    }

    #[tokio::test]
    async fn a_capture_that_was_changed_in_any_part_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let captures = Captures::in_folder(folder.path().into());
        let manifest = folder.path().join("a").join(MANIFEST);
        let changes: [&dyn Fn(&Path); 3] = [
            &|path| {
                fs::write(path, archive("etc/crictl.yaml", EntryType::Regular, 0o666, "")).unwrap()
            },
            &|path| fs::write(path, "").unwrap(),
            &|_| {
                let text = fs::read_to_string(&manifest).unwrap();
                fs::write(&manifest, text.replace("web-01", "web-02")).unwrap()
            },
        ];
        for change in changes {
            let capture = keep(&captures, "a", "etc/crictl.yaml").await.unwrap();
            assert!(captures.open("a").await.unwrap().is_some());
            fs::remove_file(&capture.archive).unwrap();
            fs::write(&capture.archive, archive("etc/crictl.yaml", EntryType::Regular, 0o644, ""))
                .unwrap();
            change(&capture.archive);
            let refusal = captures.open("a").await.err().unwrap();
            assert!(refusal.contains("does not match its checksum"), "{refusal}");
        }

        keep(&captures, "a", "etc/crictl.yaml").await.unwrap();
        fs::rename(folder.path().join("a"), folder.path().join("b")).unwrap();
        assert!(captures.open("b").await.is_err());

        fs::write(folder.path().join("b").join(MANIFEST), "{").unwrap();
        assert!(captures.open("b").await.err().unwrap().contains("recipe.json is damaged"));
    }

    #[tokio::test]
    async fn a_file_that_is_not_listed_is_never_kept() {
        let folder = tempfile::tempdir().unwrap();
        let captures = Captures::in_folder(folder.path().into());
        assert!(keep(&captures, "a", "etc/shadow").await.is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn a_retired_capture_is_not_found_and_only_so_many_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let captures = Captures::in_folder(folder.path().into());
        let capture = keep(&captures, "a", "etc/crictl.yaml").await.unwrap();
        captures.retire("a");
        assert!(captures.open("a").await.unwrap().is_none() && capture.read().await.is_ok());
        for key in 0..MOST_KEPT + 2 {
            keep(&captures, &key.to_string(), "etc/crictl.yaml").await.unwrap();
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), MOST_KEPT);
    }
}
