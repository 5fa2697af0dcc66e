//! Puts a line and a key on each fault. The file's own text is never quoted, because it may hold secrets.

use serde::de::DeserializeOwned;
use toml::de::DeTable;

use crate::model::{Fault, Faults, in_plain_words};

pub fn deserialize<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let place = |error: &toml::de::Error| {
        format!("line {}", error.span().map_or(1, |span| line_at(text, span.start)))
    };
    let document =
        toml::Deserializer::parse(text).map_err(|error| format!("{}: {}", place(&error), error.message()))?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let (key, message) = (error.path().to_string(), error.inner().message());
        let message = match message.rsplit_once(", expected ") {
            Some((_, expected)) if key.starts_with("bootstrap") && message.starts_with("invalid") => {
                format!("expected {expected}")
            }
            _ => message.replace("unknown field", "unknown key").replace("missing field", "missing key"),
        };
        format!("{}: {key}: {}", place(error.inner()), in_plain_words(&message))
    })
}

pub fn locate(faults: &Faults, text: &str) -> String {
    let document = DeTable::parse(text).ok();
    let line = |fault: &Fault| {
        let offset = document.as_ref().and_then(|document| offset_of(document.get_ref(), &fault.field));
        let place = offset.map(|offset| format!("line {}: ", line_at(text, offset))).unwrap_or_default();
        format!("{place}{}: {}", fault.field, fault.detail)
    };
    faults.0.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Where the dotted `path` is, or the nearest table that should hold it.
fn offset_of(table: &DeTable, path: &str) -> Option<usize> {
    table.iter().find_map(|(key, value)| {
        let rest = path
            .strip_prefix(key.get_ref().as_ref())
            .filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
        let deeper = value.get_ref().as_table().and_then(|table| offset_of(table, rest.strip_prefix('.')?));
        Some(deeper.unwrap_or(key.span().start))
    })
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}
