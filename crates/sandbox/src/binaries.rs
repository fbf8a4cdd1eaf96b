//! Finds the programs that the sandbox runs: local ones first, then the pinned downloads.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::conda::{self, ETCD, KUBERNETES_CLIENT, KUBERNETES_SERVER, Package};

const PROGRAMS: [(&str, Package); 5] = [
    ("etcd", ETCD),
    ("kube-apiserver", KUBERNETES_SERVER),
    ("kube-controller-manager", KUBERNETES_SERVER),
    ("kube-scheduler", KUBERNETES_SERVER),
    ("kubectl", KUBERNETES_CLIENT),
];

/// Absolute paths.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binaries {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub scheduler: PathBuf,
    pub kubectl: PathBuf,
}

impl Binaries {
    pub async fn find(local: Option<&Path>) -> Result<Self, Error> {
        let variable = std::env::var_os("POOLKEEPER_SANDBOX_BIN").filter(|value| !value.is_empty());
        let local = local.or(variable.as_deref().map(Path::new)).map(checked).transpose()?;
        let mut paths: [PathBuf; 5] = Default::default();
        for (path, (program, package)) in paths.iter_mut().zip(PROGRAMS) {
            *path = match local.as_ref().map(|folder| folder.join(program)) {
                Some(path) if path.is_file() => path,
                _ if cfg!(all(target_os = "linux", target_arch = "x86_64")) => {
                    conda::fetch(&package, &conda::cache_dir()).await?.join("bin").join(program)
                }
                _ => return Err(Error::Unpinned { program }),
            };
        }
        let [etcd, api_server, controller_manager, scheduler, kubectl] = paths;
        Ok(Self { etcd, api_server, controller_manager, scheduler, kubectl })
    }
}

/// A folder with none of the programs is a mistake, and must not quietly become a download.
fn checked(folder: &Path) -> Result<PathBuf, Error> {
    let programs = PROGRAMS.map(|(program, _)| program);
    if !programs.iter().any(|program| folder.join(program).is_file()) {
        return Err(Error::Input(format!(
            "{} is not a folder that holds any of {}; check --binaries and $POOLKEEPER_SANDBOX_BIN",
            folder.display(),
            programs.join(", ")
        )));
    }
    std::path::absolute(folder).map_err(Error::file("find", folder))
}
