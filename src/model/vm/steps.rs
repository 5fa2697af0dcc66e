//! The timed steps from a request to a Ready node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use utoipa::ToSchema;

use crate::model::Failure;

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
    ToSchema,
    strum::Display,
    strum::EnumIter,
    strum::EnumString,
)]
pub enum StepName {
    Requested,
    JoinToken,
    Launch,
    Boot,
    Packages,
    Preflight,
    KubeletStart,
    TlsBootstrap,
    /// Takes the place of all steps from `JoinToken` on, for a VM from the warm pool.
    Resume,
    NodeReady,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
pub enum StepState {
    Pending,
    Running,
    Done,
    /// The step happened unseen, so its time is part of the step before.
    Unreported,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub name: StepName,
    pub state: StepState,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

/// Steps only move forward, so reports may come late, twice or not at all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Steps(pub Vec<Step>);

impl Steps {
    pub fn requested(now: Timestamp) -> Self {
        Self::of(StepName::iter().filter(|name| *name != StepName::Resume), now)
    }

    pub fn resumed(requested_at: Timestamp, now: Timestamp) -> Self {
        let mut steps = Self::of([StepName::Requested, StepName::Resume, StepName::NodeReady], requested_at);
        steps.reach(StepName::Resume, now);
        steps
    }

    fn of(names: impl IntoIterator<Item = StepName>, requested_at: Timestamp) -> Self {
        let pending = |name| Step { name, state: StepState::Pending, started_at: None, finished_at: None };
        let mut steps = Self(names.into_iter().map(pending).collect());
        steps.begin(StepName::Requested, requested_at);
        steps
    }

    pub fn running(&self) -> Option<StepName> {
        self.0.iter().find(|step| step.state == StepState::Running).map(|step| step.name)
    }

    pub fn started_at(&self, name: StepName) -> Option<Timestamp> {
        self.0.iter().find(|step| step.name == name)?.started_at
    }

    /// Ends the running step and starts `name`, unless the join is past it or over.
    pub fn reach(&mut self, name: StepName, now: Timestamp) {
        if self.running().is_none_or(|running| running >= name) {
            return;
        }
        self.end(StepState::Done, now);
        for step in self.0.iter_mut().filter(|step| step.name < name && step.state == StepState::Pending) {
            step.state = StepState::Unreported;
        }
        self.begin(name, now);
    }

    /// Ends the running step, if any, and starts no other.
    pub fn end(&mut self, state: StepState, now: Timestamp) {
        for step in self.0.iter_mut().filter(|step| step.state == StepState::Running) {
            step.state = state;
            step.finished_at = Some(now);
        }
    }

    /// For a VM that has gone into service although its join was cancelled.
    pub(crate) fn pass_cancelled(&mut self) {
        for step in self.0.iter_mut().filter(|step| step.state == StepState::Cancelled) {
            *step = Step { state: StepState::Unreported, started_at: None, finished_at: None, ..*step };
        }
    }

    fn begin(&mut self, name: StepName, now: Timestamp) {
        for step in self.0.iter_mut().filter(|step| step.name == name) {
            step.state = StepState::Running;
            step.started_at = Some(now);
        }
    }
}

/// What a guest's log says about its join.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuestReport {
    pub steps: Vec<StepName>,
    pub failure: Option<Failure>,
    /// Without secrets or control characters.
    pub log: String,
}
