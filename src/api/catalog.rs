//! The zones, the machine types and the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{
        Bytes, Conditions, HostName, InstallationId, MachineType, MachineTypeName, Orphan, ProviderKind,
        ZoneMode, ZoneName,
    },
    plan::VmImpact,
};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Zone)]
pub struct ZoneView {
    pub name: ZoneName,
    pub provider: ProviderKind,
    pub mode: ZoneMode,
    pub image: Option<String>,
    /// Machines that exist or are being made, and what they hold.
    pub vms: u64,
    pub cpus: u64,
    pub memory: Bytes,
    pub max_memory: Option<Bytes>,
    /// What the host could still give, where its provider tells.
    pub free_memory: Option<Bytes>,
    pub max_launches: u32,
    /// Empty where the provider does not name them.
    #[serde(default)]
    pub hosts: Vec<HostView>,
    pub conditions: Conditions,
    pub orphans: Vec<Orphan>,
    /// Machines with another installation's mark. They can be adopted. Only one that this installation's `bake` or
    /// `doctor --launch` has left is ever deleted.
    #[serde(default)]
    pub foreign: Vec<Orphan>,
    /// In the reply to a dry run: what the change does to each VM, what would be lost, and what holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Vec<VmImpact>>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Host)]
pub struct HostView {
    pub name: HostName,
    pub mode: ZoneMode,
    /// The zone's VMs that are on it.
    pub vms: u64,
    /// The host's own CPUs.
    pub cpus: Option<u32>,
    pub memory: Option<Bytes>,
    pub free_memory: Option<Bytes>,
    /// Why it takes no VM, whatever its mode.
    pub fault: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Cluster)]
pub struct ClusterView {
    /// The part of each VM's name that marks it as this nodeherd's.
    pub installation: InstallationId,
    pub version: Option<String>,
    /// Where VMs join.
    pub endpoint: Option<String>,
    /// All Nodes, also those that nodeherd did not make.
    pub nodes: usize,
    pub conditions: Conditions,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = MachineType)]
pub struct MachineTypeView {
    pub name: MachineTypeName,
    pub cpus: u32,
    pub memory: Bytes,
    pub disk: Bytes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data_disks: Vec<Bytes>,
    pub resources: BTreeMap<String, u64>,
    pub price_per_hour: Option<f64>,
}

impl From<(MachineTypeName, MachineType)> for MachineTypeView {
    fn from((name, machine): (MachineTypeName, MachineType)) -> Self {
        let MachineType { cpus, memory, disk, data_disks, resources, price_per_hour, .. } = machine;
        Self { name, cpus, memory, disk, data_disks, resources, price_per_hour }
    }
}
