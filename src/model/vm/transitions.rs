//! The ways in which a VM enters service, and is switched on again.
//!
//! Only these, those of `departing.rs` and those of `warm.rs` change a VM's states. `states.rs` says how they must agree.

use jiff::Timestamp;

use crate::model::{
    Catalog, Cause, Definition, Phase, Starter, StepName, StepState, TokenLease, Vm, ZoneName, provider_id,
};

impl Vm {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn starter(&self) -> Starter {
        self.starter
    }

    pub(super) fn set_phase(&mut self, phase: Phase, now: Timestamp) {
        if self.phase != phase {
            self.phase = phase;
            self.phase_since = now;
            self.wait = None;
            self.call_error = None;
            self.retry_at = None;
        }
    }

    /// For a Pending VM, whose zone can still change.
    pub fn assign(&mut self, group: &Definition, zone: &ZoneName, catalog: &Catalog) {
        let (name, machine) = group.machine_for(self.request.size.as_deref(), catalog).unzip();
        self.zone = zone.clone();
        self.machine_type = name.unwrap_or(&group.machine_type).clone();
        self.pending_size = machine.map(|machine| machine.size());
        if let Some(zone) = catalog.zones.get(zone) {
            self.provider_id = provider_id(zone.provider, &self.group, &self.name);
            self.zone_label = zone.zone_label;
        }
    }

    pub fn take_provider_id(&mut self, dictated: &str) {
        let own = std::mem::replace(&mut self.provider_id, dictated.into());
        self.original_provider_id.get_or_insert(own);
    }

    /// From here on a machine may come to exist, so the VM counts against every limit.
    pub(crate) fn begin_launch(&mut self, token_expires_at: Timestamp, now: Timestamp) {
        self.holds_machine = true;
        self.pending_size = None;
        self.token = Some(TokenLease { expires_at: token_expires_at, retry_at: None });
        self.steps.reach(StepName::JoinToken, now);
        self.set_phase(Phase::Launching, now);
    }

    pub(crate) fn begin_boot(&mut self, now: Timestamp) {
        self.steps.reach(StepName::Boot, now);
        self.set_phase(Phase::Booting, now);
    }

    pub(crate) fn begin_join(&mut self, now: Timestamp) {
        self.set_phase(Phase::Joining, now);
    }

    /// The VM's Node has registered, or its machine has been restored. Only Ready is missing.
    pub(crate) fn await_readiness(&mut self, now: Timestamp) {
        self.steps.reach(StepName::NodeReady, now);
        self.set_phase(Phase::Joining, now);
    }

    pub(crate) fn become_ready(&mut self, now: Timestamp) {
        self.restarts = 0;
        self.last_boot_id = None;
        self.set_phase(Phase::Ready, now);
    }

    pub(crate) fn become_not_ready(&mut self, now: Timestamp) {
        self.set_phase(Phase::NotReady, now);
    }

    /// For the new record of a machine that has joined long ago. Its next pass finds out how the node is.
    pub(crate) fn enter_as_adopted(&mut self, now: Timestamp) {
        self.holds_machine = true;
        self.joined = true;
        self.powered_at = Some(now);
        // Its record may have been lost before its join token was deleted.
        self.token = Some(TokenLease { expires_at: now, retry_at: None });
        for step in &mut self.steps.0 {
            step.state = StepState::Unreported;
            step.started_at = None;
        }
        self.set_phase(Phase::Ready, now);
    }

    /// A stop that is under way is called off.
    pub fn start(&mut self, starter: Starter, now: Timestamp) {
        if matches!(self.cause(), Some(Cause::Stopped)) || self.phase == Phase::Stopped {
            Cause::DRAINS.into_iter().for_each(|cause| self.end_exemption(cause));
        }
        if self.phase == Phase::Stopping {
            self.departure = None;
        }
        self.starter = starter;
        self.met_pods = None;
        self.set_phase(Phase::Starting, now);
        self.follow_proposals(now);
    }

    /// For a VM that [`Self::is_kept_for_data`]. It serves again if its Node becomes Ready.
    pub(crate) fn start_kept_machine(&mut self) {
        self.starter = Starter::Caller;
    }

    pub(crate) fn note_switched_on(&mut self) {
        self.starter = Starter::Done;
    }

    /// A VM that a caller had stopped stays so. Any other is left to repair.
    pub(crate) fn fail_to_start(&mut self, is_gone: bool, now: Timestamp) {
        let stays_stopped = self.starter == Starter::Caller && !is_gone;
        self.set_phase(if stays_stopped { Phase::Stopped } else { Phase::NotReady }, now);
    }
}
