//! Files in the middle of an edit, and how each step applies to INI and to YAML.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::inventory::error::{Fault, Kind};
use crate::inventory::files::{Content, File, Files, VarsFile};
use crate::inventory::text::Splice;
use crate::inventory::{Error, Fit, Vars, Way, ini, yaml};

/// Stops an edit that makes no progress. No edit of a real file takes nearly this many steps.
const MOST_STEPS: usize = 2000;
pub const BY_HAND: &str = "edit it by hand";

#[derive(Clone, Copy)]
pub enum Step<'a> {
    AddHost { group: &'a str, host: &'a str, vars: &'a Vars },
    SetHostVars { line: usize, host: &'a str, vars: &'a Vars },
    RemoveHost { host: &'a str, group: Option<&'a str> },
    Declare { group: &'a str },
    AddChild { parent: &'a str, child: &'a str },
    RemoveGroup { group: &'a str },
    SetVar { group: &'a str, name: &'a str, value: Option<&'a Value> },
}

pub struct Draft {
    pub files: Files,
    pub way: Way,
    pub notes: Vec<String>,
}

impl Step<'_> {
    fn in_ini(self, edit: ini::Edit, is_first: bool) -> Option<Vec<Splice>> {
        match self {
            Self::RemoveHost { host, group } => edit.remove_host(host, group),
            Self::RemoveGroup { group } => edit.remove_group(group),
            Self::SetVar { group, name, value } => edit.set_var(group, name, value),
            _ if !is_first => None,
            Self::AddHost { group, host, vars } => Some(edit.add_host(group, host, vars)),
            Self::SetHostVars { line, host, vars } => edit.set_host_vars(line, host, vars),
            Self::Declare { group } => Some(edit.declare(group)),
            Self::AddChild { parent, child } => Some(edit.add_child(parent, child)),
        }
    }

    fn in_yaml(self, edit: yaml::Edit, is_first: bool) -> Option<Vec<Splice>> {
        match self {
            Self::RemoveHost { host, group } => edit.remove_host(host, group),
            Self::RemoveGroup { group } => edit.remove_group(group),
            Self::SetVar { group, name, value } => edit.set_var(group, name, value),
            Self::SetHostVars { line, host, vars } => edit.set_host_vars(line, host, vars),
            _ if !is_first => None,
            Self::AddHost { group, host, vars } => edit.add_host(group, host, vars),
            Self::Declare { group } => edit.declare(group),
            Self::AddChild { parent, child } => edit.add_child(parent, child),
        }
    }
}

/// Refuses an edit whose result cannot be parsed. The parser's remedy is left out, since it is
/// about text that the operator never wrote.
pub fn broken_by_edit(file: &Path, error: &Error) -> Error {
    let Fault { kind, cause, .. } = &error.fault;
    let why = match *kind == Kind::Anchor {
        true => "other entries take their values from a YAML anchor that it would remove or repeat",
        false => "the inventory would no longer read",
    };
    Fault::new(format!("the edit is refused, since {why} ({cause})"), BY_HAND).in_file(file)
}

impl Draft {
    /// The file that suits the group best. For a new group it is the largest.
    pub fn home_of(&self, group: &str) -> usize {
        let rank = |(_, file): &(usize, &Arc<File>)| {
            let (text, way) = (&file.text, self.way);
            let fit = match &file.content {
                Content::Ini(document) => ini::Edit { text, document, way }.fit(group),
                Content::Yaml(document) => yaml::Edit { text, document, way }.fit(group),
                Content::Vault => return None,
            };
            Some((fit, if fit == Fit::Nothing { text.body.len() } else { 0 }))
        };
        self.files.inventories.iter().enumerate().max_by_key(rank).map_or(0, |(index, _)| index)
    }

    pub fn index_of(&self, path: &Path) -> Option<usize> {
        self.files.inventories.iter().position(|file| *file.path == *path)
    }

    /// Takes the step in one inventory file, and says whether that changed it.
    pub fn apply(&mut self, index: usize, step: Step) -> Result<bool, Error> {
        for round in 0..MOST_STEPS {
            let file = &self.files.inventories[index];
            let (text, way, is_first) = (&file.text, self.way, round == 0);
            let splices = match &file.content {
                Content::Ini(document) => step.in_ini(ini::Edit { text, document, way }, is_first),
                Content::Yaml(document) => {
                    step.in_yaml(yaml::Edit { text, document, way }, is_first)
                }
                Content::Vault => None,
            };
            let Some(splices) = splices.filter(|splices| !splices.is_empty()) else {
                return Ok(round > 0);
            };
            let edited = file.with_text(text.spliced(splices));
            self.files.inventories[index] =
                edited.map_err(|error| broken_by_edit(&file.path, &error))?;
        }
        Err(Fault::new("the edit takes too many steps", BY_HAND).in_file(&self.files.source))
    }

    /// In YAML a child's entry declares it. INI needs a section, in the same file or an earlier one.
    pub fn add_child(&mut self, parent: &str, child: &str) -> Result<(), Error> {
        let index = self.home_of(parent);
        self.apply(index, Step::AddChild { parent, child })?;
        self.apply(index, Step::Declare { group: child }).map(drop)
    }

    pub fn apply_everywhere(&mut self, step: Step) -> Result<(), Error> {
        (0..self.files.inventories.len()).try_for_each(|index| self.apply(index, step).map(drop))
    }

    /// Sets or removes a variable in a file of `group_vars`.
    pub fn set_in_file(
        &mut self,
        index: usize,
        name: &str,
        value: Option<&Value>,
    ) -> Result<(), Error> {
        for _ in 0..MOST_STEPS {
            let vars = &self.files.vars[index];
            let (file, _) = vars.read.as_ref().map_err(Error::clone)?;
            let Content::Yaml(document) = &file.content else {
                let remedy = "make the group's variables a folder, with this file in it";
                let cause = "it is encrypted with Ansible Vault";
                return Err(Fault::new(cause, remedy).in_file(&file.path));
            };
            let edit = yaml::Edit { text: &file.text, document, way: self.way };
            let Some(splices) = edit.set_top_var(name, value) else { return Ok(()) };
            let read = File::of_vars(&file.path, file.identity, file.text.spliced(splices));
            let read = Ok(read.map_err(|error| broken_by_edit(&file.path, &error))?);
            self.files.vars[index] = Arc::new(VarsFile { read, ..VarsFile::clone(vars) });
        }
        Err(Fault::new("the edit takes too many steps", BY_HAND).in_file(&self.files.source))
    }
}
