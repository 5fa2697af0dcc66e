//! Conditions as Kubernetes has them, and waits.

use compact_str::{CompactString, ToCompactString};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub kind: CompactString,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as one word that programs can match on.
    #[schema(value_type = String)]
    pub reason: CompactString,
    /// Why, for people.
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Timestamp,
}

/// A condition's content, without its type and time.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub status: ConditionStatus,
    pub reason: CompactString,
    pub message: String,
}

impl Verdict {
    pub fn holds(reason: &str) -> Self {
        Self { status: ConditionStatus::True, reason: reason.into(), message: String::new() }
    }

    pub fn fails(reason: impl ToCompactString, message: impl Into<String>) -> Self {
        Self { status: ConditionStatus::False, reason: reason.to_compact_string(), message: message.into() }
    }

    pub fn unknown(reason: &str, message: impl Into<String>) -> Self {
        Self { status: ConditionStatus::Unknown, reason: reason.into(), message: message.into() }
    }

    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.kind != kind);
    }

    /// The transition time moves only when the status does.
    pub fn set(&mut self, kind: &str, verdict: Verdict, now: Timestamp) {
        let Verdict { status, reason, message } = verdict;
        match self.0.iter_mut().find(|condition| condition.kind == kind) {
            Some(old) => {
                if old.status != status {
                    old.last_transition_time = now;
                }
                old.status = status;
                old.reason = reason;
                old.message = message;
            }
            None => self.0.push(Condition {
                kind: kind.into(),
                status,
                reason,
                message,
                last_transition_time: now,
            }),
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display, strum::EnumString,
)]
pub enum WaitReason {
    ClusterUnreachable,
    ZoneUnreachable,
    NoBootstrapData,
    NoZoneAvailable,
    BackingOff,
    LaunchQueued,
    PolicyLimit,
    PoolHoldsQuota,
    PoolHoldsRoom,
    Parking,
    Resuming,
    SurgeLimit,
    GroupPaused,
    Launching,
    Booting,
    Joining,
    NodeNotReady,
    RepairPaused,
    SwitchedOff,
    Stopping,
    Starting,
    AwaitingReplacement,
    PodNotEvictable,
    ScaleDownDisabled,
    KeptForDebugging,
    SecondLook,
    Draining,
    DrainBlocked,
    ForcedDrain,
    VolumesAttached,
    ShuttingDown,
    Deleting,
    FailureOnShow,
    Hook,
    LoadBalancers,
    TaintQueued,
}

impl WaitReason {
    /// What a person can do to end such a wait.
    pub fn cure(self) -> Option<&'static str> {
        Some(match self {
            Self::DrainBlocked => {
                "For a budget, add a replica or loosen it. For data, move it and delete what points to it. You can also keep the node, and an admin can force the removal."
            }
            Self::NoZoneAvailable => {
                "Make room in a zone, uncordon or mend it, or add another zone to the group."
            }
            Self::NoBootstrapData => {
                "Run `nodeherd doctor`, which checks what a join needs from the cluster."
            }
            Self::PolicyLimit => "Raise the group's `limits` or the total in `[policy]`, or shrink a group.",
            Self::SurgeLimit => "See what keeps the leaving VMs, or raise `maxSurge`.",
            Self::RepairPaused => {
                "Look for a common cause, such as the network or a host. A VM can still be replaced by hand."
            }
            Self::NodeNotReady => "Look at the Node's conditions and its kubelet, or replace the VM now.",
            Self::PodNotEvictable => {
                "Let the pods end, set `drain.deadline`, ask again with a drain deadline, or keep the node."
            }
            Self::Hook => "Ask whoever set the annotation. Taking it off the Node lets the VM go on.",
            Self::ScaleDownDisabled => "Take the annotation off the Node, or force the removal.",
            _ => return None,
        })
    }
}

/// What a VM is waiting for, and until when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub reason: WaitReason,
    pub message: String,
    pub since: Timestamp,
    pub deadline: Timestamp,
    /// The deadline has passed, and going on needs something that nodeherd will not force.
    pub overdue: bool,
}
