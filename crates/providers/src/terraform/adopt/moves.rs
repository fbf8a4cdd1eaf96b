//! The file of `moved` blocks, and the edits by which a resource leaves its old place.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use hcl_edit::Span;
use hcl_edit::structure::{Block, Body};
use poolkeeper_model::Failure;

use super::uncount::uncount;
use crate::terraform::address;
use crate::terraform::edit::{self, Edit};
use crate::terraform::plan::Resource;
use crate::terraform::root::Root;

const FILE: &str = "poolkeeper-moved.tf";
const HEADING: &str =
    "# Written by `poolkeeper node adopt`. Keep it until every state has had an apply.\n";

/// From one address to another.
pub(super) type Move = (String, String);

/// What lets a resource go without disturbing those that were counted with it.
#[derive(Default)]
pub(super) struct Departure {
    pub edits: Vec<Edit>,
    /// Of those that stay, from their number to their key.
    pub moves: BTreeSet<Move>,
    /// The blocks that were edited.
    pub blocks: Vec<String>,
}

impl Root {
    /// The file with these moves in it, and with no other that leads to the machine `name`.
    pub(super) fn moved_file(&self, name: &str, moves: &BTreeSet<Move>) -> Result<Edit, Failure> {
        let path = self.folder.join(FILE);
        let before = edit::read(&path)?;
        let mut text = before.clone().unwrap_or_else(|| HEADING.into());
        let body: Body = text.parse().map_err(|error: hcl_edit::parser::Error| {
            let line = error.location().line();
            Failure::refused(format!("{}:{line}: {}; fix it", path.display(), error.message()))
        })?;
        let end = |block: &Block, key: &str| {
            Some(text.get(block.body.get_attribute(key)?.value.span()?)?.to_owned())
        };
        let present: Vec<_> = (body.get_blocks("moved"))
            .filter_map(|block| Some((block.span()?, (end(block, "from")?, end(block, "to")?))))
            .collect();
        for (span, old) in present.iter().rev() {
            if address::is_keyed(&old.1, name) && !moves.contains(old) {
                text.replace_range(span.clone(), "");
            }
        }
        for (from, to) in moves.iter().filter(|new| present.iter().all(|(_, old)| old != *new)) {
            text += &format!("\nmoved {{\n  from = {from}\n  to   = {to}\n}}\n");
        }
        Ok(Edit { path, before, after: Some(text) })
    }

    /// `None` where the resource has no `count` in a file that may be edited.
    pub(super) fn departure(&self, resources: &[Resource], address: &str) -> Option<Departure> {
        let keys = address::keys(address);
        let key = keys.first()?;
        let index: u64 = key.text.parse().ok()?;
        let words: Vec<&str> = address[..key.span.start].split('.').collect();
        let (calls, block) = words.split_at(words.len().checked_sub(2)?);
        let paths = self.files_of_module(calls)?;
        let before: Vec<String> =
            paths.iter().map(fs::read_to_string).collect::<Result<_, _>>().ok()?;
        let texts: Vec<&str> = before.iter().map(String::as_str).collect();
        let after = uncount(&texts, &block.join("."), index)?;

        let module: String = calls.iter().map(|word| format!("{word}.")).collect();
        let blocks: Vec<String> =
            after.family.iter().map(|name| format!("{module}{name}")).collect();
        let stays = |resource: &Resource| {
            let keys = address::keys(&resource.address);
            let other = keys.first().filter(|other| !other.is_quoted && other.text != key.text)?;
            let block =
                blocks.iter().find(|block| **block == resource.address[..other.span.start])?;
            Some((format!("{block}[{}]", other.text), format!("{block}[\"{}\"]", other.text)))
        };
        let moves = resources.iter().filter_map(stays).collect();
        let edits = (paths.into_iter().zip(before).zip(after.texts))
            .map(|((path, before), after)| Edit { path, before: Some(before), after: Some(after) });
        Some(Departure { edits: edits.filter(Edit::changes_something).collect(), moves, blocks })
    }

    /// `calls` is like `module`, `a`, `module`, `b`. A module that `init` fetched is not the operator's.
    fn files_of_module(&self, calls: &[&str]) -> Option<Vec<PathBuf>> {
        let mut folder = self.folder.clone();
        if !calls.is_empty() {
            let key = calls.iter().skip(1).step_by(2).copied().collect::<Vec<_>>().join(".");
            let record = self.init_record("modules/modules.json");
            let module =
                record["Modules"].as_array()?.iter().find(|module| module["Key"] == key)?;
            folder.push(module["Dir"].as_str()?);
            (!folder.starts_with(self.data_folder())).then_some(())?;
        }
        let entries = fs::read_dir(fs::canonicalize(folder).ok()?).ok()?.flatten();
        let is_code =
            |path: &PathBuf| path.extension().is_some_and(|end| end == "tf" || end == "tofu");
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_code).collect();
        paths.sort();
        Some(paths)
    }
}
