//! Real Python programs for tests and benchmarks, in virtual environments under poolkeeper's cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::step::{output, remove, step};

#[derive(Clone, Debug)]
pub struct Venv {
    root: PathBuf,
}

impl Venv {
    /// Finds it in the cache, or makes it. Requirements are pinned, like `a==1.2`.
    pub fn of(name: &str, requirements: &[&str]) -> Result<Venv> {
        let hash = hex::encode(&Sha256::digest(requirements.join("\0"))[..8]);
        let cache = std::path::absolute(poolkeeper_sandbox::cache_dir().join("python"))?;
        fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
        let venv = Venv { root: cache.join(format!("{name}-{hash}")) };
        // Its scripts hold its path, so it cannot be built elsewhere and renamed when whole.
        let whole = venv.root.join("whole");
        let turn = File::create(cache.join(format!("{name}.lock")))?;
        turn.lock()?;
        if whole.exists() && venv.program("python").exists() {
            return Ok(venv);
        }
        step(&format!("install {name}"), || {
            remove(&venv.root)?;
            output(Command::new("python3").args(["-m", "venv"]).arg(&venv.root))
                .context("it needs Python 3.11 or later with venv (on Debian, python3-venv)")?;
            output(venv.command("pip").args(["install", "--quiet"]).args(requirements))
                .context("it needs Python 3.11 or later, and a package index that pip can reach")?;
            Ok(fs::write(&whole, "")?)
        })?;
        Ok(venv)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The path of `python`, or of a program that was installed.
    pub fn program(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(name)
    }

    /// One of its programs, with no input, and with none of the caller's settings for Ansible or OpenStack.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.program(name));
        for (name, _) in std::env::vars_os() {
            if ["ANSIBLE_", "OS_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
        command
    }
}
