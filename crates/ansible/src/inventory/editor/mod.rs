//! Edits that change only the bytes they must.

mod draft;
mod groups;
mod hosts;
mod save;
mod verify;

use std::path::Path;
use std::sync::Arc;

use self::draft::{Draft, broken_by_edit};
pub use self::save::Change;
use self::verify::{Scope, side_effect};
use super::error::{Fault, quoted};
use super::files::{Files, VarsFile};
use super::listing::RESERVED;
use super::{Dialect, Error, Inventory, Owner, Way};

/// Edits are made in memory, and each is checked by reading the result. A refused one changes
/// nothing.
#[derive(Clone, Debug)]
pub struct Editor {
    original: Arc<Files>,
    inventory: Inventory,
    notes: Vec<String>,
}

/// Whether the name has no character that Ansible could read as a pattern, a section or a comment.
fn is_plain_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

impl Editor {
    pub fn open(path: &Path, dialect: Dialect) -> Result<Self, Error> {
        let inventory = Inventory::load(path, dialect)?;
        Ok(Self { original: inventory.files.clone(), inventory, notes: Vec::new() })
    }

    /// With the edits so far.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Side effects of the edits that the operator should be told about.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn refusal(&self, cause: impl Into<String>) -> Error {
        Fault::plain(cause).in_file(&self.original.source)
    }

    fn check_group_name(&self, group: &str) -> Result<(), Error> {
        let problem = if self.inventory.has_group(group) {
            return Ok(());
        } else if !is_plain_name(group) || group == "_meta" {
            "cannot name a group; use letters, digits and underscores"
        } else if self.inventory.has_host(group) {
            "is a host, so it cannot name a group too; choose another name"
        } else {
            return Ok(());
        };
        Err(self.refusal(format!("{} {problem}", quoted(group))))
    }

    fn check_variable_name(&self, name: &str) -> Result<(), Error> {
        let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let problem = if !is_identifier {
            "cannot name a variable; use letters, digits and underscores, with no digit first"
        } else if RESERVED.contains(&name) {
            "is a variable that Ansible sets itself; choose another name"
        } else {
            return Ok(());
        };
        Err(self.refusal(format!("{} {problem}", quoted(name))))
    }

    /// Makes an edit in the first of the ways that reads back as intended. `check` says what is
    /// wrong with a result, as in "it would ...".
    fn edit(
        &mut self,
        scope: Scope,
        ways: &[Way],
        change: impl Fn(&Inventory, &mut Draft) -> Result<(), Error>,
        check: impl Fn(&Inventory) -> Option<String>,
    ) -> Result<(), Error> {
        let attempt = |way| {
            let mut draft =
                Draft { files: Files::clone(&self.inventory.files), way, notes: Vec::new() };
            change(&self.inventory, &mut draft)?;
            let edited = Inventory::of_files(draft.files);
            let edited = edited.map_err(|error| broken_by_edit(&self.original.source, &error))?;
            match side_effect(&self.inventory, &edited, scope).or_else(|| check(&edited)) {
                Some(effect) => Err(self.refusal(format!(
                    "the edit is refused, since it would {effect}; edit it by hand"
                ))),
                None => Ok((edited, draft.notes)),
            }
        };
        let (inventory, notes) = attempt(Way::Usual)
            .or_else(|error| ways.iter().find_map(|way| attempt(*way).ok()).ok_or(error))?;
        self.inventory = inventory;
        self.notes.extend(notes);
        Ok(())
    }

    /// Runs several edits, all or none.
    fn together(
        &mut self,
        edits: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut trial = self.clone();
        edits(&mut trial)?;
        *self = trial;
        Ok(())
    }
}

impl Draft {
    /// Removes the owner's files of variables, but none that another's link leads to.
    fn remove_vars_files(&mut self, owner: &Owner) {
        let (own, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.files.vars).into_iter().partition(|file| file.owner == *owner);
        self.files.vars = others;
        let identity = |vars: &VarsFile| vars.file().and_then(|file| file.identity);
        for file in own {
            let folders = file.path.ancestors().skip(1);
            let is_in_link =
                folders.take_while(|up| up.starts_with(&file.top)).any(Path::is_symlink);
            let is_linked_to = !file.path.is_symlink()
                && identity(&file).is_some()
                && self.files.vars.iter().any(|other| identity(other) == identity(&file));
            if file.path.is_dir() || file.read.is_err() {
                self.files.vars.push(file);
            } else if is_in_link || is_linked_to {
                self.notes.push(format!("{} stays, since a link shares it", file.path.display()));
                self.files.vars.push(file);
            } else {
                self.notes.push(format!("its variables in {} go too", file.path.display()));
            }
        }
    }
}
