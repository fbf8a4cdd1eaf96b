//! The kinds of joiner that a site file can have.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use poolkeeper_exec::{Ssh, resolve_path};
use poolkeeper_joiners::ansible::{self, AnsibleJoiner};
use poolkeeper_joiners::kubeadm::{self, KubeadmJoiner};
use poolkeeper_joiners::kubespray::{self, KubesprayJoiner};
use poolkeeper_model::{Joiner, Problem};
use poolkeeper_sandbox::SandboxJoiner;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{below, one_kind};

const KINDS: &str = "kubeadm, kubespray, ansible and sandbox";

/// Exactly one of these.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "JoinerEntry")]
pub(super) struct Entry {
    kubeadm: Option<kubeadm::Config>,
    /// Joins hosts with Kubespray's playbooks.
    kubespray: Option<kubespray::Config>,
    /// Joins hosts with playbooks of your own.
    ansible: Option<ansible::Config>,
    sandbox: Option<poolkeeper_sandbox::Config>,
}

/// What `doctor` and the commands that work on an inventory need of the joiners.
#[derive(Clone, Default)]
pub(super) struct Details {
    pub kubeadm: BTreeMap<String, kubeadm::Config>,
    pub inventories: BTreeSet<PathBuf>,
    pub kubespray: Vec<kubespray::Config>,
    pub ansible: Vec<Arc<AnsibleJoiner>>,
}

impl Entry {
    pub fn build(
        &self,
        name: &str,
        ssh: &Ssh,
        base: &Path,
        details: &mut Details,
    ) -> Result<Arc<dyn Joiner>, Vec<Problem>> {
        let check = |kind, problems: Vec<Problem>| match problems.is_empty() {
            true => Ok(()),
            false => Err(below(&["joiners", name, kind], problems)),
        };
        Ok(match (&self.kubeadm, &self.kubespray, &self.ansible, &self.sandbox) {
            (Some(config), None, None, None) => {
                check("kubeadm", config.problems())?;
                details.kubeadm.insert(name.into(), config.clone());
                Arc::new(KubeadmJoiner::new(config.clone(), ssh.clone(), base))
            }
            (None, Some(config), None, None) => {
                check("kubespray", config.problems())?;
                let mut resolved = config.clone();
                resolved.settings.inventory = resolve_path(base, &config.settings.inventory);
                details.inventories.insert(resolved.settings.inventory.clone());
                details.kubespray.push(resolved);
                Arc::new(KubesprayJoiner::new(name, config.clone(), ssh.clone(), base))
            }
            (None, None, Some(config), None) => {
                check("ansible", config.problems())?;
                details.inventories.insert(resolve_path(base, &config.settings.inventory));
                let joiner = Arc::new(AnsibleJoiner::new(name, config.clone(), ssh.clone(), base));
                details.ansible.push(joiner.clone());
                joiner
            }
            (None, None, None, Some(config)) => {
                Arc::new(SandboxJoiner::new(resolve_path(base, &config.dir)))
            }
            _ => return Err(vec![one_kind("joiners", name, KINDS)]),
        })
    }
}
