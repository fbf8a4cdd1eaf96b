//! The changed files, their diff, and saving them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use similar::TextDiff;
use tempfile::NamedTempFile;

use super::Editor;
use super::draft::BY_HAND;
use crate::inventory::error::{Error, Fault, Kind};
use crate::inventory::text::starts_with_mark;

/// A file's bytes before and after. `None` where it does not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    let fault =
        Fault::new(format!("cannot write it: {error}"), "check its permissions and its folder's");
    Fault { kind: Kind::Write, ..fault }.in_file(path)
}

fn check_unchanged(path: &Path, before: Option<&[u8]>) -> Result<(), Error> {
    let now = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.map_err(|error| unwritable(path, &error))?),
    };
    if now.as_deref() == before {
        return Ok(());
    }
    let fault =
        Fault::new("someone else saved it meanwhile, and their change is kept", "try again");
    Err(Fault { kind: Kind::Conflict, ..fault }.in_file(path))
}

impl Change {
    /// Removing the first lines can leave bytes at the start that read as a byte order mark.
    fn would_change_encoding(&self) -> bool {
        let is_marked = |bytes: &Option<Vec<u8>>| bytes.as_deref().is_some_and(starts_with_mark);
        is_marked(&self.after) && !is_marked(&self.before)
    }

    /// The new bytes in a hidden file, and the real file that it is to replace.
    fn stage(&self) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
        let Some(after) = &self.after else { return Ok(None) };
        let mut builder = tempfile::Builder::new();
        let target = if self.before.is_some() {
            fs::canonicalize(&self.path)?
        } else {
            fs::create_dir_all(folder_of(&self.path))?;
            builder.permissions(fs::Permissions::from_mode(0o666));
            self.path.clone()
        };
        let mut staged = builder.prefix(".poolkeeper-").tempfile_in(folder_of(&target))?;
        if self.before.is_some() {
            // A rename would replace even a file that may not be written.
            let facts = File::options().append(true).open(&target)?.metadata()?;
            // Only root can give a file away, but its group can often be kept.
            _ = fchown(staged.as_file(), Some(facts.uid()), Some(facts.gid()))
                .or_else(|_| fchown(staged.as_file(), None, Some(facts.gid())));
            staged.as_file().set_permissions(facts.permissions())?;
        }
        staged.write_all(after)?;
        staged.as_file().sync_all()?;
        Ok(Some((staged, target)))
    }

    fn commit(&self, staged: Option<(NamedTempFile, PathBuf)>, root: &Path) -> io::Result<()> {
        let Some((staged, target)) = staged else {
            fs::remove_file(&self.path)?;
            // Folders that are empty now go too; one that is not refuses.
            let mut folders = self.path.ancestors().skip(1).take_while(|folder| *folder != root);
            _ = folders.try_for_each(fs::remove_dir);
            return Ok(());
        };
        staged.persist(&target)?;
        File::open(folder_of(&target))?.sync_all()
    }

    fn diff(&self, base: &Path, context_lines: usize) -> String {
        let name = self.path.strip_prefix(base).unwrap_or(&self.path).display().to_string();
        let [(old_name, old), (new_name, new)] =
            [&self.before, &self.after].map(|bytes| match bytes {
                Some(bytes) => (name.as_str(), String::from_utf8_lossy(bytes)),
                None => ("/dev/null", "".into()),
            });
        let diff = TextDiff::from_lines(&*old, &*new);
        diff.unified_diff().context_radius(context_lines).header(old_name, new_name).to_string()
    }
}

impl Editor {
    /// In the order of writing: variables come before the hosts that need them, and go after.
    pub fn changes(&self) -> Vec<Change> {
        let now = &self.inventory.files;
        let mut old: HashMap<_, _> = self.original.all().map(|file| (&file.path, file)).collect();
        let mut changes = Vec::new();
        for file in now.vars.iter().filter_map(|vars| vars.file()).chain(&now.inventories) {
            let before = old.remove(&file.path);
            if !before.is_some_and(|before| Arc::ptr_eq(before, file)) {
                let (before, after) =
                    (before.map(|file| file.text.encode()), Some(file.text.encode()));
                changes.push(Change { path: file.path.to_path_buf(), before, after });
            }
        }
        for file in self.original.all().filter(|file| old.contains_key(&file.path)) {
            let before = Some(file.text.encode());
            changes.push(Change { path: file.path.to_path_buf(), before, after: None });
        }
        changes.retain(|change| change.before != change.after);
        changes
    }

    /// Unified, with paths that start at `base`.
    pub fn diff(&self, base: &Path, context_lines: usize) -> String {
        self.changes().iter().map(|change| change.diff(base, context_lines)).collect()
    }

    /// Replaces each file at once, keeping its mode, its owner and any link to it. If someone else
    /// has saved one of the inventory's files since it was read, nothing is written.
    pub fn save(self) -> Result<(), Error> {
        let (changes, source) = (self.changes(), &self.original.source);
        let Some(first) = self.original.inventories.first().filter(|_| !changes.is_empty()) else {
            return Ok(());
        };
        if !first.path.is_file() && first.path.exists() {
            let cause = "it is not a regular file, so it cannot be edited";
            return Err(Fault::plain(cause).in_file(source));
        }
        if let Some(change) = changes.iter().find(|change| change.would_change_encoding()) {
            let cause = "the edit is refused, since the file would begin with a byte order mark";
            return Err(Fault::new(cause, BY_HAND).in_file(&change.path));
        }
        // Other poolkeepers wait here. A file system without locks still has the checks below.
        let real = fs::canonicalize(&first.path).unwrap_or_else(|_| first.path.to_path_buf());
        let _turn = File::open(folder_of(&real)).inspect(|folder| _ = folder.lock());
        let check = || {
            for file in &self.original.inventories {
                check_unchanged(&file.path, Some(&file.text.encode()))?;
            }
            changes
                .iter()
                .try_for_each(|change| check_unchanged(&change.path, change.before.as_deref()))
        };
        check()?;
        let stage =
            |change: &Change| change.stage().map_err(|error| unwritable(&change.path, &error));
        let staged: Vec<_> = changes.iter().map(stage).try_collect()?;
        // Again, since a text editor takes no lock and staging waits for the disk.
        check()?;
        changes.iter().zip(staged).try_for_each(|(change, staged)| {
            let committed = change.commit(staged, &self.original.folder);
            committed.map_err(|error| unwritable(&change.path, &error))
        })
    }
}
