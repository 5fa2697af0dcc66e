//! What the autoscaler says of pods and nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    autoscale::{NodeNote, Outcome},
    model::{GroupName, VmName},
    plan::HoldView,
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = PendingPod)]
pub struct PendingPodView {
    /// `namespace/name`.
    pub name: String,
    pub reason: Outcome,
    pub message: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = KeptNode)]
pub struct KeptNodeView {
    pub name: VmName,
    pub group: GroupName,
    /// Requests over allocatable, without DaemonSet and static pods.
    pub utilization: f64,
    pub reason: String,
    pub message: String,
    /// The pods and claims that keep it.
    #[serde(default)]
    pub holds: Vec<HoldView>,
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
