//! What a run is to do, as the agent is told.

use std::collections::BTreeMap;
use std::path::PathBuf;

use poolkeeper_ansible::Vars;
use serde::Serialize;
use serde_json::Value;

use super::Contact;
use super::files::File;

/// It may hold a join token, so it has no `Debug`.
#[derive(Default, Serialize)]
pub(crate) struct Spec {
    pub checkout: PathBuf,
    pub venv: Option<PathBuf>,
    /// The checkout is Kubespray's, and says which Ansible it needs.
    pub pinned: bool,
    pub vault_password_file: Option<PathBuf>,
    pub timeout_seconds: u64,
    pub forks: usize,
    /// Absolute, or one of `files`.
    pub inventory: PathBuf,
    pub files: Vec<File>,
    pub ssh: Transport,
    /// The hosts whose keys have just been checked.
    pub hosts: Vec<Contact>,
    /// The hosts whose cached facts may be an earlier machine's.
    pub forget: Vec<String>,
    pub steps: Vec<Play>,
}

#[derive(Default, Serialize)]
pub(crate) struct Transport {
    /// No host but those in `hosts` is to be reached. Otherwise others are pinned at first contact.
    pub strict: bool,
    pub user: Option<String>,
    pub identity_file: Option<PathBuf>,
    pub jump_host: Option<String>,
}

/// One `ansible-playbook` command. It runs whether or not the one before it failed.
#[derive(Default, Serialize)]
pub(crate) struct Play {
    pub playbook: String,
    /// The machines whose outcome it decides, by inventory name.
    pub targets: Vec<String>,
    pub options: Vec<String>,
    pub vars: Vars,
    pub overlay: Overlay,
}

/// A second inventory, which adds to the operator's for one command.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Overlay(BTreeMap<String, Group>);

#[derive(Clone, Default, Serialize)]
struct Group {
    hosts: BTreeMap<String, Vars>,
}

impl Overlay {
    pub fn put(&mut self, group: &str, host: &str) {
        self.vars(group, host);
    }

    pub fn set(&mut self, host: &str, name: &str, value: impl Into<Value>) {
        self.vars("all", host).insert(name.to_owned(), value.into());
    }

    pub fn set_all(&mut self, host: &str, vars: Vars) {
        self.vars("all", host).extend(vars);
    }

    fn vars(&mut self, group: &str, host: &str) -> &mut Vars {
        self.0.entry(group.to_owned()).or_default().hosts.entry(host.to_owned()).or_default()
    }
}
