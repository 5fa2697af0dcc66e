//! Puts a line and a key on each fault. The file's own text is never quoted, because it may hold secrets.

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::model::{DecodeCause, DecodeError, Fault, FaultType, Faults};

pub fn parse(text: &str) -> Result<Value, String> {
    let table: toml::Table = toml::from_str(text).map_err(|error| {
        format!("line {}: {}", error.span().map_or(1, |span| line_at(text, span.start)), error.message())
    })?;
    to_json(table.into()).map_err(|error| describe(error, text))
}

/// serde would turn `nan` and `inf` into null, which counts as absent.
fn to_json(value: toml::Value) -> Result<Value, DecodeError> {
    let refuse = |why: &str| Err(DecodeCause::Refused(why.into()).into());
    match value {
        toml::Value::Float(number) if !number.is_finite() => refuse("must be a finite number"),
        toml::Value::Datetime(_) => refuse("is a date; put it in quotes"),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table
            .into_iter()
            .map(|(key, value)| {
                let value = to_json(value).map_err(|error| error.under(format_args!(".{key}")))?;
                Ok((key, value))
            })
            .collect(),
        scalar => Ok(serde_json::json!(scalar)),
    }
}

pub fn describe(DecodeError { path, cause }: DecodeError, text: &str) -> String {
    let key = path.trim_start_matches('.');
    let detail = match cause {
        DecodeCause::WrongType { expected, .. } | DecodeCause::OutOfRange { expected, .. }
            if key.starts_with("bootstrap") =>
        {
            format!("expected {expected}")
        }
        cause => cause.to_string(),
    };
    locate(&Faults::one(key, FaultType::Invalid, detail), text)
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
        Some(offset_within(value.get_ref(), rest).unwrap_or(key.span().start))
    })
}

fn offset_within(value: &DeValue, path: &str) -> Option<usize> {
    match path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((index, _)) => Some(value.as_array()?.get(index.parse::<usize>().ok()?)?.span().start),
        None => offset_of(value.as_table()?, path.strip_prefix('.')?),
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}
