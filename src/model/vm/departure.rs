//! The one record of a VM that is leaving, and what can be read from it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    Cause, DrainMode, DrainRules, Ending, Failure, Kind, Phase, Vm, VmName, WaitReason, WarmStage,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    pub cause: Cause,
    pub stage: Stage,
    pub since: Timestamp,
    /// The VM that was launched to take its place or its pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<VmName>,
    pub slot: Slot,
    #[serde(default, skip_serializing_if = "Urgency::is_usual")]
    pub urgency: Urgency,
    /// A time limit counts from here: `drain.deadline` while pods finish, or that of a scale-down's stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// Nothing of the VM is touched until this is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Approval>,
    /// Repair gives the VM up with this failure, once its machine is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<Failure>>,
}

/// A departure goes through these in order, and skips those that its cause does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// The departure has not been admitted, so the VM serves as any other does.
    Queued,
    AwaitSuccessor,
    Cordon,
    /// A replacement lets pods finish here. In a scale-down, the autoscaler looks again.
    Cordoned,
    Drain,
    Drained,
    LeaveLoadBalancers,
    SaveLog,
    KeepForDebugging,
    ShutDown,
    AwaitShutdown,
    PowerOff,
    DeleteMachine,
    DeleteNode,
    Done,
}

/// What has become of the VM's place in its group's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slot {
    /// The VM still counts in the target.
    Occupied,
    /// Another VM takes it.
    Refilled,
    /// The VM has failed, and no other takes its place until Cluster Autoscaler has seen that and deletes it.
    Reserved,
    /// The target has been lowered for this VM, or it needs no lowering.
    GivenUp,
}

/// What the request behind a departure has said about waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Urgency {
    #[default]
    Usual,
    /// This takes the place of the group's `drain.deadline`.
    Deadline(#[serde(with = "humantime_serde")] Duration),
    Forced,
}

/// What a removal needs before it goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Approval {
    /// The record is from an earlier state of the database, and the removal may have been called off since.
    Resume,
    /// The group's resource was deleted. The node's pods must have another place, or someone must confirm the deletion.
    Confirmation,
}

impl Urgency {
    pub(crate) fn is_usual(&self) -> bool {
        *self == Self::Usual
    }

    /// Force cannot be taken back, and the latest deadline counts.
    pub(crate) fn then(self, later: Self) -> Self {
        if self == Self::Forced || later.is_usual() { self } else { later }
    }
}

impl Departure {
    pub(crate) fn new(cause: Cause, stage: Stage, now: Timestamp) -> Self {
        Self {
            cause,
            stage,
            since: now,
            successor: None,
            slot: Slot::Occupied,
            urgency: Urgency::Usual,
            waiting_since: None,
            awaits: None,
            failure: None,
        }
    }

    /// Nothing has been done to the node yet.
    pub(crate) fn is_pending(&self) -> bool {
        self.stage <= Stage::AwaitSuccessor
    }

    fn deadline(&self, rules: &DrainRules) -> Option<Duration> {
        match self.urgency {
            Urgency::Usual => rules.deadline,
            Urgency::Deadline(deadline) => Some(deadline),
            Urgency::Forced => Some(Duration::ZERO),
        }
    }
}

impl Vm {
    pub fn departure(&self) -> Option<&Departure> {
        self.departure.as_deref()
    }

    pub fn cause(&self) -> Option<Cause> {
        self.departure().map(|departure| departure.cause)
    }

    pub fn stage(&self) -> Option<Stage> {
        self.departure().map(|departure| departure.stage)
    }

    pub(crate) fn slot(&self) -> Slot {
        self.departure().map_or(Slot::Occupied, |departure| departure.slot)
    }

    pub(crate) fn successor(&self) -> Option<&VmName> {
        self.departure()?.successor.as_ref()
    }

    /// The words complete "the VM leaves because".
    pub(crate) fn why_it_leaves(&self) -> String {
        self.cause().map(|cause| cause.describe(self)).unwrap_or_default()
    }

    pub(crate) fn departs_as(&self, kind: Kind) -> bool {
        self.cause().is_some_and(|cause| cause.is(kind))
    }

    /// The VM counts in its group's target.
    pub fn is_active(&self) -> bool {
        !self.is_leaving() && self.warm.is_none()
    }

    /// The VM is active, and no other zone is making up for it.
    pub(crate) fn fills_place(&self) -> bool {
        self.is_active() && !self.is_cut_off()
    }

    /// Nothing is to be launched for this place, since the VM fills it or has it reserved.
    pub(crate) fn holds_place(&self) -> bool {
        self.fills_place() || self.slot() == Slot::Reserved
    }

    /// The VM no longer counts in its group's target or its warm pool, and is going to be deleted.
    pub fn is_leaving(&self) -> bool {
        self.slot() != Slot::Occupied
    }

    /// The VM is leaving, and its group wants another in its place.
    pub(crate) fn has_left_vacancy(&self) -> bool {
        matches!(self.slot(), Slot::Refilled | Slot::Reserved)
    }

    pub(crate) fn is_forced(&self) -> bool {
        self.departure().is_some_and(|departure| departure.urgency == Urgency::Forced)
    }

    pub(crate) fn awaits(&self, approval: Approval) -> bool {
        self.departure().is_some_and(|departure| departure.awaits == Some(approval))
    }

    /// The stage of a departure of this kind, for as long as the VM counts in the target.
    pub(crate) fn stage_as(&self, kind: Kind) -> Option<Stage> {
        self.stage().filter(|_| self.departs_as(kind) && !self.is_leaving())
    }

    /// The stage of a scale-down that has touched the node, and that the autoscaler can still call off.
    pub fn scale_down_stage(&self) -> Option<Stage> {
        self.stage_as(Kind::ScaleDown).filter(|stage| *stage >= Stage::Cordon)
    }

    pub(crate) fn is_scaling_down(&self) -> bool {
        self.scale_down_stage().is_some()
    }

    pub(crate) fn is_being_consolidated(&self) -> bool {
        self.cause().is_some_and(Cause::is_consolidation) && !self.is_leaving()
    }

    /// Repair is stopping the machine, to start it again or to give it up.
    pub(crate) fn is_stopping_for_repair(&self) -> bool {
        self.stage_as(Kind::Repair).is_some()
    }

    /// The VM's replacement has been admitted, and the VM has not been retired yet.
    pub fn is_in_rollout(&self) -> bool {
        self.stage_as(Kind::Replacement).is_some_and(|stage| stage > Stage::Queued)
            && self.is_due_for_replacement()
    }

    /// The VM is to be replaced, now or once that is admitted.
    pub(crate) fn is_due_for_replacement(&self) -> bool {
        let is_due = |cause: Cause| {
            cause != Cause::ZoneUnreachable && (!self.is_stopped() || cause.rules().takes_stopped_vm)
        };
        self.is_active() && self.departs_as(Kind::Replacement) && self.proposal().is_some_and(is_due)
    }

    /// The node is cordoned, so that its pods can finish and no new ones come.
    pub(crate) fn is_finishing(&self) -> bool {
        self.departure().is_some_and(|departure| departure.waiting_since.is_some()) && !self.is_scaling_down()
    }

    /// The VM counts against its group's `disruption.budget`.
    pub(crate) fn is_disrupted(&self) -> bool {
        let Some(Departure { cause, stage, .. }) = self.departure() else { return false };
        let is_under_way = if self.is_leaving() {
            cause.is(Kind::Replacement) && self.holds_machine
        } else {
            *stage > Stage::Queued
        };
        cause.rules().is_budgeted && is_under_way && self.joined && self.warm.is_none()
    }

    pub fn is_draining(&self) -> bool {
        self.stage() == Some(Stage::Drain)
            || (self.is_in_pool() && self.warm_stage() == Some(WarmStage::Drain))
    }

    /// When the wait for its pods ends. A wait that has yet to begin is taken to begin `now`.
    pub(crate) fn finish_by(&self, rules: &DrainRules, now: Timestamp) -> Option<Timestamp> {
        let departure = self.departure().filter(|_| self.stage_as(Kind::ScaleDown).is_none())?;
        Some(departure.waiting_since.unwrap_or(now) + departure.deadline(rules)?)
    }

    pub(crate) fn drain_mode(&self, rules: &DrainRules, now: Timestamp) -> DrainMode {
        if self.is_forced() {
            DrainMode::Force
        } else if self.warm.is_some() || self.finish_by(rules, now).is_some_and(|end| end <= now) {
            DrainMode::Evict
        } else {
            DrainMode::LetPodsFinish
        }
    }

    pub(crate) fn ending(&self) -> Ending {
        match self.cause() {
            _ if self.is_leaving() => Ending::Delete,
            Some(cause) if !self.is_stopping_for_repair() => cause.rules().ending,
            // A VM of the warm pool is drained before it is parked.
            _ => Ending::PowerOff,
        }
    }

    /// The VM's removal has not passed its drain, so it can still be called off.
    pub(crate) fn can_be_kept(&self) -> bool {
        let has_served = self.joined && self.failure.as_ref().is_none_or(|failure| failure.step.is_none());
        has_served && self.warm.is_none() && self.is_leaving() && self.is_draining()
    }

    /// The VM serves, or did until its drain began, and its removal can be called off.
    pub(crate) fn is_due_to_leave(&self) -> bool {
        let is_due = self.departure().is_some() && self.ending() == Ending::Delete;
        let is_in_service = matches!(self.phase, Phase::Ready | Phase::Stopped) || self.is_scaling_down();
        self.can_be_kept() || (is_due && is_in_service)
    }

    /// The VM should go, and something on it does not let it.
    pub(crate) fn is_held(&self) -> bool {
        let reason = self.wait.as_ref().map(|wait| wait.reason);
        matches!(reason, Some(WaitReason::DrainBlocked | WaitReason::ScaleDownDisabled))
    }

    /// The VM is being drained for a replacement, which is called off if its cause ends.
    pub(crate) fn is_being_replaced(&self) -> bool {
        self.can_be_kept() && self.failure.is_none() && self.slot() == Slot::Refilled && !self.is_forced()
    }

    /// Repair has given the VM up for a fault that can pass.
    pub(crate) fn may_recover(&self) -> bool {
        self.cause() == Some(Cause::Unhealthy)
            && self.has_left_vacancy()
            && !self.is_forced()
            && self.warm.is_none()
    }

    /// Repair has given the VM up, and its machine stays for the data on it.
    pub(crate) fn is_kept_for_data(&self) -> bool {
        self.phase == Phase::Failed && self.may_recover() && self.is_held()
    }
}
