//! Brings a group's new `NoExecute` taints to its nodes one by one, each after a drain of the pods that would die of them.

use super::Waits;
use crate::{
    model::{Cause, Definition, DrainPolicy, Effect, EventReason, Node, Phase, Stage, Vm, WaitReason},
    plan::pass::Pass,
};

pub(super) fn awaits_taints(group: &Definition, vm: &Vm, node: Option<&Node>) -> bool {
    let is_free = vm.phase() == Phase::Ready && vm.stage().is_none_or(|stage| stage == Stage::Queued);
    is_free && node.is_some_and(|node| group.has_evicting_taint_beside(&node.taints))
}

impl Pass<'_> {
    pub(super) fn admit_taints(&mut self, vms: &mut [Vm], waits: &mut Waits) {
        let is_uncordoning = |vm: &Vm| vm.phase() == Phase::Ready && vm.owns_cordon && !vm.is_finishing();
        let is_busy = vms.iter().any(|vm| vm.cause() == Some(Cause::Tainted) || is_uncordoning(vm));
        let group = &self.group.definition;
        let mut line: Vec<_> = vms.iter_mut().filter(|vm| awaits_taints(group, vm, self.node(vm))).collect();
        // A node whose pods must finish holds up all that come after it.
        let delay = |vm: &Vm| {
            let answer = self.occupants(vm).assess(DrainPolicy::of_taints(group), self.now);
            (answer.has(Effect::AwaitsPod), !answer.holds.is_empty(), answer.evicts.len())
        };
        let first =
            (0..line.len()).filter(|_| !is_busy && !self.group.paused).min_by_key(|at| delay(line[*at]));
        if let Some(vm) = first.map(|at| line.swap_remove(at)) {
            vm.begin_drain_for_taint(self.now);
            self.tell(
                vm,
                EventReason::Tainting,
                "the pods that do not tolerate the new taint are drained first",
            );
            self.plan.wake_at = Some(self.now);
        }
        let until = if self.group.paused { "the group is resumed" } else { "the nodes before it have it" };
        for vm in line {
            let message = format!("it gets the group's new NoExecute taint once {until}");
            waits.entry(vm.name.clone()).or_insert((WaitReason::TaintQueued, message));
        }
    }

    pub(in crate::plan) fn advance_taint(&mut self, vm: &mut Vm) {
        if !self.cluster_up_or_wait(vm) {
            return;
        }
        let lacks_taint = |node: &&Node| self.group.definition.has_evicting_taint_beside(&node.taints);
        let Some(node) = self.node(vm).filter(|node| node.ready.is_true()).filter(lacks_taint) else {
            vm.call_off(self.now);
            return self.watch_health(vm);
        };
        // The group may have been edited again since the drain.
        if self.group.definition.has_evicting_taint_beside(&vm.applied.taints) {
            vm.enter_stage(Stage::Drain);
        }
        if self.drain(vm) {
            self.wait_on_call(vm, WaitReason::Draining, "putting the taint on the Node");
            self.keep_labels_and_taints(vm, node);
        }
    }
}
