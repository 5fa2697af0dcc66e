//! What the last decision had to say of each pending pod and each node.

use std::{collections::HashMap, sync::Arc};

use super::unremovable::UnremovableReason;
use crate::{
    api::{KeptNodeView, Outcome},
    cluster::pods::Pod,
    fit::Resources,
    model::{Bytes, GroupName, Size, VmName},
    plan::HoldView,
};

#[derive(Debug, Default)]
pub struct Report {
    pub pending: Vec<PendingPods>,
    pub nodes: Vec<NodeNote>,
    /// What keeps each node, if that is something on it. The first hold says more than the node's `keep`.
    pub holds: HashMap<VmName, Vec<HoldView>>,
    pub loads: HashMap<VmName, Load>,
    /// By group: how much of its headroom is missing with no node to come, and why.
    pub missing_headroom: HashMap<GroupName, String>,
}

/// What a VM holds of its host, and how much of that its pods request.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub(crate) held: Size,
    pub(crate) requested_cpus: f64,
    pub(crate) requested_memory: Bytes,
}

/// Pods that have the same answer.
#[derive(Debug)]
pub struct PendingPods {
    pub pods: Vec<Arc<Pod>>,
    pub outcome: Outcome,
    pub message: String,
}

#[derive(Debug)]
pub struct NodeNote {
    pub vm: VmName,
    pub group: GroupName,
    /// Requests over allocatable, without DaemonSet and static pods.
    pub utilization: f64,
    pub keep: UnremovableReason,
}

impl Load {
    pub(crate) fn of(held: Size, pods: &[Arc<Pod>]) -> Self {
        let sum =
            |of: fn(&Resources) -> i64| pods.iter().map(|pod| of(&pod.shape.requests) as f64).sum::<f64>();
        let millicores = sum(Resources::millicores);
        let memory = sum(Resources::memory);
        Self { held, requested_cpus: millicores / 1000.0, requested_memory: Bytes(memory as u64) }
    }
}

impl From<&NodeNote> for KeptNodeView {
    fn from(NodeNote { vm, group, utilization, keep }: &NodeNote) -> Self {
        let reason = keep.code().into();
        Self {
            name: vm.clone(),
            group: group.clone(),
            utilization: *utilization,
            reason,
            message: keep.to_string(),
            holds: Vec::new(),
        }
    }
}
