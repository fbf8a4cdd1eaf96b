//! Folders that are named by the hash of their recipe, built under a lock, and seen only when whole.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::step::{Log, output, remove, step, tool};

pub struct Cache {
    root: PathBuf,
}

/// Where one part is being built.
pub struct Build {
    /// The empty folder that becomes the part.
    pub target: PathBuf,
    /// Where that folder is moved once it is whole.
    pub finished: PathBuf,
    /// A folder that is thrown away afterwards.
    pub scratch: PathBuf,
    pub log: Log,
}

impl Cache {
    /// The one in the user's cache folder.
    pub fn open() -> Result<Cache> {
        Cache::at(&poolkeeper_sandbox::cache_dir().join("lab"))
    }

    fn at(root: &Path) -> Result<Cache> {
        // Private, because the root file system holds setuid programs that get no updates.
        let root = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(root)
            .and_then(|()| fs::canonicalize(root))
            .with_context(|| format!("cannot make the cache {}", root.display()))?;
        Ok(Cache { root })
    }

    /// The part that `recipe` describes, made by `make` unless the cache has it.
    pub fn part(
        &self,
        name: &str,
        recipe: &[&str],
        make: impl FnOnce(&Build) -> Result<()>,
    ) -> Result<PathBuf> {
        let hash = Sha256::digest(recipe.join("\0"));
        let part = self.root.join(format!("{name}-{}", hex::encode(&hash[..8])));
        if part.is_dir() {
            return Ok(part);
        }
        let turn = File::create(self.root.join(format!("{name}.lock")))?;
        turn.lock()?;
        if part.is_dir() {
            return Ok(part);
        }

        let partial = self.root.join(format!("{name}.partial"));
        let log = self.root.join(format!("{name}.log"));
        let title = format!("build the cached part \"{name}\"");
        eprintln!("lab: {title}, with its log in {}", log.display());
        step(&title, || {
            remove(&partial)?;
            remove(&log)?;
            let build = Build {
                target: partial.join("target"),
                finished: part.clone(),
                scratch: partial.join("scratch"),
                log: Log::new(log),
            };
            fs::create_dir_all(&build.scratch)?;
            fs::create_dir(&build.target)?;
            fs::set_permissions(&build.target, fs::Permissions::from_mode(0o755))?;
            make(&build)?;
            fs::rename(&build.target, &part)?;
            remove(&partial)
        })?;
        Ok(part)
    }
}

/// A file's checksum, in hex. The system's tool is many times faster than an unoptimised build of ours.
pub fn sha256_of(path: &Path) -> Result<String> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(output(tool("sha256sum").stdin(file))?.chars().take(64).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use anyhow::bail;

    use super::*;
    use crate::step::{in_parallel, write};

    #[test]
    fn a_part_is_built_once_for_each_recipe() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        let builds = AtomicUsize::new(0);
        in_parallel(&["a", "a", "b", "a", "b"], |recipe| {
            let part = cache.part("thing", &[recipe], |build| {
                builds.fetch_add(1, Ordering::Relaxed);
                write(&build.target.join("recipe"), recipe)
            })?;
            assert_eq!(fs::read_to_string(part.join("recipe"))?, *recipe);
            Ok(())
        })
        .unwrap();
        assert_eq!(builds.into_inner(), 2);
    }

    #[test]
    fn nothing_of_a_failed_build_reaches_the_part() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        let failed = cache.part("thing", &["a"], |build| {
            write(&build.target.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(failed.is_err());

        let part = cache.part("thing", &["a"], |build| write(&build.target.join("whole"), ""));
        let part = part.unwrap();
        assert!(part.join("whole").exists() && !part.join("half").exists());
    }
}
