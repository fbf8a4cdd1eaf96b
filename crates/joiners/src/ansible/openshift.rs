//! Scaling OpenShift 3 from its inventory alone, since its API server is too old to hold records:
//! the hosts that the inventory has and the cluster lacks are the ones to join.

use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use poolkeeper_ansible::Inventory;
use poolkeeper_ansible::kubespray::{Cluster, Member, literal};
use poolkeeper_exec::Script;
use poolkeeper_model::{Failure, PlannedRun, Progress, Role, names};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{AnsibleJoiner, Preset, plays};
use crate::playbook::{Contact, Handle, Purpose, Target, check_name, host_of};

const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const READY_PATIENCE: Duration = Duration::from_mins(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(3);

/// A host that the inventory has, and that is no Node.
#[derive(Clone, Debug, Serialize)]
pub struct Newcomer {
    pub name: String,
    pub role: Role,
    /// Why it cannot join, or has not.
    pub problem: Option<String>,
    /// Every name and address that its Node might go by.
    #[serde(skip)]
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
    let mut seen = std::collections::HashSet::new();
    groups
        .iter()
        .flat_map(|group| inventory.hosts_in(group))
        .filter(|host| seen.insert(*host))
        .collect()
}

fn member(inventory: &Inventory, host: &str) -> Result<Member, Failure> {
    Cluster(inventory).member(host).map_err(|error| Failure::refused(error.to_string()))
}

impl Survey {
    /// Masters come first, since their playbook cannot be mixed with the nodes'.
    fn batches(&self) -> impl Iterator<Item = (Role, Vec<&Newcomer>)> {
        let fit = |masters| {
            self.newcomers
                .iter()
                .filter(move |it| it.problem.is_none() && it.role.holds_quorum() == masters)
        };
        let batches = [
            (Role::ControlPlane, fit(true).collect::<Vec<_>>()),
            (Role::Worker, fit(false).collect()),
        ];
        batches.into_iter().filter(|(_, hosts)| !hosts.is_empty())
    }
}

impl AnsibleJoiner {
    /// Stands for the cluster's UID, to keep its lock, facts and logs apart.
    fn workspace(&self) -> String {
        let path = self.runner.settings.inventory.as_os_str().as_encoded_bytes();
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
        let found = join_all(
            hosts.iter().map(|host| self.examine(&inventory, host, masters.contains(host), &nodes)),
        )
        .await;
        let newcomers: Vec<Newcomer> =
            found.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?;
        if let Some(first) = masters.first().filter(|first| {
            newcomers.iter().any(|new| new.name == **first && new.problem.is_none())
        }) {
            return Err(Failure::refused(format!(
                "{first} is new and first in masters, where the playbooks look for the cluster; move it to the end"
            )));
        }
        let etcd = inventory.hosts_in("etcd");
        let notes = newcomers.iter().filter(|new| etcd.contains(&new.name.as_str()));
        let notes = notes.map(|new| format!("{} is in etcd too, and this does not make it a member; that takes playbooks/openshift-etcd/scaleup.yml", new.name)).collect();

        let mut survey = Survey { newcomers, runs: Vec::new(), notes, inventory };
        let mut runs = Vec::new();
        for (role, hosts) in survey.batches() {
            let (playbook, settings) = (self.playbook(role, true)?, self.config.role(role));
            self.runner.inspect(&self.workspace(), &[&playbook]).await?;
            let names: Vec<&str> = hosts.iter().map(|new| new.name.as_str()).collect();
            for group in settings.groups.iter().flatten().filter(|group| group.starts_with("new_"))
            {
                plays::check_scope(
                    &survey.inventory,
                    &settings,
                    std::slice::from_ref(group),
                    &names,
                )?;
            }
            let reaches = hosts_in(&survey.inventory, &["masters", "etcd", "lb"])
                .into_iter()
                .filter(|host| !names.contains(host));
            let (hosts, reaches) = (
                names.iter().map(|name| (*name).to_owned()).collect(),
                reaches.map(str::to_owned).collect(),
            );
            runs.push(PlannedRun {
                playbook,
                hosts,
                reaches,
                on: self.runner.remote(),
                begun: false,
            });
        }
        survey.runs = runs;
        Ok(survey)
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
        let given = [
            Some(name.to_owned()),
            entry.address(),
            literal(&entry.vars, &["openshift_kubelet_name_override"]),
        ];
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
            Ok::<_, Failure>(
                self.runner.ssh.connect(&host).await?.run(&script, ANSWER_LIMIT).await?,
            )
        };
        let answer = ask.await;
        aliases.extend(
            answer
                .iter()
                .flat_map(|output| output.told("name"))
                .filter(|name| !name.is_empty())
                .map(str::to_owned),
        );
        let infra = literal(&entry.vars, &["openshift_node_group_name"])
            .is_some_and(|group| group.contains("infra"));
        let role = if is_master {
            Role::ControlPlane
        } else if infra {
            Role::Infra
        } else {
            Role::Worker
        };
        let problem = answer.err().map(|failure| failure.message);
        Ok(node_of(nodes, &aliases).is_none().then(|| Newcomer {
            name: name.into(),
            role,
            problem,
            aliases,
        }))
    }

    /// Sees out the run that an earlier command noted in `pending`, and returns its failures.
    pub async fn await_pending(
        &self,
        pending: &Path,
        progress: Progress<'_>,
    ) -> Result<Vec<String>, Failure> {
        let Some(handle) = std::fs::read_to_string(pending)
            .ok()
            .and_then(|text| text.trim().parse::<Handle>().ok())
        else {
            return Ok(Vec::new());
        };
        progress(&format!("reattaching to the playbook that began {} ago", handle.age()));
        let ending =
            self.runner.follow(&self.workspace(), &handle, progress).await?.unwrap_or_default();
        let failures = ending
            .hosts()
            .filter_map(|host| Some(format!("{host}: {}", ending.result(host).err()?.failure)));
        Ok(failures.collect())
    }

    /// Runs the survey's playbooks, and returns its newcomers with what became of them.
    pub async fn join_newcomers(
        &self,
        survey: &Survey,
        pending: &Path,
        progress: Progress<'_>,
    ) -> Result<Vec<Newcomer>, Failure> {
        let (runner, inventory) = (&self.runner, &survey.inventory);
        let mut spec = runner.spec(&runner.settings.inventory, survey.newcomers.len())?;
        for (role, hosts) in survey.batches() {
            let settings = self.config.role(role);
            let targets: Vec<Target> =
                hosts.iter().map(|new| Target::new(&new.name, None)).collect();
            let groups = settings.groups.as_deref().unwrap_or_default();
            let mut play = self.play(
                &self.playbook(role, true)?,
                &settings,
                groups,
                &targets.iter().collect::<Vec<_>>(),
            );
            for new in hosts {
                let entry = member(inventory, &new.name)?;
                let mut defaults = self.config.role(new.role).vars.0;
                defaults.retain(|name, _| !entry.vars.contains_key(name));
                play.overlay.set_all(&new.name, defaults);
                if let Some(host) = host_of(&entry, None) {
                    spec.hosts.push(Contact::make(&runner.ssh, &host).await?);
                }
                spec.forget.push(new.name.clone());
            }
            spec.steps.push(play);
        }

        let handle = Handle::new(Purpose::Join, &runner.place());
        let unwritable = |cause| {
            Failure::refused(format!("cannot note the run in {}: {cause}", pending.display()))
        };
        pending.parent().map(std::fs::create_dir_all).transpose().map_err(unwritable)?;
        std::fs::write(pending, format!("{handle}\n")).map_err(unwritable)?;
        runner.start(&self.workspace(), &handle, &spec).await?;
        let ending = runner.follow(&self.workspace(), &handle, progress).await?.unwrap_or_default();
        std::fs::remove_file(pending).map_err(unwritable)?;

        let mut newcomers = survey.newcomers.clone();
        for new in newcomers.iter_mut().filter(|new| new.problem.is_none()) {
            new.problem = ending.result(&new.name).err().map(|shortfall| shortfall.failure.message);
        }
        self.await_ready(inventory, &mut newcomers, progress).await?;
        Ok(newcomers)
    }

    /// A clean recap is not yet a working node.
    async fn await_ready(
        &self,
        inventory: &Inventory,
        newcomers: &mut [Newcomer],
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let deadline = Instant::now() + READY_PATIENCE;
        loop {
            let nodes = self.nodes(inventory).await?;
            let is_late = |new: &&mut Newcomer| {
                new.problem.is_none()
                    && !node_of(&nodes, &new.aliases).is_some_and(|node| node.ready)
            };
            let late: Vec<&mut Newcomer> = newcomers.iter_mut().filter(is_late).collect();
            if late.is_empty() || Instant::now() > deadline {
                let text = "its playbook reported no failure, but its Node is not Ready; see: oc get nodes; oc get csr";
                late.into_iter().for_each(|new| new.problem = Some(text.into()));
                return Ok(());
            }
            let waiting: Vec<&str> = late.iter().map(|new| new.name.as_str()).collect();
            progress(&format!("waiting for {} to be Ready", names::some_of(&waiting, 5)));
            tokio::time::sleep(ASK_AGAIN_AFTER).await;
        }
    }
}
