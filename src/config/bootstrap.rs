//! The `[bootstrap]` table.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use serde::Deserialize;
use url::Url;

use super::Reader;
use crate::{
    bootstrap::{GuestOs, Linux, Settings, default_packages_url, talos::WorkerConfig},
    model::{
        CloudConfig,
        FaultType::{Forbidden, Invalid},
        Fetches, JoinMethod, Zone, ZoneName, published_images,
    },
};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub struct BootstrapTable {
    /// Public keys for the image's default user.
    ssh_keys: Vec<String>,
    /// A file of cloud-init user data. It is [merged](node-groups.md#cloud-init) with the zone's and the group's.
    cloud_init_file: Option<PathBuf>,
    /// Environment variables for the join script and containerd, such as a proxy. Progress reports bypass the proxy.
    /// Each value of six characters or more is removed from join logs. Of a proxy's URL, only the credentials are
    /// removed.
    env: BTreeMap<String, String>,
    /// A script that runs just before the join, once the node's programs are installed.
    pre_join: Option<String>,
    /// The apt repository for kubelet and kubeadm. Images with dnf use `rpm` in place of a final `deb`. With k3s or RKE2,
    /// it is the URL of the installer. Default:
    /// `https://pkgs.k8s.io/core:/stable:/v{minor}/deb/`, `https://get.k3s.io` or `https://get.rke2.io`
    packages_url: Option<String>,
    /// Docker's package repositories, or a mirror of them. containerd comes from there on images with dnf, and from
    /// Kubernetes 1.38 on. Otherwise it comes from the distribution. Default: `https://download.docker.com/linux`
    containerd_url: Option<String>,
}

impl Reader {
    pub(super) fn bootstrap(
        &mut self,
        table: BootstrapTable,
        method: JoinMethod,
        join_script: Option<String>,
        worker_config: Option<WorkerConfig>,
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
        let packages_url = table.packages_url.or_else(|| default_packages_url(method).map(String::from));
        for (key, url) in
            [("packages_url", packages_url.as_ref()), ("containerd_url", table.containerd_url.as_ref())]
        {
            let is_web =
                |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            if url.is_some_and(|url| !is_web(url) || url.contains(char::is_whitespace)) {
                self.faults.add(&format!("bootstrap.{key}"), Invalid, "must be an http or https URL");
            }
        }
        let tidy = |script: String| script.replace("\r\n", "\n").trim_start().to_owned();
        let os: Arc<dyn GuestOs> = match worker_config {
            Some(config) => Arc::new(config),
            None => Arc::new(Linux { join_script: join_script.map(tidy) }),
        };
        Settings {
            method,
            os,
            ssh_keys: table.ssh_keys.iter().map(|key| key.trim().to_owned()).collect(),
            cloud_init: self.cloud_init("bootstrap.cloud_init_file", table.cloud_init_file),
            env: table.env,
            pre_join: table.pre_join.map(tidy),
            packages_url: packages_url.unwrap_or_default(),
            containerd_url: table.containerd_url,
            ..Settings::default()
        }
    }

    /// Refuses the settings that a Talos VM would silently go without.
    pub(super) fn check_talos(&mut self, settings: &Settings, zones: &BTreeMap<ZoneName, Zone>) {
        if settings.method != JoinMethod::Talos {
            return;
        }
        let has_keys = |config: &CloudConfig| config.as_json() != CloudConfig::default().as_json();
        let mut keys = vec![
            ("bootstrap.ssh_keys".into(), !settings.ssh_keys.is_empty()),
            ("bootstrap.env".into(), !settings.env.is_empty()),
            ("bootstrap.pre_join".into(), settings.pre_join.is_some()),
            ("bootstrap.cloud_init_file".into(), has_keys(&settings.cloud_init)),
        ];
        for (name, zone) in zones {
            keys.push((format!("zones.{name}.cloud_init_file"), has_keys(&settings.zones[name].cloud_init)));
            if let Some(image) = published_images().find(|name| zone.image.as_deref() == Some(name)) {
                let rule = format!("{image} is not Talos; use an image such as `talos-1.12.6`");
                self.faults.add(&format!("zones.{name}.image"), Invalid, rule);
            }
            if zone.provider.capabilities().fetches == Fetches::Nothing {
                self.faults.add(
                    &format!("zones.{name}.provider"),
                    Forbidden,
                    "Talos needs libvirt or Proxmox",
                );
            }
        }
        for (key, _) in keys.iter().filter(|(_, is_set)| *is_set) {
            self.faults.add(
                key,
                Forbidden,
                "Talos has neither cloud-init nor a shell; change the worker config instead",
            );
        }
    }

    /// The error of `parse` ends a sentence about the file.
    pub(super) fn read_file<T>(
        &self,
        path: PathBuf,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        let path = self.path(path);
        let text = fs::read_to_string(&path).map_err(|error| format!("cannot be read: {error}"));
        text.and_then(|text| parse(&text)).map_err(|why| format!("{} {why}", path.display()))
    }

    pub(super) fn cloud_init(&mut self, key: &str, path: Option<PathBuf>) -> CloudConfig {
        let Some(path) = path else { return CloudConfig::default() };
        let config = self.read_file(path, CloudConfig::parse);
        self.faults.check(key, config).unwrap_or_default()
    }
}
