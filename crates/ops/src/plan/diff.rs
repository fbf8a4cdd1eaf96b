//! How a pool's record would change, field by field.

use itertools::Itertools;
use poolkeeper_model::{Lifecycle, NodePool};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::pools;

#[derive(Debug, Serialize, JsonSchema)]
pub struct PoolChange {
    pub pool: String,
    pub action: PoolAction,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PoolAction {
    Create,
    Update,
    Delete,
    Release,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct FieldChange {
    pub field: String,
    pub from: Value,
    pub to: Value,
}

pub(super) fn change_of(old: Option<&NodePool>, new: &NodePool) -> Option<PoolChange> {
    let action = match (old, new.spec.lifecycle) {
        (None, _) => PoolAction::Create,
        (_, Lifecycle::Deleting) => PoolAction::Delete,
        (_, Lifecycle::Releasing) => PoolAction::Release,
        (Some(old), _) if *old == *new => return None,
        _ => PoolAction::Update,
    };
    let mut fields = Vec::new();
    if matches!(action, PoolAction::Create | PoolAction::Update) {
        compare("", &json!(old.map(|old| &old.spec)), &json!(new.spec), &mut fields);
        let metadata = |NodePool { metadata, .. }: &NodePool| json!({"labels": metadata.labels, "annotations": metadata.annotations});
        compare("metadata", &json!(old.map(metadata)), &metadata(new), &mut fields);
        fields.retain(|change| !change.field.ends_with(pools::SIZE_FROM_FILE));
    }
    let is_change = action != PoolAction::Update || !fields.is_empty();
    is_change.then(|| PoolChange { pool: new.name().to_owned(), action, fields })
}

fn compare(path: &str, old: &Value, new: &Value, changes: &mut Vec<FieldChange>) {
    if !old.is_object() && !new.is_object() {
        if old != new {
            let field = path.to_owned();
            changes.push(FieldChange { field, from: old.clone(), to: new.clone() });
        }
        return;
    }
    for key in [new, old].into_iter().filter_map(Value::as_object).flat_map(Map::keys).unique() {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        compare(&path, &old[key], &new[key], changes);
    }
}
