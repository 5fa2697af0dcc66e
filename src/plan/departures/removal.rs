//! From the decision to remove a VM until nothing of it is left.

use crate::{
    model::{EventReason, Kind, MachineState, Phase, Slot, Stage, Stage::*, StepName, Vm, WaitReason},
    plan::{Action, pass::Pass},
};

impl Pass<'_> {
    pub(in crate::plan) fn advance_removal(&mut self, vm: &mut Vm) {
        if !self.is_approved(vm) {
            return;
        }
        while let Some(stage) = vm.stage() {
            if stage > LeaveLoadBalancers && vm.phase() == Phase::Draining {
                vm.begin_deletion(self.now);
            }
            match self.work_on(vm, stage) {
                Some(next) => vm.enter_stage(next),
                None => return,
            }
        }
    }

    /// Works on the current stage, and gives the next one if it is over.
    fn work_on(&mut self, vm: &mut Vm, stage: Stage) -> Option<Stage> {
        let is_down = self.machine_state(vm).is_down();
        match stage {
            Queued | AwaitSuccessor | Cordon | Cordoned => return Some(Drain),
            Drain if !self.drain(vm) => {}
            Drain | Drained => return Some(LeaveLoadBalancers),
            LeaveLoadBalancers => return self.leave_load_balancers(vm).then_some(SaveLog),
            SaveLog if vm.failure.is_none() || vm.reports_itself || vm.joined => {
                return Some(KeepForDebugging);
            }
            SaveLog => self.call_zone(vm, Action::ReadLog, WaitReason::Deleting, "saving the guest's log"),
            KeepForDebugging => return self.keep_for_debugging(vm),
            // A guest that never joined has nothing to lose.
            ShutDown if !vm.joined || is_down => return Some(DeleteMachine),
            ShutDown => self.call_zone_after_look(
                vm,
                Action::ShutDown,
                WaitReason::Deleting,
                "asking the guest to shut down",
            ),
            AwaitShutdown => {
                self.watch_zone(vm);
                if is_down || self.await_shutdown(vm) {
                    return Some(DeleteMachine);
                }
            }
            PowerOff => return Some(DeleteMachine),
            DeleteMachine => self.call_zone_after_look(
                vm,
                Action::DeleteMachine,
                WaitReason::Deleting,
                "deleting the machine and its disks",
            ),
            DeleteNode if self.cluster_up_or_wait(vm) && self.has_let_volumes_go(vm) => {
                self.wait_on_call(vm, WaitReason::Deleting, "deleting the Node");
                self.act(vm, Action::DeleteNode);
            }
            DeleteNode => {}
            Done => self.finish(vm),
        }
        None
    }

    /// The `out-of-service` taint detaches them at once, but only for as long as the Node exists.
    fn has_let_volumes_go(&mut self, vm: &mut Vm) -> bool {
        let has_volumes =
            vm.released_at.is_some() && self.node(vm).is_some_and(|node| node.has_attached_volumes);
        let message = "the machine is gone; waiting for Kubernetes to detach its volumes";
        let end = vm.released_at.unwrap_or(self.now) + self.timeouts.volume_detach;
        !has_volumes || self.wait_until(vm, WaitReason::VolumesAttached, message, end)
    }

    fn keep_for_debugging(&mut self, vm: &mut Vm) -> Option<Stage> {
        let is_wanted = vm.departs_as(Kind::Repair) && vm.has_left_vacancy() && !self.group.deleting;
        let has_machine =
            vm.steps.started_at(StepName::Boot).is_some() && self.machine_state(vm) != MachineState::Gone;
        let Some(period) = self.group.definition.repair.keep_failed.filter(|_| is_wanted && has_machine)
        else {
            return Some(ShutDown);
        };
        if *self.kept.get_or_insert_with(|| vm.name.clone()) != vm.name {
            return Some(ShutDown);
        }
        // It may still register, and must take no pods then.
        self.cordon(vm);
        let message = "the machine is kept for debugging; deleting or replacing the VM ends that";
        self.wait_until(vm, WaitReason::KeptForDebugging, message, vm.phase_since + period)
            .then_some(ShutDown)
    }

    fn finish(&mut self, vm: &mut Vm) {
        if vm.token.is_some() || self.is_busy(vm) {
            if self.cluster_up_or_wait(vm) {
                self.wait_on_call(vm, WaitReason::Deleting, "deleting the join token");
                self.release_token(vm);
            }
            return;
        }
        vm.static_address = None;
        if vm.slot() == Slot::Reserved {
            let message = "nothing is left of the VM; it stays listed until Cluster Autoscaler deletes it";
            return self.stall(vm, WaitReason::FailureOnShow, message.into());
        }
        if vm.phase() == Phase::Failed && vm.has_left_vacancy() && !self.group.deleting {
            let backoff = self.group.backoff.get(&vm.zone).map(|backoff| backoff.until);
            let until = backoff.unwrap_or_default().max(vm.phase_since + self.timeouts.backoff);
            let message = "nothing is left of the VM; it stays listed until the next try";
            if !self.wait_until(vm, WaitReason::FailureOnShow, message, until) {
                return;
            }
        }
        vm.finish_removal(self.now);
        let was_forgotten = vm.released_at.is_none() && vm.was_launched();
        let gone = if was_forgotten && self.node(vm).is_some_and(|node| node.ready.is_true()) {
            "its token is gone; the machine was left alone"
        } else if was_forgotten {
            "its token and its Node are gone; the machine was left alone"
        } else {
            "the machine, its disks, its token and its Node are gone"
        };
        self.tell(vm, EventReason::Deleted, gone);
    }
}
