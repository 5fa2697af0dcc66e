//! The state of a group or a step, in a word or two.

use crate::model::{ConditionType, Group, StepName};

/// The tone of the group's badge, and one or two words.
pub fn group_state(group: &Group) -> (&'static str, &'static str) {
    use crate::model::ConditionReason::{Deleting, DeletionFailed, Failed, ScalingDown, ScalingUp, Updating};
    match (
        group.conditions.reason(ConditionType::Running),
        group.conditions.reason(ConditionType::DesiredReplicas),
    ) {
        _ if group.conditions.of(ConditionType::ZonesConfigured).is_some() => ("bad", "No zone"),
        (Some(Failed), _) => ("bad", "Failing"),
        (Some(DeletionFailed), _) => ("bad", "Removal failing"),
        (Some(Deleting), _) => ("busy", "Deleting"),
        _ if group.paused => ("idle", "Paused"),
        _ if group.is_pool_failing() => ("bad", "Warm pool failing"),
        (Some(Updating), _) => ("busy", "Rolling"),
        (_, Some(ScalingUp)) => ("busy", "Scaling up"),
        (_, Some(ScalingDown)) => ("busy", "Scaling down"),
        _ if group.ready < group.target => ("warn", "Below target"),
        _ if group.out_of_date > 0 => ("warn", "Out of date"),
        _ => ("good", "At target"),
    }
}

pub fn step_title(step: &StepName) -> &'static str {
    match step {
        StepName::Requested => "Requested",
        StepName::JoinToken => "Join token",
        StepName::Launch => "Launch",
        StepName::Boot => "Boot",
        StepName::Packages => "Packages",
        StepName::Preflight => "Preflight",
        StepName::KubeletStart => "Kubelet start",
        StepName::TlsBootstrap => "TLS bootstrap",
        StepName::Resume => "Resume",
        StepName::NodeReady => "Node ready",
    }
}
