//! Results that go to a file.

use std::io::Write;
use std::path::Path;

use crate::error::{Error, Result};

/// Writes a whole file or nothing. Without `replace`, a file that is there is never touched.
pub fn write_atomically(path: &Path, text: &str, replace: bool) -> Result<()> {
    write_with_mode(path, text, replace, 0o666)
}

/// A new file that only its owner may read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    write_with_mode(path, text, false, 0o600)
}

fn write_with_mode(path: &Path, text: &str, replace: bool, mode: u32) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(mode);
        let mut draft = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        if replace { draft.persist(path) } else { draft.persist_noclobber(path) }?;
        Ok(())
    };
    write().map_err(|error| {
        Error::failed(format!(
            "cannot write {}: {error}; check its folder's permissions and free space",
            path.display()
        ))
    })
}
