//! The causes for which a VM should be replaced. Each feature sets its own, and the strongest becomes the departure's.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Cause, Causes, Departure, Kind, Stage, Vm};

/// What a VM is exempt from, since its departure was called off or someone stopped it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exemptions {
    /// Each lasts as long as its cause. With `Surplus`, a VM that has taken its place meanwhile goes instead.
    #[serde(skip_serializing_if = "Causes::is_empty")]
    pub(crate) causes: Causes,
    /// The VM was kept when it had expired, and its age counts from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) renewed_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scale_down: Option<ScaleDownPause>,
}

/// After a scale-down was called off, another is not tried for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleDownPause {
    pub until: Timestamp,
    pub why: String,
}

impl Exemptions {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl Vm {
    /// The strongest cause for which the VM should be replaced.
    pub fn proposal(&self) -> Option<Cause> {
        self.proposals.iter().next()
    }

    pub(crate) fn is_proposed(&self, cause: Cause) -> bool {
        self.proposals.has(cause)
    }

    /// Other zones make up for the VM until its node is Ready again, or is given up.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.is_proposed(Cause::ZoneUnreachable)
    }

    /// Unlike [`Self::is_due_for_replacement`], this includes a VM that must be started or stopped first.
    pub(crate) fn is_to_be_replaced(&self) -> bool {
        self.is_active() && self.proposal().is_some_and(|cause| cause != Cause::ZoneUnreachable)
    }

    /// Whether proposals still have a say in the VM's departure.
    pub(crate) fn takes_proposals(&self) -> bool {
        !self.is_leaving() || self.is_being_replaced()
    }

    /// Says whether `cause` holds for the VM. [`Self::follow_proposals`] must come after the last such call.
    pub fn propose(&mut self, cause: Cause, holds: bool) {
        let is_exempt = holds && self.exemptions.causes.has(cause);
        self.exemptions.causes.set(cause, is_exempt);
        self.proposals.set(cause, holds && !is_exempt);
    }

    /// Records, changes or drops the VM's replacement. A departure of any other kind goes on as it is.
    ///
    /// A replacement that has touched the node is left to the planner to call off, which tells of that.
    pub fn follow_proposals(&mut self, now: Timestamp) {
        let is_open = self.departure.is_none() || self.departs_as(Kind::Replacement);
        if !is_open || !self.takes_proposals() || self.warm.is_some() {
            return;
        }
        let is_leaving = self.is_leaving();
        let proposal = self.proposals.iter().find(|cause| !(is_leaving && *cause == Cause::ZoneUnreachable));
        match (proposal, &mut self.departure) {
            (Some(cause), Some(departure)) => departure.cause = cause,
            (Some(cause), None) => {
                self.departure = Some(Departure::new(cause, Stage::AwaitSuccessor, now).into());
                if !self.is_due_for_replacement() {
                    self.enter_stage(Stage::Queued);
                }
            }
            (None, _) => _ = self.departure.take_if(|departure| departure.is_pending()),
        }
    }

    /// Withdraws what has been asked for. A cause that holds by itself is ignored for as long as it lasts.
    pub(crate) fn exempt_from_replacement(&mut self, now: Timestamp) {
        if self.is_proposed(Cause::Expired) {
            self.exemptions.renewed_at = Some(now);
        }
        self.proposals = Causes::default();
        self.exempt_from_drains();
        self.exemptions.causes.set(Cause::Edited, true);
        self.exemptions.causes.set(Cause::Surplus, true);
    }

    pub(super) fn exempt_from_drains(&mut self) {
        for cause in Cause::DRAINS {
            self.exemptions.causes.set(cause, true);
            self.proposals.set(cause, false);
        }
    }

    pub(crate) fn is_exempt_from_drain(&self) -> bool {
        Cause::DRAINS.into_iter().any(|cause| self.exemptions.causes.has(cause))
    }

    pub(crate) fn end_exemption(&mut self, cause: Cause) {
        self.exemptions.causes.set(cause, false);
    }

    pub(crate) fn scale_down_pause(&self, now: Timestamp) -> Option<&ScaleDownPause> {
        self.exemptions.scale_down.as_ref().filter(|pause| pause.until > now)
    }
}
