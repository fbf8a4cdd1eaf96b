//! The `ansible` joiner's part of the site file, and its presets.

use poolkeeper_model::{Problem, Role};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::playbook::{FreeVars, Settings, check_group};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(flatten)]
    pub settings: Settings,
    /// Fills in `roles` for openshift-ansible.
    pub preset: Option<Preset>,
    #[serde(default)]
    pub roles: Roles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Preset {
    #[serde(rename = "openshift-3")]
    OpenShift3,
    #[serde(rename = "openshift-4")]
    OpenShift4,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Roles {
    pub worker: Option<RoleSettings>,
    pub infra: Option<RoleSettings>,
    pub control_plane: Option<RoleSettings>,
}

/// What is left out comes from the preset.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RoleSettings {
    /// Makes new hosts nodes.
    pub playbook: Option<String>,
    /// The groups that new hosts go in.
    pub groups: Option<Vec<String>>,
    /// Resets hosts that have been drained.
    pub leave_playbook: Option<String>,
    /// The groups that leaving hosts go in.
    pub leave_groups: Option<Vec<String>>,
    /// The groups that hosts which poolkeeper has joined are in during later runs.
    pub member_groups: Option<Vec<String>>,
    /// Variables for each new host.
    pub vars: FreeVars,
    /// Whether runs are limited to the hosts concerned and localhost. The default is true.
    pub limit: Option<bool>,
    /// Whether playbooks run with --become. The default is true.
    pub r#become: Option<bool>,
    /// Whether the playbook is given a bootstrap token. The default is true.
    pub join_token: Option<bool>,
    /// Whether a new host is first given its Node's name. The default is true.
    pub set_hostname: Option<bool>,
}

impl Preset {
    fn role(self, role: Role) -> Option<RoleSettings> {
        const NODE: &str = "playbooks/openshift-node/scaleup.yml";
        // Hosts get the cluster's variables from OSEv3.
        const GROUPS: &[&str] = &["new_nodes", "OSEv3"];
        let (playbook, groups, members, kind): (_, &[&str], &[&str], _) = match (self, role) {
            (Self::OpenShift3, Role::Worker) => (NODE, GROUPS, &["nodes"], Some("compute")),
            (Self::OpenShift3, Role::Infra) => (NODE, GROUPS, &["nodes"], Some("infra")),
            (Self::OpenShift3, Role::ControlPlane) => (
                "playbooks/openshift-master/scaleup.yml",
                &["new_masters", "new_nodes", "OSEv3"],
                &["masters", "nodes"],
                Some("master"),
            ),
            (Self::OpenShift4, Role::Worker | Role::Infra) => {
                ("playbooks/scaleup.yml", &["new_workers"], &["workers"], None)
            }
            _ => return None,
        };
        let owned = |names: &[&str]| Some(names.iter().map(|name| (*name).to_owned()).collect());
        let vars = kind.map(|kind| {
            ("openshift_node_group_name".to_owned(), format!("node-config-{kind}").into())
        });
        Some(RoleSettings {
            playbook: Some(playbook.into()),
            groups: owned(groups),
            member_groups: owned(members),
            vars: FreeVars(vars.into_iter().collect()),
            // These playbooks choose their hosts by the groups, and need plays on the masters.
            limit: Some(false),
            r#become: Some(false),
            join_token: Some(false),
            ..RoleSettings::default()
        })
    }
}

impl Config {
    /// The roles that the site file has settings for.
    fn written(&self) -> impl Iterator<Item = (Role, &RoleSettings)> {
        let Roles { worker, infra, control_plane } = &self.roles;
        let all =
            [(Role::Worker, worker), (Role::Infra, infra), (Role::ControlPlane, control_plane)];
        all.into_iter().filter_map(|(role, own)| Some((role, own.as_ref()?)))
    }

    pub(super) fn role(&self, role: Role) -> RoleSettings {
        let own = self.written().find(|(of, _)| *of == role);
        let own = own.map(|(_, own)| own.clone()).unwrap_or_default();
        let mut preset = self.preset.and_then(|preset| preset.role(role)).unwrap_or_default();
        preset.vars.0.extend(own.vars.0);
        RoleSettings {
            playbook: own.playbook.or(preset.playbook),
            groups: own.groups.or(preset.groups),
            member_groups: own.member_groups.or(preset.member_groups),
            vars: preset.vars,
            limit: own.limit.or(preset.limit),
            r#become: own.r#become.or(preset.r#become),
            join_token: own.join_token.or(preset.join_token),
            ..own
        }
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = self.settings.problems();
        if self.preset.is_none() && self.written().next().is_none() {
            let text = "name a preset, or a playbook for a role: roles: {worker: {playbook: add.yml, groups: [new_nodes]}}";
            problems.push(Problem::at(&["roles"], text));
        }
        for (role, own) in self.written() {
            let name = role.to_string();
            if self.role(role).playbook.is_none() {
                let text = "name the playbook that joins such a host";
                problems.push(Problem::at(&["roles", &name], text));
            }
            for (field, groups) in [
                ("groups", &own.groups),
                ("leaveGroups", &own.leave_groups),
                ("memberGroups", &own.member_groups),
            ] {
                let bad = groups.iter().flatten().filter_map(|group| check_group(group).err());
                problems.extend(bad.map(|text| Problem::at(&["roles", &name, field], text)));
            }
        }
        problems
    }
}
