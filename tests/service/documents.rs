//! What is written down must match the program. `UPDATE_DOCUMENTS=1 cargo test` rewrites the generated parts.

use std::{fs, path::Path};

use nodeherd::{config::Config, model::FailureCode};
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
    for code in nodeherd::service::Error::VARIANTS.iter().filter(|name| **name != "BadSignature") {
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
