//! Merge patches that leave alone what only a newer poolkeeper knows.

use serde_json::{Map, Value, json};

/// The merge patch that turns `old` into `new`.
pub(crate) fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value))
        .map(|(key, value)| (key.clone(), difference(old.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect())
}

/// Gives each condition the fields that only the live one of its type has.
pub(crate) fn keep_unknown_fields(conditions: &mut Value, live: &Value) {
    for condition in conditions.as_array_mut().into_iter().flatten() {
        let before =
            live.as_array().into_iter().flatten().find(|old| old["type"] == condition["type"]);
        if let (Some(Value::Object(before)), Value::Object(fields)) = (before, condition) {
            for (key, value) in before {
                fields.entry(key).or_insert_with(|| value.clone());
            }
        }
    }
}

/// A change to a record, in the fields that this version knows.
pub(crate) struct Change {
    old: Value,
    new: Value,
    /// `new`, with an empty map for each section that has gone back to its defaults.
    spelled_out: Value,
    rewrites_entries: bool,
}

impl Change {
    /// `means_the_same` says whether some JSON deserializes to the new record. That tells a section
    /// that is back at its defaults, such as `drain`, whose unknown fields must stay, from an
    /// optional value that was cleared, such as `work`, which is removed whole.
    pub fn new(old: Value, new: Value, means_the_same: impl Fn(&Value) -> bool) -> Self {
        let mut change =
            Self { old: Value::Null, spelled_out: new.clone(), new, rewrites_entries: false };
        change.survey("", &old, &means_the_same);
        Self { old, ..change }
    }

    fn survey(&mut self, place: &str, old: &Value, means_the_same: &impl Fn(&Value) -> bool) {
        for (key, part) in old.as_object().into_iter().flatten() {
            if !(part.is_object() || part[0].is_object()) {
                continue;
            }
            let below = format!("{place}/{}", key.replace('~', "~0").replace('/', "~1"));
            match self.spelled_out.pointer(&below) {
                Some(new) if new == part => continue,
                Some(_) => self.rewrites_entries |= part.is_array(),
                None if part.is_array() => continue,
                None => {
                    let mut trial = self.spelled_out.clone();
                    if let Some(Value::Object(parent)) = trial.pointer_mut(place) {
                        parent.insert(key.clone(), json!({}));
                    }
                    if !means_the_same(&trial) {
                        continue;
                    }
                    self.spelled_out = trial;
                }
            }
            self.survey(&below, part, means_the_same);
        }
    }

    /// Whether [`Self::patch`] would write over a section or a list as a whole.
    pub fn could_strip(&self) -> bool {
        self.rewrites_entries || self.spelled_out != self.new
    }

    pub fn patch(&self) -> Value {
        difference(&self.old, &self.new)
    }

    /// The patch for the record as the server has it.
    pub fn patch_keeping(&self, live: &Value) -> Value {
        difference(live, &carry(live, &self.old, &self.new, &self.spelled_out))
    }
}

/// `new`, with what `live` has beyond `old`.
fn carry(live: &Value, old: &Value, new: &Value, spelled_out: &Value) -> Value {
    match (live, old, spelled_out) {
        (Value::Object(live), Value::Object(known), Value::Object(fields)) => {
            let unknown = live.iter().filter(|(key, _)| !known.contains_key(*key));
            let mut all: Map<_, _> =
                unknown.map(|(key, value)| (key.clone(), value.clone())).collect();
            for (key, field) in fields {
                let field =
                    carry(live.get(key).unwrap_or(&Value::Null), &old[key], &new[key], field);
                if new.get(key).is_some() || field != json!({}) {
                    all.insert(key.clone(), field);
                }
            }
            all.into()
        }
        (Value::Array(live), Value::Array(old), Value::Array(entries)) => {
            let carried = |entry: &Value| {
                let unchanged = live.iter().zip(old).find(|(_, old)| *old == entry);
                unchanged.map_or(entry, |(live, _)| live).clone()
            };
            entries.iter().map(carried).collect()
        }
        _ => spelled_out.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a record in which only `work` may not be empty.
    fn change(old: Value, new: Value) -> Change {
        Change::new(old, new, |trial| trial["work"] != json!({}))
    }

    #[test]
    fn a_patch_names_only_what_changed() {
        let old = json!({"spec": {"size": 1, "labels": {"a": "1", "b": "2"}, "role": "worker"}});
        let new = json!({"spec": {"size": 2, "labels": {"a": "1"}, "role": "worker"}});
        assert_eq!(difference(&old, &new), json!({"spec": {"size": 2, "labels": {"b": null}}}));
    }

    #[test]
    fn a_section_goes_only_if_nothing_unknown_is_in_it() {
        let old = json!({"drain": {"timeout": "1m"}, "roll": {"paused": true}});
        let live = json!({"drain": {"timeout": "1m", "later": 1}, "roll": {"paused": true}});
        let change = change(old, json!({}));
        assert!(change.could_strip());
        assert_eq!(change.patch_keeping(&live), json!({"drain": {"timeout": null}, "roll": null}));
    }

    #[test]
    fn a_thing_that_has_ended_goes_whole() {
        let change = change(json!({"work": {"run": "a"}}), json!({}));
        assert!(!change.could_strip());
        assert_eq!(change.patch(), json!({"work": null}));
    }

    #[test]
    fn an_entry_of_a_list_keeps_its_own_unknown_fields() {
        let old = json!({"log": [{"n": 1}, {"n": 2}]});
        let new = json!({"log": [{"n": 2}, {"n": 3}]});
        let live = json!({"log": [{"n": 1, "x": 1}, {"n": 2, "x": 2}]});
        let change = change(old, new);
        assert!(change.could_strip());
        assert_eq!(change.patch_keeping(&live), json!({"log": [{"n": 2, "x": 2}, {"n": 3}]}));
    }
}
