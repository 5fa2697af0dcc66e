//! What the autoscaler would do for a manifest.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    fit::Refusal,
    model::{Bytes, GroupName},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub workloads: Vec<WorkloadVerdict>,
    /// The nodes that autoscaled groups would add, after those for the pods that are pending now.
    pub plan: Vec<PlanStep>,
    /// Pods that would stay pending.
    pub unplaced: u32,
    /// Objects that hold no pods, as `Kind/name`.
    pub skipped: Vec<String>,
    /// Custom resources from which an operator may make pods, as `Kind/name`. The plan leaves those pods out.
    #[serde(default)]
    pub uncounted: Vec<String>,
    /// What the answer takes for granted.
    #[serde(default)]
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadVerdict {
    pub name: String,
    pub kind: String,
    pub pods: u32,
    /// How many of them fit on nodes that are there or on their way.
    pub on_existing_nodes: u32,
    pub unplaced: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_unplaced: Option<String>,
    pub groups: Vec<GroupVerdict>,
}

/// Whether one pod fits a new node of the group, in any of its zones.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupVerdict {
    pub group: GroupName,
    pub fits: bool,
    #[serde(flatten)]
    pub refusal: Option<Refusal>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PlanStep {
    pub group: GroupName,
    pub add: u32,
    /// Auto-provisioning would make the group first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub create: bool,
    /// In a group with `sizing`: how large they would be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeSize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeSize {
    pub cpus: u32,
    pub memory: Bytes,
    pub count: u32,
}
