//! Reads and writes cloud-config so that each scalar means to cloud-init what its author meant.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value, json};
use serde_saphyr::{Budget, Tagged};

use crate::model::yaml;

/// JSON has no bytes, so those that are not text stand as base64 under this one key.
const BINARY: &str = "!!binary";

/// `0644` is octal and `yes` is true, but a lone `y` or `n` is a letter.
pub(super) fn read_yaml(text: &str, budget: &Budget) -> Result<Vec<Value>, String> {
    fn keep_letters(value: &mut Value, as_text: &Value) {
        match value {
            Value::Bool(_) if as_text.as_str().is_some_and(|text| text.len() == 1) => {
                *value = as_text.clone()
            }
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(i, item)| keep_letters(item, &as_text[i]))
            }
            Value::Object(keys) => keys.iter_mut().for_each(|(key, item)| keep_letters(item, &as_text[key])),
            _ => {}
        }
    }
    let read = |strict_booleans: bool| -> Result<Vec<Value>, String> {
        let mut options = yaml::lenient();
        options.strict_booleans = strict_booleans;
        options.ignore_binary_tag_for_string = true;
        options.budget = Some(budget.clone());
        let documents =
            yaml::documents(text, options).map_err(|cause| format!("is not valid YAML: {cause}"))?;
        Ok(documents.into_iter().map(|Node(value)| value).collect())
    };
    let mut documents = read(false)?;
    documents.iter_mut().zip(read(true)?).for_each(|(document, as_text)| keep_letters(document, &as_text));
    Ok(documents)
}

/// A value in which `!!binary` is kept.
struct Node(Value);

struct Untagged(Value);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Tagged(Untagged(value), tag) = Tagged::deserialize(deserializer)?;
        let is_binary =
            |_: &&str| tag.as_deref().is_some_and(|tag| matches!(tag, "tag:yaml.org,2002:binary" | BINARY));
        let Some(encoded) = value.as_str().filter(is_binary) else { return Ok(Self(value)) };
        let encoded: String = encoded.split_whitespace().collect();
        let bytes =
            STANDARD.decode(&encoded).map_err(|_| de::Error::custom("a `!!binary` value must be base64"))?;
        Ok(Self(String::from_utf8(bytes).map_or_else(|_| json!({BINARY: encoded}), Value::from)))
    }
}

impl<'de> Deserialize<'de> for Untagged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, scalar: $type) -> Result<Value, E> { Ok(scalar.into()) })*
    };
}

impl<'de> de::Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Node(value)| value))
            .collect()
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut keys = Map::new();
        while let Some((key, Node(value))) = entries.next_entry()? {
            keys.insert(key, value);
        }
        Ok(keys.into())
    }
}

/// JSON, but for a tag on each string that could be read as something else without its quotes, such as `no`
/// or `0600`. Multipass writes user data anew, which drops quotes and keeps tags.
pub(super) fn flow_yaml(value: &Value) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(flow_yaml).collect::<Vec<_>>().join(", ")),
        Value::Object(keys) if keys.len() == 1 && value[BINARY].is_string() => {
            format!("!!binary {}", value[BINARY])
        }
        Value::Object(keys) => {
            let entry = |(key, value): (&String, _)| {
                format!("{}: {}", flow_yaml(&key.as_str().into()), flow_yaml(value))
            };
            format!("{{{}}}", keys.iter().map(entry).collect::<Vec<_>>().join(",\n "))
        }
        Value::String(text) => {
            let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
                && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
            let escape = |c: char| match c {
                // JSON allows these raw; YAML refuses them or reads them as line breaks.
                '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                    format!("\\u{:04x}", u32::from(c))
                }
                _ => c.into(),
            };
            format!(
                "{}{}",
                if is_word { "" } else { "!!str " },
                value.to_string().chars().map(escape).collect::<String>()
            )
        }
        plain => plain.to_string(),
    }
}
