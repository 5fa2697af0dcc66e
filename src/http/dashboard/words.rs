//! How templates word times and states.

use jiff::{SignedDuration, Timestamp};

use crate::{
    clock,
    model::{ConditionStatus, Phase, Step, StepName, StepState},
};

/// Such as `0.04 s`, `12 s` or `3 h 5 min`.
pub fn span(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    match seconds {
        0 => format!("{:.2} s", duration.as_secs_f64().max(0.0)),
        1..10 => format!("{:.1} s", duration.as_secs_f64()),
        10..120 => format!("{seconds} s"),
        120..3600 => format!("{} min", seconds / 60),
        3600..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Such as `3 min ago` or `in 40 s`.
pub fn relative(time: &Timestamp) -> String {
    let offset = time.duration_since(clock::now());
    let words = match offset.as_secs().abs() {
        0 => return "now".into(),
        seconds @ 1..10 => format!("{seconds} s"),
        _ => span(offset.abs()),
    };
    if offset.is_negative() { format!("{words} ago") } else { format!("in {words}") }
}

pub fn took(step: &Step) -> String {
    step.started_at
        .map(|start| span(step.finished_at.unwrap_or_else(clock::now).duration_since(start)))
        .unwrap_or_default()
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
            Self::Pending | Self::Stopped | Self::Deleted => "idle",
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
