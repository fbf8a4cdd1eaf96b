//! What `--inventory` adds to an import.

use std::collections::BTreeMap;

use itertools::Itertools;
use poolkeeper_ansible::kubespray::group_of_pool;
use poolkeeper_files::site::SiteFile;
use poolkeeper_files::yaml::to_text;
use poolkeeper_model::Snapshot;
use poolkeeper_planner::group_nodes_with;
use serde_json::{Map, Value, json};

use super::kubespray::{self, Paths};
use super::site::{PROVIDERS, ssh_section};
use super::{Draft, groups};
use crate::doctor::agreement::Pairing;
use crate::doctor::inventory::{SiteInventory, flaws};
use crate::{Error, Result};

pub(super) fn draft(
    source: &SiteInventory,
    paths: &Paths,
    snapshot: &Snapshot,
    kept_site: Option<&SiteFile>,
    given_ssh: &Map<String, Value>,
) -> Result<Draft> {
    let survey = source.survey()?;
    let pairing = Pairing::new(&survey, snapshot);
    if pairing.pairs.is_empty() {
        return Err(Error::invalid(format!(
            "no host in kube_control_plane or kube_node of {} is a Node of this cluster, by name or \
             address, so nothing was written; check the inventory and the context",
            source.path.display()
        )));
    }
    let settings = source.joiner.iter().flat_map(|joiner| &joiner.pools);
    let known: BTreeMap<&str, &str> = settings
        .filter_map(|(pool, entry)| Some((entry.group.as_deref()?, pool.as_str())))
        .collect();
    let mut choice = groups::choose(&pairing, snapshot, &known);
    let mut grouping = group_nodes_with(snapshot, &choice.hints);
    let notes = &mut choice.notes;
    choice.groups.retain(|pool, group| {
        let is_pool = grouping.pools.iter().any(|found| found.name() == pool);
        if !is_pool {
            notes.push(format!(
                "the group {group} is not imported as a pool, since its nodes are in pools already"
            ));
        }
        is_pool && *group != group_of_pool(pool) && !known.contains_key(group.as_str())
    });

    let mut site_sections = String::new();
    match (kept_site.map(|site| site.path.display()), &source.joiner) {
        (None, _) => {
            let mut ssh = paths.ssh(&survey, notes);
            ssh.extend(given_ssh.clone());
            site_sections = ssh_section(&ssh)?;
            let joiners = to_text(&json!({"joiners": paths.joiner(&choice.groups, notes)}))?;
            site_sections += &format!("{PROVIDERS}\n{joiners}");
        }
        (Some(site), None) => {
            let joiner = to_text(&paths.joiner(&choice.groups, notes))?;
            notes.push(format!(
                "{site} has no joiner for this inventory; add this under joiners, and where there \
                 is another, name each pool's joiner:\n{}",
                indented(&joiner, 2)
            ));
        }
        (Some(site), Some(_)) if !choice.groups.is_empty() => notes.push(format!(
            "in {site}, add this under the kubespray joiner's pools:\n{}",
            indented(&to_text(&kubespray::pools(&choice.groups))?, 8)
        )),
        (Some(_), Some(_)) => {}
    }
    grouping.notes.append(notes);
    let findings = [pairing.disagreements(), flaws(&survey)].concat();
    Ok(Draft { grouping, findings, site_sections })
}

fn indented(text: &str, by: usize) -> String {
    text.lines().map(|line| format!("{:by$}{line}", "")).join("\n")
}
