//! What the configuration offers to groups: machine types and zones.

use std::{collections::BTreeMap, net::Ipv4Addr, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{
    Bytes, HostName, ImageSettings, JoinMethod, MachineTypeName, PciPools, Policy, ProviderKind, Timeouts,
    ZoneLabel, ZoneName,
};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub machine_types: BTreeMap<MachineTypeName, MachineType>,
    pub zones: BTreeMap<ZoneName, Zone>,
    pub policy: Policy,
    pub timeouts: Timeouts,
    /// How long after a scale-up a webhook's scale-down waits.
    pub webhook_cooldown: Duration,
    pub autoscale: crate::model::Autoscale,
    pub images: ImageSettings,
    pub join_method: JoinMethod,
    /// The name under which the cluster keeps a record of this installation. A trial has none, and leaves no record.
    pub installation_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields))]
#[serde(deny_unknown_fields)]
pub struct MachineType {
    /// The number of virtual CPUs, from 1 to 4096.
    pub cpus: u32,
    /// The memory, such as `"4Gi"`. It must be at least `128Mi`.
    pub memory: Bytes,
    /// The size of the root disk. It must be at least `512Mi`.
    pub disk: Bytes,
    /// The sizes of further disks, such as `["100Gi"]`; at most 16. They start blank, and count as
    /// [data](removing-nodes.md#data). Their serial numbers are `data0`, `data1` and so on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data_disks: Vec<Bytes>,
    /// `"bios"` or `"uefi"`, on libvirt and Proxmox. Secure Boot is off. Default: `uefi` for arm64; else the template's, or `bios`
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware: Option<Firmware>,
    /// Extended resources and huge pages, such as `{ "nvidia.com/gpu" = 1, hugepages-2Mi = "1Gi" }`. A VM counts as Ready only once its Node shows them.
    #[serde(default, deserialize_with = "super::allocatable::read_amounts")]
    pub resources: BTreeMap<String, u64>,
    /// The price, in any currency. Autoscalers use it to choose between groups.
    #[serde(default)]
    pub price_per_hour: Option<f64>,
    /// `"amd64"` or `"arm64"`. Autoscalers are told this of a new node. It chooses the build of a [named image](images.md),
    /// and the machine that libvirt makes. Both are `amd64` without it.
    #[serde(default)]
    pub arch: Option<Arch>,
    /// What autoscalers are told that a new node has for pods, such as `{ cpu = "1900m", memory = "3700Mi", pods = 110
    /// }`. It takes `ephemeral-storage` too. These are Kubernetes quantities, in which `4G` is not `4Gi`.
    #[serde(default)]
    pub allocatable: crate::model::Allocatable,
    /// What the machine type is on [libvirt](libvirt.md).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub libvirt: Option<LibvirtSize>,
    /// What the machine type is on [Proxmox](proxmox.md).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxmox: Option<ProxmoxSize>,
    /// What the machine type is on [Hetzner](hetzner.md). A group in a Hetzner zone needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hetzner: Option<HetznerSize>,
}

// So that VMs can share one. The configuration refuses a price that is not a number.
impl Eq for MachineType {}

impl std::hash::Hash for MachineType {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.cpus, self.memory.0, self.disk.0).hash(state);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields))]
#[serde(default, deny_unknown_fields)]
pub struct ProxmoxSize {
    /// The CPU model. Default: the template's, or else `x86-64-v2-AES`
    pub cpu: Option<String>,
    /// The names of PCI resource mappings, one for each device.
    pub pci: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields))]
#[serde(default, deny_unknown_fields)]
pub struct LibvirtSize {
    /// The names of pools in the zone's `pci`, one for each device.
    pub pci: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Firmware {
    Bios,
    Uefi,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields))]
#[serde(deny_unknown_fields)]
pub struct HetznerSize {
    /// The server type, such as `cpx22`.
    pub server_type: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Arch {
    Amd64,
    Arm64,
}

impl MachineType {
    pub(crate) fn is_uefi(&self) -> bool {
        self.firmware == Some(Firmware::Uefi) || self.arch == Some(Arch::Arm64)
    }

    /// The pools that its devices come from on libvirt.
    pub(crate) fn pci_pools(&self) -> &[String] {
        self.libvirt.as_ref().map_or(&[], |size| &size.pci)
    }

    /// The one kind of GPU that Cluster Autoscaler waits for on a labelled node.
    pub fn has_gpu(&self) -> bool {
        self.resources.get("nvidia.com/gpu").is_some_and(|count| *count > 0)
    }
}

#[derive(Clone, Debug)]
pub struct Zone {
    pub provider: ProviderKind,
    pub image: Option<String>,
    pub image_aliases: BTreeMap<String, String>,
    pub addresses: Option<AddressPool>,
    /// The host's folders under which groups may mount.
    pub mount_roots: Vec<std::path::PathBuf>,
    /// Changes with whatever the configuration adds to a first boot here.
    pub bootstrap_fingerprint: String,
    pub max_launches: u32,
    pub max_memory: Option<Bytes>,
    /// How often the provider may be asked while a VM is changing.
    pub poll_interval: Duration,
    pub zone_label: ZoneLabel,
    /// The devices that a libvirt zone hands out.
    pub pci: PciPools,
    /// The hosts that a simulated zone pretends to have.
    pub simulated_hosts: Vec<HostName>,
}

impl Zone {
    /// The provider's name for the image that a group asks for.
    pub fn resolve_image(&self, wanted: Option<&String>) -> Option<String> {
        wanted.or(self.image.as_ref()).map(|name| self.image_aliases.get(name).unwrap_or(name).clone())
    }
}

/// Static addresses for a network without DHCP.
#[derive(Clone, Debug, PartialEq)]
pub struct AddressPool {
    pub range: RangeInclusive<Ipv4Addr>,
    pub prefix: u8,
    pub gateway: Ipv4Addr,
    pub dns: Vec<Ipv4Addr>,
}
