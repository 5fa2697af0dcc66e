//! Completes the handlers' OpenAPI document with what whole kinds of operation share.

use std::sync::LazyLock;

use actix_web::App;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_actix_web::AppExt;

use crate::http::problem::{self, Problem};

#[derive(OpenApi)]
#[openapi(
    info(title = "nodeherd", license(name = "Apache-2.0", identifier = "Apache-2.0")),
    components(schemas(Problem, crate::fit::Refusal))
)]
struct Base;

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let app = App::new().into_utoipa_app().openapi(Base::openapi()).configure(super::documented_routes);
    let mut document = json!(app.split_for_parts().1);
    for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in operations.as_object_mut().into_iter().flatten() {
            complete(path, method != "get", operation);
            super::examples::add(path, method, operation);
        }
    }
    // Beside this document, which is the top of the site under any path of a proxy.
    document["servers"] = json!([{"url": "."}]);
    let components = &mut document["components"];
    components["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    add_definition_variants(&mut components["schemas"]);
    add_refusal_fields(&mut components["schemas"]);
    document
});

fn complete(path: &str, is_write: bool, operation: &mut Value) {
    let is_api = path.starts_with("/api/") || path.starts_with("/hooks/") || path == "/metrics";
    let needs_cluster = operation["tags"][0] == "autoscaling";
    let is_change = is_write && !needs_cluster;
    for (status, applies, description) in [
        ("400", is_api, "The request cannot be read"),
        ("401", is_api, "The token is missing or unknown"),
        ("403", is_api, "The token's role does not allow this"),
        ("404", path.contains('{') || path == "/hooks/scale", "There is no such thing"),
        ("409", is_change, "The present state does not allow this; `code` says why"),
        ("412", is_change, "`If-Match` does not match"),
        ("413", is_write, "The body is too large"),
        ("422", is_write, "Fields are invalid; `errors` lists all of them"),
        ("429", is_api, "A limit on wrong tokens, streams or links is reached"),
        ("500", true, "A fault in nodeherd or its database"),
        ("503", path != "/healthz", "The database or the cluster is unavailable"),
    ] {
        if applies {
            let content =
                json!({problem::CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}});
            operation["responses"][status] = json!({"description": description, "content": content});
        }
    }
    let mut parameters = operation["parameters"].as_array().cloned().unwrap_or_default();
    if path.contains("{name}") && !parameters.iter().any(|parameter| parameter["in"] == "path") {
        parameters
            .insert(0, json!({"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}));
        operation["parameters"] = parameters.into();
    }
    if is_api {
        operation["security"] = json!([{"token": []}]);
    }
}

/// `PUT` takes the name from the URL, and a merge patch may leave out or null any field.
fn add_definition_variants(schemas: &mut Value) {
    let mut replacement = schemas["Definition"].clone();
    replacement["required"]
        .as_array_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|field| field != "name"));
    let fields = replacement["properties"].as_object().into_iter().flatten();
    let patch: serde_json::Map<_, _> = fields.map(|(name, _)| (name.clone(), json!({}))).collect();
    schemas["DefinitionReplacement"] = replacement;
    schemas["DefinitionPatch"] = json!({"type": "object", "description": "A JSON merge patch of a `Definition`.", "properties": patch});
}

/// They are there only if the pod does not fit.
fn add_refusal_fields(schemas: &mut Value) {
    let mut verdict = json!({"type": "object", "required": ["group", "fits"], "properties": schemas["Refusal"]["properties"], "description": schemas["GroupVerdict"]["description"]});
    verdict["properties"]["group"] = json!({"$ref": "#/components/schemas/GroupName"});
    verdict["properties"]["fits"] = json!({"type": "boolean"});
    schemas["GroupVerdict"] = verdict;
}
