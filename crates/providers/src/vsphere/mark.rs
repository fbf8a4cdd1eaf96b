//! The mark, in a VM's extraConfig, and the ID that follows from it.

use std::collections::BTreeMap;

use poolkeeper_model::Mark;
use sha2::{Digest, Sha256};

const CLUSTER: &str = "poolkeeper.cluster";
const MACHINE: &str = "poolkeeper.machine";
/// The instance UUID of the VM that was marked. A copy of it inherits the keys, but not that UUID.
const INSTANCE: &str = "poolkeeper.instance";

pub fn options(mark: &Mark, id: &str) -> Vec<(&'static str, String)> {
    vec![(CLUSTER, mark.cluster.clone()), (MACHINE, mark.machine.clone()), (INSTANCE, id.into())]
}

pub fn read(options: &BTreeMap<&str, &str>, id: &str) -> Option<Mark> {
    options.get(INSTANCE).filter(|marked| marked.eq_ignore_ascii_case(id))?;
    let value = |key| options.get(key).map(|value| (*value).to_owned());
    Some(Mark { cluster: value(CLUSTER)?, machine: value(MACHINE)? })
}

/// The instance UUID that a machine is cloned with, so that it can be recorded before it exists.
pub fn id(mark: &Mark) -> String {
    let own = digest(&format!("{}/{}", mark.cluster, mark.machine));
    let prefix = id_prefix(&mark.cluster);
    format!("{prefix}-{}-8{}-8{}-{}", &own[..4], &own[4..7], &own[7..10], &own[10..22])
}

/// What an adopted VM gets in its notes.
pub fn note(cluster: &str) -> String {
    format!("Managed by poolkeeper for cluster {cluster}.")
}

/// Narrows a listing by two small properties, as every VM's extraConfig is too much to fetch.
pub fn may_be_marked(cluster: &str, id: &str, notes: &str) -> bool {
    id.starts_with(&id_prefix(cluster)) || notes.contains(&note(cluster))
}

fn id_prefix(cluster: &str) -> String {
    digest(cluster)[..8].to_owned()
}

fn digest(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
