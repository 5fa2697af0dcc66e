//! VMs that have joined ahead of need and wait, parked, in their group's warm pool.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Definition, Phase, StepName, StepState, Steps, Taint, TaintEffect, Vm, VmName};

pub const MAX_WARM_POOL: u32 = 1000;
/// Keeps pods off a warm VM. Its value tells the guest when to make ready for parking.
pub const WARM_TAINT: &str = "nodeherd.io/warm-pool";
pub const PARKING: &str = "parking";
/// The guest's answer: its kubelet and pods are gone. The value is the Unix time at which its certificate ends.
pub const PARKED_ANNOTATION: &str = "nodeherd.io/parked";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WarmVm {
    pub stage: WarmStage,
    pub certificate_ends: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WarmStage {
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

impl WarmVm {
    pub fn taint(self) -> Taint {
        let value = if self.stage >= WarmStage::Quiesce { PARKING } else { "warming" };
        Taint { key: WARM_TAINT.into(), value: value.into(), effect: TaintEffect::NoSchedule }
    }
}

impl Vm {
    /// The VM is in the pool, or on its way there.
    pub fn is_in_pool(&self) -> bool {
        self.warm.is_some() && !self.is_leaving()
    }

    /// Unlike [`Self::is_in_pool`], this stays true while the VM is removed from the pool.
    pub fn is_of_pool(&self) -> bool {
        self.warm.is_some()
    }

    pub fn warm_stage(&self) -> Option<WarmStage> {
        self.warm.map(|warm| warm.stage)
    }

    pub fn is_resumed(&self) -> bool {
        self.steps.0.iter().any(|step| step.name == StepName::Resume)
    }

    pub(crate) fn requested_for_pool(name: VmName, group: &Definition, now: Timestamp) -> Self {
        Self { warm: Some(WarmVm::default()), ..Self::requested(name, group, now) }
    }

    pub(crate) fn begin_parking(&mut self, now: Timestamp) {
        self.set_phase(Phase::Stopping, now);
        self.enter_warm_stage(WarmStage::Drain);
    }

    pub(crate) fn note_quiesced(&mut self, Quiesced { certificate_ends }: Quiesced) {
        self.warm = Some(WarmVm { certificate_ends, ..WarmVm::default() });
        self.enter_warm_stage(WarmStage::DeleteNode);
    }

    pub(crate) fn finish_parking(&mut self, now: Timestamp) {
        self.enter_warm_stage(WarmStage::Parked);
        self.joined = false;
        self.set_phase(Phase::Warm, now);
    }

    pub fn enter_warm_stage(&mut self, stage: WarmStage) {
        if let Some(warm) = &mut self.warm {
            warm.stage = stage;
            self.call_error = None;
            self.retry_at = None;
        }
    }

    /// When a parked VM is too old to be used. A kubelet renews its certificate with a fifth of its time left.
    pub fn stale_at(&self, longest: std::time::Duration) -> Timestamp {
        let ends = self.warm.and_then(|warm| warm.certificate_ends);
        let renewal = ends.map(|ends| self.created_at + ends.duration_since(self.created_at).mul_f64(0.8));
        renewal.into_iter().fold(self.phase_since + longest, Timestamp::min)
    }

    /// Leaves the pool, to stand in for `request`.
    pub fn take_place_of(&mut self, request: &Self, now: Timestamp) {
        if self.phase == Phase::Warm {
            self.steps = Steps::resumed(request.created_at, now);
            self.set_phase(Phase::Launching, now);
        }
        self.warm = None;
        self.request.made_at = Some(request.created_at);
        self.request.zone.clone_from(&request.request.zone);
        self.request.size.clone_from(&request.request.size);
    }

    /// From the request that it serves to its first Ready.
    pub fn seconds_to_ready(&self) -> Option<f64> {
        let last = self.steps.0.last().filter(|step| step.state == StepState::Done && self.warm.is_none())?;
        Some(last.finished_at?.duration_since(self.request.made_at.unwrap_or(self.created_at)).as_secs_f64())
    }
}
