//! What is written down must match the program. `UPDATE_DOCUMENTS=1 cargo test` rewrites the generated parts.

use std::{fs, path::Path};

use nodeherd::internals::{config::Config, model::FailureCode};
use strum::{IntoEnumIterator, VariantNames};

use crate::support::*;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap_or_default()
}

fn keep_current(path: &str, wanted: &str) {
    if std::env::var_os("UPDATE_DOCUMENTS").is_some() {
        fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(path), wanted).unwrap();
    }
    assert!(read(path) == wanted, "{path} is out of date; run UPDATE_DOCUMENTS=1 cargo test");
}

#[test]
fn the_stored_openapi_document_is_the_served_one() {
    let herd = Herd::simulated("");
    keep_current(
        "openapi/nodeherd.json",
        &format!("{:#}\n", herd.anonymous("GET", "/openapi.json").reply().ok()),
    );
    assert!(herd.page("/docs/").contains("swagger-ui-bundle.js"));
    assert!(herd.page("/docs/swagger-initializer.js").contains("../openapi.json"));
}

#[test]
fn every_code_is_in_the_docs() {
    const HEADER: &str = "| Failure | Class | Cause and cure |\n|---|---|---|\n";
    let page = read("docs/errors.md");
    let (written, _) = page.split_once(HEADER).unwrap();
    for code in nodeherd::internals::service::Error::VARIANTS {
        assert!(written.contains(&format!("`{code}`")), "{code}");
    }
    let rows: String = FailureCode::iter()
        .map(|code| format!("| `{code}` | {} | {} |\n", code.class(), code.hint()))
        .collect();
    keep_current("docs/errors.md", &format!("{written}{HEADER}{rows}"));
}

#[test]
fn the_example_configuration_is_valid() {
    assert_eq!(Config::parse(&read("examples/nodeherd.toml"), Path::new("/")).err(), None);
}

#[test]
fn the_demo_takes_every_example_request() {
    let mut herd = Herd::prepare("");
    herd.run_with(&["demo", "--listen", "127.0.0.1:0"]);
    until("the sample groups", || herd.list("/vms?group=gpu").len() == 1);
    let document = herd.anonymous("GET", "/openapi.json").reply().ok();
    let mut without_example = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            for (kind, content) in operation["requestBody"]["content"].as_object().into_iter().flatten() {
                let Some(example) = content.get("example") else {
                    without_example.push(path);
                    continue;
                };
                let body = example.as_str().map_or(example.to_string(), String::from);
                let request = herd.anonymous(&method.to_uppercase(), &path.replace("{name}", "web"));
                let reply = request.bearer_auth(TOKEN).header("Content-Type", kind).body(body).reply();
                assert!(
                    reply.status < 300 && reply.json["results"][0]["outcome"] != "ignored",
                    "{path}: {}",
                    reply.text
                );
            }
        }
    }
    // It needs the name of a VM, and those are random.
    assert_eq!(without_example, ["/api/v1/node-groups/{name}/delete-nodes"]);
    herd.stop();
}

/// Each default and example at or below `value`, with the pointer to the schema that has it.
fn suggestions(pointer: &str, value: &Value) -> Vec<(String, Value)> {
    let inner = |(key, value): (&String, &Value)| match key.as_str() {
        "default" | "example" => vec![(pointer.into(), value.clone())],
        "examples" => {
            value.as_array().unwrap().iter().map(|example| (pointer.into(), example.clone())).collect()
        }
        _ => suggestions(&format!("{pointer}/{key}"), value),
    };
    match value {
        Value::Object(fields) => fields.iter().flat_map(inner).collect(),
        Value::Array(items) => items.iter().flat_map(|item| suggestions(pointer, item)).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_default_and_example_of_a_field_is_accepted() {
    let herd = Herd::simulated("");
    let document = herd.anonymous("GET", "/openapi.json").reply().ok();
    let create = |more| herd.send("POST", "/node-groups?dryRun=true", group("web", more)).ok();
    let all = suggestions("", &document["components"]["schemas"]);
    assert!(all.len() > 10);
    for (pointer, value) in all {
        let more = match pointer.split('/').collect::<Vec<_>>()[1..] {
            ["Definition" | "DefinitionReplacement", _, field] => json!({field: value}),
            ["Repair", _, field] => json!({"repair": {field: value}}),
            ["ScaleDown", _, field] => json!({"scaleDown": {field: value}}),
            ["DrainRules", _, field] => json!({"drain": {field: value}}),
            ["PodPattern", _, field] => {
                json!({"drain": {"ignore": [{"namespace": "a", "ownerKind": "Agent", field: value}]}})
            }
            ["Disruption", _, field] => json!({"disruption": {field: value}}),
            ["Window", _, field] => {
                json!({"disruption": {"windows": [{"cron": "0 0 * * *", "for": "1h", field: value}]}})
            }
            ["Schedule", _, field] => {
                json!({"schedules": [{"name": "a", "cron": "0 0 * * *", "for": "1h", "minSize": 1, field: value}]})
            }
            ["Headroom", _, field] => {
                json!({"scaledBy": "pendingPods", "headroom": {"pods": 1, "cpu": 1, field: value}})
            }
            ["GroupLimits", _, field] => json!({"limits": {field: value}}),
            // A null there counts as absent, and no part of it is complete alone.
            ["Sizing", ..] if value.is_null() || value == json!([]) => continue,
            ["Bytes"] => {
                serde_json::from_value::<nodeherd::internals::model::Bytes>(value).unwrap();
                continue;
            }
            _ => panic!("say here where {pointer} is sent"),
        };
        create(more);
    }
    let defaults = create(json!({}));
    for (schema, field) in [("Repair", "repair"), ("ScaleDown", "scaleDown")] {
        assert_eq!(
            document["components"]["schemas"][schema]["properties"]["after"]["default"],
            defaults[field]["after"]
        );
    }
}
