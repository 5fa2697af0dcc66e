//! Users' cloud-init: reading it as cloud-init would, and merging it without loss.

mod mime;
mod scalars;

use mime::Part;
use scalars::{flow_yaml, read_yaml};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::model::{Capabilities, ProviderKind, ZoneName};

pub const MAX_CLOUD_INIT_BYTES: usize = 256 * 1024;
const MAX_EXPANDED_BYTES: usize = 4 * MAX_CLOUD_INIT_BYTES;

/// The keys that several layers add to, which only works for lists.
const LIST_KEYS: [&str; 5] = ["bootcmd", "runcmd", "write_files", "packages", "ssh_authorized_keys"];

/// One cloud-config mapping, and the parts that cannot be merged into it. It may hold secrets, so `Debug` shows nothing.
#[derive(Clone, Default, PartialEq)]
pub struct CloudConfig {
    keys: Map<String, Value>,
    passed_on: Vec<Part>,
}

impl CloudConfig {
    /// Reads cloud-config, with or without its header, a `#!` script, a Jinja template, or a MIME archive of them.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(text, false)
    }

    /// As [`Self::parse`], with checks that a text which is stored already is spared.
    pub(crate) fn parse_new(text: &str) -> Result<Self, String> {
        Self::read(text, true)
    }

    fn read(text: &str, is_new: bool) -> Result<Self, String> {
        if text.len() > MAX_CLOUD_INIT_BYTES {
            return Err(format!("is larger than {} KiB", MAX_CLOUD_INIT_BYTES / 1024));
        }
        let (mut config, mut expanded) = (Self::default(), 0);
        for part in mime::unpack(text)? {
            let read = match part.kind {
                mime::CLOUD_CONFIG => Self::from_yaml(&part.text, is_new)?,
                mime::SCRIPT => Self::from_script(&part.text),
                _ => Self { passed_on: vec![part], ..Self::default() },
            };
            expanded += if is_new { read.to_user_data().len() } else { 0 };
            if expanded > MAX_EXPANDED_BYTES {
                return Err(format!(
                    "is larger than {} KiB once its aliases are expanded",
                    MAX_EXPANDED_BYTES / 1024
                ));
            }
            config.merge(read);
        }
        Ok(config)
    }

    fn from_yaml(text: &str, is_new: bool) -> Result<Self, String> {
        let mut budget = serde_saphyr::Budget::default();
        if is_new {
            budget.max_total_scalar_bytes = 2 * MAX_EXPANDED_BYTES;
            budget.max_nodes = 100_000;
            budget.max_depth = 24;
        }
        let documents = read_yaml(text, &budget)?;
        if is_new {
            crate::model::yaml::check_spaces(text, &documents)?;
        }
        let mut documents = documents.into_iter().filter(|document| !document.is_null());
        match (documents.next(), documents.next()) {
            (None, _) => Ok(Self::default()),
            (Some(Value::Object(keys)), None) => Self::from_keys(keys),
            (Some(Value::String(text)), None) if text.starts_with("H4sI") => {
                Err("is packed with gzip and base64; give it plain, in Terraform with `gzip = false` and `base64_encode = false`".into())
            }
            (Some(_), None) => {
                Err("must be a YAML mapping, such as `packages: [htop]`, or a `#!` script".into())
            }
            (Some(_), Some(_)) => Err("holds several YAML documents; cloud-init reads only one".into()),
        }
    }

    pub(crate) fn check_provider(&self, zone: &ZoneName, provider: ProviderKind) -> Result<(), String> {
        let Capabilities { title, mime_user_data, .. } = provider.capabilities();
        match self.passed_on.first().filter(|_| !mime_user_data) {
            Some(part) => Err(format!(
                "has a `{}` part, and {title}, in zone `{zone}`, passes on only cloud-config and scripts",
                part.kind
            )),
            None => Ok(()),
        }
    }

    fn from_keys(mut keys: Map<String, Value>) -> Result<Self, String> {
        keys.retain(|key, value| !(value.is_null() && LIST_KEYS.contains(&key.as_str())));
        match LIST_KEYS.iter().find(|key| keys.get(**key).is_some_and(|value| !value.is_array())) {
            Some(key) => Err(format!("`{key}` must be a list")),
            None => Ok(Self { keys, ..Self::default() }),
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
        merge_maps(&mut self.keys, later.keys);
        self.passed_on.extend(later.passed_on);
    }

    pub fn append(&mut self, list: &str, item: Value) {
        merge_maps(&mut self.keys, Map::from_iter([(list.to_owned(), json!([item]))]));
    }

    /// The content travels as base64, which no later rewriting of the YAML can damage.
    pub fn write_file(&mut self, path: &str, permissions: &str, content: &str) {
        use base64::{Engine, engine::general_purpose::STANDARD};
        let content = STANDARD.encode(content);
        let file = json!({"path": path, "permissions": permissions, "encoding": "b64", "content": content});
        self.append("write_files", file);
    }

    pub fn as_json(&self) -> Value {
        let mut all = self.keys.clone();
        all.extend((!self.passed_on.is_empty()).then(|| ("#parts".into(), json!(self.passed_on))));
        all.into()
    }

    pub fn to_user_data(&self) -> String {
        let text = format!("#cloud-config\n{}\n", flow_yaml(&self.keys.clone().into()));
        if self.passed_on.is_empty() {
            return text;
        }
        mime::pack([&Part { kind: mime::CLOUD_CONFIG, text }].into_iter().chain(&self.passed_on))
    }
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
        CloudConfig::parse(text).unwrap().as_json()
    }

    #[test]
    fn merging_keeps_every_layer() {
        let mut config =
            CloudConfig::parse("runcmd: [a]\napt: {proxy: p, sources: {x: 1}}\ntimezone: UTC").unwrap();
        config.merge(
            CloudConfig::parse("runcmd: [b]\napt: {sources: {z: 2}}\ntimezone: CET\nbootcmd:").unwrap(),
        );
        assert_eq!(
            config.as_json(),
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
        for comment in ["# !!! managed by Ansible !!!", "## Template: web nodes"] {
            assert_eq!(parsed(&format!("{comment}\na: 1")), json!({"a": 1}));
        }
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
            ("#include\nhttps://example.org/hunter2", "`#include`"),
            ("Content-Type: multipart/mixed; boundary=a\n\n--b\n\nx: hunter2\n--b--\n", "boundary"),
            (
                "Content-Type: multipart/mixed; boundary=a\n\n--a\nContent-Type: text/x-include-url\n\nhunter2\n--a--\n",
                "x-include-url",
            ),
            ("a: !!binary hunter2%", "base64"),
            ("password: hunter2\npackages:\u{a0}[a]\nb: 1", "line 2 has a no-break space"),
        ] {
            let error = CloudConfig::parse(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn bytes_and_repeated_keys_mean_what_they_mean_to_cloud_init() {
        let text = "a: 1\na: 2\nbytes: &b !!binary |\n  H4sI\n  /w==\nagain: *b\ndigits: !!binary 1234\ntext: !!binary aGk=";
        assert_eq!(
            CloudConfig::parse(text).unwrap().to_user_data(),
            "#cloud-config\n{\"a\": 2,\n \"bytes\": !!binary \"H4sI/w==\",\n \"again\": !!binary \"H4sI/w==\",\n \"digits\": !!binary \"1234\",\n \"text\": \"hi\"}\n"
        );
    }

    #[test]
    fn an_archive_is_merged_and_its_template_is_passed_on() {
        let template = "## template: jinja\n#cloud-config\nfqdn: {{ v1.local_hostname }}.é";
        let archive = format!(
            "Content-Type: multipart/mixed; boundary=\"b\"\nMIME-Version: 1.0\n\n\
             --b\nContent-Type: text/cloud-config\nContent-Transfer-Encoding: base64\n\ncnVuY21kOiBbYV0=\n\
             --b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho é\n\
             --b\nContent-Type: text/plain\n\n{template}\n--b--\n"
        );
        let config = CloudConfig::parse(&archive.replace('\n', "\r\n")).unwrap();
        assert_eq!(
            (&config.keys["runcmd"][0], config.keys["runcmd"].as_array().unwrap().len()),
            (&json!("a"), 2)
        );
        assert_eq!(config.passed_on[0].text.trim_end(), template);
        assert_eq!(CloudConfig::parse(&config.to_user_data()).unwrap().as_json(), config.as_json());
        assert!(config.check_provider(&"m".into(), ProviderKind::Multipass).is_err());

        let nested: String =
            (0..5000).map(|n| format!("Content-Type: multipart/a; boundary={n}x\n\n--{n}x\n")).collect();
        assert!(CloudConfig::parse(&nested).is_err());
    }
}
