//! What labs are made of. Each part is built once, kept in the user's cache, and only read after that.

mod apt;
mod cache;
mod images;
pub mod kubespray;
pub mod oci;
pub mod openstack;
mod pins;
pub mod vcsim;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::apt::KEYRING;
use self::apt::Mirror;
use self::cache::{Build, Cache};
pub use self::pins::{
    CNI_VERSION, CONTAINERD_VERSION, ETCD_TAG, ETCD_VERSION, KUBERNETES_VERSION, NGINX_TAG,
    OLDER_KUBERNETES_VERSION, RUNC_VERSION,
};
use self::pins::{CONDA_CLIENTS_AND_NODES, CONDA_SERVER, DEBIAN};
use crate::prerequisites::check_machine;
use crate::step::{block_on, joined, tool, write};

const ROOTFS: &str = include_str!("../../assets/rootfs.sh");
const DOWNLOADS: &str = include_str!("../../assets/downloads.sh");
const INSTALLED: &str = include_str!("../../assets/installed.sh");
const CLOUD_INIT: &str = "cloud-init python3-attr python3-certifi python3-chardet \
    python3-charset-normalizer python3-configobj python3-idna python3-jinja2 python3-json-pointer \
    python3-jsonpatch python3-jsonschema python3-markupsafe python3-pkg-resources \
    python3-pyrsistent python3-requests python3-six python3-urllib3 python3-yaml";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parts {
    /// Bare Debian.
    pub rootfs: PathBuf,
    /// A layer over that, with containerd and Kubernetes, unless Kubespray installs those.
    pub installed: Option<PathBuf>,
    /// What the file server serves.
    pub files: PathBuf,
    /// What the registry serves.
    pub images: PathBuf,
}

impl Parts {
    /// The folder with kubeadm, kubelet and kubectl of this version.
    pub fn kubernetes(&self, version: &str) -> PathBuf {
        kubernetes_in(&self.files, version)
    }
}

fn kubernetes_in(files: &Path, version: &str) -> PathBuf {
    files.join(format!("kubernetes/v{version}/bin/linux/amd64"))
}

/// Builds whatever the cache lacks.
pub fn prepare() -> Result<Parts> {
    let cache = open_cache()?;
    thread::scope(|scope| {
        let rootfs =
            scope.spawn(|| cache.part("rootfs", &[ROOTFS], |build| build_rootfs(build, "")));
        let debian = debian_programs(&cache)?;
        let files = files(&cache, &debian)?;
        let kubernetes = kubernetes_in(&files, KUBERNETES_VERSION);
        let installed = cache.part("installed", &[INSTALLED, &name(&files)], |build| {
            let mut script = script(build, INSTALLED)?;
            build.log.run(script.args([&debian, &kubernetes]))
        })?;
        let rootfs = joined(rootfs)?;
        let images = images(&cache, &rootfs, &debian)?;
        Ok(Parts { rootfs, installed: Some(installed), files, images })
    })
}

/// Debian's cloud-init and what it imports, unpacked. Like the root file system, they are not pinned.
pub fn cloud_init() -> Result<PathBuf> {
    let names: Vec<_> = CLOUD_INIT.split_whitespace().collect();
    open_cache()?.part("cloud-init", &names, |build| {
        Mirror::of_this_machine()?.unpack_current("bookworm", &names, build)
    })
}

fn open_cache() -> Result<Cache> {
    check_machine()?;
    Cache::at(&poolkeeper_sandbox::cache_dir().join("lab"))
}

fn build_rootfs(build: &Build, more_packages: &str) -> Result<()> {
    let mirror = Mirror::of_this_machine()?;
    let settings = build.scratch.join("apt.conf");
    write(&settings, &mirror.settings)?;
    let mut script = script(build, ROOTFS)?;
    build.log.run(script.arg(&mirror.address).arg(settings).args([KEYRING, more_packages]))
}

/// The pinned Debian packages, unpacked over each other.
/// For a control plane that runs straight on this machine.
pub struct ControlPlanePrograms {
    /// Unlike the sandbox's, it is new enough for the API server to answer lists from its cache.
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub kubectl: PathBuf,
}

pub fn control_plane_programs() -> Result<ControlPlanePrograms> {
    let cache = open_cache()?;
    let debian = debian_programs(&cache)?;
    Ok(ControlPlanePrograms {
        etcd: debian.join("usr/bin/etcd"),
        api_server: conda_programs(&CONDA_SERVER)?.join("kube-apiserver"),
        kubectl: kubernetes_in(&files(&cache, &debian)?, KUBERNETES_VERSION).join("kubectl"),
    })
}

fn debian_programs(cache: &Cache) -> Result<PathBuf> {
    cache.part("debian", &DEBIAN.map(|package| package.sha256), |build| {
        Mirror::of_this_machine()?.unpack(&DEBIAN, build)
    })
}

fn files(cache: &Cache, debian: &Path) -> Result<PathBuf> {
    let checksums = CONDA_CLIENTS_AND_NODES.map(|package| package.sha256).concat();
    cache.part("files", &[DOWNLOADS, &checksums, &name(debian)], |build| {
        let mut script = script(build, DOWNLOADS)?;
        script.arg(debian);
        for package in &CONDA_CLIENTS_AND_NODES {
            script.arg(package.version).arg(conda_programs(package)?);
        }
        build.log.run(&mut script)
    })
}

fn images(cache: &Cache, rootfs: &Path, debian: &Path) -> Result<PathBuf> {
    let [node, ..] = &CONDA_CLIENTS_AND_NODES;
    let inputs =
        [CONDA_SERVER.sha256, node.sha256, ETCD_TAG, &name(rootfs), &name(debian)].concat();
    cache.part("images", &[images::RECIPE, &inputs], |build| {
        let sources = images::Sources {
            rootfs: images::Rootfs(rootfs),
            debian,
            server: &conda_programs(&CONDA_SERVER)?,
            node: &conda_programs(node)?,
        };
        images::build_all(&sources, build)
    })
}

/// Fetches a package, and returns the folder of its programs.
fn conda_programs(package: &poolkeeper_sandbox::conda::Package) -> Result<PathBuf> {
    let cache = poolkeeper_sandbox::cache_dir();
    let prefix = block_on(poolkeeper_sandbox::conda::fetch(package, &cache))?
        .with_context(|| format!("cannot fetch {} {}", package.name, package.version))?;
    Ok(std::path::absolute(prefix)?.join("bin"))
}

/// A build script, with the folder to fill as its first argument.
fn script(build: &Build, text: &str) -> Result<Command> {
    let path = build.scratch.join("build.sh");
    write(&path, text)?;
    let mut command = tool("bash");
    command.arg(path).arg(&build.target);
    Ok(command)
}

/// A part's name holds the hash of its recipe, so it stands for the part in the recipes of others.
fn name(part: &Path) -> String {
    part.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
