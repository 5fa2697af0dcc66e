//! The `[bootstrap]` table.

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde::Deserialize;
use url::Url;

use super::Reader;
use crate::{
    bootstrap::{Settings, default_packages_url},
    model::{CloudConfig, FaultType::Invalid, JoinMethod},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BootstrapTable {
    ssh_keys: Vec<String>,
    cloud_init_file: Option<PathBuf>,
    env: BTreeMap<String, String>,
    pre_join: Option<String>,
    packages_url: Option<String>,
}

impl Reader<'_> {
    pub(super) fn bootstrap(
        &mut self,
        table: BootstrapTable,
        method: JoinMethod,
        join_script: Option<String>,
    ) -> Settings {
        for (index, key) in table.ssh_keys.iter().enumerate() {
            if key.trim().lines().count() != 1 || !key.contains(" AAAA") {
                let rule = "must be a public key itself, such as \"ssh-ed25519 AAAA...\"";
                self.faults.add(&format!("bootstrap.ssh_keys[{index}]"), Invalid, rule);
            }
        }
        for (name, value) in &table.env {
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if !is_name || value.contains(char::is_control) {
                let rule = "the name must be letters, digits and `_`, and the value one line";
                self.faults.add(&format!("bootstrap.env.{name}"), Invalid, rule);
            }
        }
        let packages_url = table.packages_url.unwrap_or(default_packages_url(method).into());
        let is_web = Url::parse(&packages_url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !is_web || packages_url.contains(char::is_whitespace) {
            self.faults.add("bootstrap.packages_url", Invalid, "must be an http or https URL");
        }
        let tidy = |script: String| script.replace("\r\n", "\n").trim_start().to_owned();
        Settings {
            method,
            join_script: join_script.map(tidy),
            ssh_keys: table.ssh_keys.iter().map(|key| key.trim().to_owned()).collect(),
            cloud_init: self.cloud_init("bootstrap.cloud_init_file", table.cloud_init_file),
            env: table.env,
            pre_join: table.pre_join.map(tidy),
            packages_url,
            ..Settings::default()
        }
    }

    pub(super) fn cloud_init(&mut self, key: &str, path: Option<PathBuf>) -> CloudConfig {
        let Some(path) = path.map(|path| self.path(path)) else { return CloudConfig::default() };
        let text = fs::read_to_string(&path).map_err(|error| format!("cannot be read: {error}"));
        let config = text
            .and_then(|text| CloudConfig::parse(&text))
            .map_err(|why| format!("{} {why}", path.display()));
        self.faults.check(key, config).unwrap_or_default()
    }
}
