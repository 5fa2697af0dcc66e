//! The state of a group, a zone or a step, in a word or two.

use crate::{
    model::{ConditionStatus, Group, StepName, ZONES_CONFIGURED, ZoneMode},
    service::ZoneSummary,
};

/// Its tone, and one or two words.
pub fn group_state(group: &Group) -> (&'static str, &'static str) {
    let reason = |kind| group.conditions.get(kind).map_or("", |condition| condition.reason.as_str());
    match (reason("Running"), reason("DesiredReplicas")) {
        _ if group.conditions.get(ZONES_CONFIGURED).is_some() => ("bad", "No zone"),
        ("Failed", _) => ("bad", "Failing"),
        ("DeletionFailed", _) => ("bad", "Removal failing"),
        ("Deleting", _) => ("busy", "Deleting"),
        _ if group.paused => ("idle", "Paused"),
        _ if group.is_pool_failing() => ("bad", "Warm pool failing"),
        ("Updating", _) => ("busy", "Rolling"),
        (_, "ScalingUp") => ("busy", "Scaling up"),
        (_, "ScalingDown") => ("busy", "Scaling down"),
        _ if group.ready < group.target => ("warn", "Below target"),
        _ if group.out_of_date > 0 => ("warn", "Out of date"),
        _ => ("good", "At target"),
    }
}

pub fn zone_state(zone: &ZoneSummary) -> (&'static str, String) {
    match zone.conditions.0.iter().find(|condition| condition.status != ConditionStatus::True) {
        Some(condition) if condition.status == ConditionStatus::False => {
            ("bad", condition.reason.to_string())
        }
        _ if zone.mode == ZoneMode::Draining && zone.usage.held.nodes == 0 => ("idle", "Drained".into()),
        _ if zone.mode != ZoneMode::Open => ("warn", zone.mode.to_string()),
        None if !zone.conditions.0.is_empty() => ("good", "Healthy".into()),
        _ => ("idle", "Connecting".into()),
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
