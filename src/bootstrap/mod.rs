//! What a VM is told at its first boot, and how to read what it says back.

mod diagnosis;
mod kubeadm;
mod progress;
mod redact;

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use url::Url;

use crate::model::*;

/// `{minor}` stands for a release such as `1.34`.
pub const DEFAULT_PACKAGES_URL: &str = "https://pkgs.k8s.io/core:/stable:/v{minor}/deb/";

/// cloud-init runs this folder's scripts in order of name, so the join comes after the user's `runcmd`,
/// and comes even if that exits early.
const JOIN_SCRIPT_PATH: &str = "/var/lib/cloud/instance/scripts/zz-nodeherd-join";

/// The join script puts the address in its place.
const NODE_IP_PLACEHOLDER: &str = "@NODE_IP@";

/// The configuration's share of every VM's first boot. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Settings {
    pub ssh_keys: Vec<String>,
    pub cloud_init: CloudConfig,
    pub zones: BTreeMap<ZoneName, ZoneSettings>,
    pub env: BTreeMap<String, String>,
    pub pre_join: Option<String>,
    pub packages_url: String,
    pub guest_url: Option<Url>,
}

/// A zone's share of the first boot.
#[derive(Clone, Default)]
pub struct ZoneSettings {
    pub cloud_init: CloudConfig,
    /// The launch lasts until cloud-init ends and mounts follow it, so the join must run beside them.
    pub joins_detached: bool,
    /// The node's address is that of the card with the VM's own MAC address, not that of the default route.
    pub has_second_card: bool,
}

impl Settings {
    /// Of what stays with a VM in this zone for life. Where it got its packages and sent its reports does not.
    pub fn fingerprint(&self, zone: &ZoneSettings) -> String {
        let cloud_init = [&self.cloud_init, &zone.cloud_init].map(CloudConfig::as_json);
        fingerprint(&serde_json::json!([
            self.ssh_keys,
            cloud_init,
            self.env,
            self.pre_join,
            zone.has_second_card
        ]))
    }
}

pub struct Bootstrap {
    installation: Installation,
    settings: Settings,
}

impl Bootstrap {
    pub fn new(installation: Installation, settings: Settings) -> Self {
        Self { installation, settings }
    }

    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// The configuration's, the zone's and the group's cloud-init, and then the join.
    pub fn user_data(
        &self,
        vm: &Vm,
        build: &Build,
        group: &Definition,
        target: &JoinTarget,
    ) -> Result<String, String> {
        let mut config = self.settings.cloud_init.clone();
        for key in &self.settings.ssh_keys {
            config.append("ssh_authorized_keys", key.as_str().into());
        }
        let zone = self.settings.zones.get(&vm.zone).cloned().unwrap_or_default();
        config.merge(zone.cloud_init.clone());
        config.merge(CloudConfig::parse(group.cloud_init.as_deref().unwrap_or_default())?);

        let token = self.installation.join_token(&vm.name);
        let mut kubelet_args = group.kubelet_args.clone();
        if zone.has_second_card {
            kubelet_args.entry("node-ip".into()).or_insert(NODE_IP_PLACEHOLDER.into());
        }
        let join = kubeadm::join_configuration(vm, build.kubernetes_version, &kubelet_args, target, &token);
        config.write_file("/etc/nodeherd/join.yaml", "0600", &join);
        config.write_file("/etc/nodeherd/settings", "0600", &self.script_settings(vm, build, &zone, target));
        config.write_file("/etc/nodeherd/environment", "0600", &assignments(&self.settings.env));
        if let Some(script) = &self.settings.pre_join {
            let shebang = if script.starts_with("#!") { "" } else { "#!/bin/sh -e\n" };
            config.write_file("/etc/nodeherd/pre-join", "0700", &format!("{shebang}{script}"));
        }
        if vm.is_spare() {
            config.write_file("/etc/nodeherd/warm", "0700", include_str!("warm.sh"));
        }
        config.write_file(JOIN_SCRIPT_PATH, "0700", include_str!("join.sh"));
        Ok(config.to_user_data())
    }

    fn script_settings(&self, vm: &Vm, build: &Build, zone: &ZoneSettings, target: &JoinTarget) -> String {
        let version = build.kubernetes_version;
        let mounts: Vec<_> = build.mounts.iter().map(|mount| mount.guest_path.as_str()).collect();
        let guest_url = self.settings.guest_url.as_ref().map(|url| url.as_str().trim_end_matches('/'));
        let repository = self.settings.packages_url.replace("{minor}", &version.without_patch().to_string());
        assignments([
            ("report_url", guest_url.map(|url| format!("{url}/progress/{}", vm.name)).unwrap_or_default()),
            ("report_secret", self.installation.guest_secret(&vm.name)),
            ("machine_id", hex::encode(&Sha256::digest(vm.name.as_str())[..16])),
            ("node_url", format!("https://{}/api/v1/nodes/{}", target.endpoint, vm.name)),
            ("detach", zone.joins_detached.to_string()),
            ("mounts", mounts.join("\n")),
            ("node_mac", if zone.has_second_card { vm.name.mac_address() } else { String::new() }),
            ("version", version.to_string()),
            ("repository", format!("{}/", repository.trim_end_matches('/'))),
        ])
    }

    pub fn is_guest_secret(&self, vm: &VmName, secret: &str) -> bool {
        self.installation.guest_secret(vm).as_bytes().ct_eq(secret.as_bytes()).into()
    }

    /// Reads the join script's log, or a console that it was copied to.
    pub fn read_log(&self, vm: &VmName, log: &str) -> GuestReport {
        let own = [self.installation.join_token(vm).secret, self.installation.guest_secret(vm)];
        // A proxy's address helps to find a fault; its password goes with those of all URLs.
        let env = self.settings.env.iter().filter(|(name, _)| !name.to_ascii_lowercase().ends_with("_proxy"));
        progress::read(
            log,
            &own.iter().chain(env.map(|(_, value)| value)).map(String::as_str).collect::<Vec<_>>(),
        )
    }
}

/// `NAME="value"` lines, quoted so that both the shell and systemd read them back unchanged.
fn assignments(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let mut text = String::new();
    for (name, value) in pairs {
        let escape = |value: String, special| value.replace(special, &format!("\\{special}"));
        let escaped = ['\\', '"', '$', '`'].into_iter().fold(value.as_ref().to_owned(), escape);
        text.push_str(&format!("{}=\"{escaped}\"\n", name.as_ref()));
    }
    text
}

#[cfg(test)]
mod tests;
