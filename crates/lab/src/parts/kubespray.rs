//! What a lab that Kubespray builds needs beyond the usual parts.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};

use super::apt::Mirror;
use super::cache::Cache;
use super::images::build_nginx;
use super::pins::{ETCD_VERSION, NGINX};
use super::{Parts, build_rootfs, debian_programs, name, script};
use crate::step::{joined, tool, write};

const DOWNLOADS: &str = include_str!("../../assets/kubespray/downloads.sh");
const NERDCTL: &str = include_str!("../../assets/kubespray/nerdctl.sh");

/// Kubespray installs these on Debian 12, and a host reaches no mirror.
const PACKAGES: &str = "apparmor apt-transport-https bash-completion e2fsprogs ebtables gnupg \
                        ipset mergerfs python3-apt rsync software-properties-common unzip xfsprogs";

/// The parts for bare hosts, and a virtual environment with the Ansible that the checkout pins.
pub fn prepare(checkout: &Path, version: &str) -> Result<(Parts, PathBuf)> {
    let cache = super::open_cache()?;
    thread::scope(|scope| {
        let venv = scope.spawn(|| venv(&cache, &checkout.join("requirements.txt")));
        let rootfs = scope.spawn(|| rootfs(&cache));
        let usual = super::prepare(version)?;
        let files = files(&cache, &usual.files)?;
        let images = images(&cache, &usual)?;
        let parts = Parts { rootfs: joined(rootfs)?, installed: None, files, images, ..usual };
        Ok((parts, joined(venv)?))
    })
}

fn rootfs(cache: &Cache) -> Result<PathBuf> {
    cache
        .part("kubespray-rootfs", &[super::ROOTFS, PACKAGES], |build| build_rootfs(build, PACKAGES))
}

fn files(cache: &Cache, usual: &Path) -> Result<PathBuf> {
    let debian = debian_programs(cache)?;
    cache.part("kubespray-files", &[DOWNLOADS, NERDCTL, &name(usual)], |build| {
        write(&build.scratch.join("nerdctl"), NERDCTL)?;
        let mut script = script(build, DOWNLOADS)?;
        build.log.run(script.args([usual, &debian]).arg(ETCD_VERSION).arg(&build.scratch))
    })
}

fn images(cache: &Cache, usual: &Parts) -> Result<PathBuf> {
    let nginx = cache.part("nginx", &NGINX.map(|package| package.sha256), |build| {
        Mirror::of_this_machine()?.unpack(&NGINX, build)
    })?;
    cache.part("kubespray-images", &[&name(&usual.images), &name(&nginx)], |build| {
        let copy = ["--archive", "--link", "--no-target-directory"];
        build.log.run(tool("cp").args(copy).args([&usual.images, &build.target]))?;
        build_nginx(&usual.rootfs, &nginx, build)
    })
}

fn venv(cache: &Cache, requirements: &Path) -> Result<PathBuf> {
    let pins = fs::read_to_string(requirements)
        .with_context(|| format!("cannot read {}", requirements.display()))?;
    cache.part("kubespray-venv", &[&pins], |build| {
        build.log.run(tool("python3").args(["-m", "venv"]).arg(&build.target))?;
        let install = ["install", "--no-compile", "--disable-pip-version-check", "--requirement"];
        build.log.run(tool(build.target.join("bin/pip")).args(install).arg(requirements))?;
        // Where Python may not write bytecode, each of Ansible's forks would compile its imports anew.
        // Most files are in collections that Kubespray never loads.
        let unused = "ansible_test|ansible_collections/(?!ansible/.*/plugins/)";
        let mut compile = tool(build.target.join("bin/python"));
        compile.args(["-m", "compileall", "-q", "-x", unused]).arg(build.target.join("lib"));
        build.log.run(&mut compile)?;

        // The scripts name their interpreter by its whole path, which changes as the part is finished.
        let (now, later) = (build.target.to_string_lossy(), build.finished.to_string_lossy());
        for entry in fs::read_dir(build.target.join("bin"))? {
            let path = entry?.path();
            if let (false, Ok(text)) = (path.is_symlink(), fs::read_to_string(&path)) {
                write(&path, text.replace(&*now, &later))?;
            }
        }
        Ok(())
    })
}
