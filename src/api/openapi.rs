//! The OpenAPI document, made from the table that also makes the router.

use http::Method;
use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{response::JSON, route::Route, types::Problem};

/// OpenAPI has no "any method", so a route that accepts any is listed under each of these.
const USUAL_METHODS: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for route in routes.iter().filter(|route| route.summary.is_some()) {
        let path = route.path.replace("{*", "{");
        for method in route.method.as_ref().map_or(&USUAL_METHODS[..], std::slice::from_ref) {
            let method = method.as_str().to_lowercase();
            let mut operation = operation(route, &path, &mut schemas);
            if route.method.is_none() {
                operation["operationId"] = format!("{}.{method}", route.action).into();
            }
            paths[&path][method] = operation;
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "clustercontroller operator API",
            "version": "1",
            "description": "Served by the root. A follower answers 307, with the leader's URL in Location.",
        },
        "servers": [{ "url": "https://127.0.0.1:8289" }],
        "security": [{ "certificate": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "certificate": { "type": "mutualTLS" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}

fn operation(route: &Route, path: &str, schemas: &mut SchemaGenerator) -> Value {
    let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = in_path
        .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
        .collect();
    if let Some(query) = route.query.map(|query| query(schemas).to_value()) {
        for (name, schema) in query["properties"].as_object().unwrap_or(&Map::new()) {
            let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            parameters.push(json!({ "name": name, "in": "query", "required": required, "schema": schema }));
        }
    }

    let mut success = json!({ "description": route.status.canonical_reason() });
    if let Some((media_type, schema)) = route.response {
        success["content"][media_type] =
            schema.map_or_else(|| json!({}), |schema| json!({ "schema": schema(schemas) }));
    }
    let refusal = match super::gateway::kubernetes_path(path) {
        Some(_) => json!({ "description": "The cluster's own reply, or a refusal as a Kubernetes Status" }),
        None => {
            json!({ "description": "A refusal", "content": { JSON: { "schema": schemas.subschema_for::<Problem>() } } })
        }
    };
    let mut operation = json!({
        "operationId": route.action,
        "summary": route.summary,
        "x-least-role": route.role,
        "parameters": parameters,
        "responses": { route.status.as_str(): success, "default": refusal },
    });
    if route.is_public {
        (operation["security"], operation["x-least-role"]) = (json!([]), Value::Null);
    }
    if let Some(body) = route.body {
        operation["requestBody"] = json!({ "required": true, "content": { JSON: { "schema": body(schemas) } } });
    }
    operation
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::table::routes;

    #[test]
    fn the_document_in_the_manual_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/openapi.json");
        let current = serde_json::to_string_pretty(&document(&routes())).unwrap() + "\n";
        if std::env::var_os("UPDATE_OPENAPI").is_some() {
            std::fs::write(path, &current).unwrap();
        }
        let kept = std::fs::read_to_string(path).unwrap_or_default();
        assert!(kept == current, "docs/openapi.json is stale; run UPDATE_OPENAPI=1 cargo test --lib openapi");
    }

    #[test]
    fn every_reference_leads_to_a_schema() {
        let document = document(&routes());
        for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
            let pointer = reference.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }
}
