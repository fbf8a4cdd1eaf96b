//! Writing in the operator's root: whole files, at once, and never over someone else's save.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use poolkeeper_model::Failure;

/// A file's text before and after. `None` where it does not exist.
#[derive(Clone, Debug)]
pub(super) struct Edit {
    pub path: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
}

pub(super) fn read(path: &Path) -> Result<Option<String>, Failure> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Failure::refused(format!("cannot read {}: {error}", path.display()))),
        Ok(text) => Ok(Some(text)),
    }
}

pub(super) fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::refused(format!(
        "cannot write {}: {error}; check its permissions and its folder's",
        path.display()
    ))
}

/// Saves all, in order, or else takes back those that it has saved.
pub(super) fn save_all(edits: &[Edit]) -> Result<(), Failure> {
    edits.iter().try_for_each(Edit::check_unchanged)?;
    for (done, edit) in edits.iter().enumerate() {
        if let Err(failure) = edit.save() {
            undo_all(&edits[..done])?;
            return Err(failure);
        }
    }
    Ok(())
}

pub(super) fn undo_all(edits: &[Edit]) -> Result<(), Failure> {
    edits.iter().rev().cloned().try_for_each(|Edit { path, before, after }| {
        Edit { path, before: after, after: before }.save()
    })
}

impl Edit {
    pub fn changes_something(&self) -> bool {
        self.before != self.after
    }

    /// Keeps the file's mode, its owner and any link to it.
    pub fn save(&self) -> Result<(), Failure> {
        if !self.changes_something() {
            return Ok(());
        }
        let failed = |error: io::Error| unwritable(&self.path, &error);
        let target = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let folder = target.parent().unwrap_or(Path::new("."));
        let stage = |text: &String| stage(text, &target, folder);
        let staged = self.after.as_ref().map(stage).transpose().map_err(failed)?;
        // As late as can be, since a text editor takes no lock and staging waits for the disk.
        self.check_unchanged()?;
        match staged {
            Some(staged) => staged.persist(&target).map(drop).map_err(io::Error::from),
            None => fs::remove_file(&self.path),
        }
        .and_then(|()| File::open(folder)?.sync_all())
        .map_err(failed)
    }

    fn check_unchanged(&self) -> Result<(), Failure> {
        if read(&self.path)? == self.before {
            return Ok(());
        }
        Err(Failure::try_later(format!(
            "someone else saved {} meanwhile, and their change is kept; try again",
            self.path.display()
        )))
    }
}

fn stage(text: &str, target: &Path, folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    let mut staged = tempfile::Builder::new()
        .prefix(".poolkeeper-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    if target.exists() {
        // A rename would replace even a file that may not be written.
        let facts = File::options().append(true).open(target)?.metadata()?;
        // Only root can give a file away, but its group can often be kept.
        _ = fchown(staged.as_file(), Some(facts.uid()), Some(facts.gid()))
            .or_else(|_| fchown(staged.as_file(), None, Some(facts.gid())));
        staged.as_file().set_permissions(facts.permissions())?;
    }
    staged.write_all(text.as_bytes())?;
    staged.as_file().sync_all()?;
    Ok(staged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn someone_elses_save_stops_every_edit() {
        let folder = tempfile::tempdir().unwrap();
        let edit = |name: &str, before: Option<&str>| Edit {
            path: folder.path().join(name),
            before: before.map(String::from),
            after: Some("ours".into()),
        };
        let edits = [edit("new", None), edit("old", Some("as read"))];
        fs::write(&edits[1].path, "theirs").unwrap();
        assert!(save_all(&edits).unwrap_err().message.contains("someone else saved"));
        assert!(!edits[0].path.exists());
        assert_eq!(fs::read_to_string(&edits[1].path).unwrap(), "theirs");
    }
}
