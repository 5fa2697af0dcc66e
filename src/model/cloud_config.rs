//! Users' cloud-init: reading it as cloud-init would, and merging it without loss.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

pub const MAX_CLOUD_INIT_BYTES: usize = 256 * 1024;

/// The keys that several layers add to, which only works for lists.
const LIST_KEYS: [&str; 5] = ["bootcmd", "runcmd", "write_files", "packages", "ssh_authorized_keys"];

/// One cloud-config mapping. It may hold secrets, so `Debug` shows nothing of it.
#[derive(Clone, Default, PartialEq)]
pub struct CloudConfig(Map<String, Value>);

impl CloudConfig {
    /// Reads cloud-config, with or without its header, or a script that starts with `#!`.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_CLOUD_INIT_BYTES {
            return Err(format!("is larger than {} KiB", MAX_CLOUD_INIT_BYTES / 1024));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let start = text.trim_start();
        if start.starts_with("#!") {
            return Ok(Self::from_script(start));
        }
        let unmergeable =
            ["## template:", "##template:", "#include", "#cloud-boothook", "Content-Type:", "MIME-"];
        if let Some(header) = unmergeable.iter().find(|header| start.starts_with(**header)) {
            return Err(format!(
                "starts with `{header}`; only plain cloud-config or a `#!` script can be merged"
            ));
        }
        let mut documents = read_yaml(&text)?.into_iter().filter(|document| !document.is_null());
        match (documents.next(), documents.next()) {
            (None, _) => Ok(Self::default()),
            (Some(Value::Object(keys)), None) => Self::from_keys(keys),
            (Some(_), None) => {
                Err("must be a YAML mapping, such as `packages: [htop]`, or a `#!` script".into())
            }
            (Some(_), Some(_)) => Err("holds several YAML documents; cloud-init reads only one".into()),
        }
    }

    fn from_keys(mut keys: Map<String, Value>) -> Result<Self, String> {
        keys.retain(|key, value| !(value.is_null() && LIST_KEYS.contains(&key.as_str())));
        match LIST_KEYS.iter().find(|key| keys.get(**key).is_some_and(|value| !value.is_array())) {
            Some(key) => Err(format!("`{key}` must be a list")),
            None => Ok(Self(keys)),
        }
    }

    fn from_script(script: &str) -> Self {
        let path = format!("/var/lib/nodeherd/user-script-{}", hex::encode(&Sha256::digest(script)[..4]));
        let mut config = Self::default();
        config.write_file(&path, "0700", script);
        config.append("runcmd", json!([path]));
        config
    }

    /// Adds `later` on top: lists are appended, mappings merged, and its single values win.
    pub fn merge(&mut self, later: Self) {
        merge_maps(&mut self.0, later.0);
    }

    pub fn append(&mut self, list: &str, item: Value) {
        merge_maps(&mut self.0, Map::from_iter([(list.to_owned(), json!([item]))]));
    }

    /// The content travels as base64, which no later rewriting of the YAML can damage.
    pub fn write_file(&mut self, path: &str, permissions: &str, content: &str) {
        use base64::{Engine, engine::general_purpose::STANDARD};
        let content = STANDARD.encode(content);
        let file = json!({"path": path, "permissions": permissions, "encoding": "b64", "content": content});
        self.append("write_files", file);
    }

    pub fn as_json(&self) -> Value {
        Value::Object(self.0.clone())
    }

    pub fn to_user_data(&self) -> String {
        format!("#cloud-config\n{}\n", flow_yaml(&self.as_json()))
    }
}

/// JSON, but for a tag on each string that could be read as something else without its quotes, such as `no`
/// or `0600`. Multipass writes user data anew, which drops quotes and keeps tags.
fn flow_yaml(value: &Value) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(flow_yaml).collect::<Vec<_>>().join(", ")),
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

/// Reads scalars as cloud-init does: `0644` is octal and `yes` is true, but a lone `y` or `n` is a letter.
fn read_yaml(text: &str) -> Result<Vec<Value>, String> {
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
    let read = |strict: bool| -> Result<Vec<Value>, String> {
        // A snippet in an error could show a secret.
        let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, strict_booleans: strict };
        serde_saphyr::from_str_multiple_with_options(text, options)
            .map_err(|error| format!("is not valid YAML: {error}"))
    };
    let mut documents = read(false)?;
    documents.iter_mut().zip(read(true)?).for_each(|(document, as_text)| keep_letters(document, &as_text));
    Ok(documents)
}

fn merge_maps(earlier: &mut Map<String, Value>, later: Map<String, Value>) {
    for (key, value) in later {
        match (earlier.entry(key).or_insert(Value::Null), value) {
            (Value::Array(items), Value::Array(more)) => items.extend(more),
            (Value::Object(keys), Value::Object(more)) => merge_maps(keys, more),
            (slot, value) => *slot = value,
        }
    }
}

impl std::fmt::Debug for CloudConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("CloudConfig(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Value {
        Value::Object(CloudConfig::parse(text).unwrap().0)
    }

    #[test]
    fn merging_keeps_every_layer() {
        let mut config =
            CloudConfig::parse("runcmd: [a]\napt: {proxy: p, sources: {x: 1}}\ntimezone: UTC").unwrap();
        config.merge(
            CloudConfig::parse("runcmd: [b]\napt: {sources: {z: 2}}\ntimezone: CET\nbootcmd:").unwrap(),
        );
        assert_eq!(
            Value::Object(config.0),
            json!({"runcmd": ["a", "b"], "apt": {"proxy": "p", "sources": {"x": 1, "z": 2}}, "timezone": "CET"})
        );
    }

    #[test]
    fn scalars_mean_what_they_mean_to_cloud_init() {
        assert_eq!(
            parsed("a: 0644\nb: '0644'\nc: yes\nd: 'no'\ne: y\nf: [head, -n, N]\ng: off\nh: 2026-01-02"),
            json!({"a": 420, "b": "0644", "c": true, "d": "no", "e": "y", "f": ["head", "-n", "N"], "g": false,
                   "h": "2026-01-02"})
        );
    }

    #[test]
    fn files_from_any_editor_read_the_same() {
        let clean = parsed("#cloud-config\nruncmd:\n  - |\n    a\n    b\n");
        assert_eq!(
            parsed("\u{feff}#cloud-config\r\n---\r\nruncmd: # why\r\n  - |\r\n    a\r\n    b\r\n---\r\n"),
            clean
        );
        assert_eq!(parsed("#cloud-config\n# nothing yet\n"), json!({}));
    }

    #[test]
    fn a_script_is_written_and_run() {
        let config = parsed("#!/bin/sh\necho hi\n");
        assert_eq!(config["runcmd"][0][0], config["write_files"][0]["path"]);
    }

    #[test]
    fn refusals_name_the_cause_and_quote_no_value() {
        for (text, cause) in [
            ("password: hunter2\nusers: [", "not valid YAML"),
            ("just words", "mapping"),
            ("runcmd: reboot", "`runcmd` must be a list"),
            ("a: 1\n---\nb: 2", "several"),
            ("## template: jinja\n#cloud-config", "template"),
        ] {
            let error = CloudConfig::parse(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
