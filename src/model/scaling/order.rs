//! The changes that the autoscaler asks the service to make.

use crate::model::{Cause, Definition, HostName, Learned, VmName, WantedSize, ZoneName};

/// One change to one group.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Add {
        vms: Vec<NewVm>,
        /// The VMs take pods only once all of them are Ready.
        opens_together: bool,
        /// The group does not exist yet, and is first made from this definition.
        create: Option<Box<Definition>>,
        why: String,
    },
    /// Gives a Pending VM another size.
    SetSize {
        vm: VmName,
        size: WantedSize,
    },
    /// Gives up VMs that cannot launch.
    Cancel(Vec<VmName>),
    Cordon {
        vm: VmName,
        /// Pods will be moved for this, so the group's `disruption` must allow it.
        is_disruption: bool,
        why: String,
    },
    Drain(VmName),
    CallOff {
        vm: VmName,
        why: String,
    },
    BeginConsolidation {
        cause: Cause,
        goes: Vec<VmName>,
        comes: NewVm,
        why: String,
    },
    CallOffConsolidation {
        comes: VmName,
        is_needed: bool,
        why: String,
    },
    /// Records what static pods, and those that count as a DaemonSet's, take of each node.
    NoteSystemLoad(Learned),
    DeleteGroup,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewVm {
    pub zone: ZoneName,
    /// The host is named only if the VM's pods mind which one they are on.
    pub host: Option<HostName>,
    /// The size is given only in a group with `sizing`.
    pub size: Option<WantedSize>,
}

/// When an order is carried out, among those of one decision.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// A consolidation is checked against the records as the decision saw them.
    Consolidation,
    Vms,
    /// Only the VMs that are still Pending by then get a size.
    Sizes,
}

impl Order {
    /// Puts one group's orders into the sequence in which they are carried out.
    pub(crate) fn sort(orders: &mut [Self]) {
        orders.sort_by_key(|order| match order {
            Self::BeginConsolidation { .. } | Self::CallOffConsolidation { .. } => Step::Consolidation,
            Self::SetSize { .. } => Step::Sizes,
            _ => Step::Vms,
        });
    }
}
