//! What OpenStack clouds are made of: the services' code, our scripts, and a seeded database.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::Cache;
use super::name;
use crate::prerequisites::require_tools;
use crate::step::{output, tool, write};

const REQUIREMENTS: &str = include_str!("../../assets/openstack/requirements.txt");
const SCRIPTS: [(&str, &str); 8] = [
    ("cloud.py", include_str!("../../assets/openstack/cloud.py")),
    ("config.py", include_str!("../../assets/openstack/config.py")),
    ("database.py", include_str!("../../assets/openstack/database.py")),
    ("port_driver.py", include_str!("../../assets/openstack/port_driver.py")),
    ("processes.py", include_str!("../../assets/openstack/processes.py")),
    ("seed.py", include_str!("../../assets/openstack/seed.py")),
    ("service.py", include_str!("../../assets/openstack/service.py")),
    ("volume_driver.py", include_str!("../../assets/openstack/volume_driver.py")),
];
/// A program, and the Debian package that has it.
const NEEDED: [(&str, &str); 3] =
    [("mariadbd", "mariadb-server-core"), ("python3", "python3-venv"), ("setpriv", "util-linux")];

pub struct Parts {
    venv: PathBuf,
    scripts: PathBuf,
    /// The database and the keys of a cloud that was seeded and then stopped.
    template: PathBuf,
}

impl Parts {
    /// The command that runs a cloud in this empty folder.
    pub fn run(&self, folder: &Path) -> Command {
        let mut command = supervisor(&self.venv, &self.scripts);
        command.arg("run").args([folder, &self.template]);
        command
    }
}

/// Builds whatever the cache lacks.
pub fn prepare() -> Result<Parts> {
    require_tools("OpenStack", &NEEDED)?;
    let cache = Cache::open()?;
    let python = output(tool("python3").arg("--version"))?;
    let venv = cache.part("openstack-venv", &[REQUIREMENTS, &python], |build| {
        let requirements = build.scratch.join("requirements.txt");
        write(&requirements, REQUIREMENTS)?;
        build.log.run(tool("python3").args(["-m", "venv"]).arg(&build.target))?;
        // Most files are never imported. The rest get their bytecode as the template is built.
        let install = ["install", "--no-compile", "--no-deps", "--requirement"];
        let mut pip = tool(build.target.join("bin/pip"));
        let installed = build.log.run(pip.args(install).arg(requirements));
        installed.context("it needs Python 3.11 or later, and a package index that pip can reach")
    })?;
    let scripts = cache.part("openstack-scripts", &SCRIPTS.map(|(_, text)| text), |build| {
        SCRIPTS.iter().try_for_each(|(file, text)| write(&build.target.join(file), text))
    })?;
    let mariadb = output(tool("mariadbd").args(["--no-defaults", "--version"]))?;
    let recipe = [&*name(&venv), &name(&scripts), &mariadb];
    let template = cache.part("openstack-template", &recipe, |build| {
        build.log.run(supervisor(&venv, &scripts).arg("build").arg(&build.target))
    })?;
    Ok(Parts { venv, scripts, template })
}

fn supervisor(venv: &Path, scripts: &Path) -> Command {
    let mut command = tool(venv.join("bin/python"));
    // -E, because the caller's PYTHON variables are not meant for it.
    command.arg("-E").arg(scripts.join("cloud.py"));
    command
}
