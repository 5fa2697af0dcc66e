//! YAML and JSON as people save them, with errors that speak of the file and quote no value of it.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, NonFiniteFloatPolicy, Options, UserMessageFormatter};

use crate::model::clip;

/// As Kubernetes and cloud-init read: `0755` is octal, and the last of a repeated key wins.
pub(crate) fn lenient() -> Options {
    serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    }
}

pub(crate) fn documents<T: DeserializeOwned>(text: &str, mut options: Options) -> Result<Vec<T>, String> {
    // A snippet could show a secret.
    options.with_snippet = false;
    let read = |text: &str| serde_saphyr::from_str_multiple_with_options(text, options.clone());
    let text = text.trim_start_matches('\u{feff}');
    read(text).map_err(|error| match odd_space(text) {
        Some(cause) if read(&text.replace(|c| name_of(c).is_some(), " ")).is_ok() => cause,
        _ => in_words(&error),
    })
}

fn in_words(error: &Error) -> String {
    let words = clip(&error.render_with_formatter(&UserMessageFormatter), 500);
    match error.original_error() {
        Error::DuplicateMappingKey { .. } => format!("{words} (is a `---` missing?)"),
        _ => words,
    }
}

/// Indented with one, a line still parses, but as a key of another name at another depth.
pub(crate) fn check_spaces(text: &str, documents: &[Value]) -> Result<(), String> {
    fn has_odd_key(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(has_odd_key),
            Value::Object(fields) => fields
                .iter()
                .any(|(key, value)| odd_space_in(&format!("{key}:")).is_some() || has_odd_key(value)),
            _ => false,
        }
    }
    odd_space(text).filter(|_| documents.iter().any(has_odd_key)).map_or(Ok(()), Err)
}

fn name_of(space: char) -> Option<&'static str> {
    match space {
        '\u{a0}' | '\u{202f}' => Some("no-break space"),
        '\u{200b}' | '\u{2060}' => Some("zero-width space"),
        '\u{2000}'..='\u{200a}' | '\u{3000}' => Some("typographic space"),
        _ => None,
    }
}

/// One that stands in the indentation, or beside the colon of a key. Elsewhere it is part of a value.
fn odd_space_in(line: &str) -> Option<char> {
    let is_odd = |c: &char| name_of(*c).is_some();
    let indentation = line.chars().take_while(|c| matches!(c, ' ' | '-') || is_odd(c));
    let (key, rest) =
        line.split_once(':').filter(|_| !line.trim_start().starts_with('#')).unwrap_or_default();
    indentation.chain(key.chars().next_back()).chain(rest.chars().next()).find(is_odd)
}

fn odd_space(text: &str) -> Option<String> {
    let (index, space) =
        text.lines().enumerate().find_map(|(index, line)| Some((index, odd_space_in(line)?)))?;
    let line = index + 1;
    let name = name_of(space)?;
    let code = u32::from(space);
    Some(format!("line {line} has a {name} (U+{code:04X}) where YAML needs a plain space"))
}
