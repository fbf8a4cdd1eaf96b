//! Handing hosts to a playbook through an overlay, so that the inventory itself is never edited.

use poolkeeper_ansible::Inventory;
use poolkeeper_ansible::kubespray::{Cluster, Member};
use poolkeeper_model::{Context, Failure, JoinToken, NodeSpec, Role, names};
use secrecy::ExposeSecret;
use serde_json::json;

use super::{AnsibleJoiner, RoleSettings};
use crate::playbook::{Overlay, Play, Target, check_name};

pub(super) fn member(inventory: &Inventory, host: &str) -> Result<Member, Failure> {
    Cluster(inventory).member(host).map_err(|error| Failure::refused(error.to_string()))
}

/// The overlay would point a host of the same name somewhere else, or be outranked by it.
pub(super) fn check_target(inventory: &Inventory, target: &Target) -> Result<(), Failure> {
    check_name(inventory, &target.name)?;
    let Some(host) = target.host.as_ref().filter(|_| inventory.has_host(&target.name)) else {
        return Ok(());
    };
    if member(inventory, &target.name)?.has_address(&host.address) {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "the inventory has another host named {}, not at {}; remove it there, or give the pool \
         another namePattern",
        target.name, host.address
    )))
}

/// Without a limit, a playbook takes every host in its group for new.
pub(super) fn check_scope(
    inventory: &Inventory,
    role: &RoleSettings,
    groups: &[String],
    targets: &[&str],
) -> Result<(), Failure> {
    let Some(group) = groups.iter().find(|_| role.limit == Some(false)) else { return Ok(()) };
    let mut others = inventory.hosts_in(group);
    others.retain(|host| !targets.contains(host));
    if others.is_empty() {
        return Ok(());
    }
    Err(Failure::refused(format!(
        "the playbook would also run on {}, which the inventory has in {group}; move them out of it",
        names::some_of(&others, 5)
    )))
}

pub(super) fn node_vars(node: &NodeSpec) -> poolkeeper_ansible::Vars {
    let vars = [
        ("poolkeeper_node_name", json!(node.name)),
        ("poolkeeper_pool", json!(node.pool)),
        ("poolkeeper_role", json!(node.role)),
        ("poolkeeper_version", json!(node.version)),
        ("poolkeeper_labels", json!(node.kubelet_labels())),
        ("poolkeeper_taints", json!(node.taints)),
        ("poolkeeper_kubelet_flags", json!(node.kubelet_flags())),
    ];
    vars.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(super) fn give_token(play: &mut Play, join_token: &JoinToken) {
    play.vars.insert("poolkeeper_join_endpoint".into(), join_token.endpoint.clone().into());
    play.vars.insert("poolkeeper_join_ca_hashes".into(), join_token.ca_hashes.clone().into());
    play.vars.insert("poolkeeper_join_token".into(), join_token.token.expose_secret().into());
}

impl AnsibleJoiner {
    pub(super) fn play(
        &self,
        playbook: &str,
        role: &RoleSettings,
        groups: &[String],
        targets: &[&Target],
    ) -> Play {
        let names: Vec<String> = targets.iter().map(|target| target.name.clone()).collect();
        let mut overlay = Overlay::default();
        for target in targets {
            groups.iter().for_each(|group| overlay.put(group, &target.name));
            overlay.set_all(&target.name, target.connection_vars());
        }
        let options = [
            (role.r#become != Some(false)).then(|| "--become".to_owned()),
            (role.limit != Some(false)).then(|| format!("--limit={},localhost", names.join(","))),
        ];
        Play {
            playbook: playbook.to_owned(),
            targets: names,
            options: options.into_iter().flatten().collect(),
            vars: self.config.settings.extra_vars.0.clone(),
            overlay,
        }
    }

    /// Adds the hosts of earlier runs, which no inventory file has.
    pub(super) fn add_members(&self, play: &mut Play, context: &Context, inventory: &Inventory) {
        let roles = [Role::Worker, Role::Infra].map(|role| (role, self.config.role(role)));
        let joined =
            context.nodes.iter().filter(|(_, node)| node.joiner.as_ref() == Some(&self.name));
        for (name, node) in joined {
            let role = roles.iter().find(|(role, _)| *role == node.role);
            // A Node reports its own address, so only an IP address is taken from it.
            let address =
                node.address.as_ref().and_then(|address| address.parse::<std::net::IpAddr>().ok());
            let is_new = !inventory.has_host(name)
                && check_name(inventory, name).is_ok()
                && !play.targets.contains(name);
            let (Some((_, role)), Some(address), true) = (role, address, is_new) else { continue };
            for group in role.member_groups.iter().flatten() {
                play.overlay.put(group, name);
                play.overlay.set(name, "ansible_host", address.to_string());
                play.overlay.set_all(name, role.vars.0.clone());
            }
        }
    }
}
