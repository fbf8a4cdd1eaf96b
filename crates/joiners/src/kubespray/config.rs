//! The `kubespray` joiner's part of the site file.

use std::collections::BTreeMap;

use poolkeeper_ansible::kubespray::{CONTROL_PLANE, ETCD, group_of_pool};
use poolkeeper_model::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::playbook::{FreeVars, Settings, check_group};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(flatten)]
    pub settings: Settings,
    #[serde(default)]
    pub inventory_changes: Changes,
    #[serde(default)]
    pub review: Review,
    #[serde(default)]
    pub gather_facts: Gathering,
    #[serde(default)]
    pub express: ExpressMode,
    /// By the pool's name.
    #[serde(default)]
    pub pools: BTreeMap<String, PoolSettings>,
}

/// Whether the inventory is edited in place, or on a branch for review.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Changes {
    #[default]
    Direct,
    Review,
}

/// Whether a new worker is set up from a sibling, in place of the playbook: where it can be, with
/// no other way allowed, or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExpressMode {
    Auto,
    Always,
    #[default]
    Never,
}

/// Whose facts are gathered before a join: control-plane and etcd hosts, or every host that answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Gathering {
    #[default]
    Needed,
    All,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Review {
    /// Where a change has to be before it counts: a remote's branch, or a local one.
    pub r#ref: String,
    /// A program and its arguments, which opens a pull request.
    pub command: Vec<String>,
}

impl Default for Review {
    fn default() -> Self {
        Self { r#ref: "origin/main".into(), command: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PoolSettings {
    /// A group of yours that stands for the pool. By default poolkeeper makes pool_NAME.
    pub group: Option<String>,
    /// More groups for its hosts.
    pub groups: Vec<String>,
    /// More variables for its group.
    pub vars: FreeVars,
}

impl Config {
    pub(super) fn pool(&self, name: &str) -> (String, PoolSettings) {
        let settings = self.pools.get(name).cloned().unwrap_or_default();
        (settings.group.clone().unwrap_or_else(|| group_of_pool(name)), settings)
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = self.settings.problems();
        let name = &self.review.r#ref;
        let plain = |c: char| c.is_alphanumeric() || "/._-".contains(c);
        if name.is_empty()
            || name.starts_with('-')
            || name.contains("..")
            || !name.chars().all(plain)
        {
            problems.push(Problem::at(&["review", "ref"], "name a branch, such as origin/main"));
        }
        for (pool, settings) in &self.pools {
            let own = settings.group.iter().map(|group| ("group", group));
            for (field, group) in own.chain(settings.groups.iter().map(|group| ("groups", group))) {
                let shared =
                    ["all", "ungrouped", "kube_node", "kube-node", "k8s_cluster", "k8s-cluster"];
                let problem = if [CONTROL_PLANE, "kube-master", ETCD].contains(&group.as_str()) {
                    Some(format!("a host in {group} would hold quorum; take it out"))
                } else if field == "group" && shared.contains(&group.as_str()) {
                    Some(format!(
                        "{group} has other pools' hosts too; name a group of the pool's own"
                    ))
                } else {
                    check_group(group).err().map(String::from)
                };
                problems.extend(problem.map(|text| Problem::at(&["pools", pool, field], text)));
            }
            for name in ["node_labels", "node_taints"] {
                if settings.vars.0.contains_key(name) {
                    let text =
                        format!("{name} comes from the pool's own labels and taints; set it there");
                    problems.push(Problem::at(&["pools", pool, "vars", name], text));
                }
            }
        }
        problems
    }
}
