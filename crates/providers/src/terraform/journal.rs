//! A folder in the root that exists while an apply is under way, or its outcome is in doubt.
//!
//! poolkeeper locks the note, and the program inherits the lock on the log. So a locked log beside
//! an unlocked note is an apply that has lost its poolkeeper, and is still winding down.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use poolkeeper_exec::Redactor;
use poolkeeper_model::{Failure, Progress};
use serde::{Deserialize, Serialize};

use super::edit::{self, unwritable};
use super::log::Log;
use super::machines::Machines;

const NOTE: &str = "note.json";
const LOG: &str = "log.jsonl";
const POLL: Duration = Duration::from_millis(100);

pub(super) struct Journal {
    pub folder: PathBuf,
}

/// What an apply set out to do.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    /// Addresses.
    pub creates: Vec<String>,
    /// The entries that were taken out of the file for it, and belong there until they are gone.
    pub removed: Machines,
    /// The kernel's boot ID when the apply began. After a reboot the log may lack its end.
    boot: Option<String>,
}

impl Note {
    pub fn new(creates: Vec<String>, removed: Machines) -> Self {
        Self { creates, removed, boot: this_boot() }
    }

    /// The creates that the cloud may have acted on, going by the log alone.
    pub fn unrefused(&self, log: &Log) -> Vec<&String> {
        let log_is_whole = self.boot.is_some() && self.boot == this_boot();
        let may_exist = |address: &&String| {
            let error = log.errors.iter().find(|error| error.address.as_ref() == Some(*address));
            match error {
                Some(error) => error.is_ambiguous(),
                // The program prints its errors last.
                None => log.creating.contains(*address) || (!log_is_whole && log.errors.is_empty()),
            }
        };
        self.creates.iter().filter(may_exist).collect()
    }
}

fn this_boot() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

impl Journal {
    pub fn in_root(root: &Path) -> Self {
        Self { folder: root.join(".poolkeeper-apply") }
    }

    /// Returns the lock to hold until the apply's result is recorded, and the log for its output.
    pub fn begin(&self, note: &Note) -> Result<(File, File), Failure> {
        let write = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            fs::write(self.folder.join(".gitignore"), "*\n")?;
            let mut staged = tempfile::NamedTempFile::new_in(&self.folder)?;
            staged.write_all(&serde_json::to_vec_pretty(note)?)?;
            staged.as_file().sync_all()?;
            staged.as_file().lock()?;
            let log = File::create(self.folder.join(LOG))?;
            let note_lock = staged.persist(self.folder.join(NOTE))?;
            log.lock()?;
            for folder in self.folder.ancestors().take(2) {
                File::open(folder)?.sync_all()?;
            }
            Ok((note_lock, log))
        };
        write().map_err(|error| unwritable(&self.folder, &error))
    }

    pub fn close(&self) -> Result<(), Failure> {
        // The note goes first: a note without its log would be read as an apply that began no
        // create.
        let removed = fs::remove_file(self.folder.join(NOTE));
        match fs::remove_dir_all(&self.folder).and(removed) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(unwritable(&self.folder, &error))
            }
            _ => Ok(()),
        }
    }

    pub fn note(&self) -> Result<Option<Note>, Failure> {
        let path = self.folder.join(NOTE);
        let note = edit::read(&path)?.map(|text| serde_json::from_str(&text)).transpose();
        note.map_err(|error| {
            Failure::blocked(format!(
                "an apply did not finish, and {} is damaged ({error}); check that the state has \
                 every machine that the cloud has, then delete that folder",
                path.display()
            ))
        })
    }

    pub fn log(&self, redactor: &Redactor) -> Log {
        Log::parse(&fs::read(self.folder.join(LOG)).unwrap_or_default(), redactor)
    }

    pub fn is_attended(&self) -> bool {
        self.is_locked(NOTE)
    }

    /// Waits for an apply whose poolkeeper has died to end. Until then the state may lack what that
    /// apply has made.
    pub async fn await_orphaned_apply(&self, progress: Progress<'_>) {
        let is_orphaned = || self.is_locked(LOG) && !self.is_attended();
        if is_orphaned() {
            progress("waiting for an interrupted apply to write its state");
        }
        while is_orphaned() {
            tokio::time::sleep(POLL).await;
        }
    }

    fn is_locked(&self, name: &str) -> bool {
        let file = File::open(self.folder.join(name));
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

/// Keeps every other poolkeeper on this machine from changing the root, until it is dropped.
pub(super) async fn take_turn(root: &Path, progress: Progress<'_>) -> Result<File, Failure> {
    let folder = File::open(root).map_err(|error| unwritable(root, &error))?;
    // A file system without locks still has the state's own, and the check of each save.
    let is_taken = || matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
    if is_taken() {
        progress("waiting for another change to the root module");
        while is_taken() {
            tokio::time::sleep(POLL).await;
        }
    }
    Journal::in_root(root).await_orphaned_apply(progress).await;
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_restart_an_empty_log_proves_nothing() {
        let note = Note::new(vec!["a.b".into()], Machines::new());
        assert_eq!(note.unrefused(&Log::default()).is_empty(), this_boot().is_some());
        let note = Note { boot: Some("earlier".into()), ..note };
        assert_eq!(note.unrefused(&Log::default()), ["a.b"]);
    }
}
