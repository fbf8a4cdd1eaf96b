//! Holds a YAML tree to a JSON schema. The schema says what each scalar is meant to be, so
//! `gpu: true` is a fine label and `version: 1.30` keeps its zero.

use itertools::Itertools;
use poolkeeper_model::names;
use serde_json::{Map, Value};

use super::schema::essence;
use super::tree::{Entry, Fault, Item, Place, Shape};

/// The tree as JSON, or everything that is wrong with it.
pub fn conform(document: &Item, schema: &Value) -> Result<Value, Vec<Fault>> {
    let mut faults = Faults(Vec::new());
    let value = faults.value(document, schema, "the document", document.place);
    if faults.0.is_empty() { Ok(value) } else { Err(faults.0) }
}

struct Faults(Vec<Fault>);

/// Forgives letter case and word breaks: `blue-green` is `BlueGreen`.
fn folded(word: &str) -> String {
    word.to_lowercase().replace(['-', '_', ' '], "")
}

/// Types scalars as Ansible does, but for what looks like a version: `1.30` keeps its zero.
fn free_form(item: &Item) -> Value {
    match &item.shape {
        Shape::Null => Value::Null,
        Shape::List(items) => items.iter().map(free_form).collect(),
        Shape::Map(entries) => {
            entries.iter().map(|entry| (entry.key.clone(), free_form(&entry.value))).collect()
        }
        Shape::Scalar(text) if item.quoted => text.as_str().into(),
        Shape::Scalar(text) => match (text.to_lowercase().as_str(), text.parse::<i64>()) {
            ("true" | "yes" | "on", _) => true.into(),
            ("false" | "no" | "off", _) => false.into(),
            (_, Ok(number)) if number.to_string() == *text => number.into(),
            _ => text.as_str().into(),
        },
    }
}

impl Faults {
    fn add(&mut self, place: Place, message: String) -> Value {
        self.0.push((place, message));
        Value::Null
    }

    /// `name` is the field's, and `key` its place.
    fn value(&mut self, item: &Item, schema: &Value, name: &str, key: Place) -> Value {
        let (schema, kind) = essence(schema);
        match (&item.shape, kind) {
            (Shape::Scalar(text), None) => {
                text.parse::<u32>().map_or_else(|_| text.as_str().into(), Value::from)
            }
            (_, None) if schema["x-kubernetes-int-or-string"] == true => {
                self.add(key, format!("{name} must be a single value, such as 1 or 25%"))
            }
            // Anything goes, and nothing reads it.
            (_, None) => Value::Null,
            (Shape::Map(_), Some("object"))
                if schema["x-kubernetes-preserve-unknown-fields"] == true =>
            {
                free_form(item)
            }
            (Shape::Map(_) | Shape::Null, Some("object")) => {
                self.object(item.entries(), schema, name, key)
            }
            (Shape::List(_) | Shape::Null, Some("array")) => {
                let each = format!("each item of {name}");
                let items = item.items().iter();
                items.map(|item| self.value(item, &schema["items"], &each, item.place)).collect()
            }
            (Shape::Null, Some("string")) => self.word("", item.place, schema, name),
            (Shape::Scalar(text), Some("string")) => self.word(text, item.place, schema, name),
            (Shape::Scalar(text), Some("integer" | "number")) => {
                self.number(text, item.place, schema, name)
            }
            (Shape::Scalar(text), Some("boolean")) => match folded(text).as_str() {
                "true" | "yes" | "on" => true.into(),
                "false" | "no" | "off" => false.into(),
                _ => self.add(item.place, format!("{name} is {text:?}; write true or false")),
            },
            (shape, Some(kind)) => {
                let wanted = match kind {
                    "object" if item.text().is_some_and(|text| text.contains(':')) => {
                        "a map, with a space after each colon"
                    }
                    "object" => "a map, with lines like \"key: value\"",
                    "array" => "a list, such as [first, second]",
                    _ if name.ends_with("taints") => {
                        "one piece of text, such as \"gpu=true:NoSchedule\""
                    }
                    _ => "a single value",
                };
                let (place, found) = match shape {
                    Shape::Scalar(text) => (item.place, format!("{text:?}")),
                    Shape::List(_) => (key, "a list".into()),
                    Shape::Map(_) => (key, "a map".into()),
                    Shape::Null => (key, "empty".into()),
                };
                self.add(place, format!("{name} is {found}; it must be {wanted}"))
            }
        }
    }

    fn object(&mut self, entries: &[Entry], schema: &Value, name: &str, key: Place) -> Value {
        let no_fields = Map::new();
        let fields = schema["properties"].as_object().unwrap_or(&no_fields);
        let others = Some(&schema["additionalProperties"]).filter(|others| others.is_object());
        let (mut object, faults_before) = (Map::new(), self.0.len());
        for Entry { key, place, value } in entries {
            match (fields.get(key), others) {
                // A field with nothing after it is a field left out, but for a section with defaults.
                (Some(field), _)
                    if matches!(value.shape, Shape::Null)
                        && !matches!(essence(field).1, Some("object" | "array")) => {}
                (Some(field), _) | (None, Some(field)) => {
                    object.insert(key.clone(), self.value(value, field, key, *place));
                }
                (None, None) => {
                    let advice = advise(key, fields);
                    self.add(*place, format!("{name} has no field {key:?}; {advice}"));
                }
            }
        }
        // A field that is missing because it was mistyped has been reported already.
        let required =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if self.0.len() == faults_before {
            for field in required.filter(|field| !object.contains_key(*field)) {
                self.add(key, format!("{name} lacks the field {field:?}; add it"));
            }
        }
        Value::Object(object)
    }

    fn word(&mut self, text: &str, place: Place, schema: &Value, name: &str) -> Value {
        let Some(words) = schema["enum"].as_array() else { return text.into() };
        let words = || words.iter().filter_map(Value::as_str);
        if let Some(word) = words().find(|word| folded(word) == folded(text)) {
            return word.into();
        }
        self.add(place, format!("{name} cannot be {text:?}; {}", names::suggest(text, words())))
    }

    fn number(&mut self, text: &str, place: Place, schema: &Value, name: &str) -> Value {
        let least = schema["minimum"].as_i64().unwrap_or(i64::MIN);
        let most = schema["maximum"].as_i64().unwrap_or(u32::MAX.into());
        // To kubectl, 010 is eight.
        let octal =
            text.len() > 1 && text.starts_with('0') && text.bytes().all(|b| b.is_ascii_digit());
        let advice = match text.parse::<i64>() {
            Ok(_) if octal => "leave out the leading zero".to_owned(),
            Ok(number) if number < least => format!("write {least} or more"),
            Ok(number) if number > most => format!("write {most} or less"),
            Ok(number) => return number.into(),
            Err(_) if essence(schema).1 == Some("number") => {
                match text.parse().ok().and_then(serde_json::Number::from_f64) {
                    Some(number) => return number.into(),
                    None => "write a number, such as 3.5".to_owned(),
                }
            }
            Err(_) => "write a whole number, such as 3".to_owned(),
        };
        self.add(place, format!("{name} cannot be {text:?}; {advice}"))
    }
}

/// A near name, a field of that name one level down, or else the choices.
fn advise(key: &str, fields: &Map<String, Value>) -> String {
    let known = || fields.keys().map(String::as_str);
    let alias = match key {
        "replicas" | "count" | "nodeCount" | "node_count" => "size",
        "nodeLabels" | "node_labels" => "labels",
        "nodeTaints" | "node_taints" => "taints",
        other => other,
    };
    let has_it = |parent: &&str| essence(&fields[*parent]).0["properties"].get(key).is_some();
    match known().filter(has_it).join(" or ") {
        homes if homes.is_empty() => names::suggest(alias, known()),
        homes => format!("it belongs under {homes}"),
    }
}
