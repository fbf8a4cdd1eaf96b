//! The mark, as two tags.

use poolkeeper_model::{Failure, Mark};

const PREFIX: &str = "poolkeeper:";
const CLUSTER: &str = "poolkeeper:cluster:";
const MACHINE: &str = "poolkeeper:machine:";

pub fn of_cluster(uid: &str) -> Result<String, Failure> {
    checked(format!("{CLUSTER}{uid}"))
}

pub fn of_machine(uid: &str) -> Result<String, Failure> {
    checked(format!("{MACHINE}{uid}"))
}

pub fn names_a_machine(tag: &str) -> bool {
    tag.starts_with(MACHINE)
}

/// Tags of several clusters or machines give a mark that matches no Machine.
pub fn mark(tags: &[String]) -> Option<Mark> {
    let values = |prefix: &str| {
        tags.iter().filter_map(|tag| tag.strip_prefix(prefix)).collect::<Vec<_>>().join(" and ")
    };
    Some(Mark { cluster: values(CLUSTER), machine: values(MACHINE) })
        .filter(|mark| !mark.cluster.is_empty())
}

/// For a tag in the site file.
pub fn check_own(tag: &str) -> Result<(), Failure> {
    if tag.to_ascii_lowercase().starts_with(PREFIX) {
        return Err(Failure::refused(format!(
            "tags that begin with {PREFIX:?} are the mark; choose another"
        )));
    }
    checked(tag.to_owned()).map(drop)
}

fn checked(tag: String) -> Result<String, Failure> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-:".contains(c);
    if (1..=255).contains(&tag.len()) && tag.chars().all(is_allowed) {
        return Ok(tag);
    }
    Err(Failure::refused(format!(
        "{tag:?} is not a valid tag: use up to 255 letters, digits, ':', '-' and '_'"
    )))
}
