//! A warm VM's way from its join into the warm pool, and from there to a Ready node.
//!
//! The guest takes its cues from its own Node; `bootstrap/warm.sh` is the other half.

use super::{Action, pass::Pass};
use crate::model::{
    EventReason, Failure, FailureCode,
    FailureCode::{ParkFailed, ResumeFailed},
    MachineState, Node, Phase, Vm, WaitReason, WarmStage,
};

impl Pass<'_> {
    pub(super) fn begin_parking(&mut self, vm: &mut Vm) {
        vm.begin_parking(self.now);
        self.plan.wake_at = Some(self.now);
    }

    pub(super) fn advance_parking(&mut self, vm: &mut Vm) {
        if !self.cluster_up_or_wait(vm) {
            return;
        }
        match (vm.warm_stage(), self.node(vm)) {
            (Some(WarmStage::Drain), _) => {
                if self.drain(vm) {
                    vm.enter_warm_stage(WarmStage::Quiesce);
                    self.advance_parking(vm);
                }
            }
            (Some(WarmStage::Quiesce), None) => {
                self.fail(vm, ParkFailed.because("the Node was deleted before the VM was parked"))
            }
            (Some(WarmStage::Quiesce), Some(node)) => self.await_quiet(vm, node),
            // The guest has taken a pause for a resume, and has registered again.
            (_, Some(node)) if node.quiesced.is_none() => {
                if !self.is_busy(vm) {
                    self.begin_parking(vm)
                }
            }
            (Some(WarmStage::DeleteNode), _) => {
                self.wait_on_call(vm, WaitReason::Deleting, "deleting the Node, to park the VM");
                self.act(vm, Action::DeleteNode);
            }
            _ => self.save(vm),
        }
    }

    fn await_quiet(&mut self, vm: &mut Vm, node: &Node) {
        if let Some(quiesced) = node.quiesced.filter(|_| vm.token.is_none()) {
            vm.note_quiesced(quiesced);
            return self.advance_parking(vm);
        }
        self.keep_labels_and_taints(vm, node);
        if self.wait(
            vm,
            WaitReason::Parking,
            "waiting for the guest to stop its kubelet",
            self.timeouts.node_ready,
        ) {
            self.fail(vm, ParkFailed.because("the guest did not say that its kubelet has stopped"));
        }
    }

    /// A save that was cut off goes on in the hypervisor and refuses another, so an error is not yet the end.
    fn save(&mut self, vm: &mut Vm) {
        if !self.zone_up_or_wait(vm) {
            return;
        }
        let overdue = self.wait(vm, WaitReason::Stopping, "saving the machine to disk", self.timeouts.launch);
        let is_final = |error: &&Failure| overdue || error.code == FailureCode::VmVanished;
        match vm.call_error.as_ref().filter(is_final) {
            Some(error) => self.fail(vm, ParkFailed.because(&error.message)),
            None => self.act(vm, Action::Park),
        }
    }

    pub(super) fn finish_parking(&mut self, vm: &mut Vm) {
        vm.finish_parking(self.now);
        self.group.pool_backoff.take_if(|backoff| backoff.until <= self.now);
        self.tell(vm, EventReason::Parked, "the VM waits in the warm pool");
    }

    pub(super) fn watch_parked(&mut self, vm: &mut Vm) {
        let stale_at = vm.stale_at(self.timeouts.warm_age);
        match self.machine_state(vm) {
            _ if self.group.paused => {}
            MachineState::Gone => {
                self.fail(vm, FailureCode::VmVanished.because("the parked machine is gone"))
            }
            MachineState::Running => self.discard(vm, "it was started outside nodeherd"),
            _ if self.due_or_requeue(stale_at) => {
                self.discard(vm, "it is too old, or its certificate ends soon")
            }
            MachineState::Off if self.world.cluster.reach.is_up() && self.node(vm).is_some() => {
                self.act(vm, Action::DeleteNode)
            }
            // If it is started before any listing has shown it off, no listing is news.
            MachineState::Unknown => self.plan.is_waiting = true,
            MachineState::Off => {}
        }
    }

    pub(super) fn advance_resume(&mut self, vm: &mut Vm) {
        let node = self.node(vm);
        let has_reported = |node: &&Node| vm.joined || !node.boot_id.is_empty();
        if let Some(node) = node.filter(has_reported).filter(|_| vm.phase() == Phase::Joining) {
            return self.await_ready(vm, node);
        }
        if !self.zone_up_or_wait(vm) {
            return;
        }
        let doing = if vm.phase() == Phase::Launching {
            "restoring the machine"
        } else {
            "waiting for the kubelet to report"
        };
        let overdue = self.wait(vm, WaitReason::Resuming, doing, self.timeouts.resume);
        if vm.phase() == Phase::Launching {
            return self.act(vm, Action::Resume);
        }
        self.watch_zone(vm);
        if self.machine_state(vm).is_down() {
            self.fail(vm, ResumeFailed.because("the machine stopped right after it was restored"));
        } else if overdue {
            let limit = humantime::format_duration(self.timeouts.resume);
            self.fail(vm, ResumeFailed.because(format!("the kubelet had not reported after {limit}")));
        }
    }
}
