//! The site's files for /etc/containerd/certs.d, which say where each registry's images come from.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolkeeper_exec::{TextError, read_text};

/// Whether it is REGISTRY/FILE, in words that are safe as a path here and on a host.
pub(super) fn is_registry_file(path: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty()
            && !name.starts_with('.')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c))
    };
    path.split_once('/').is_some_and(|(registry, file)| is_name(registry) && is_name(file))
}

/// A line "BASE64 REGISTRY/FILE" for each.
pub(super) fn read(folder: &Path) -> Result<String, TextError> {
    let mut lines = Vec::new();
    for registry in fs::read_dir(folder)? {
        let registry = registry?;
        if !registry.path().is_dir() {
            continue;
        }
        for file in fs::read_dir(registry.path())? {
            let file = file?;
            let path = format!("{}/{}", registry.file_name().display(), file.file_name().display());
            if is_registry_file(&path) {
                let text = read_text(&file.path())?;
                lines.push(format!("{} {path}\n", BASE64_STANDARD.encode(text)));
            }
        }
    }
    lines.sort();
    Ok(lines.concat())
}
