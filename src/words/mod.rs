//! How times, sizes and states are put to people, on pages and on the command line.

mod losses;

use jiff::Timestamp;
pub(crate) use losses::Losses;

use crate::{
    autoscale::{Explanation, Outcome, WorkloadVerdict},
    clock,
    fit::RefusalType,
    model::*,
    service::ZoneSummary,
};

/// Such as `0.04 s`, `12 s` or `3 h 5 min`.
pub fn seconds(exact: f64) -> String {
    match exact as u64 {
        0 => format!("{exact:.2} s"),
        1..10 => format!("{exact:.1} s"),
        whole @ 10..120 => format!("{whole} s"),
        whole @ 120..3600 => format!("{} min", whole / 60),
        whole @ 3600..172_800 => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
        whole => format!("{} days", whole / 86_400),
    }
}

/// Such as `3 min ago` or `in 40 s`.
pub fn relative(time: &Timestamp) -> String {
    let offset = time.duration_since(clock::now());
    let words = match offset.as_secs().abs() {
        0 => return "now".into(),
        few @ 1..10 => format!("{few} s"),
        _ => seconds(offset.abs().as_secs_f64()),
    };
    if offset.is_negative() { format!("{words} ago") } else { format!("in {words}") }
}

pub fn time_left(usual: &UsualTimes, vm: &Vm) -> String {
    let now = clock::now();
    let is_late = |step: &Step| {
        step.state == StepState::Running
            && step.seconds(now) > usual.of(step.name).map(|usual| usual * 2.0 + 5.0)
    };
    match usual.seconds_left(&vm.steps, now).filter(|_| vm.phase != Phase::Pending) {
        None => String::new(),
        Some(_) if vm.steps.0.iter().any(is_late) => "slower than usual".into(),
        Some(..1.5) => "almost done".into(),
        Some(left @ ..10.0) => format!("about {left:.0} s left"),
        Some(left) => format!("about {} left", seconds(left)),
    }
}

pub fn time_to_ready(seconds_to_ready: Option<f64>, is_resumed: bool) -> Option<String> {
    Some(format!("Ready in {}, {}", seconds(seconds_to_ready?), if is_resumed { "warm" } else { "cold" }))
}

pub fn percent_done(usual: &UsualTimes, vm: &Vm) -> u8 {
    usual.percent_done(&vm.steps, clock::now())
}

pub fn counted(count: impl ToString, one: &str) -> String {
    let count = count.to_string();
    format!("{count} {one}{}", if count == "1" { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn plan(explanation: &Explanation) -> String {
    let steps = explanation.plan.iter().map(|step| {
        format!(
            "{} to {}group {}",
            counted(step.add, "node"),
            if step.create { "the new " } else { "" },
            step.group
        )
    });
    let added = match steps.collect::<Vec<_>>().join(", ") {
        steps if steps.is_empty() => "No node would be added.".into(),
        steps => format!("This would add {steps}."),
    };
    match explanation.unplaced {
        0 => added,
        pods => format!("{added} {} would stay pending.", counted(pods, "pod")),
    }
}

pub(crate) fn extent(workload: &WorkloadVerdict) -> String {
    match workload.kind.as_str() {
        "DaemonSet" => "a pod on each node that it fits".into(),
        _ => format!("{}, {} on existing nodes", counted(workload.pods, "pod"), workload.on_existing_nodes),
    }
}

/// What the plan leaves out or takes for granted, as sentences.
pub(crate) fn caveats(Explanation { uncounted, notes, .. }: &Explanation) -> Vec<String> {
    let left_out = (!uncounted.is_empty()).then(|| {
        format!("Left out, because nodeherd cannot tell which pods they make: {}", uncounted.join(", "))
    });
    notes.iter().map(|note| format!("Note: {note}.")).chain(left_out).collect()
}

/// To a tenth of a gibibyte, where an exact figure would be hard to read.
pub fn memory(bytes: &Bytes) -> String {
    format!("{} GiB", (bytes.mib() as f64 / 102.4).round() / 10.0)
}

/// The most that the zone's VMs could hold, if anything limits it.
pub fn capacity(zone: &ZoneSummary) -> Option<Bytes> {
    [zone.settings.max_memory, zone.free_memory.map(|free| free + zone.usage.held.memory)]
        .into_iter()
        .flatten()
        .min()
}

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

/// A filter's value, unless its field was left empty.
pub fn given<T: for<'a> From<&'a str>>(text: &str) -> Option<T> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(T::from)
}

pub fn query_string(query: &impl serde::Serialize) -> String {
    format!("?{}", serde_urlencoded::to_string(query).unwrap_or_default())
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

/// The class that gives a state its colour and its symbol.
pub trait Tone {
    fn tone(&self) -> &'static str;
}

impl Tone for Phase {
    fn tone(&self) -> &'static str {
        match self {
            Self::Ready => "good",
            Self::Failed => "bad",
            Self::NotReady => "warn",
            Self::Pending | Self::Stopped | Self::Warm | Self::Deleted => "idle",
            Self::Stopping | Self::Starting => "busy",
            Self::Launching | Self::Booting | Self::Joining | Self::Draining | Self::Deleting => "busy",
        }
    }
}

impl Tone for StepState {
    fn tone(&self) -> &'static str {
        match self {
            Self::Done => "good",
            Self::Running => "busy",
            Self::Failed => "bad",
            Self::Pending | Self::Unreported | Self::Cancelled => "idle",
        }
    }
}

impl Tone for ConditionStatus {
    fn tone(&self) -> &'static str {
        match self {
            Self::True => "good",
            Self::False => "warn",
            Self::Unknown => "idle",
        }
    }
}

impl Tone for Severity {
    fn tone(&self) -> &'static str {
        match self {
            Self::Normal => "idle",
            Self::Warning => "warn",
        }
    }
}

/// HTML for a text whose backticks mark code. All of the text is escaped.
pub fn with_code(text: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        let Ok(escaped) = askama::filters::escape(part, askama::filters::Html);
        if index % 2 == 1 { format!("<code>{escaped}</code>") } else { escaped.to_string() }
    };
    text.split('`').enumerate().map(part).collect()
}

impl Tone for HookOutcome {
    fn tone(&self) -> &'static str {
        match self {
            Self::Applied => "good",
            Self::Deferred => "busy",
            Self::Clamped | Self::Ignored => "warn",
            Self::Unchanged | Self::Duplicate => "idle",
        }
    }
}

impl Tone for Outcome {
    fn tone(&self) -> &'static str {
        match self {
            Self::NoGroupFits => "bad",
            Self::ScaleUpBlocked | Self::CannotTell => "warn",
            Self::NodeOnItsWay | Self::FitsExistingNode => "busy",
            Self::Ignored => "idle",
        }
    }
}

impl Tone for RefusalType {
    fn tone(&self) -> &'static str {
        match self {
            Self::NotSchedulable => "bad",
            Self::Internal => "warn",
        }
    }
}
