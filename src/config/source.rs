//! The file that a running service was configured from, and what a new reading of it changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::{Config, Reader, report};
use crate::model::{Faults, ZoneName, fingerprint};

const NEED_A_RESTART: [&str; 10] =
    ["listen", "data_dir", "history", "tls", "cluster", "guest", "grpc", "kube", "database", "oidc"];

#[derive(Clone)]
pub(crate) struct Source {
    pub path: PathBuf,
    /// The configuration that is in force.
    document: Value,
    /// By key: a hash of its value, and of the files that it names.
    digests: BTreeMap<String, String>,
}

pub(crate) struct Reread {
    pub source: Source,
    pub config: Config,
    pub needs_restart: Vec<String>,
}

impl Source {
    pub fn load(path: &Path) -> anyhow::Result<(Self, Config)> {
        let text = fs::read_to_string(path).with_context(|| {
            format!(
                "cannot read {}{}",
                path.display(),
                if path.exists() { "" } else { "; `nodeherd init` writes one" }
            )
        })?;
        let path = std::path::absolute(path)?;
        let read = report::parse(&text).and_then(|document| Self::of(&path, document, &text));
        read.map_err(|faults| anyhow!("{} is not a valid configuration:\n{faults}", path.display()))
    }

    fn of(path: &Path, document: Value, text: &str) -> Result<(Self, Config), String> {
        let folder = path.parent().unwrap_or(path);
        let config = Config::read(&document, text, folder)?;
        Ok((Self { path: path.into(), digests: digests(&document, folder), document }, config))
    }

    /// The keys that need a restart keep their values. The error has one line for each fault.
    pub fn reread(&self) -> Result<Reread, String> {
        let text = fs::read_to_string(&self.path).map_err(|error| format!("cannot be read: {error}"))?;
        // The next start must take the file too.
        let (whole, _) = Self::of(&self.path, report::parse(&text)?, &text)?;
        let is_fixed = |key: &String| NEED_A_RESTART.contains(&key.split('.').next().unwrap_or_default());
        let needs_restart: Vec<_> = whole.differences(self).into_iter().filter(is_fixed).collect();
        let mut document = whole.document;
        for key in NEED_A_RESTART {
            document[key] = self.document[key].clone();
        }
        if let Some(keys) = document.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        let (mut source, config) = Self::of(&self.path, document, &text).map_err(|faults| {
            format!("{faults}\nthat is so until a restart takes up {}", needs_restart.join(", "))
        })?;
        source.digests.retain(|key, _| !is_fixed(key));
        source.digests.extend(self.digests.clone().into_iter().filter(|(key, _)| is_fixed(key)));
        Ok(Reread { source, config, needs_restart })
    }

    /// The file as it is now, or else as it was.
    pub fn latest(&self) -> anyhow::Result<(Self, Config)> {
        match self.reread() {
            Ok(Reread { source, config, .. }) => Ok((source, config)),
            Err(faults) => {
                tracing::error!(
                    "{} is taken as it was at the start, because of: {faults}",
                    self.path.display()
                );
                Self::of(&self.path, self.document.clone(), "").map_err(anyhow::Error::msg)
            }
        }
    }

    pub fn differences(&self, other: &Self) -> Vec<String> {
        let keys: BTreeSet<_> = self.digests.keys().chain(other.digests.keys()).collect();
        keys.into_iter().filter(|key| self.digests.get(*key) != other.digests.get(*key)).cloned().collect()
    }

    /// Whether a link to the zone that was opened from one would be opened alike from the other.
    pub fn opens_alike(&self, other: &Self, zone: &ZoneName) -> bool {
        let key = format!("zones.{zone}");
        self.digests.get(&key) == other.digests.get(&key)
            && self.document["timeouts"] == other.document["timeouts"]
    }
}

/// Hashes each key of the top level, or the keys within it if it is a table.
fn digests(document: &Value, folder: &Path) -> BTreeMap<String, String> {
    let reader = Reader { folder: folder.into(), faults: Faults::default() };
    let mut digests = BTreeMap::new();
    for (key, value) in document.as_object().into_iter().flatten() {
        let digest = |key: &str, value: &Value| fingerprint(&with_contents(key, value, &reader));
        match value.as_object() {
            Some(table) => {
                digests.extend(table.iter().map(|(inner, it)| (format!("{key}.{inner}"), digest(inner, it))))
            }
            None => _ = digests.insert(key.clone(), digest(key, value)),
        }
    }
    digests
}

/// A new token in an old file is a change too.
fn with_contents(key: &str, value: &Value, reader: &Reader) -> Value {
    match value {
        Value::Object(table) => {
            table.iter().map(|(key, it)| (key.clone(), with_contents(key, it, reader))).collect()
        }
        Value::Array(items) => items.iter().map(|it| with_contents(key, it, reader)).collect(),
        Value::String(path) if key.ends_with("_file") || key.ends_with("_files") => {
            // A pipe can be read only once.
            let file = Some(reader.path(path.into())).filter(|file| file.is_file());
            json!([path, file.and_then(|file| fs::read_to_string(file).ok())])
        }
        value => value.clone(),
    }
}
