//! The JSON Schema of a kind of document.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

/// With every part in place, and no references.
pub(super) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Looks through the "or null" of an optional field, and gives its type too.
pub fn essence(schema: &Value) -> (&Value, Option<&str>) {
    let choices = schema["anyOf"].as_array().into_iter().flatten();
    let schema = choices.into_iter().find(|choice| choice["type"] != "null").unwrap_or(schema);
    let mut kinds = schema["type"].as_array().into_iter().flatten().chain([&schema["type"]]);
    (schema, kinds.find_map(|kind| kind.as_str().filter(|kind| *kind != "null")))
}

/// The schema of a whole document, with which an editor marks what poolkeeper would refuse.
pub fn for_editors<T: JsonSchema>(kind: &str) -> Value {
    let mut schema = of::<T>();
    as_it_is_read(&mut schema);
    schema["title"] = format!("poolkeeper {kind}").into();
    for (key, value) in [("apiVersion", poolkeeper_model::API_VERSION), ("kind", kind)] {
        schema["properties"][key] = json!({"const": value});
        if let Some(required) = schema["required"].as_array_mut() {
            required.push(key.into());
        }
    }
    schema
}

fn as_it_is_read(schema: &mut Value) {
    let is_text = essence(schema).1 == Some("string") && schema["enum"].is_null();
    let Some(map) = schema.as_object_mut() else { return };
    // Editors do not know formats such as uint32.
    map.remove("format");
    if map.contains_key("x-kubernetes-int-or-string") {
        map.insert("type".into(), json!(["integer", "string"]));
    } else if is_text && map.contains_key("type") {
        // As in `gpu: true`.
        map.insert("type".into(), json!(["string", "number", "boolean", "null"]));
    } else if map.contains_key("properties") {
        map.entry("additionalProperties").or_insert(false.into());
    }
    for (key, part) in map {
        match (key.as_str(), part) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(as_it_is_read),
            ("anyOf", Value::Array(choices)) => choices.iter_mut().for_each(as_it_is_read),
            ("items" | "additionalProperties", part) => as_it_is_read(part),
            _ => {}
        }
    }
}
