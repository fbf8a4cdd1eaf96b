//! The files in a sandbox's folder, and how to tell them from anybody else's.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use kube::config::Kubeconfig;

use crate::error::{Error, is_absent};

/// The name of the kubeconfig's cluster, user and context.
pub const KUBECONFIG_NAME: &str = "poolkeeper-sandbox";
const STAMP: &str = "# Written by `poolkeeper sandbox up`; `poolkeeper sandbox down` removes it.";
const OWN_PROVIDER: &str = "sandbox: {sandbox: {dir: .}}";
const SOCKET: &str = "control.sock";
/// The shortest limit among Unix systems, less a margin.
const LONGEST_SOCKET_PATH: usize = 100;

#[derive(Clone, Debug)]
pub struct Layout {
    pub dir: PathBuf,
}

/// A name for the control socket that is short enough to bind or connect to.
pub struct SocketPath {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl Layout {
    pub fn at(dir: &Path) -> Self {
        Self { dir: std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned()) }
    }

    /// Only its owner may enter it, which is what guards the keys, etcd and the control socket.
    pub fn state(&self) -> PathBuf {
        self.dir.join(".poolkeeper-sandbox")
    }

    pub fn settings(&self) -> PathBuf {
        self.state().join("settings.json")
    }

    /// Locked by the daemon for as long as it runs. The daemon stops when this file goes.
    pub fn pid_file(&self) -> PathBuf {
        self.state().join("daemon.pid")
    }

    /// Why the daemon gave up.
    pub fn failure(&self) -> PathBuf {
        self.state().join("failure")
    }

    pub fn logs(&self) -> PathBuf {
        self.state().join("logs")
    }

    pub fn log(&self, component: &str) -> PathBuf {
        self.logs().join(format!("{component}.log"))
    }

    pub fn socket(&self) -> io::Result<SocketPath> {
        let path = self.state().join(SOCKET);
        if path.as_os_str().len() <= LONGEST_SOCKET_PATH || !cfg!(target_os = "linux") {
            return Ok(SocketPath { path, _folder: None });
        }
        let folder = File::open(self.state())?;
        let path = format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into();
        Ok(SocketPath { path, _folder: Some(folder) })
    }

    fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    fn bin(&self) -> PathBuf {
        self.dir.join("bin")
    }

    fn kubectl(&self) -> PathBuf {
        self.bin().join("kubectl")
    }

    fn site(&self) -> PathBuf {
        self.dir.join("poolkeeper.yaml")
    }

    fn generated(&self) -> [PathBuf; 3] {
        [self.site(), self.kubeconfig(), self.kubectl()]
    }

    /// Refuses a folder where the sandbox's files would replace someone's own.
    pub fn check_vacant(&self) -> Result<(), Error> {
        let is_there = |path: &Path| path.symlink_metadata().is_ok();
        let folders = [self.dir.clone(), self.bin(), self.state()].into_iter();
        let files = self.generated().into_iter();
        let mut in_the_way = (folders.filter(|path| is_there(path) && !path.is_dir()))
            .chain(files.filter(|path| is_there(path) && !is_generated(path)));
        in_the_way.next().map_or(Ok(()), |path| Err(Error::Occupied { path }))
    }

    /// Writes the files that people use. The site file comes last, as it refers to the others.
    pub fn publish(&self, kubeconfig: &str, kubectl: &Path) -> Result<(), Error> {
        self.check_vacant()?;
        fs::create_dir_all(self.bin()).map_err(Error::file("create", &self.bin()))?;
        write_file(&self.kubeconfig(), &format!("{STAMP}\n{kubeconfig}"), 0o600)?;
        write_file(&self.kubectl(), &self.kubectl_script(kubectl), 0o755)?;
        self.write_site(OWN_PROVIDER)
    }

    /// `provider` is the one entry under `providers`, on one line.
    pub fn write_site(&self, provider: &str) -> Result<(), Error> {
        let text = format!(
            "{STAMP}
apiVersion: poolkeeper.dev/v1
kind: Site
cluster: sandbox
kubernetes: {{kubeconfig: kubeconfig}}
providers:
  {provider}
joiners:
  sandbox: {{sandbox: {{dir: .}}}}
"
        );
        write_file(&self.site(), &text, 0o644)
    }

    /// The caller's own $KUBECONFIG is overridden, since it may well name a real cluster.
    fn kubectl_script(&self, kubectl: &Path) -> String {
        let config = shell_word(&self.kubeconfig());
        let cache = shell_word(&self.state().join("kubectl-cache"));
        // The variable is a list, split at colons. The flag is not, but keeps plugins from running.
        let flag = if config.contains(':') { " --kubeconfig \"$KUBECONFIG\"" } else { "" };
        format!(
            "#!/bin/sh\n{STAMP}\nexport KUBECONFIG={config} KUBECACHEDIR={cache}\n\
             exec {}{flag} \"$@\"\n",
            shell_word(kubectl)
        )
    }

    /// Removes the sandbox's own files, and no others.
    pub fn clear(&self) -> Result<(), Error> {
        for path in self.generated().into_iter().filter(|path| is_generated(path)) {
            fs::remove_file(&path).map_err(Error::file("remove", &path))?;
            if path == self.kubectl() {
                // This fails, as it should, where the folder holds anything else.
                let _ = fs::remove_dir(self.bin());
            }
        }
        match fs::remove_dir_all(self.state()) {
            Err(error) if !is_absent(&error) => Err(Error::file("remove", &self.state())(error)),
            _ => Ok(()),
        }
    }

    /// The last lines of a component's log, under a line that says where the rest is.
    pub fn log_tail(&self, component: &str) -> String {
        let path = self.log(component);
        let mut end = Vec::new();
        let _ = File::open(&path).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(4096)))?;
            file.read_to_end(&mut end)
        });
        let end = String::from_utf8_lossy(&end);
        match end.lines().filter(|line| !line.trim().is_empty()).tail(10).join("\n  ") {
            tail if tail.is_empty() => format!("{} is empty.", path.display()),
            tail => format!("The end of {}:\n  {tail}", path.display()),
        }
    }
}

fn is_generated(path: &Path) -> bool {
    let plausible =
        path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() < 1 << 20);
    let Some(text) = plausible.then(|| fs::read_to_string(path).ok()).flatten() else {
        return false;
    };
    if path.ends_with("kubeconfig") {
        // `kubectl config` drops comments, and can add clusters that are not ours to remove.
        Kubeconfig::from_yaml(&text).is_ok_and(
            |config| matches!(&config.clusters[..], [only] if only.name == KUBECONFIG_NAME),
        )
    } else {
        text.lines().take(2).any(|line| line == STAMP)
    }
}

/// Writes the whole file or none of it, and never with wider permissions than `mode`.
pub fn write_file(path: &Path, text: &str, mode: u32) -> Result<(), Error> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        Ok(draft.into_temp_path().persist(path)?)
    };
    write().map_err(Error::file("write", path))
}

/// The path as one word of a shell command.
fn shell_word(path: &Path) -> String {
    poolkeeper_model::names::shell_word(&path.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_other_peoples_files_alone() {
        for name in ["poolkeeper.yaml", "kubeconfig", "bin/kubectl"] {
            let dir = tempfile::tempdir().unwrap();
            let layout = Layout::at(dir.path());
            let theirs = dir.path().join(name);
            fs::create_dir(layout.bin()).unwrap();
            fs::write(&theirs, "clusters: [{name: prod}]\n").unwrap();

            let refusal = layout.publish("", Path::new("/bin/true")).unwrap_err();
            assert!(matches!(refusal, Error::Occupied { path } if path == theirs));
            layout.clear().unwrap();
            assert_eq!(fs::read_to_string(theirs).unwrap(), "clusters: [{name: prod}]\n");
        }
    }

    #[test]
    fn clears_its_own_files_even_after_kubectl_rewrote_one() {
        let dir = tempfile::tempdir().unwrap();
        let layout = Layout::at(dir.path());
        layout.publish("", Path::new("/bin/true")).unwrap();
        fs::write(layout.kubeconfig(), "clusters: [{name: poolkeeper-sandbox}]\n").unwrap();
        layout.clear().unwrap();
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }
}
