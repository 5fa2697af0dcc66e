//! Carries out the autoscaler's scale-down of a node, or calls it off.

use crate::{
    model::{
        Definition, Departure, Event, EventReason, ScaleDownWhen, ScaledBy, Stage, Vm, Wait, WaitReason,
    },
    plan::pass::Pass,
};

impl Pass<'_> {
    pub(in crate::plan) fn advance_scale_down(&mut self, vm: &mut Vm) {
        let Some(&Departure { stage, waiting_since: Some(since), .. }) = vm.departure() else { return };
        let Definition { scaled_by, scale_down, .. } = self.group.definition;
        let is_allowed = scaled_by == ScaledBy::PendingPods && scale_down.when != ScaleDownWhen::Never;
        let is_at_minimum = self.group.target <= self.group.min_size() && !self.hands_place_over(vm);
        if !is_allowed || self.group.paused || is_at_minimum {
            return self.call_off_scale_down(vm, "the group no longer allows it".into());
        }
        let limit = self.timeouts.scale_down;
        // Pods that were evicted get their whole grace period.
        let is_stuck = |wait: &&Wait| {
            wait.overdue
                || vm.call_error.is_some()
                || !matches!(wait.reason, WaitReason::Draining | WaitReason::VolumesAttached)
        };
        let evicted_at = self.group.evicted_at.filter(|_| stage == Stage::Drain);
        let moved_at = evicted_at.map_or(since, |at| since.max(at.min(self.now)));
        if self.due_or_requeue(moved_at + limit)
            && stage != Stage::Drained
            && let Some(wait) = vm.wait.as_ref().filter(is_stuck)
        {
            let cause = vm.call_error.as_ref().map_or(&wait.message, |error| &error.message);
            return self
                .call_off_scale_down(vm, format!("after {}: {cause}", humantime::format_duration(limit)));
        }
        if stage < Stage::Drain {
            self.await_second_look(vm, stage, since + limit);
        } else if self.drain(vm) {
            self.finish_scale_down(vm);
        }
    }

    /// The last old node of a consolidation leaves its place in the target to the successor.
    fn hands_place_over(&self, vm: &Vm) -> bool {
        vm.is_being_consolidated() && self.being_consolidated == 1
    }

    fn finish_scale_down(&mut self, vm: &mut Vm) {
        let Some(Departure { cause, successor, .. }) = vm.departure().cloned() else { return };
        if let Some(successor) = successor.filter(|_| self.hands_place_over(vm)) {
            self.tell(vm, EventReason::ScaledDown, "the node is drained; the new VM takes its place");
            let message = format!("{successor} has taken the place of the old nodes");
            let event = Event::new(self.now, EventReason::Consolidated, message);
            self.plan.events.push(event.on_group(self.group.name()));
            self.group.consolidation_pause = None;
        } else {
            let before = self.lower_target();
            let message =
                format!("the node is drained; target changed from {before} to {}", self.group.target);
            self.tell(vm, EventReason::ScaledDown, message);
        }
        self.being_consolidated -= u32::from(vm.is_being_consolidated());
        vm.remove(cause, self.now);
    }

    fn await_second_look(&mut self, vm: &mut Vm, stage: Stage, deadline: jiff::Timestamp) {
        if !self.cluster_up_or_wait(vm) {
            return;
        }
        let message = "cordoning the node, to look again before its drain";
        self.wait_until(vm, WaitReason::SecondLook, message, deadline);
        self.cordon(vm);
        if stage == Stage::Cordon && self.node(vm).is_some_and(|node| node.cordoned) {
            vm.enter_scale_down_stage(Stage::Cordoned, self.now);
        }
    }

    pub(super) fn call_off_scale_down(&mut self, vm: &mut Vm, why: String) {
        self.warn(vm, EventReason::ScaleDownCalledOff, &why);
        let pause = self.group.definition.scale_down.after.max(self.timeouts.scale_down);
        vm.call_off_scale_down(why, pause, self.now);
        self.watch_health(vm);
    }
}
