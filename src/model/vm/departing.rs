//! The ways in which a departure begins, moves on and is called off.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    Approval, Cause, Departure, Ending, Failure, Kind, Phase, ScaleDownPause, Slot, Stage, Starter,
    StepState, Urgency, Vm, VmName, WarmStage,
};

impl Vm {
    fn edit_departure(&mut self, edit: impl FnOnce(&mut Departure)) {
        if let Some(departure) = &mut self.departure {
            edit(departure);
        }
    }

    /// A departure that already has this cause goes on. One with another cause ends.
    fn depart(&mut self, cause: Cause, stage: Stage, now: Timestamp) {
        if self.cause() != Some(cause) {
            self.departure = Some(Departure::new(cause, stage, now).into());
        }
        self.edit_departure(|departure| departure.stage = stage);
    }

    pub fn enter_stage(&mut self, stage: Stage) {
        if self.stage().is_none_or(|current| current == stage) {
            return;
        }
        self.edit_departure(|departure| departure.stage = stage);
        if self.is_leaving() {
            self.holds_machine &= stage <= Stage::DeleteMachine;
            self.call_error = None;
        }
        if stage >= Stage::Drain {
            self.retry_at = None;
        }
    }

    /// Passes a request's force or deadline on to the departure.
    pub(crate) fn hasten(&mut self, urgency: Urgency) {
        self.edit_departure(|departure| departure.urgency = departure.urgency.then(urgency));
    }

    pub(crate) fn name_successor(&mut self, successor: Option<VmName>) {
        self.edit_departure(|departure| departure.successor = successor);
    }

    /// Records that the VM is one too many, although it cannot go yet.
    pub(crate) fn queue_as_surplus(&mut self, departure: Departure) {
        self.departure = Some(departure.into());
    }

    /// Takes back what [`Self::queue_as_surplus`] has recorded, as another VM may go in its place.
    pub(crate) fn unqueue_surplus(&mut self) -> Option<Departure> {
        self.stage_as(Kind::Surplus)?;
        self.departure.take().map(|departure| *departure)
    }

    /// Starts the clock of `drain.deadline`, unless it runs already. The node is cordoned.
    pub(crate) fn let_pods_finish(&mut self, now: Timestamp) {
        self.owns_cordon |= !self.is_draining();
        self.edit_departure(|departure| {
            departure.stage = departure.stage.max(Stage::Cordoned);
            departure.waiting_since.get_or_insert(now);
        });
    }

    /// Stops that clock, because the node takes new pods again.
    pub(crate) fn stop_finishing(&mut self) {
        self.met_pods = None;
        self.edit_departure(|departure| {
            departure.waiting_since = None;
            if departure.stage == Stage::Cordoned {
                departure.stage = Stage::AwaitSuccessor;
            }
        });
    }

    /// Keeps this much time out of the limit that counts from [`Departure::waiting_since`].
    pub(crate) fn postpone_departure(&mut self, lost_since: impl FnOnce(Timestamp) -> jiff::SignedDuration) {
        self.edit_departure(|departure| {
            departure.waiting_since = departure.waiting_since.map(|since| since + lost_since(since));
        });
    }

    /// Takes the VM out of its group and begins its drain. A removal that is under way goes on as it is.
    fn leave(&mut self, cause: Cause, slot: Slot, now: Timestamp) {
        if self.is_leaving() {
            return;
        }
        // Pods that have been given time to finish do not get it anew.
        let waiting_since = self.departure().filter(|_| self.is_finishing()).and_then(|it| it.waiting_since);
        self.steps.pass_cancelled();
        self.holds_machine = self.was_launched();
        self.depart(cause, if self.holds_machine { Stage::Drain } else { Stage::Done }, now);
        self.edit_departure(|departure| {
            departure.slot = slot;
            departure.waiting_since = waiting_since;
            departure.failure = None;
        });
        self.exemptions.causes = Default::default();
        self.steps.end(StepState::Cancelled, now);
        self.set_phase(if self.joined { Phase::Draining } else { Phase::Deleting }, now);
    }

    /// Removes the VM, and no other takes its place.
    pub fn remove(&mut self, cause: Cause, now: Timestamp) {
        self.leave(cause, Slot::GivenUp, now);
    }

    /// Removes the VM, and leaves its place in the target to another.
    pub fn retire(&mut self, cause: Cause, now: Timestamp) {
        self.leave(cause, Slot::Refilled, now);
    }

    /// Someone has named the VM, so nothing but `keep` brings it back. A failure stays on record as the cause.
    pub(crate) fn delete_by_name(&mut self, now: Timestamp) {
        self.remove(Cause::DeletionAsked, now);
        let has_failed = self.failure.is_some();
        self.edit_departure(|departure| {
            departure.slot = Slot::GivenUp;
            if !has_failed {
                departure.cause = Cause::DeletionAsked;
            }
        });
    }

    /// A VM that has failed is then no longer kept, for debugging or in case it recovers.
    pub(crate) fn replace_by_name(&mut self, urgency: Urgency, now: Timestamp) {
        if self.cause() == Some(Cause::Tainted) {
            self.call_off(now);
        }
        self.propose(Cause::ReplacementAsked, true);
        if !self.is_leaving() && self.departure().is_some_and(Departure::is_pending) {
            self.depart(Cause::ReplacementAsked, Stage::AwaitSuccessor, now);
        }
        self.follow_proposals(now);
        if urgency == Urgency::Forced || !self.is_active() {
            self.retire(Cause::ReplacementAsked, now);
        }
        self.edit_departure(|departure| {
            if matches!(departure.slot, Slot::Refilled | Slot::Reserved) {
                departure.cause = Cause::ReplacementAsked;
                departure.slot = Slot::Refilled;
            }
        });
        self.hasten(urgency);
    }

    /// Gives the VM up. Its machine is removed while the record shows why.
    pub fn fail(&mut self, mut failure: Failure, now: Timestamp) {
        failure.step = failure.step.or(self.steps.running());
        let cause = if failure.step.is_some() { Cause::LaunchFailed } else { Cause::Unhealthy };
        let successor = self.successor().filter(|_| self.departs_as(Kind::Replacement)).cloned();
        self.failure = Some(failure);
        self.steps.end(StepState::Failed, now);
        self.proposals = Default::default();
        self.starter = Starter::Done;
        self.retire(cause, now);
        self.name_successor(successor);
        self.set_phase(Phase::Failed, now);
    }

    /// Says whether the place of a VM that [`Self::has_left_vacancy`] stays empty for now.
    pub(crate) fn reserve_place(&mut self, is_reserved: bool) {
        if self.has_left_vacancy() {
            let slot = if is_reserved { Slot::Reserved } else { Slot::Refilled };
            self.edit_departure(|departure| departure.slot = slot);
        }
    }

    /// With `None`, the removal goes on.
    pub(crate) fn make_removal_await(&mut self, approval: Option<Approval>) {
        if self.is_leaving() && self.departure().is_some_and(|departure| departure.awaits != approval) {
            self.edit_departure(|departure| departure.awaits = approval);
            self.wait = None;
        }
    }

    /// Moves on whatever the node was drained for.
    pub(crate) fn finish_drain(&mut self) {
        if self.is_in_pool() {
            self.enter_warm_stage(WarmStage::Quiesce);
        } else if self.is_scaling_down() || self.ending() == Ending::Taint {
            self.enter_stage(Stage::Drained);
        } else {
            self.enter_stage(Stage::LeaveLoadBalancers);
        }
    }

    pub(crate) fn begin_deletion(&mut self, now: Timestamp) {
        self.set_phase(Phase::Deleting, now);
    }

    /// The node has turned out to be in use after all.
    pub(crate) fn drain_again(&mut self, now: Timestamp) {
        self.enter_stage(Stage::Drain);
        if self.phase == Phase::Deleting {
            self.set_phase(Phase::Draining, now);
        }
    }

    /// Nothing is left of the VM.
    pub(crate) fn finish_removal(&mut self, now: Timestamp) {
        self.set_phase(Phase::Deleted, now);
    }

    /// Takes the machine as gone without asking its zone.
    pub fn forget(&mut self, now: Timestamp) {
        self.remove(Cause::Forgotten, now);
        self.make_removal_await(None);
        self.set_phase(Phase::Deleting, now);
        if self.stage() < Some(Stage::DeleteNode) {
            self.enter_stage(Stage::DeleteNode);
        }
    }

    /// Ends the record and touches nothing, so that the machine and the Node count as orphans.
    pub fn disown(&mut self, now: Timestamp) {
        self.forget(now);
        self.enter_stage(Stage::Done);
        self.static_address = None;
        self.token = None;
        // Nobody knows what has become of the machine, so the sweep must not take it for one that never joined.
        self.joined = true;
        self.set_phase(Phase::Deleted, now);
    }

    /// Starts the stop, unless it is under way. The VM keeps its disk, even if its host is being drained.
    pub fn begin_stop(&mut self, urgency: Urgency, now: Timestamp) {
        let stage = self.stage().filter(|_| self.phase == Phase::Stopping).unwrap_or(Stage::Drain);
        self.depart(Cause::Stopped, stage, now);
        self.hasten(urgency);
        self.exempt_from_drains();
        self.owns_cordon = true;
        self.set_phase(Phase::Stopping, now);
    }

    /// Shuts a machine with a dead node down. It is then given up with `failure`, or else started again.
    pub(crate) fn stop_for_repair(&mut self, failure: Option<Failure>, now: Timestamp) {
        let cause = if failure.is_some() { Cause::Unhealthy } else { Cause::Restarted };
        self.depart(cause, Stage::ShutDown, now);
        self.edit_departure(|departure| departure.failure = failure.map(Box::new));
        self.set_phase(Phase::Stopping, now);
    }

    /// The machine is off, and stays so.
    pub(crate) fn finish_stop(&mut self, now: Timestamp) {
        self.departure = None;
        self.set_phase(Phase::Stopped, now);
        self.follow_proposals(now);
    }

    pub(crate) fn begin_drain_for_taint(&mut self, now: Timestamp) {
        self.depart(Cause::Tainted, Stage::Drain, now);
        self.set_phase(Phase::Draining, now);
    }

    pub(crate) fn begin_consolidation(&mut self, cause: Cause, successor: VmName, now: Timestamp) {
        self.depart(cause, Stage::AwaitSuccessor, now);
        self.name_successor(Some(successor));
    }

    /// The VM counts in the target until its node is drained.
    pub fn begin_scale_down(&mut self, now: Timestamp) {
        let cause = self.cause().filter(|_| self.is_being_consolidated()).unwrap_or(Cause::Unneeded);
        self.depart(cause, Stage::Cordon, now);
        self.enter_scale_down_stage(Stage::Cordon, now);
        self.owns_cordon = true;
        self.set_phase(Phase::Draining, now);
    }

    /// Each stage of a scale-down has its own time limit.
    pub fn enter_scale_down_stage(&mut self, stage: Stage, now: Timestamp) {
        self.edit_departure(|departure| {
            departure.stage = stage;
            departure.waiting_since = Some(now);
        });
    }

    /// The node is uncordoned, and no other scale-down is tried on it during the `pause`.
    ///
    /// A consolidation is called off for all of its nodes at once, so its record stays until then.
    pub(crate) fn call_off_scale_down(&mut self, why: String, pause: Duration, now: Timestamp) {
        let (consolidation, retry_at) =
            (self.departure.clone().filter(|_| self.is_being_consolidated()), self.retry_at);
        self.call_off(now);
        self.exemptions.scale_down = Some(ScaleDownPause { until: now + pause, why });
        self.retry_at = retry_at;
        if let Some(Departure { cause, since, successor, .. }) = consolidation.map(|departure| *departure) {
            let waiting = Departure::new(cause, Stage::AwaitSuccessor, since);
            self.departure = Some(Departure { successor, ..waiting }.into());
        }
    }

    /// Ends a departure that has not passed its drain. The node is uncordoned and serves again.
    pub(crate) fn call_off(&mut self, now: Timestamp) {
        if self.is_leaving() {
            self.owns_cordon = true;
            self.exemptions.causes.set(Cause::Surplus, true);
        }
        if matches!(self.phase, Phase::Draining | Phase::Deleting | Phase::Failed) {
            self.set_phase(Phase::Ready, now);
        }
        self.departure = None;
        self.failure = None;
        self.met_pods = None;
        self.follow_proposals(now);
    }
}

#[test]
fn a_vm_that_was_kept_while_it_joined_has_served_when_it_is_removed_again() {
    let now = Timestamp::UNIX_EPOCH;
    let mut vm = Vm { joined: true, ..Vm::requested("a".into(), &Default::default(), now) };
    vm.await_readiness(now);
    vm.remove(Cause::Resized, now);
    assert!(!vm.has_served());
    vm.call_off(now);
    assert!(vm.has_served());
    vm.remove(Cause::Resized, now);
    assert!(vm.has_served());
}
