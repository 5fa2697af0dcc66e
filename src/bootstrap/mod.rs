//! What a VM is told at its first boot, and how to read what it says back.

mod bake;
mod diagnosis;
mod guest_os;
mod kubeadm;
mod linux;
mod progress;
mod rancher;
mod redact;
pub(crate) mod registry;
mod request;
mod script;
pub(crate) mod talos;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use subtle::ConstantTimeEq;
use url::Url;

use self::{guest_os::FirstBoot, request::JoinRequest};
pub(crate) use self::{guest_os::GuestOs, linux::Linux};
use crate::model::{
    Build, CloudConfig, Definition, GuestReport, Installation, JoinMethod, JoinTarget, JoinToken, StepName,
    Vm, VmName, ZoneName,
};

/// `{minor}` stands for a release such as `1.34`. A method that installs nothing has no URL.
pub fn default_packages_url(method: JoinMethod) -> Option<&'static str> {
    method.traits().shell.map(|shell| shell.packages_url)
}

/// The join script puts the address in its place.
const NODE_IP_PLACEHOLDER: &str = "@NODE_IP@";

/// The configuration's share of every VM's first boot. It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Settings {
    pub method: JoinMethod,
    pub(crate) os: Arc<dyn GuestOs>,
    pub ssh_keys: Vec<String>,
    pub cloud_init: CloudConfig,
    pub zones: BTreeMap<ZoneName, ZoneSettings>,
    pub env: BTreeMap<String, String>,
    pub pre_join: Option<String>,
    pub packages_url: String,
    /// The default is Docker's repositories.
    pub containerd_url: Option<String>,
    pub guest_url: Option<Url>,
    /// The hash of the guest listener's key, if it has TLS.
    pub guest_pin: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            method: JoinMethod::default(),
            os: Arc::new(Linux::default()),
            ssh_keys: Vec::new(),
            cloud_init: CloudConfig::default(),
            zones: BTreeMap::new(),
            env: BTreeMap::new(),
            pre_join: None,
            packages_url: String::new(),
            containerd_url: None,
            guest_url: None,
            guest_pin: None,
        }
    }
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
    /// A hash of what stays with a VM in this zone for life.
    pub fn fingerprint(&self, zone: &ZoneSettings) -> String {
        self.os.fingerprint(self, zone)
    }
}

pub struct Bootstrap {
    installation: Installation,
    settings: Settings,
    /// The secrets from before a reload. VMs that were launched then may still print them.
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
        env.chain(self.settings.os.secrets()).chain(self.former_secrets.iter().map(String::as_str))
    }

    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    pub fn user_data(
        &self,
        vm: &Vm,
        build: &Build,
        group: &Definition,
        target: &JoinTarget,
    ) -> Result<String, String> {
        let zone = self.settings.zones.get(&vm.zone).cloned().unwrap_or_default();
        let request = self.request(vm, build, group, &zone, target);
        self.settings.os.user_data(self, &FirstBoot { vm, build, group, zone: &zone, request })
    }

    fn request<'a>(
        &self,
        vm: &'a Vm,
        build: &Build,
        group: &Definition,
        zone: &ZoneSettings,
        target: &'a JoinTarget,
    ) -> JoinRequest<'a> {
        let mut registration = vm.registration();
        let mut kubelet_args = group.kubelet_args.clone();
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

    pub fn is_guest_secret(&self, vm: &VmName, secret: &str) -> bool {
        self.installation.guest_secret(vm).as_bytes().ct_eq(secret.as_bytes()).into()
    }

    /// Reads the join script's log, or a console that it was copied to.
    pub fn read_log(&self, vm: &VmName, log: &str) -> GuestReport {
        let own = [self.installation.join_token(vm).secret, self.installation.guest_secret(vm)];
        let secrets: Vec<_> = own.iter().map(String::as_str).chain(self.secrets()).collect();
        self.settings.os.read_progress(log, &secrets)
    }

    /// The steps that the network shows a VM to have reached, for when its provider has no log of it.
    pub(crate) async fn probe_progress(&self, address: IpAddr) -> Vec<StepName> {
        self.settings.os.probe_progress(address).await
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
