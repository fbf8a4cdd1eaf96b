//! Packing an inventory, for a run that cannot read it in its own place.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use poolkeeper_model::Failure;
use serde::Serialize;

const MOST_BYTES: u64 = 64 << 20;
/// Where Kubespray keeps secrets in an inventory's folder.
const KEPT_BACK: [&str; 2] = ["credentials", "artifacts"];
/// Also ends a loop of symbolic links.
const DEEPEST: usize = 16;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct File {
    path: PathBuf,
    base64: String,
    executable: bool,
}

/// The inventory's path among the files, and the files. Of an inventory file's folder only the
/// variables and `more` are taken, since keys and credentials often lie there too.
pub(super) fn pack(inventory: &Path, more: &[PathBuf]) -> Result<(PathBuf, Vec<File>), Failure> {
    let name = PathBuf::from(inventory.file_name().unwrap_or("inventory".as_ref()));
    let mut packer = Packer { files: Vec::new(), bytes: 0 };
    packer.take(inventory, &name)?;
    if !inventory.is_dir() {
        let folder = inventory.parent().unwrap_or(Path::new("."));
        let variables = ["group_vars", "host_vars"].map(PathBuf::from);
        for part in variables.iter().filter(|part| folder.join(part).exists()).chain(more) {
            packer.take(&folder.join(part), part)?;
        }
    }
    Ok((name, packer.files))
}

struct Packer {
    files: Vec<File>,
    bytes: u64,
}

impl Packer {
    fn take(&mut self, from: &Path, path: &Path) -> Result<(), Failure> {
        let unreadable = |cause: io::Error| {
            Failure::refused(format!("cannot copy {} for the run: {cause}", from.display()))
        };
        let metadata = fs::metadata(from).map_err(unreadable)?;
        self.bytes += metadata.len();
        if self.bytes > MOST_BYTES || path.components().count() > DEEPEST {
            return Err(Failure::refused(format!(
                "the inventory is over {} MiB or {DEEPEST} folders deep at {}; move out what is \
                 not inventory",
                MOST_BYTES >> 20,
                from.display()
            )));
        }
        if metadata.is_dir() {
            for entry in fs::read_dir(from).map_err(unreadable)? {
                let name = entry.map_err(unreadable)?.file_name();
                // Ansible passes over hidden files too.
                let is_kept_back =
                    path.components().count() == 1 && KEPT_BACK.iter().any(|kept| name == *kept);
                if !name.as_encoded_bytes().starts_with(b".") && !is_kept_back {
                    self.take(&from.join(&name), &path.join(&name))?;
                }
            }
        } else if metadata.is_file() {
            self.files.push(File {
                path: path.to_owned(),
                base64: STANDARD.encode(fs::read(from).map_err(unreadable)?),
                executable: metadata.permissions().mode() & 0o100 != 0,
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_the_variables_and_leaves_the_keys() {
        let folder = tempfile::tempdir().unwrap();
        for file in
            ["hosts.ini", "group_vars/all/a.yml", "id_ed25519", "credentials/x", "patches/p"]
        {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let (_, files) = pack(&folder.path().join("hosts.ini"), &["patches".into()]).unwrap();
        let paths: Vec<_> = files.iter().map(|file| file.path.to_str().unwrap()).collect();
        assert_eq!(paths, ["hosts.ini", "group_vars/all/a.yml", "patches/p"]);
    }
}
