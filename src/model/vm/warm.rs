//! VMs that have joined ahead of need and wait, parked, in their group's warm pool.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Definition, Phase, StepName, StepState, Steps, Taint, TaintEffect, Vm, VmName};

pub const MAX_WARM_POOL: u32 = 1000;
/// Keeps pods off a spare. Its value tells the guest when to make ready for parking.
pub const WARM_TAINT: &str = "nodeherd.io/warm-pool";
pub const PARKING: &str = "parking";
/// The guest's answer: its kubelet and pods are gone. The value is the Unix time at which its certificate ends.
pub const PARKED_ANNOTATION: &str = "nodeherd.io/parked";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spare {
    pub stage: SpareStage,
    pub certificate_ends: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SpareStage {
    #[default]
    Warm,
    /// Only a pod that tolerates every taint can be there.
    Drain,
    Quiesce,
    DeleteNode,
    Save,
    Parked,
}

/// What a guest has said with [`PARKED_ANNOTATION`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quiesced {
    pub certificate_ends: Option<Timestamp>,
}

impl Spare {
    pub fn taint(self) -> Taint {
        let value = if self.stage >= SpareStage::Quiesce { PARKING } else { "warming" };
        Taint { key: WARM_TAINT.into(), value: value.into(), effect: TaintEffect::NoSchedule }
    }
}

impl Vm {
    /// It is in the pool, or on its way there.
    pub fn is_spare(&self) -> bool {
        self.spare.is_some() && !self.is_leaving()
    }

    pub fn spare_stage(&self) -> Option<SpareStage> {
        self.spare.map(|spare| spare.stage)
    }

    pub fn is_resumed(&self) -> bool {
        self.steps.0.iter().any(|step| step.name == StepName::Resume)
    }

    pub(crate) fn requested_for_pool(name: VmName, group: &Definition, now: Timestamp) -> Self {
        Self { spare: Some(Spare::default()), ..Self::requested(name, group, now) }
    }

    pub(crate) fn begin_parking(&mut self, now: Timestamp) {
        self.set_phase(Phase::Stopping, now);
        self.enter_spare_stage(SpareStage::Drain);
    }

    pub(crate) fn note_quiesced(&mut self, Quiesced { certificate_ends }: Quiesced) {
        self.spare = Some(Spare { certificate_ends, ..Spare::default() });
        self.enter_spare_stage(SpareStage::DeleteNode);
    }

    pub(crate) fn finish_parking(&mut self, now: Timestamp) {
        self.enter_spare_stage(SpareStage::Parked);
        self.joined = false;
        self.set_phase(Phase::Warm, now);
    }

    pub fn enter_spare_stage(&mut self, stage: SpareStage) {
        if let Some(spare) = &mut self.spare {
            spare.stage = stage;
            (self.call_error, self.retry_at) = (None, None);
        }
    }

    /// When a parked VM is too old to be used. A kubelet renews its certificate with a fifth of its time left.
    pub fn stale_at(&self, longest: std::time::Duration) -> Timestamp {
        let ends = self.spare.and_then(|spare| spare.certificate_ends);
        let renewal = ends.map(|ends| self.created_at + ends.duration_since(self.created_at).mul_f64(0.8));
        renewal.into_iter().fold(self.phase_since + longest, Timestamp::min)
    }

    /// Leaves the pool, to stand in for `request`.
    pub fn take_place_of(&mut self, request: &Self, now: Timestamp) {
        if self.phase == Phase::Warm {
            self.steps = Steps::resumed(request.created_at, now);
            self.set_phase(Phase::Launching, now);
        }
        (self.spare, self.wanted_at) = (None, Some(request.created_at));
        self.wanted_zone.clone_from(&request.wanted_zone);
        self.wanted_size.clone_from(&request.wanted_size);
    }

    /// From the request that it serves to its first Ready.
    pub fn seconds_to_ready(&self) -> Option<f64> {
        let last =
            self.steps.0.last().filter(|step| step.state == StepState::Done && self.spare.is_none())?;
        Some(last.finished_at?.duration_since(self.wanted_at.unwrap_or(self.created_at)).as_secs_f64())
    }
}
