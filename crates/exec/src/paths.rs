use std::path::{Path, PathBuf};

/// A path from the site file: `~` is the home folder, and a relative path starts at `base`.
pub fn resolve_path(base: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

/// Where poolkeeper keeps what it must find again on this machine.
pub fn state_folder() -> PathBuf {
    let state = std::env::var_os("XDG_STATE_HOME").filter(|folder| !folder.is_empty());
    let state = state.unwrap_or("~/.local/state".into());
    resolve_path(Path::new(""), Path::new(&state)).join("poolkeeper")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_start_at_the_site_file_or_at_home() {
        let resolve = |path: &str| resolve_path(Path::new("/site"), Path::new(path));
        assert_eq!(resolve("keys/ops"), Path::new("/site/keys/ops"));
        assert_eq!(resolve("/etc/key"), Path::new("/etc/key"));
        assert_eq!(resolve("~/.ssh/id"), std::env::home_dir().unwrap().join(".ssh/id"));
        assert_eq!(resolve("~backup"), Path::new("/site/~backup"));
    }
}
