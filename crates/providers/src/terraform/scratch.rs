//! Private folders for plans and variables, which hold secrets.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Once;

use nix::unistd::geteuid;
use poolkeeper_model::Failure;
use tempfile::TempDir;

use super::edit::{Edit, unwritable};

const PREFIX: &str = "poolkeeper-terraform-";
/// Made only once the folder is locked, so that a new folder is never taken for an abandoned one.
const IN_USE: &str = "in-use";

/// Removed when dropped, or after a kill by the next poolkeeper.
pub(super) struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> Result<Self, Failure> {
        static SWEPT: Once = Once::new();
        SWEPT.call_once(sweep);
        let make = || {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
            let lock = File::open(folder.path())?;
            lock.lock()?;
            File::create(folder.path().join(IN_USE))?;
            Ok(Self { folder, _lock: lock })
        };
        make().map_err(|error| unwritable(&std::env::temp_dir(), &error))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, Failure> {
        let path = self.path(name);
        fs::write(&path, text).map_err(|error| unwritable(&path, &error))?;
        Ok(path)
    }

    /// A stand-in for the root as it would be after the edits. All else in it and above it is a
    /// link, so that paths such as `../modules` lead where they did.
    pub fn shadow(&self, root: &Path, edits: &[Edit]) -> Result<PathBuf, Failure> {
        let top = self.path("shadow");
        let place = |real: &Path| top.join(real.strip_prefix("/").unwrap_or(real));
        let build = || -> io::Result<()> {
            let parents = edits.iter().filter_map(|edit| edit.path.parent());
            let folders: Vec<&Path> = parents.chain([root]).flat_map(Path::ancestors).collect();
            folders.iter().try_for_each(|folder| fs::create_dir_all(place(folder)))?;
            for edit in edits {
                edit.after.iter().try_for_each(|text| fs::write(place(&edit.path), text))?;
            }
            let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
            for real in entries.map(|entry| entry.path()) {
                let is_edited = edits.iter().any(|edit| edit.path == real);
                if !is_edited && fs::symlink_metadata(place(&real)).is_err() {
                    symlink(&real, place(&real))?;
                }
            }
            Ok(())
        };
        build().map_err(|error| unwritable(&top, &error))?;
        Ok(place(root))
    }
}

fn sweep() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_ours = |facts: fs::Metadata| facts.is_dir() && facts.uid() == geteuid().as_raw();
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(is_ours)
            && entry.path().join(IN_USE).exists()
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
