//! Where an inventory and the live Nodes disagree.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use poolkeeper_ansible::checks::Survey;
use poolkeeper_ansible::kubespray::{CONTROL_PLANE, Cluster, Member, host_of_node, literal};
use poolkeeper_model::names::shell_word;
use poolkeeper_model::{Finding, FindingKind, Labels, Node, Role, Snapshot, Taint, Version, names};
use serde_json::Value;

/// An inventory's hosts, matched with their Nodes.
pub struct Pairing<'a> {
    pub survey: &'a Survey<'a>,
    snapshot: &'a Snapshot,
    /// By the host's name.
    pub pairs: BTreeMap<&'a str, (&'a Member, &'a Node)>,
}

impl<'a> Pairing<'a> {
    /// Matches by name first, and then the remaining hosts and Nodes by address.
    pub fn new(survey: &'a Survey<'a>, snapshot: &'a Snapshot) -> Self {
        let mut nodes: BTreeMap<&str, &Node> =
            snapshot.nodes.values().map(|node| (node.name.as_str(), node.as_ref())).collect();
        let (mut pairs, mut single) = (BTreeMap::new(), BTreeMap::new());
        for member in &survey.members {
            match nodes.remove(member.node_name().as_str()) {
                Some(node) => _ = pairs.insert(member.name.as_str(), (member, node)),
                None => _ = single.insert(member.name.as_str(), member),
            }
        }
        let candidates: Vec<Member> = single.values().copied().cloned().collect();
        for node in nodes.into_values() {
            let found = host_of_node(&candidates, &node.name, node.address.as_deref());
            let found = found.and_then(|host| single.remove_entry(host.name.as_str()));
            if let Some((name, member)) = found {
                pairs.insert(name, (member, node));
            }
        }
        Self { survey, snapshot, pairs }
    }

    pub fn disagreements(&self) -> Vec<Finding> {
        let unpaired = [self.hosts_alone(), self.nodes_alone()].concat();
        [unpaired, self.roles(), self.labels_and_taints(), self.versions()].concat()
    }

    fn hosts_alone(&self) -> Vec<Finding> {
        let control_plane = Cluster(self.survey.inventory).hosts_in(CONTROL_PLANE);
        let joining = |name: &str| {
            let machine = self.snapshot.machines.get(name);
            machine.is_some_and(|machine| !machine.spec.external && !machine.status.is_joined())
        };
        let alone = |member: &&Member| {
            !self.pairs.contains_key(member.name.as_str()) && !joining(&member.name)
        };
        let findings = self.survey.members.iter().filter(alone).map(|Member { name, .. }| {
            let text = format!(
                "{}: no Node has this host's name or address; join it with {}, or if it is \
                 gone, run: poolkeeper inventory remove-host -i {} {}",
                self.survey.place_of_host(name),
                if control_plane.contains(&name.as_str()) { "cluster.yml" } else { "scale.yml" },
                shell_word(&self.survey.path.to_string_lossy()),
                shell_word(name)
            );
            Finding::warning(FindingKind::HostWithoutNode, name, text)
        });
        findings.collect()
    }

    fn nodes_alone(&self) -> Vec<Finding> {
        let paired: BTreeSet<&str> =
            self.pairs.values().map(|(_, node)| node.name.as_str()).collect();
        let alone = self.snapshot.nodes.keys().filter(|name| !paired.contains(name.as_str()));
        let findings = alone.map(|name| {
            let what = match self.survey.inventory.has_host(name) {
                true => "this Node's host is in neither kube_node nor kube_control_plane",
                false => "no host has this Node's name or address",
            };
            let text = format!(
                "{}: {what}, so playbooks neither upgrade nor remove it; add it to its group, or \
                 delete the Node if its machine is gone",
                self.survey.place_of_host(name)
            );
            Finding::warning(FindingKind::NodeWithoutHost, name, text)
        });
        findings.collect()
    }

    fn roles(&self) -> Vec<Finding> {
        let listed = Cluster(self.survey.inventory).hosts_in(CONTROL_PLANE);
        let findings = self.pairs.iter().filter_map(|(host, (_, node))| {
            let what = match (listed.contains(host), node.role() == Role::ControlPlane) {
                (true, false) => {
                    "is in kube_control_plane, but its Node has no control-plane label"
                }
                (false, true) => "is not in kube_control_plane, but its Node has that role",
                _ => return None,
            };
            let place = self.survey.place_of_host(host);
            let text = format!("{place}: {host} {what}; correct the group, or the Node's label");
            Some(Finding::warning(FindingKind::RoleMismatch, &node.name, text))
        });
        findings.collect()
    }

    /// Kubespray never removes a label or taint, so one that only the Node has is no disagreement.
    fn labels_and_taints(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (member, node) in self.pairs.values() {
            let mut labels = labels_of(member).into_iter().filter_map(|(key, wanted)| {
                match node.labels.get(&key) {
                    Some(live) if *live == wanted => None,
                    Some(live) => Some(format!("{key}={wanted} (it has {live:?})")),
                    None => Some(format!("{key}={wanted}")),
                }
            });
            let mut taints = taints_of(member).filter(|taint| !node.taints.contains(taint));
            let lacking = [
                (FindingKind::LabelMismatch, "label", labels.join(", ")),
                (FindingKind::TaintMismatch, "taint", taints.join(", ")),
            ];
            for (kind, noun, list) in lacking.into_iter().filter(|(.., list)| !list.is_empty()) {
                let text = format!(
                    "{}: the Node lacks {list}, which the next playbook would set; {noun} the Node, or \
                     correct node_{noun}s",
                    self.survey.place_of_variable(member, &format!("node_{noun}s"))
                );
                findings.push(Finding::warning(kind, &node.name, text));
            }
        }
        findings
    }

    fn versions(&self) -> Vec<Finding> {
        let mut by_pin: BTreeMap<Version, (&Member, Vec<String>)> = BTreeMap::new();
        for member in &self.survey.members {
            let pin = literal(&member.vars, &["kube_version"]);
            let Some(pin) = pin.as_deref().and_then(Version::reported) else { continue };
            let (_, others) = by_pin.entry(pin).or_insert((member, Vec::new()));
            let node = self.pairs.get(member.name.as_str()).map(|(_, node)| *node);
            if let Some(Node { name, version: Some(version), .. }) = node
                && *version != pin
            {
                others.push(format!("{name} runs {version}"));
            }
        }
        let cluster = self.snapshot.cluster.version;
        let findings = by_pin.into_iter().filter_map(|(pin, (member, others))| {
            let what = match others.as_slice() {
                _ if pin != cluster => format!("the API server is {cluster}"),
                [] => return None,
                others => names::some_of(others, 4),
            };
            let text = format!(
                "{}: kube_version is {pin}, but {what}; correct it, or finish the upgrade with \
                 upgrade-cluster.yml",
                self.survey.place_of_variable(member, "kube_version")
            );
            Some(Finding::warning(FindingKind::VersionMismatch, "kube_version", text))
        });
        findings.collect()
    }
}

/// The labels that Kubespray would set, leaving out those that only Ansible can work out.
pub fn labels_of(member: &Member) -> Labels {
    let Some(Value::Object(labels)) = member.vars.get("node_labels") else { return Labels::new() };
    let plain = labels.iter().filter(|(key, _)| names::check_label_key(key).is_ok());
    let labels = plain.filter_map(|(key, value)| {
        let value = match value {
            // As Python prints them.
            Value::Bool(true) => "True".into(),
            Value::Bool(false) => "False".into(),
            _ => literal(labels, &[key])?,
        };
        Some((key.clone(), value))
    });
    labels.collect()
}

fn taints_of(member: &Member) -> impl Iterator<Item = Taint> {
    let taints = member.vars.get("node_taints").and_then(Value::as_array).into_iter().flatten();
    taints.filter_map(|taint| taint.as_str()?.parse().ok())
}
