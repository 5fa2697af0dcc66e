//! What a VM is told at its first boot, and how to read what it says back.

mod bake;
mod diagnosis;
mod kubeadm;
mod progress;
mod rancher;
mod redact;
pub(crate) mod registry;
mod request;
mod script;
pub(crate) mod talos;

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use url::Url;

use self::{registry::Traits, request::JoinRequest};
use crate::model::{
    Build, CloudConfig, Definition, GuestReport, Installation, JoinMethod, JoinTarget, JoinToken, Mount, Vm,
    VmName, ZoneName, fingerprint,
};

/// `{minor}` stands for a release such as `1.34`.
pub fn default_packages_url(method: JoinMethod) -> &'static str {
    method.traits().packages_url
}

/// cloud-init runs this folder's scripts in order of name, so the join comes after the user's `runcmd`,
/// and comes even if that exits early.
const JOIN_SCRIPT_PATH: &str = "/var/lib/cloud/instance/scripts/zz-nodeherd-join";

const DOCKER_URL: &str = "https://download.docker.com/linux";

/// The join script puts the address in its place.
const NODE_IP_PLACEHOLDER: &str = "@NODE_IP@";

/// The configuration's share of every VM's first boot. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Settings {
    pub method: JoinMethod,
    pub join_script: Option<String>,
    /// With it, VMs get this and nothing else. `method` is then `Script`, which asks nothing of the cluster.
    pub talos: Option<talos::WorkerConfig>,
    pub ssh_keys: Vec<String>,
    pub cloud_init: CloudConfig,
    pub zones: BTreeMap<ZoneName, ZoneSettings>,
    pub env: BTreeMap<String, String>,
    pub pre_join: Option<String>,
    pub packages_url: String,
    /// Without one, Docker's repositories.
    pub containerd_url: Option<String>,
    pub guest_url: Option<Url>,
    /// Of the guest listener's key, if it has TLS.
    pub guest_pin: Option<String>,
}

/// A zone's share of the first boot.
#[derive(Clone, Default)]
pub struct ZoneSettings {
    pub cloud_init: CloudConfig,
    /// The launch lasts until cloud-init ends and mounts follow it, so the join must run beside them.
    pub joins_detached: bool,
    pub node_card: NodeCard,
    /// The provider ID is this, followed by cloud-init's instance id.
    pub id_prefix: Option<&'static str>,
    pub has_cloud_controller: bool,
}

/// The network card whose address the node has.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize)]
pub enum NodeCard {
    #[default]
    DefaultRoute,
    /// The one with the MAC address that comes from the VM's name.
    Own,
    MacPrefix(&'static str),
}

impl Settings {
    /// Of what stays with a VM in this zone for life. Where it got its packages and sent its reports does not.
    pub fn fingerprint(&self, zone: &ZoneSettings) -> String {
        if let Some(config) = &self.talos {
            return config.fingerprint();
        }
        let cloud_init = [&self.cloud_init, &zone.cloud_init].map(CloudConfig::as_json);
        // Running VMs hold this hash; see `Revision`.
        let node_card = match zone.node_card {
            NodeCard::DefaultRoute => serde_json::json!("DefaultRoute"),
            NodeCard::Own => serde_json::json!("Own"),
            NodeCard::MacPrefix(prefix) => serde_json::json!({"MacPrefix": prefix}),
        };
        fingerprint(&serde_json::json!([
            self.ssh_keys,
            cloud_init,
            self.env,
            self.pre_join,
            node_card,
            zone.has_cloud_controller,
            self.method.to_string(),
            self.join_script
        ]))
    }
}

pub struct Bootstrap {
    installation: Installation,
    settings: Settings,
    /// From before a reload. VMs that were launched then may still print them.
    former_secrets: BTreeSet<String>,
}

impl Bootstrap {
    pub fn new(installation: Installation, settings: Settings) -> Self {
        Self { installation, settings, former_secrets: BTreeSet::new() }
    }

    pub(crate) fn reloaded(&self, settings: Settings) -> Self {
        Self {
            installation: self.installation.clone(),
            settings: Settings { guest_pin: self.settings.guest_pin.clone(), ..settings },
            former_secrets: self.secrets().map(String::from).collect(),
        }
    }

    fn secrets(&self) -> impl Iterator<Item = &str> {
        let env = self.settings.env.iter().flat_map(|(name, value)| redact::secrets_in(name, value));
        let talos = self.settings.talos.iter().flat_map(|config| config.secrets());
        env.chain(talos).chain(self.former_secrets.iter().map(String::as_str))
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
        let zone = self.settings.zones.get(&vm.zone).cloned().unwrap_or_default();
        let request = self.request(vm, build, group, &zone, target);
        if let Some(config) = &self.settings.talos {
            return Ok(config.for_vm(&request));
        }
        let mut config = self.settings.cloud_init.clone();
        for key in &self.settings.ssh_keys {
            config.append("ssh_authorized_keys", key.as_str().into());
        }
        config.merge(zone.cloud_init.clone());
        config.merge(CloudConfig::parse(group.cloud_init.as_deref().unwrap_or_default())?);

        let Traits { file: (file, content), steps, .. } = self.settings.method.traits();
        config.write_file(&format!("/etc/nodeherd/{file}"), "0600", &content(&request));
        for (file, script) in [("pre-join", &self.settings.pre_join), ("script", &self.settings.join_script)]
        {
            let Some(script) = script else { continue };
            let shebang = if script.starts_with("#!") { "" } else { "#!/bin/sh -e\n" };
            config.write_file(&format!("/etc/nodeherd/{file}"), "0700", &format!("{shebang}{script}"));
        }
        if vm.is_spare() {
            config.write_file("/etc/nodeherd/warm", "0700", include_str!("warm.sh"));
        }
        Ok(self.with_join_script(config, steps, &self.script_settings(&request, &build.mounts, &zone)))
    }

    fn with_join_script(&self, mut config: CloudConfig, steps: &str, settings: &str) -> String {
        config.write_file("/etc/nodeherd/method", "0600", steps);
        config.write_file("/etc/nodeherd/settings", "0600", settings);
        config.write_file("/etc/nodeherd/environment", "0600", &assignments(&self.settings.env));
        config.write_file(JOIN_SCRIPT_PATH, "0700", include_str!("join.sh"));
        config.to_user_data()
    }

    fn request<'a>(
        &self,
        vm: &'a Vm,
        build: &Build,
        group: &Definition,
        zone: &ZoneSettings,
        target: &'a JoinTarget,
    ) -> JoinRequest<'a> {
        let (mut registration, mut kubelet_args) = (vm.registration(), group.kubelet_args.clone());
        if let Some(prefix) = zone.id_prefix {
            registration.provider_id = format!("{prefix}@INSTANCE_ID@");
        }
        kubelet_args.insert("provider-id".into(), registration.provider_id.clone());
        if zone.node_card != NodeCard::DefaultRoute {
            kubelet_args.entry("node-ip".into()).or_insert(NODE_IP_PLACEHOLDER.into());
        }
        if zone.has_cloud_controller {
            kubelet_args.insert("cloud-provider".into(), "external".into());
        }
        let JoinToken { id, secret } = self.installation.join_token(&vm.name);
        JoinRequest {
            name: &vm.name,
            version: build.kubernetes_version,
            registration,
            kubelet_args,
            target,
            token: format!("{id}.{secret}"),
        }
    }

    fn script_settings(&self, request: &JoinRequest, mounts: &[Mount], zone: &ZoneSettings) -> String {
        let (JoinRequest { name, version, target, .. }, method) = (request, self.settings.method);
        let mounts: Vec<_> = mounts.iter().map(|mount| mount.guest_path.as_str()).collect();
        let guest_url = self.settings.guest_url.as_ref().map(|url| url.as_str().trim_end_matches('/'));
        let api_server = match (target.endpoint.rsplit_once(':'), method.traits().api_server_port) {
            (Some((host, _)), Some(port)) => format!("{host}:{port}"),
            _ => target.endpoint.clone(),
        };
        let node_mac = match zone.node_card {
            NodeCard::DefaultRoute => String::new(),
            NodeCard::Own => name.mac_address(),
            NodeCard::MacPrefix(prefix) => prefix.into(),
        };
        assignments([
            ("report_url", guest_url.map(|url| format!("{url}/progress/{name}")).unwrap_or_default()),
            ("report_pin", self.settings.guest_pin.clone().unwrap_or_default()),
            ("report_secret", self.installation.guest_secret(name)),
            ("machine_id", hex::encode(&Sha256::digest(name.as_str())[..16])),
            ("node_url", format!("https://{api_server}/api/v1/nodes/{name}")),
            ("detach", zone.joins_detached.to_string()),
            ("mounts", mounts.join("\n")),
            ("node_mac", node_mac),
            ("method", method.to_string()),
            ("version", version.to_string()),
            ("release", (method.traits().release)(request).unwrap_or_default()),
            (
                "repository",
                self.settings.packages_url.replace("{minor}", &version.without_patch().to_string()),
            ),
            (
                "containerd_url",
                self.settings.containerd_url.as_deref().unwrap_or(DOCKER_URL).trim_end_matches('/').into(),
            ),
        ])
    }

    pub fn is_guest_secret(&self, vm: &VmName, secret: &str) -> bool {
        self.installation.guest_secret(vm).as_bytes().ct_eq(secret.as_bytes()).into()
    }

    /// Reads the join script's log, or a console that it was copied to.
    pub fn read_log(&self, vm: &VmName, log: &str) -> GuestReport {
        let own = [self.installation.join_token(vm).secret, self.installation.guest_secret(vm)];
        let report =
            progress::read(log, &own.iter().map(String::as_str).chain(self.secrets()).collect::<Vec<_>>());
        if self.settings.talos.is_some() { talos::read_console(report.log) } else { report }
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
