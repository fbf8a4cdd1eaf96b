//! The site's settings for running playbooks.

use std::path::PathBuf;

use poolkeeper_ansible::Vars;
use poolkeeper_model::{Interval, Invalid, Problem, invalid};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// The folder with the playbooks. With a runner, it is a path there.
    pub checkout: PathBuf,
    /// The inventory, on this machine.
    pub inventory: PathBuf,
    /// A virtual environment with Ansible. With a runner, it is a path there.
    pub venv: Option<PathBuf>,
    /// With a runner, it is a path there.
    pub vault_password_file: Option<PathBuf>,
    /// Extra variables for every playbook.
    #[serde(default)]
    pub extra_vars: FreeVars,
    /// More files or folders beside the inventory that playbooks need, where it is copied for a run.
    #[serde(default)]
    pub inventory_files: Vec<PathBuf>,
    /// When a run is stopped. The default is 2h.
    pub timeout: Option<Interval>,
}

/// Ansible variables, of any shape.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct FreeVars(pub Vars);

impl JsonSchema for FreeVars {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Variables".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

impl Settings {
    pub(crate) fn timeout(&self) -> Interval {
        self.timeout.unwrap_or(Interval::seconds(2 * 3600))
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if !(60..=24 * 3600).contains(&self.timeout().0.as_secs()) {
            problems.push(Problem::at(&["timeout"], "give a playbook from 1m to 24h, such as 2h"));
        }
        for (index, file) in self.inventory_files.iter().enumerate() {
            if !file.components().all(|part| matches!(part, std::path::Component::Normal(_))) {
                let text = "name a file in the inventory's folder or below it, such as patches";
                problems.push(Problem::at(&["inventoryFiles", &index.to_string()], text));
            }
        }
        problems
    }
}

/// Such a name is a group wherever it is written, and never a pattern.
pub(crate) fn check_group(name: &str) -> Result<(), Invalid> {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if name.is_empty() || name.starts_with('-') || !name.chars().all(plain) {
        return Err(invalid!("{name:?} is not a group's name; use letters, digits and _"));
    }
    Ok(())
}
