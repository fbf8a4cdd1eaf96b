//! The OpenAPI document, made from the table of routes and the handlers' own types.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::routes::{Describe, Route};

pub(crate) fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
        settings.meta_schema = None;
    });
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for route in routes {
        paths[&route.path][route.method.as_str().to_lowercase()] = operation(route, &mut generator);
    }
    let mut schemas = generator.take_definitions(true);
    let error = json!({"status": {"type": "integer"}, "message": {"type": "string"}});
    let error = json!({"error": {"type": "object", "properties": error}});
    schemas.insert("Error".into(), json!({"type": "object", "properties": error}));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "poolkeeper", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"bearer": []}, {"openstack": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "openstack": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"},
            },
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let mut describe =
        |schema: Option<Describe>| schema.map(|describe| describe(generator).to_value());
    let content = |schema: &Value| json!({"application/json": {"schema": schema}});

    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = names.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    );
    let query = describe(route.query).unwrap_or_default();
    let in_query = query["properties"].as_object().into_iter().flatten();
    let in_query =
        in_query.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));

    let answer = content(&describe(route.answer).unwrap_or(json!({})));
    let error = content(&json!({"$ref": "#/components/schemas/Error"}));
    let mut operation = json!({
        "summary": route.summary,
        "description": format!("Needs the right to {} {}.", route.needs.verb, route.needs.resource),
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "responses": {
            "200": {"description": "The answer", "content": answer},
            "default": {"description": "What is wrong, and what to do next", "content": error},
        },
    });
    if query["properties"].get("dryRun").is_some() {
        let responses = &mut operation["responses"];
        responses["200"]["description"] = "A dry run's plan, or nothing to do".into();
        responses["202"] = json!({"description": "A run has begun", "content": answer});
        let refused = "Nothing was changed. A plan that is blocked or has changed is in the body.";
        responses["409"] = json!({"description": refused, "content": error});
    }
    if let Some(body) = describe(route.body) {
        operation["requestBody"] = json!({"content": content(&body)});
    }
    operation
}
