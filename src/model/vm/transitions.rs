//! The ways in which a VM enters service, leaves it and comes back.

use jiff::Timestamp;

use crate::model::{
    Catalog, Definition, DrainMode, Failure, Phase, Reclaim, ReclaimStage, Removal, RemovalStage, Replace,
    Reprieve, Starter, StepState, Stop, StopStage, Vm, ZoneName, provider_id,
};

fn drain_mode(force: bool) -> DrainMode {
    if force { DrainMode::Force } else { DrainMode::Evict }
}

impl Vm {
    /// For a Pending VM, whose zone can still change.
    pub fn assign(&mut self, group: &Definition, zone: &ZoneName, catalog: &Catalog) {
        (self.zone, self.machine_type) = (zone.clone(), group.machine_type.clone());
        if let Some(zone) = catalog.zones.get(zone) {
            self.provider_id = provider_id(zone.provider, &self.group, &self.name);
        }
    }

    pub fn take_provider_id(&mut self, dictated: &str) {
        let own = std::mem::replace(&mut self.provider_id, dictated.into());
        self.stand_in_id.get_or_insert(own);
    }

    /// For the new record of a machine that has joined long ago. Its next pass finds out how the node is.
    pub(crate) fn enter_as_adopted(&mut self, now: Timestamp) {
        (self.holds_machine, self.joined, self.powered_at) = (true, true, Some(now));
        self.steps
            .0
            .iter_mut()
            .for_each(|step| (step.state, step.started_at) = (StepState::Unreported, None));
        self.enter(Phase::Ready, now);
    }

    /// Starts the removal, or hardens one that is under way.
    pub fn remove(&mut self, force: bool, now: Timestamp) {
        let mode = drain_mode(force);
        if let Some(removal) = &mut self.removal {
            removal.mode = removal.mode.max(mode);
            return;
        }
        let launched = self.was_launched();
        let stage = if launched { RemovalStage::Drain } else { RemovalStage::Done };
        (self.holds_machine, self.stop, self.reclaim) = (launched, None, None);
        (self.kept, self.is_restarting) = (None, false);
        self.removal = Some(Removal { stage, mode, off_target: true });
        self.steps.end(StepState::Cancelled, now);
        self.enter(if self.joined { Phase::Draining } else { Phase::Deleting }, now);
    }

    /// For a removal that has just begun, and that nobody asked for.
    pub(crate) fn leave_pods_to_finish(&mut self) {
        self.removal.iter_mut().for_each(|removal| removal.mode = DrainMode::SparePinned);
    }

    /// Calls off a removal that [`Self::can_be_kept`]. The node is uncordoned.
    pub(crate) fn call_back(&mut self, now: Timestamp) {
        (self.removal, self.failure, self.finishing_since, self.met_pods) = (None, None, None, None);
        (self.cordoned_by_stop, self.skips_keeping, self.holds_place) = (true, false, false);
        self.kept.get_or_insert_default().surplus = true;
        self.enter(Phase::Ready, now);
    }

    /// Removes the VM and leaves its place in the target to another.
    pub fn retire(&mut self, force: bool, now: Timestamp) {
        let spares_pinned = !force && self.replace.is_some_and(|why| why != Replace::Asked);
        let was_staying = !self.is_leaving();
        self.remove(force, now);
        if let Some(removal) = self.removal.as_mut().filter(|_| was_staying) {
            removal.off_target = false;
            if spares_pinned {
                removal.mode = DrainMode::SparePinned;
            }
        }
    }

    /// Gives the VM up. Its machine is removed while the record shows why.
    pub fn fail(&mut self, mut failure: Failure, now: Timestamp) {
        failure.step = failure.step.or(self.steps.running());
        self.failure = Some(failure);
        self.steps.end(StepState::Failed, now);
        self.replace = None;
        self.retire(false, now);
        self.leave_pods_to_finish();
        self.enter(Phase::Failed, now);
    }

    /// Takes the machine as gone without asking its zone.
    pub fn forget(&mut self, now: Timestamp) {
        self.remove(false, now);
        self.enter(Phase::Deleting, now);
        if self.removal.as_ref().is_some_and(|removal| removal.stage < RemovalStage::DeleteNode) {
            self.enter_stage(RemovalStage::DeleteNode);
        }
    }

    /// Ends the record and touches nothing, so that the machine and the Node count as orphans.
    pub fn disown(&mut self, now: Timestamp) {
        self.forget(now);
        self.enter_stage(RemovalStage::Done);
        (self.static_address, self.token) = (None, None);
        self.enter(Phase::Deleted, now);
    }

    pub fn enter_stage(&mut self, stage: RemovalStage) {
        if let Some(removal) = &mut self.removal {
            removal.stage = stage;
            self.holds_machine &= stage <= RemovalStage::DeleteMachine;
            (self.call_error, self.retry_at) = (None, None);
        }
    }

    /// Starts the stop, or hardens one that is under way.
    pub fn begin_stop(&mut self, force: bool, now: Timestamp) {
        let stop = self.stop.get_or_insert(Stop { stage: StopStage::Drain, mode: DrainMode::Evict });
        stop.mode = stop.mode.max(drain_mode(force));
        (self.cordoned_by_stop, self.finishing_since, self.is_restarting) = (true, None, false);
        self.enter(Phase::Stopping, now);
    }

    /// Shuts a machine with a dead node down, and starts it again.
    pub(crate) fn begin_restart(&mut self, now: Timestamp) {
        self.stop = Some(Stop { stage: StopStage::ShutDown, mode: DrainMode::Evict });
        self.is_restarting = true;
        self.enter(Phase::Stopping, now);
    }

    pub fn enter_stop_stage(&mut self, stage: StopStage) {
        if let Some(stop) = &mut self.stop {
            stop.stage = stage;
            self.retry_at = None;
        }
    }

    pub fn begin_reclaim(&mut self, now: Timestamp) {
        self.reclaim = Some(Reclaim { stage: ReclaimStage::Cordon, since: now });
        self.cordoned_by_stop = true;
        self.enter(Phase::Draining, now);
    }

    /// Calls a scale-down off. The node is uncordoned.
    pub fn reprieve(&mut self, why: String, pause: std::time::Duration, now: Timestamp) {
        (self.reclaim, self.reprieve) = (None, Some(Reprieve { until: now + pause, why }));
        self.met_pods = None;
        let retry_at = self.retry_at;
        self.enter(Phase::Ready, now);
        self.retry_at = retry_at;
    }

    pub fn start(&mut self, starter: Starter, now: Timestamp) {
        (self.starter, self.stop, self.met_pods, self.is_restarting) = (starter, None, None, false);
        self.enter(Phase::Starting, now);
    }
}
