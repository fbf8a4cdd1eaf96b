//! Real Ansible for tests and benchmarks, in a virtual environment under poolkeeper's cache.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::step::{output, remove, step};

pub const VERSION: &str = "2.19.15";
/// That Ansible imports DSA, which later releases are to drop.
const CRYPTOGRAPHY: &str = "cryptography==51.0.1";

/// A virtual environment with ansible-core.
#[derive(Clone, Debug)]
pub struct Venv {
    root: PathBuf,
}

impl Venv {
    /// Finds it in the cache, or makes it. `more` are further pinned requirements, like `a==1.2`.
    pub fn with(more: &[&str]) -> Result<Venv> {
        let core = format!("ansible-core=={VERSION}");
        let requirements = [&[core.as_str(), CRYPTOGRAPHY], more].concat();
        let hash = hex::encode(&Sha256::digest(requirements.join("\0"))[..8]);
        let cache = std::path::absolute(poolkeeper_sandbox::cache_dir().join("python"))?;
        fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
        let venv = Venv { root: cache.join(format!("ansible-{hash}")) };
        // Its scripts hold its path, so it cannot be built elsewhere and renamed when whole.
        let whole = venv.root.join("whole");
        let turn = File::create(cache.join("ansible.lock"))?;
        turn.lock()?;
        if whole.exists() && venv.program("python").exists() {
            return Ok(venv);
        }
        step(&format!("install {core}"), || {
            remove(&venv.root)?;
            output(Command::new("python3").args(["-m", "venv"]).arg(&venv.root))
                .context("it needs Python 3.11 or later with venv (on Debian, python3-venv)")?;
            output(venv.command("pip").args(["install", "--quiet"]).args(&requirements))
                .context("it needs Python 3.11 or later, and a package index that pip can reach")?;
            Ok(fs::write(&whole, "")?)
        })?;
        Ok(venv)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The path of `python`, `ansible-inventory`, `ansible-playbook` and the like.
    pub fn program(&self, name: &str) -> PathBuf {
        self.root.join("bin").join(name)
    }

    /// One of its programs, with no input, and with none of the caller's settings for Ansible.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.program(name));
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"ANSIBLE_") {
                command.env_remove(name);
            }
        }
        command.env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
        command
    }
}

/// For the top of a test: `let Some(venv) = ansible::venv(&[]) else { return };`. Prints why the
/// test is skipped.
///
/// # Panics
///
/// Where Ansible cannot be installed and `CI` is `true`.
pub fn venv(more: &[&str]) -> Option<Venv> {
    let reason = match Venv::with(more) {
        Ok(venv) => return Some(venv),
        Err(reason) => reason,
    };
    let in_ci = std::env::var_os("CI").is_some_and(|value| value == "true");
    assert!(!in_ci, "CI may not skip this test: {reason:#}");
    let thread = std::thread::current();
    let _ =
        writeln!(std::io::stderr(), "skipped {}: {reason:#}", thread.name().unwrap_or("a test"));
    None
}
