//! What the autoscaler says of pods and nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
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

/// Also the reason of the pod's Kubernetes event.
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
    strum::Display,
    utoipa::ToSchema,
)]
pub enum Outcome {
    NoGroupFits,
    /// A group fits, and is at a limit or failing.
    ScaleUpBlocked,
    /// It asks for something that is not simulated.
    CannotTell,
    NodeOnItsWay,
    FitsExistingNode,
    /// It is of a kind that adds no node.
    Ignored,
}
