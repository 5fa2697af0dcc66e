//! The providers, and what each can do. `provider/registry.rs` says which code serves each.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{Capabilities, Fetches, MachineType, Sizes, Spread};

/// At 200 servers, listings this often take a fifth of the project's 3,600 requests an hour.
pub const HETZNER_POLL_INTERVAL: Duration = Duration::from_secs(20);
/// Hetzner's cloud controller dictates this start of a provider ID.
pub(crate) const HETZNER_ID_SCHEME: &str = "hcloud://";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ProviderKind {
    Libvirt,
    Multipass,
    Proxmox,
    Hetzner,
    Sim,
}

impl ProviderKind {
    pub(crate) const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub(crate) fn capabilities(self) -> Capabilities {
        match self {
            Self::Libvirt => LIBVIRT,
            Self::Multipass => MULTIPASS,
            Self::Proxmox => PROXMOX,
            Self::Hetzner => HETZNER,
            Self::Sim => SIM,
        }
    }

    /// The provider's own part of a machine type, or null. Running VMs hold a hash of this, so its form must stay.
    pub(crate) fn machine_settings(self, machine: &MachineType) -> Value {
        match self {
            Self::Libvirt => json!(Some(machine.pci_pools()).filter(|pools| !pools.is_empty())),
            Self::Proxmox => json!(machine.proxmox.as_ref().map(|it| json!({"cpu": it.cpu, "pci": it.pci}))),
            Self::Hetzner => json!(machine.hetzner.as_ref().map(|it| json!({"server_type": it.server_type}))),
            Self::Multipass | Self::Sim => Value::Null,
        }
    }

    /// A machine's provider ID is known only after its launch.
    pub fn dictates_ids(self) -> bool {
        self.capabilities().dictated_id_scheme.is_some()
    }

    /// The key that the machine type lacks, if this provider cannot make it without.
    pub(crate) fn missing_size_key(self, machine: &MachineType) -> Option<&'static str> {
        match self.capabilities().sizes {
            Sizes::Listed(key) if self.machine_settings(machine).is_null() => Some(key),
            _ => None,
        }
    }
}

const LIBVIRT: Capabilities = Capabilities {
    title: "libvirt",
    warm_pool: Ok(()),
    mounts: false,
    devices: true,
    data_disks: true,
    names_hosts: true,
    fetches: Fetches::Any,
    sizes: Sizes::Any,
    oversubscribes_cpus: true,
    spread: Spread::OneHost,
    static_addresses: true,
    default_image: false,
    mime_user_data: true,
    separate_pool_launches: true,
    dictated_id_scheme: None,
    default_max_launches: 4,
    default_poll_interval: Duration::from_secs(2),
};

const MULTIPASS: Capabilities = Capabilities {
    title: "Multipass",
    warm_pool: Ok(()),
    mounts: true,
    devices: false,
    data_disks: false,
    names_hosts: true,
    fetches: Fetches::Nothing,
    sizes: Sizes::Any,
    oversubscribes_cpus: false,
    spread: Spread::OneHost,
    static_addresses: false,
    default_image: true,
    mime_user_data: false,
    // Two instances that boot together get one address.
    separate_pool_launches: false,
    dictated_id_scheme: None,
    default_max_launches: 1,
    default_poll_interval: Duration::from_secs(3),
};

const PROXMOX: Capabilities = Capabilities {
    title: "Proxmox",
    warm_pool: Ok(()),
    mounts: false,
    devices: true,
    data_disks: true,
    names_hosts: true,
    fetches: Fetches::Any,
    sizes: Sizes::Any,
    oversubscribes_cpus: false,
    spread: Spread::HostForEachVm,
    static_addresses: true,
    default_image: false,
    mime_user_data: true,
    separate_pool_launches: true,
    dictated_id_scheme: None,
    default_max_launches: 3,
    default_poll_interval: Duration::from_secs(3),
};

const HETZNER: Capabilities = Capabilities {
    title: "Hetzner",
    warm_pool: Err("bills stopped servers in full"),
    mounts: false,
    devices: false,
    data_disks: false,
    names_hosts: false,
    fetches: Fetches::Nothing,
    sizes: Sizes::Listed("hetzner.server_type"),
    oversubscribes_cpus: false,
    // The size of a placement group.
    spread: Spread::UpTo(10),
    static_addresses: false,
    default_image: false,
    mime_user_data: true,
    separate_pool_launches: true,
    dictated_id_scheme: Some(HETZNER_ID_SCHEME),
    default_max_launches: 10,
    default_poll_interval: HETZNER_POLL_INTERVAL,
};

const SIM: Capabilities = Capabilities {
    title: "the simulator",
    warm_pool: Ok(()),
    mounts: false,
    devices: false,
    data_disks: true,
    names_hosts: true,
    fetches: Fetches::Configured,
    sizes: Sizes::Any,
    oversubscribes_cpus: false,
    // As on Hetzner.
    spread: Spread::UpTo(10),
    static_addresses: true,
    default_image: true,
    mime_user_data: true,
    separate_pool_launches: true,
    dictated_id_scheme: None,
    default_max_launches: 100,
    default_poll_interval: Duration::from_millis(500),
};
