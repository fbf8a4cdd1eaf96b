//! Debian packages from the machine's own mirror, without touching the machine's apt state.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::cache::{Build, sha256_of};
use crate::prerequisites::KEYRING;
use crate::step::{output, tool, write};

#[derive(Clone, Copy)]
pub struct Deb {
    pub suite: &'static str,
    pub name: &'static str,
    pub version: &'static str,
    pub sha256: &'static str,
}

pub struct Mirror {
    pub address: String,
    /// The machine's settings for reaching it, in apt's syntax.
    pub settings: String,
}

impl Mirror {
    pub fn of_this_machine() -> Result<Mirror> {
        let format = "$(LABEL)|$(REPO_URI)";
        let sources = output(tool("apt-get").args(["indextargets", "--format", format]))?;
        let address = debian_archive(&sources).context(
            "apt knows no Debian mirror; run `apt-get update`, or add a Debian source to apt",
        )?;
        let settings = transport_settings(&output(tool("apt-config").arg("dump"))?);
        Ok(Mirror { address: address.to_owned(), settings })
    }

    /// Downloads the packages, checks them, and unpacks their files into the part.
    pub fn unpack(&self, packages: &[Deb], build: &Build) -> Result<()> {
        let suites = packages.iter().map(|package| package.suite).sorted().dedup().collect_vec();
        let state = self.read_lists(&suites, build)?;
        packages.iter().try_for_each(|package| {
            unpack(package, &state, build).with_context(|| {
                format!(
                    "cannot get {} {} (if Debian {} has replaced it, update crates/lab/src/parts/pins.rs)",
                    package.name, package.version, package.suite
                )
            })
        })
    }

    /// Unpacks whichever versions the suite has now, checked against Debian's signature.
    pub fn unpack_current(&self, suite: &str, names: &[&str], build: &Build) -> Result<()> {
        let state = self.read_lists(&[suite], build)?;
        let folder = build.scratch.join("packages");
        fs::create_dir(&folder)?;
        build.log.run(apt_get(&state).arg("download").args(names).current_dir(&folder))?;
        fs::read_dir(&folder)?.try_for_each(|file| extract(&file?.path(), build))
    }

    /// Returns the folder of an apt state that knows these suites.
    fn read_lists(&self, suites: &[&str], build: &Build) -> Result<PathBuf> {
        let state = build.scratch.join("apt");
        let source =
            |suite| format!("deb [arch=amd64 signed-by={KEYRING}] {} {suite} main\n", self.address);
        write(&state.join("sources.list"), suites.iter().map(source).collect::<String>())?;
        write(&state.join("status"), "")?;
        // The machine's own configuration is left out, since its hooks act on the machine's state.
        let here = state.display();
        let configuration = format!(
            r#"Dir::Etc::main "/dev/null";
Dir::Etc::parts "{here}/empty";
Dir::Etc::sourceparts "{here}/empty";
Dir::Etc::sourcelist "{here}/sources.list";
Dir::State::status "{here}/status";
Dir::State::lists "{here}/lists";
Dir::Cache "{here}/cache";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Sandbox::User "root";
{}"#,
            self.settings
        );
        write(&state.join("apt.conf"), configuration)?;
        for folder in ["empty", "lists/partial", "cache"] {
            fs::create_dir_all(state.join(folder))?;
        }
        build.log.run(apt_get(&state).args(["update", "--error-on=any"]))?;
        Ok(state)
    }
}

fn apt_get(state: &Path) -> Command {
    let mut command = tool("apt-get");
    command.env("APT_CONFIG", state.join("apt.conf"));
    command
}

fn unpack(package: &Deb, state: &Path, build: &Build) -> Result<()> {
    let folder = build.scratch.join(package.name);
    fs::create_dir(&folder)?;
    let wanted = format!("{}={}", package.name, package.version);
    build.log.run(apt_get(state).args(["download", &wanted]).current_dir(&folder))?;

    let file = fs::read_dir(&folder)?.next().context("apt downloaded nothing")??.path();
    let found = sha256_of(&file)?;
    ensure!(found == package.sha256, "its checksum is {found}, not {}", package.sha256);
    extract(&file, build)
}

fn extract(file: &Path, build: &Build) -> Result<()> {
    build.log.run(tool("dpkg-deb").arg("--extract").args([file, &build.target]))
}

/// The security archive and third parties have other labels.
fn debian_archive(sources: &str) -> Option<&str> {
    sources.lines().find_map(|line| line.strip_prefix("Debian|"))
}

fn transport_settings(dump: &str) -> String {
    let wanted = ["acquire::http", "acquire::check-", "acquire::forceip"];
    dump.lines()
        .filter(|line| wanted.iter().any(|start| line.to_lowercase().starts_with(start)))
        .map(|line| format!("{line}\n"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_the_main_debian_archive() {
        let others =
            "Debian-Security|http://mirror.example/security/\nTools|http://tools.example/\n";
        assert_eq!(debian_archive(others), None);
        let all = format!("{others}Debian|http://mirror.example/debian/\n");
        assert_eq!(debian_archive(&all), Some("http://mirror.example/debian/"));
    }

    #[test]
    fn a_proxy_carries_over_and_hooks_do_not() {
        let proxy = "Acquire::HTTP::Proxy \"http://proxy.example:3142\";\n";
        let dump = format!("APT::Update::Post-Invoke:: \"rm -f x\";\n{proxy}Dir \"/\";\n");
        assert_eq!(transport_settings(&dump), proxy);
    }
}
