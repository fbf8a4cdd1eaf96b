//! Scaling OpenShift 3 from its inventory alone, since its API server is too old to hold records:
//! the hosts that the inventory has and the cluster lacks are the ones to join.

mod run;

use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use poolkeeper_ansible::Inventory;
use poolkeeper_ansible::kubespray::literal;
use poolkeeper_exec::Script;
use poolkeeper_model::{Failure, PlannedRun, Role};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::run::Pending;
use super::plays::{check_scope, member};
use super::{AnsibleJoiner, Preset};
use crate::playbook::{check_name, host_of};

const ANSWER_LIMIT: Duration = Duration::from_secs(60);

/// A host that the inventory has, and that is no Node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Newcomer {
    pub name: String,
    pub role: Role,
    /// Why it cannot join, or has not.
    pub problem: Option<String>,
    /// Every name and address that its Node might go by.
    aliases: Vec<String>,
}

pub struct Survey {
    pub newcomers: Vec<Newcomer>,
    pub runs: Vec<PlannedRun>,
    pub notes: Vec<String>,
    inventory: Inventory,
}

struct Node {
    ready: bool,
    /// Its name and addresses.
    aliases: Vec<String>,
}

fn node_of<'a>(nodes: &'a [Node], aliases: &[String]) -> Option<&'a Node> {
    nodes.iter().find(|node| {
        node.aliases.iter().any(|own| aliases.iter().any(|alias| alias.eq_ignore_ascii_case(own)))
    })
}

fn hosts_in<'a>(inventory: &'a Inventory, groups: &[&str]) -> Vec<&'a str> {
    groups.iter().flat_map(|group| inventory.hosts_in(group)).unique().collect()
}

impl Survey {
    /// The role whose playbook runs, and its hosts. The masters' playbook joins nodes too.
    fn batch(&self) -> (Role, Vec<&Newcomer>) {
        let fit: Vec<_> = self.newcomers.iter().filter(|new| new.problem.is_none()).collect();
        let has_master = fit.iter().any(|new| new.role.holds_quorum());
        (if has_master { Role::ControlPlane } else { Role::Worker }, fit)
    }
}

impl AnsibleJoiner {
    /// Stands for the cluster's UID, to keep its lock, facts and logs apart.
    fn workspace(&self) -> String {
        let given = &self.runner.settings.inventory;
        let path = given.canonicalize().unwrap_or(given.clone());
        let path = path.as_os_str().as_encoded_bytes();
        format!("inventory-{}", &hex::encode(Sha256::digest(path))[..16])
    }

    /// Finds the hosts that are not nodes yet. Changes nothing.
    pub async fn survey(&self) -> Result<Survey, Failure> {
        if self.config.preset != Some(Preset::OpenShift3) {
            return Err(Failure::refused(
                "only the preset openshift-3 joins from the inventory alone; elsewhere, run: poolkeeper pool scale",
            ));
        }
        let inventory = self.runner.listing(&self.workspace()).await?;
        let nodes = self.nodes(&inventory).await?;
        let masters = hosts_in(&inventory, &["masters", "new_masters"]);
        let hosts = hosts_in(&inventory, &["masters", "new_masters", "nodes", "new_nodes"]);
        let examine = |host| self.examine(&inventory, host, masters.contains(&host), &nodes);
        let found = join_all(hosts.into_iter().map(examine)).await;
        let newcomers: Vec<Newcomer> = found.into_iter().flatten_ok().try_collect()?;
        if let Some(first) = masters.first()
            && newcomers.iter().any(|new| new.name == *first && new.problem.is_none())
        {
            return Err(Failure::refused(format!(
                "{first} is new and first in masters, where the playbooks look for the cluster; move it to the end"
            )));
        }
        let etcd = inventory.hosts_in("etcd");
        let notes = newcomers.iter().filter(|new| etcd.contains(&new.name.as_str()));
        let remark = "is in etcd too; only playbooks/openshift-etcd/scaleup.yml makes it a member";
        let notes = notes.map(|new| format!("{} {remark}", new.name)).collect();

        let mut survey = Survey { newcomers, runs: Vec::new(), notes, inventory };
        survey.runs = Vec::from_iter(self.planned_run(&survey).await?);
        Ok(survey)
    }

    /// `None` where no host can join.
    async fn planned_run(&self, survey: &Survey) -> Result<Option<PlannedRun>, Failure> {
        let (role, hosts) = survey.batch();
        if hosts.is_empty() {
            return Ok(None);
        }
        let playbook = self.playbook(role, true)?;
        let settings = self.config.role(role);
        self.runner.inspect(&self.workspace(), &[&playbook]).await?;
        let names: Vec<&str> = hosts.iter().map(|new| new.name.as_str()).collect();
        for group in settings.groups.iter().flatten().filter(|group| group.starts_with("new_")) {
            check_scope(&survey.inventory, &settings, std::slice::from_ref(group), &names)?;
        }
        let mut reaches = hosts_in(&survey.inventory, &["masters", "etcd", "lb"]);
        reaches.retain(|host| !names.contains(host));
        Ok(Some(PlannedRun {
            playbook,
            hosts: names.into_iter().map(str::to_owned).collect(),
            reaches: reaches.into_iter().map(str::to_owned).collect(),
            on: self.runner.remote(),
            begun: false,
        }))
    }

    /// Asks the first master that answers.
    async fn nodes(&self, inventory: &Inventory) -> Result<Vec<Node>, Failure> {
        let mut failure =
            Failure::refused("the inventory has no host in masters; is it OpenShift's?");
        for name in inventory.hosts_in("masters").into_iter().take(5) {
            let Some(host) = host_of(&member(inventory, name)?, None) else { continue };
            let mut nodes = Vec::new();
            let listener = |key: &str, value: &str| {
                let mut aliases: Vec<String> = value.split(' ').map(str::to_owned).collect();
                if key == "node" && aliases.len() > 1 {
                    nodes.push(Node { ready: aliases.remove(1) == "True", aliases });
                }
            };
            let script = Script::new(&[include_str!("nodes.sh")]);
            let asked = async {
                self.runner.ssh.connect(&host).await?.follow(&script, ANSWER_LIMIT, listener).await
            };
            failure = match asked.await {
                // With no Nodes, every host would pass for new.
                Ok(output) if output.succeeded() && !nodes.is_empty() => return Ok(nodes),
                Ok(output) => Failure::refused(format!(
                    "the master {name} lists no Nodes: {}",
                    output.last_words(3)
                )),
                Err(error) => Failure::refused(error.message),
            };
        }
        Err(failure)
    }

    /// A Node may go by a name that the inventory does not have, so the host is asked for its own.
    async fn examine(
        &self,
        inventory: &Inventory,
        name: &str,
        is_master: bool,
        nodes: &[Node],
    ) -> Result<Option<Newcomer>, Failure> {
        let entry = member(inventory, name)?;
        let chosen = literal(&entry.vars, &["openshift_kubelet_name_override"]);
        let given = [Some(name.to_owned()), entry.address(), chosen];
        let mut aliases: Vec<String> = given.into_iter().flatten().collect();
        if node_of(nodes, &aliases).is_some() {
            return Ok(None);
        }
        let ask = async {
            check_name(inventory, name)?;
            let host = host_of(&entry, None).ok_or_else(|| {
                Failure::refused("its ansible_host is a template; write the address")
            })?;
            let script = Script::new(&[
                r#"tell name "$(uname -n)"; tell name "$(hostname -f 2>/dev/null)""#,
            ]);
            let mut session = self.runner.ssh.connect(&host).await?;
            Ok::<_, Failure>(session.run(&script, ANSWER_LIMIT).await?)
        };
        let answer = ask.await;
        if let Ok(output) = &answer {
            aliases.extend(output.told("name").filter(|name| !name.is_empty()).map(str::to_owned));
        }
        let role = match literal(&entry.vars, &["openshift_node_group_name"]) {
            _ if is_master => Role::ControlPlane,
            Some(group) if group.contains("infra") => Role::Infra,
            _ => Role::Worker,
        };
        let problem = answer.err().map(|failure| failure.message);
        let is_new = node_of(nodes, &aliases).is_none();
        Ok(is_new.then(|| Newcomer { name: name.into(), role, problem, aliases }))
    }
}
