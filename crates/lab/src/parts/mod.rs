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
use itertools::Itertools;
use poolkeeper_sandbox::conda::{self, Package};
use serde::{Deserialize, Serialize};

use self::apt::Mirror;
use self::cache::{Build, Cache};
pub use self::pins::{
    CNI_VERSION, CONTAINERD_VERSION, COREDNS_TAG, ETCD_TAG, ETCD_VERSION, KUBERNETES_VERSION,
    NGINX_TAG, OLDER_KUBERNETES_VERSION, RUNC_VERSION, Release,
};
use self::pins::{COREDNS, DEBIAN, RELEASES};
use crate::prerequisites::{KEYRING, check_machine};
use crate::step::{block_on, joined, tool, write};

const ROOTFS: &str = include_str!("../../assets/rootfs.sh");
const DOWNLOADS: &str = include_str!("../../assets/downloads.sh");
const KUBERNETES: &str = include_str!("../../assets/kubernetes.sh");
const CRICTL: &str = include_str!("../../assets/crictl.sh");
const INSTALLED: &str = include_str!("../../assets/installed.sh");
const CLOUD_INIT: &str = "cloud-init python3-attr python3-certifi python3-chardet \
    python3-charset-normalizer python3-configobj python3-idna python3-jinja2 python3-json-pointer \
    python3-jsonpatch python3-jsonschema python3-markupsafe python3-pkg-resources \
    python3-pyrsistent python3-requests python3-six python3-urllib3 python3-yaml";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parts {
    /// Of the cluster.
    pub version: String,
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
pub fn prepare(version: &str) -> Result<Parts> {
    let (cache, release) = (open_cache()?, Release::named(version)?);
    thread::scope(|scope| {
        let rootfs =
            scope.spawn(|| cache.part("rootfs", &[ROOTFS], |build| build_rootfs(build, "")));
        let debian = debian_programs(&cache)?;
        let downloads = downloads(&cache, &debian)?;
        let files = files(&cache, &downloads, release)?;
        let kubernetes = kubernetes_files(&cache, release)?;
        let recipe = [INSTALLED, &name(&downloads), &name(&kubernetes)];
        let installed = cache.part("installed", &recipe, |build| {
            let programs = kubernetes_in(&kubernetes, release.version);
            build.log.run(script(build, INSTALLED)?.args([&debian, &programs, &downloads]))
        })?;
        let rootfs = joined(rootfs)?;
        let images = images(&cache, &rootfs, &debian, release)?;
        let version = release.version.into();
        Ok(Parts { version, rootfs, installed: Some(installed), files, images })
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
    Cache::open()
}

fn build_rootfs(build: &Build, more_packages: &str) -> Result<()> {
    let mirror = Mirror::of_this_machine()?;
    let settings = build.scratch.join("apt.conf");
    write(&settings, &mirror.settings)?;
    let mut script = script(build, ROOTFS)?;
    build.log.run(script.arg(&mirror.address).arg(settings).args([KEYRING, more_packages]))
}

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
        api_server: conda_programs(&RELEASES[0].server())?.join("kube-apiserver"),
        kubectl: kubernetes_in(&kubernetes_files(&cache, RELEASES[0])?, KUBERNETES_VERSION)
            .join("kubectl"),
    })
}

/// The pinned Debian packages, unpacked over each other.
fn debian_programs(cache: &Cache) -> Result<PathBuf> {
    cache.part("debian", &DEBIAN.map(|package| package.sha256), |build| {
        Mirror::of_this_machine()?.unpack(&DEBIAN, build)
    })
}

/// With the cluster's version, those that it can be upgraded to, and the one before it for workers.
fn files(cache: &Cache, downloads: &Path, release: Release) -> Result<PathBuf> {
    let served = release.and_later().chain(release.previous());
    let mut parts: Vec<_> = served.map(|release| kubernetes_files(cache, release)).try_collect()?;
    parts.push(downloads.to_owned());
    union(cache, "files", &parts)
}

/// The files that are the same for every version of Kubernetes.
fn downloads(cache: &Cache, debian: &Path) -> Result<PathBuf> {
    cache.part("downloads", &[DOWNLOADS, CRICTL, &name(debian)], |build| {
        let crictl = build.scratch.join("crictl");
        write(&crictl, CRICTL)?;
        build.log.run(script(build, DOWNLOADS)?.arg(debian).arg(crictl))
    })
}

fn kubernetes_files(cache: &Cache, release: Release) -> Result<PathBuf> {
    let (node, client) = (release.node(), release.client());
    cache.part("kubernetes-files", &[KUBERNETES, node.sha256, client.sha256], |build| {
        let folders = [conda_programs(&node)?, conda_programs(&client)?];
        build.log.run(script(build, KUBERNETES)?.arg(release.version).args(folders))
    })
}

/// With the cluster's version and those that it can be upgraded to.
fn images(cache: &Cache, rootfs: &Path, debian: &Path, release: Release) -> Result<PathBuf> {
    let served = release.and_later().map(|release| kubernetes_images(cache, rootfs, release));
    let mut parts: Vec<_> = served.try_collect()?;
    parts.push(common_images(cache, rootfs, debian)?);
    union(cache, "images", &parts)
}

fn common_images(cache: &Cache, rootfs: &Path, debian: &Path) -> Result<PathBuf> {
    let recipe = [images::RECIPE, COREDNS.sha256, ETCD_TAG, &name(rootfs), &name(debian)];
    cache.part("common-images", &recipe, |build| {
        images::build_common(rootfs, debian, &conda_programs(&COREDNS)?, build)
    })
}

fn kubernetes_images(cache: &Cache, rootfs: &Path, release: Release) -> Result<PathBuf> {
    let (server, node) = (release.server(), release.node());
    let recipe = [images::RECIPE, server.sha256, node.sha256, &name(rootfs)];
    cache.part("kubernetes-images", &recipe, |build| {
        let (server, node) = (conda_programs(&server)?, conda_programs(&node)?);
        images::build_kubernetes(rootfs, release.version, &server, &node, build)
    })
}

/// Several parts as one folder of hard links, so that labs of different versions share what they can.
fn union(cache: &Cache, title: &str, parts: &[PathBuf]) -> Result<PathBuf> {
    cache.part(title, &[&parts.iter().map(|part| name(part)).join(" ")], |build| {
        let copy = ["--archive", "--link", "--no-target-directory"];
        parts
            .iter()
            .try_for_each(|part| build.log.run(tool("cp").args(copy).args([part, &build.target])))
    })
}

/// Fetches a package, and returns the folder where it is unpacked.
pub fn conda_package(package: &Package) -> Result<PathBuf> {
    block_on(conda::fetch(package, &conda::cache_dir()))?
        .with_context(|| format!("cannot fetch {} {}", package.name, package.version))
}

fn conda_programs(package: &Package) -> Result<PathBuf> {
    Ok(conda_package(package)?.join("bin"))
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
