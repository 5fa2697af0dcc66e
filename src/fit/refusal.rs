//! Why a pod does not go on a node.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
pub enum RefusalType {
    /// The pod does not fit.
    NotSchedulable,
    /// nodeherd cannot tell.
    Internal,
}

/// The scheduler's plugins, in the order in which it runs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
pub enum Predicate {
    NodeUnschedulable,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    /// None of them: the pod asks for something that is not simulated.
    Unmodelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    #[serde(rename = "type")]
    pub kind: RefusalType,
    pub predicate: Predicate,
    /// What the pod needs and the node lacks.
    pub message: String,
    /// In the scheduler's words.
    pub reasons: Vec<String>,
    /// What the node has. Only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debug_info: Option<String>,
}

pub(super) const NO_STORAGE: &str = "node(s) did not have enough free storage";

impl Refusal {
    pub(crate) fn is_for_lack_of_storage(&self) -> bool {
        self.reasons == [NO_STORAGE]
    }

    pub(super) fn new(predicate: Predicate, reason: &str, message: impl Into<String>) -> Self {
        let message = message.into();
        let reasons = vec![reason.into()];
        Self { kind: RefusalType::NotSchedulable, predicate, message, reasons, debug_info: None }
    }

    pub(super) fn unmodelled(what: &str) -> Self {
        let message = format!("nodeherd cannot tell, because it does not simulate {what}");
        Self {
            kind: RefusalType::Internal,
            ..Self::new(Predicate::Unmodelled, "unmodelled constraint", message)
        }
    }
}
