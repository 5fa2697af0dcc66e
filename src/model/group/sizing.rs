//! The parts of a definition that say how large a group's VMs may be, one by one and together.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{
    Bytes, Catalog, Definition, FailureCode, Group, MachineType, MachineTypeName, ScaledBy, Size, Totals, Vm,
};

/// The sizes that VMs for pending pods may have: either both ranges, or `machineTypes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Sizing {
    /// How many CPUs a VM may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<CpuRange>,
    /// How much memory a VM may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryRange>,
    /// The machine types to choose from, in place of the ranges.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machine_types: Vec<MachineTypeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CpuRange {
    /// The fewest.
    #[schema(minimum = 1, maximum = 4096)]
    pub min: u32,
    /// The most.
    #[schema(minimum = 1, maximum = 4096)]
    pub max: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MemoryRange {
    pub min: Bytes,
    pub max: Bytes,
}

/// The most that a group's VMs may have together. A VM counts until its machine is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct GroupLimits {
    /// The most CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Bytes>,
}

/// The size that one VM's pods need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WantedSize {
    pub(crate) machine_type: MachineTypeName,
    pub(crate) size: Size,
    /// The pods that asked for it would also run on a VM of the warm pool.
    pub(crate) fits_warm_vm: bool,
    /// A hash of each kind of those pods, and how many. Another packing of the same pods may not fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) pods: Vec<(u64, u32)>,
    /// This is the size of the VM that it succeeds, until the autoscaler has looked at that VM's pods.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_provisional: bool,
}

/// A launch that failed for lack of room.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedSize {
    pub(crate) size: Size,
    pub(crate) code: FailureCode,
    pub(crate) until: Timestamp,
}

impl RefusedSize {
    /// A cloud that is out of one size may well have a larger one.
    pub(crate) fn speaks_against(&self, size: Size) -> bool {
        size == self.size || (self.code != FailureCode::SoldOut && size.memory >= self.size.memory)
    }
}

impl Sizing {
    /// The smallest and the largest size, unless it lists machine types.
    pub(crate) fn range(&self) -> Option<(Size, Size)> {
        let (cpus, memory) = (self.cpus?, self.memory?);
        Some((Size { cpus: cpus.min, memory: memory.min }, Size { cpus: cpus.max, memory: memory.max }))
    }
}

impl GroupLimits {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// The first limit that growing from `before` to `after` would pass. Shrinking is always allowed.
    pub(crate) fn passed(&self, before: Totals, after: Totals) -> Option<String> {
        let cpus = self.cpus.filter(|limit| after.cpus > before.cpus.max(*limit));
        let memory = self.memory.filter(|limit| after.memory > before.memory.max(*limit));
        cpus.map(|limit| format!("limits.cpus is {limit}, and the group would need {}", after.cpus)).or_else(
            || {
                memory.map(|limit| {
                    format!("limits.memory is {limit}, and the group would need {}", after.memory)
                })
            },
        )
    }
}

impl Definition {
    pub(crate) fn consolidates(&self) -> bool {
        self.scaled_by == ScaledBy::PendingPods
            && self.scale_down.when == crate::model::ScaleDownWhen::Underused
            && self.scale_down.replace.unwrap_or(self.sizing.is_some())
    }

    pub(crate) fn size_range(&self) -> Option<(Size, Size)> {
        self.sizing.as_ref()?.range()
    }

    /// `machineType`, and those that `sizing` lists.
    pub(crate) fn machine_types(&self) -> impl Iterator<Item = &MachineTypeName> {
        [&self.machine_type].into_iter().chain(self.sizing.iter().flat_map(|sizing| &sizing.machine_types))
    }

    /// What is launched for a request. The definition has the last word, since it may have changed meanwhile.
    pub(crate) fn machine_for<'a>(
        &'a self,
        wanted: Option<&WantedSize>,
        catalog: &'a Catalog,
    ) -> Option<(&'a MachineTypeName, Cow<'a, MachineType>)> {
        let listed =
            wanted.and_then(|wanted| self.machine_types().find(|name| **name == wanted.machine_type));
        let name = listed.unwrap_or(&self.machine_type);
        let machine = catalog.machine_types.get(name)?;
        Some(match wanted.zip(self.size_range()) {
            Some((wanted, (min, max))) if wanted.size != machine.size() => {
                (name, Cow::Owned(machine.resized(wanted.size.at_least(min).at_most(max))))
            }
            _ => (name, Cow::Borrowed(machine)),
        })
    }
}

impl Group {
    /// What its target comes to. A VM whose size follows its pods counts at that size.
    pub(crate) fn targeted(&self, catalog: &Catalog) -> Totals {
        let sized = self.sized.unwrap_or_default();
        let others = self.target.saturating_sub(sized.nodes as u32);
        let machine = catalog.machine_types.get(&self.definition.machine_type);
        let all = sized + machine.map(|machine| Totals::of(machine, others)).unwrap_or_default();
        Totals { nodes: self.target.into(), ..all }
    }
}

impl Vm {
    /// What it has, or is about to be launched with.
    pub(crate) fn size(&self) -> Option<Size> {
        self.build.as_ref().map(|build| build.machine.size()).or(self.pending_size)
    }

    /// Gives the VM's size, if that was chosen for pods.
    pub(crate) fn size_for_pods(&self) -> Option<Size> {
        self.size().filter(|_| self.request.size.is_some())
    }

    pub(crate) fn size_in(&self, catalog: &Catalog) -> Size {
        let of_type = || catalog.machine_types.get(&self.machine_type).map(MachineType::size);
        self.size().or_else(of_type).unwrap_or_default()
    }
}
