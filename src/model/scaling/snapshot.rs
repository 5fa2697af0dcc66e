//! The records that the autoscaler decides from.

use crate::model::{Fleet, Group, Vm};

/// The groups and their VMs, from one transaction.
#[derive(Debug, Default)]
pub struct GroupsSnapshot {
    /// All VMs of a `pendingPods` group; of any other, those that are on their way.
    pub groups: Vec<(Group, Vec<Vm>)>,
    pub fleet: Fleet,
}
