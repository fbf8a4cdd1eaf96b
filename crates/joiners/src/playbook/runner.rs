//! The machine that runs playbooks: this one, or the site's runner.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use poolkeeper_ansible::Inventory;
use poolkeeper_exec::{Output, Script, Ssh, is_plain_word, resolve_path, run_here};
use poolkeeper_model::{Failure, Version};
use serde_json::{Value, json};

use super::spec::Transport;
use super::{Handle, Settings, Spec, files};

/// In the order in which they import each other.
const MODULES: [(&str, &str); 5] = [
    ("workspace", include_str!("agent/workspace.py")),
    ("toolchain", include_str!("agent/toolchain.py")),
    ("transport", include_str!("agent/transport.py")),
    ("supervisor", include_str!("agent/supervisor.py")),
    ("agent", include_str!("agent/agent.py")),
];
const ANSWER_LIMIT: Duration = Duration::from_mins(5);
/// Each fork is a Python process of its own.
const FORKS: std::ops::RangeInclusive<usize> = 5..=30;

pub(crate) struct Runner {
    pub ssh: Ssh,
    /// With every path as the agent needs it.
    pub settings: Settings,
}

pub(crate) struct Inspection {
    /// Kubespray's own.
    pub version: Option<Version>,
    /// The hosts with fresh facts.
    pub cached: BTreeSet<String>,
    /// The releases of Kubernetes that Kubespray has checksums of.
    pub kubernetes: BTreeSet<Version>,
}

impl Runner {
    /// Touches no file. Relative paths start at `base`, the site file's folder.
    pub fn new(mut settings: Settings, ssh: Ssh, base: &Path) -> Self {
        let here = |path: &mut PathBuf| *path = resolve_path(base, path);
        here(&mut settings.inventory);
        if ssh.config().runner.is_none() {
            here(&mut settings.checkout);
            settings.venv.iter_mut().chain(&mut settings.vault_password_file).for_each(here);
        }
        Self { ssh, settings }
    }

    pub fn remote(&self) -> Option<String> {
        self.ssh.config().runner.clone()
    }

    fn is_remote(&self) -> bool {
        self.remote().is_some()
    }

    /// The machine and folder in which its runs are kept.
    pub async fn place(&self, cluster: &str) -> Result<String, Failure> {
        let request = json!({"checkout": self.settings.checkout, "playbooks": []});
        let output = self.ask(cluster, "inspect", request, ANSWER_LIMIT, |_, _| {}).await?;
        Ok(output.fact("place").unwrap_or_default().to_owned())
    }

    /// A run with no playbooks yet. The inventory is copied unless it can be read where it lies.
    pub fn spec(&self, inventory: &Path, targets: usize) -> Result<Spec, Failure> {
        let (settings, ssh) = (&self.settings, self.ssh.config());
        let (inventory, files) = match self.is_remote() || inventory != settings.inventory {
            true => files::pack(inventory, &settings.inventory_files)?,
            false => (inventory.to_owned(), Vec::new()),
        };
        let local = !self.is_remote();
        Ok(Spec {
            checkout: settings.checkout.clone(),
            venv: settings.venv.clone(),
            vault_password_file: settings.vault_password_file.clone(),
            timeout_seconds: settings.timeout().0.as_secs(),
            forks: targets.clamp(*FORKS.start(), *FORKS.end()),
            inventory,
            files,
            ssh: Transport {
                strict: false,
                user: ssh.user.clone(),
                identity_file: ssh.identity_file.clone().filter(|_| local),
                jump_host: ssh.jump_host.clone().filter(|_| local),
            },
            ..Spec::default()
        })
    }

    /// Fails unless the checkout has these playbooks. Changes nothing.
    pub async fn inspect(&self, cluster: &str, playbooks: &[&str]) -> Result<Inspection, Failure> {
        let request = json!({"checkout": self.settings.checkout, "playbooks": playbooks});
        let mut cached = BTreeSet::new();
        let listener =
            |key: &str, host: &str| cached.extend((key == "cached").then(|| host.to_owned()));
        let output = self.ask(cluster, "inspect", request, ANSWER_LIMIT, listener).await?;
        let releases = output.fact("kubernetes").unwrap_or_default().split(' ');
        Ok(Inspection {
            version: output.fact("version").and_then(Version::reported),
            cached,
            kubernetes: releases.filter_map(Version::reported).collect(),
        })
    }

    /// The inventory as Ansible itself reads it, so that it may be a script or a plugin.
    pub async fn listing(&self, cluster: &str) -> Result<Inventory, Failure> {
        let request = json!({"spec": self.spec(&self.settings.inventory, 0)?});
        let mut text = String::new();
        let listener = |key: &str, part: &str| text.extend((key == "json").then_some(part));
        self.ask(cluster, "listing", request, ANSWER_LIMIT, listener).await?;
        let unreadable = |cause: String| {
            Failure::refused(format!("cannot read the inventory's listing: {cause}"))
        };
        let listing = serde_json::from_str(&text).map_err(|error| unreadable(error.to_string()))?;
        Inventory::from_listing(&listing).map_err(|error| unreadable(error.to_string()))
    }

    /// Returns once the run can go on without us.
    pub async fn start(&self, cluster: &str, handle: &Handle, spec: &Spec) -> Result<(), Failure> {
        if self.is_remote() {
            self.ssh.connect_runner().await?.pin()?;
        }
        let request = json!({"id": handle.id(), "spec": spec});
        self.ask(cluster, "start", request, ANSWER_LIMIT, |_, _| {}).await.map(drop)
    }

    pub(super) async fn ask(
        &self,
        cluster: &str,
        verb: &str,
        mut request: Value,
        limit: Duration,
        listener: impl FnMut(&str, &str) + Send,
    ) -> Result<Output, Failure> {
        if !is_plain_word(cluster) {
            return Err(Failure::refused(format!("{cluster:?} cannot name a cluster's folder")));
        }
        request["verb"] = verb.into();
        request["cluster"] = cluster.into();
        let message = json!({"modules": MODULES, "request": request}).to_string();
        let script = Script::bare(include_str!("scripts/agent.sh")).with("MESSAGE", message);
        let output = match self.is_remote() {
            true => self.ssh.connect_runner().await?.follow(&script, limit, listener).await?,
            false => run_here(&script, limit, listener)
                .await
                .map_err(|error| Failure::unknown(error.to_string()))?,
        };
        let place = self.remote().map(|name| format!("on the runner {name}, ")).unwrap_or_default();
        output.or_fail(12, |said| Failure::refused(format!("{place}{said}")))
    }
}
