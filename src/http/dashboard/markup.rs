//! Helpers for templates and the links in them.

use crate::{
    api::Outcome,
    fit::RefusalType,
    model::{ConditionStatus, HookOutcome, Phase, Severity, StepState},
};

/// A filter's value, unless its field was left empty.
pub fn given<T: for<'a> From<&'a str>>(text: &str) -> Option<T> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(T::from)
}

pub fn query_string(query: &impl serde::Serialize) -> String {
    format!("?{}", serde_urlencoded::to_string(query).unwrap_or_default())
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
