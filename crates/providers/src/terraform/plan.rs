//! A plan or a state, as `show -json` gives it. Both hold secrets, so nothing here has `Debug`.

use poolkeeper_model::Failure;
use serde::Deserialize;
use serde_json::Value;

use super::{MACHINES, USER_DATA, address};

/// What the output must say of each machine.
const REQUIRED: [&str; 4] = ["id", "address", "cluster", "machine"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Plan {
    resource_changes: Vec<Change>,
    /// What the refresh found.
    resource_drift: Vec<Change>,
    output_changes: Value,
    /// After the refresh.
    prior_state: State,
    configuration: Rooted<Declarations>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rooted<T> {
    root_module: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declarations {
    variables: Value,
    outputs: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct State {
    values: Rooted<Module>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<Resource>,
    child_modules: Vec<Module>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Resource {
    pub address: String,
    mode: String,
    pub r#type: String,
    pub values: Value,
    /// Its create failed half-way, or a person said so. Any plan would replace it.
    pub tainted: bool,
}

#[derive(Deserialize)]
pub(super) struct Change {
    pub address: String,
    pub previous_address: Option<String>,
    mode: String,
    pub r#type: String,
    pub change: Difference,
}

#[derive(Deserialize)]
pub(super) struct Difference {
    actions: Vec<String>,
    #[serde(default)]
    pub before: Value,
    #[serde(default)]
    pub after: Value,
    #[serde(default)]
    pub after_unknown: Value,
    importing: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Create,
    Update,
    Replace,
    Delete,
    /// Only its address changes.
    Move,
    /// An import, a forget, or something of a later release. It is never expected.
    Other,
}

/// An ID is text, though an output may have made a number of it.
pub(super) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

impl State {
    /// Without data sources.
    pub fn resources(&self) -> Vec<Resource> {
        let (mut modules, mut found) = (vec![&self.values.root_module], Vec::new());
        while let Some(module) = modules.pop() {
            found.extend(module.resources.iter().filter(|resource| resource.mode == "managed"));
            modules.extend(&module.child_modules);
        }
        found.into_iter().cloned().collect()
    }
}

impl Resource {
    pub fn has_id(&self, id: &str) -> bool {
        text_of(&self.values["id"]).is_some_and(|own| own == id)
    }
}

impl Change {
    pub fn action(&self) -> Action {
        let actions: Vec<&str> = self.change.actions.iter().map(String::as_str).collect();
        match actions[..] {
            _ if self.change.importing.is_some() => Action::Other,
            ["create"] => Action::Create,
            ["update"] => Action::Update,
            ["delete"] => Action::Delete,
            ["delete", "create"] | ["create", "delete"] => Action::Replace,
            ["no-op"] => Action::Move,
            _ => Action::Other,
        }
    }

    pub fn is_keyed(&self, name: &str) -> bool {
        address::is_keyed(&self.address, name)
    }

    pub fn old_id(&self) -> Option<String> {
        text_of(&self.change.before["id"])
    }

    /// The action and the address, and never a value.
    pub fn describe(&self) -> String {
        let Self { address, previous_address, change, .. } = self;
        match (self.action(), previous_address) {
            (Action::Move, Some(old)) => format!("move {old} to {address}"),
            (Action::Replace, _) => format!("replace {address}"),
            _ if change.importing.is_some() => format!("import {address}"),
            _ => format!("{} {address}", change.actions.join(" and ")),
        }
    }
}

impl Plan {
    /// All that applying it would do to resources.
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        let does_something =
            |change: &&Change| change.action() != Action::Move || change.previous_address.is_some();
        self.resource_changes.iter().filter(|change| change.mode != "data").filter(does_something)
    }

    /// The resources that the state had, and their provider says are gone.
    pub fn vanished(&self) -> impl Iterator<Item = &Change> {
        self.resource_drift.iter().filter(|change| change.action() == Action::Delete)
    }

    pub fn resources(&self) -> Vec<Resource> {
        self.prior_state.resources()
    }

    /// The output as the state stores it. It is stale after an apply that failed.
    pub fn stored_output(&self) -> &Value {
        &self.output_changes[MACHINES]["before"]
    }

    pub fn output(&self) -> &Value {
        &self.output_changes[MACHINES]["after"]
    }

    /// Holds the root to the part of the contract that needs no machine.
    pub fn check_declarations(&self, root: &str) -> Result<(), Failure> {
        let Declarations { variables, outputs } = &self.configuration.root_module;
        let lacking = match (variables[MACHINES].is_null(), outputs[MACHINES].is_null()) {
            (false, false) if self.output().is_null() || self.output().is_object() => return Ok(()),
            (false, false) => return Err(malformed(root, "is not a map")),
            (true, true) => "variable and no output",
            (true, false) => "variable",
            (false, true) => "output",
        };
        Err(Failure::refused(format!(
            "the root module in {root} has no {lacking} {MACHINES:?}; {SEE_SCAFFOLD}"
        )))
    }

    pub fn check_user_data(&self, root: &str) -> Result<(), Failure> {
        if self.configuration.root_module.variables[USER_DATA]["sensitive"] == true {
            return Ok(());
        }
        Err(Failure::refused(format!(
            "the joiner needs user data, and the root module in {root} has no variable \
             {USER_DATA:?} with sensitive = true; {SEE_SCAFFOLD}"
        )))
    }

    /// Whether the output will tell all that it must of this machine, as far as a plan shows.
    pub fn check_row(&self, root: &str, name: &str) -> Result<(), Failure> {
        let unknown = &self.output_changes[MACHINES]["after_unknown"];
        let (row, unknown_row) = (&self.output()[name], &unknown[name]);
        if *unknown == true || *unknown_row == true {
            return Ok(());
        } else if row.is_null() {
            return Err(malformed(root, &format!("would have no entry for {name}")));
        }
        let lacks = |field: &&str| row.get(field).is_none() && unknown_row[field] != true;
        match REQUIRED.into_iter().filter(lacks).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref fields => Err(malformed(root, &format!("lacks {}", fields.join(" and ")))),
        }
    }
}

const SEE_SCAFFOLD: &str = "for an example of all that a root needs, run `poolkeeper terraform scaffold` on an empty folder";

pub(super) fn malformed(root: &str, fault: &str) -> Failure {
    Failure::refused(format!(
        "the output {MACHINES:?} of the root module in {root} {fault}; it must map each machine's \
         name to an object with its resource's id, its address, and the cluster and machine of its \
         mark"
    ))
}
