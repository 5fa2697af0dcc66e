//! Carries out the autoscaler's scale-down of a node, or calls it off.

use super::{Action, pass::Pass};
use crate::model::{
    Definition, EventReason, NodeEdit, Reclaim, ReclaimStage, ReclaimStage::*, ScaleDownWhen, ScaledBy, Vm,
    Wait, WaitReason,
};

impl Pass<'_> {
    pub(super) fn advance_reclaim(&mut self, vm: &mut Vm) {
        let Some(Reclaim { stage, since }) = vm.reclaim else { return };
        let Definition { scaled_by, scale_down, .. } = self.group.definition;
        let is_allowed = scaled_by == ScaledBy::PendingPods && scale_down.when != ScaleDownWhen::Never;
        let is_succeeded = self.group.is_consolidating(vm) && self.group.surge_vm().is_some();
        if !is_allowed || self.group.paused || (self.group.target <= self.group.min_size() && !is_succeeded) {
            return self.call_off(vm, "the group no longer allows it".into());
        }
        let limit = self.timeouts.scale_down;
        // Pods that were evicted get their whole grace period.
        let is_stuck = |wait: &&Wait| {
            wait.overdue
                || vm.call_error.is_some()
                || !matches!(wait.reason, WaitReason::Draining | WaitReason::VolumesAttached)
        };
        let moved_at =
            self.group.evicted_at.filter(|_| stage == Drain).map_or(since, |at| since.max(at.min(self.now)));
        if self.due_or_requeue(moved_at + limit)
            && stage != Drained
            && let Some(wait) = vm.wait.as_ref().filter(is_stuck)
        {
            let cause = vm.call_error.as_ref().map_or(&wait.message, |error| &error.message);
            return self.call_off(vm, format!("after {}: {cause}", humantime::format_duration(limit)));
        }
        match stage {
            Cordon | Cordoned if !self.cluster_up_or_wait(vm) => {}
            Cordon | Cordoned => self.await_second_look(vm, stage, since + limit),
            Drain if !self.drain(vm) => {}
            Drain | Drained => {
                let sequel = match self.is_succeeded_in_consolidation(vm) {
                    true => "the new VM takes its place".into(),
                    false => format!("target changed from {} to {}", self.lower_target(), self.group.target),
                };
                self.tell(vm, EventReason::ScaledDown, format!("the node is drained; {sequel}"));
                vm.remove(false, self.now);
                vm.leave_pods_to_finish();
            }
        }
    }

    fn await_second_look(&mut self, vm: &mut Vm, stage: ReclaimStage, deadline: jiff::Timestamp) {
        self.wait_until(
            vm,
            WaitReason::SecondLook,
            "cordoning the node, to look again before its drain",
            deadline,
        );
        if !self.node(vm).is_some_and(|node| node.cordoned) {
            self.act(vm, Action::EditNode(NodeEdit { cordon: Some(true), ..NodeEdit::default() }));
        } else if stage == Cordon {
            vm.enter_reclaim_stage(Cordoned, self.now);
        }
    }

    pub(super) fn call_off(&mut self, vm: &mut Vm, why: String) {
        self.warn(vm, EventReason::ScaleDownCalledOff, &why);
        vm.call_off_scale_down(
            why,
            self.group.definition.scale_down.after.max(self.timeouts.scale_down),
            self.now,
        );
        self.watch_health(vm);
    }

    /// Gives the target before.
    pub(super) fn lower_target(&mut self) -> u32 {
        self.group.generation += 1;
        self.group.target -= 1;
        self.group.target + 1
    }
}
