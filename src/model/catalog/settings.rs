//! What the configuration offers to groups: machine types, zones, limits and deadlines.

use std::{collections::BTreeMap, net::Ipv4Addr, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{Bytes, MachineTypeName, NodeHealth, ProviderKind, Totals, ZoneName};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub machine_types: BTreeMap<MachineTypeName, MachineType>,
    pub zones: BTreeMap<ZoneName, Zone>,
    pub policy: Policy,
    pub timeouts: Timeouts,
    /// How long after a scale-up a webhook's scale-down waits.
    pub webhook_cooldown: Duration,
    pub autoscale: crate::model::Autoscale,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MachineType {
    pub cpus: u32,
    pub memory: Bytes,
    pub disk: Bytes,
    /// Extended resources that a Node must show before its VM counts as Ready.
    #[serde(default)]
    pub resources: BTreeMap<String, u64>,
    #[serde(default)]
    pub price_per_hour: Option<f64>,
    /// What autoscalers are told before the group has had a node.
    #[serde(default)]
    pub arch: Option<Arch>,
    #[serde(default)]
    pub allocatable: crate::model::Allocatable,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxmox: Option<ProxmoxSize>,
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
#[serde(default, deny_unknown_fields)]
pub struct ProxmoxSize {
    /// The CPU model. Without one, the template's.
    pub cpu: Option<String>,
    /// PCI resource mappings, one for each device.
    pub pci: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HetznerSize {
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

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub allow_scale_to_zero: bool,
    pub max_nodes: Option<u64>,
    pub max_cpus: Option<u64>,
    pub max_memory: Option<Bytes>,
    /// Repair pauses when more than this share of all nodes is unhealthy.
    pub max_unhealthy_percent: u8,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            allow_scale_to_zero: true,
            max_nodes: None,
            max_cpus: None,
            max_memory: None,
            max_unhealthy_percent: 40,
        }
    }
}

/// One or two bad nodes are ordinary wear, however small the cluster.
const ALWAYS_REPAIRED: u64 = 2;

impl Policy {
    /// The first limit that growing from `before` to `after` would pass. Shrinking is always allowed.
    pub fn limit_passed(&self, before: Totals, after: Totals) -> Option<String> {
        fn passed<T: Ord + std::fmt::Display>(
            key: &str,
            limit: Option<T>,
            before: T,
            after: T,
        ) -> Option<String> {
            let limit = limit.filter(|limit| after > *limit && after > before)?;
            Some(format!("policy.{key} is {limit}, and all groups together would need {after}"))
        }
        passed("max_nodes", self.max_nodes, before.nodes, after.nodes)
            .or_else(|| passed("max_cpus", self.max_cpus, before.cpus, after.cpus))
            .or_else(|| passed("max_memory", self.max_memory, before.memory, after.memory))
    }

    /// Why repair is paused, if so much is failing that the cause is probably not in the nodes.
    pub fn repair_pause(&self, nodes: NodeHealth) -> Option<String> {
        let NodeHealth { joined, unhealthy } = nodes;
        let percent = self.max_unhealthy_percent;
        (unhealthy > ALWAYS_REPAIRED && unhealthy * 100 > joined * u64::from(percent)).then(|| {
            format!("repair is paused: {unhealthy} of {joined} nodes are unhealthy, more than {percent}%")
        })
    }
}

macro_rules! timeouts {
    ($($(#[$doc:meta])* $name:ident = $seconds:expr;)*) => {
        #[derive(Clone, Debug, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Timeouts {
            $($(#[$doc])* #[serde(deserialize_with = "crate::model::deserialize_duration")] pub $name: Duration,)*
        }

        impl Default for Timeouts {
            fn default() -> Self {
                Self { $($name: Duration::from_secs($seconds),)* }
            }
        }

        impl Timeouts {
            pub fn by_name(&self) -> Vec<(&'static str, Duration)> {
                vec![$((stringify!($name), self.$name),)*]
            }
        }
    };
}

timeouts! {
    /// Any provider call but a launch.
    provider_call = 60;
    /// A wait that only the outside world can end; passing it is reported, and nothing else.
    stalled = 15 * 60;
    launch = 10 * 60;
    boot = 15 * 60;
    join = 15 * 60;
    node_ready = 10 * 60;
    /// From taking a parked VM to its kubelet's first report.
    resume = 3 * 60;
    /// A VM that has been parked this long is replaced.
    warm_age = 7 * 24 * 60 * 60;
    forced_drain = 30;
    /// A scale-down that is still blocked by then is called off.
    scale_down = 2 * 60;
    volume_detach = 2 * 60;
    shutdown = 60;
    backoff = 10;
    max_backoff = 10 * 60;
    /// How long a node must be unhealthy before anything is done about it.
    confirm = 10;
    orphan_grace = 5 * 60;
}
