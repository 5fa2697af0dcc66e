//! Empties a node before its VM is stopped or removed.

use crate::{
    model::{
        DrainMode, DrainProgress, Effect, Ending, EventReason, HookPoint, Kind, Life, Phase, Stage, Starter,
        Vm, WaitReason, first_lines,
    },
    plan::{
        Action, NoRoom,
        pass::{FreshLook, Pass},
    },
};

impl Pass<'_> {
    /// Tells whether the drain is over.
    pub(in crate::plan) fn drain(&mut self, vm: &mut Vm) -> bool {
        if !vm.is_draining() {
            return true;
        }
        let cluster_is_up = self.world.cluster.reach.is_up();
        let life = Life::of(self.node(vm).filter(|_| cluster_is_up), self.machine_state(vm));
        if vm.joined && life != Life::Ready {
            self.watch_zone(vm);
        }
        let must_wait = !vm.is_forced()
            && (!self.cluster_up_or_wait(vm)
                || self.is_held(vm, life)
                || self.awaits_pods_of_deleted_node(vm));
        if must_wait {
            return false;
        }
        let mode = vm.drain_mode(&self.group.definition.drain, self.now);
        if matches!(life, Life::Off | Life::Gone) || self.has_waited_enough(vm, mode) {
            return !self.awaits_pre_delete_hook(vm);
        }
        if cluster_is_up {
            let may_cordon = vm.is_leaving() || vm.ending() == Ending::Taint;
            vm.owns_cordon |= may_cordon && self.node(vm).is_some_and(|node| !node.cordoned);
            self.act(vm, Action::Drain(mode, self.without_room(vm)));
        }
        false
    }

    /// Nobody has asked for less room in a replacement, unless the group's `maxSurge` has the old VM go first.
    fn without_room(&self, vm: &Vm) -> NoRoom {
        let is_made_up_for = vm.has_left_vacancy() && self.group.target > 0 && self.group.surge() > 0;
        if vm.is_scaling_down() {
            NoRoom::Await
        } else if vm.departs_as(Kind::Replacement) && is_made_up_for {
            NoRoom::KeepService
        } else {
            NoRoom::Evict
        }
    }

    /// Deleting a Node does not end its pods at once, and a round of the drain would not see them.
    fn awaits_pods_of_deleted_node(&mut self, vm: &mut Vm) -> bool {
        if self.node(vm).is_some() {
            return false;
        }
        let pods = self.assess(vm).reasons(Effect::AwaitsPod);
        if !pods.is_empty() {
            vm.let_pods_finish(self.now);
            self.await_pods(vm, first_few(&pods, "; "));
        }
        !pods.is_empty()
    }

    /// While a node must stay, nothing on it is touched.
    fn is_held(&mut self, vm: &mut Vm, life: Life) -> bool {
        let reasons = self.assess(vm).reasons(Effect::Stays);
        if reasons.is_empty() {
            return false;
        }
        let reasons = first_few(&reasons, "; ");
        if life == Life::Ready && vm.may_recover() {
            // The removal is called off if the watch is right.
            self.act(vm, Action::ReadNode);
        } else if life == Life::Ready && vm.is_leaving() {
            vm.stop_finishing();
            self.uncordon(vm);
        } else if vm.phase() == Phase::Failed && vm.starter() == Starter::Caller {
            self.act(vm, Action::Start);
        }
        let message = match life {
            Life::Off if vm.may_recover() => format!("its machine is off and kept, as {reasons}"),
            _ if self.group.deleting => {
                format!(
                    "{reasons}; a group that is being deleted takes no edit until `nodeherd keep` calls that off"
                )
            }
            _ => reasons,
        };
        self.block(vm, message);
        true
    }

    /// A drain that ends without a round has not met the hook yet.
    fn awaits_pre_delete_hook(&mut self, vm: &mut Vm) -> bool {
        let hooks = self.assess(vm).reasons(Effect::AwaitsHook(HookPoint::PreDelete));
        if !hooks.is_empty() {
            self.stall(vm, WaitReason::Hook, first_few(&hooks, "; "));
            self.cordon(vm);
        }
        !hooks.is_empty()
    }

    /// Keeps up the wait that the last round of the drain named.
    fn has_waited_enough(&mut self, vm: &mut Vm, mode: DrainMode) -> bool {
        if mode == DrainMode::Force {
            let doing = "deleting the pods, whatever their budgets";
            return self.wait(vm, WaitReason::ForcedDrain, doing, self.timeouts.forced_drain);
        }
        match vm.wait.as_ref().map(|wait| (wait.reason, wait.message.clone())) {
            Some((WaitReason::VolumesAttached, message)) => {
                if self.wait(vm, WaitReason::VolumesAttached, &message, self.timeouts.volume_detach) {
                    self.warn(vm, EventReason::VolumesStillAttached, format!("gave up {message}"));
                    return true;
                }
            }
            Some((WaitReason::PodNotEvictable, message)) if mode == DrainMode::LetPodsFinish => {
                self.await_pods(vm, message)
            }
            Some((
                reason @ (WaitReason::Draining | WaitReason::DrainBlocked | WaitReason::Hook),
                message,
            )) => {
                self.stall(vm, reason, message);
            }
            _ => self.stall(vm, WaitReason::Draining, "cordoning the node and evicting its pods".into()),
        }
        false
    }

    /// Without a deadline, the wait is reported as overdue and goes on.
    pub(super) fn await_pods(&mut self, vm: &mut Vm, message: String) {
        match vm.finish_by(&self.group.definition.drain, self.now) {
            Some(deadline) => _ = self.wait_until(vm, WaitReason::PodNotEvictable, message, deadline),
            None => self.stall(vm, WaitReason::PodNotEvictable, message),
        }
    }

    pub(super) fn block(&mut self, vm: &mut Vm, message: String) {
        // The nodes of a consolidation use their budgets up one after another. If that lasts, it is called off with the cause.
        let is_news = vm.wait.as_ref().is_none_or(|wait| wait.reason != WaitReason::DrainBlocked);
        if is_news && !vm.is_being_consolidated() {
            self.warn(vm, EventReason::DrainBlocked, &message);
        }
        self.stall(vm, WaitReason::DrainBlocked, message);
    }

    /// Takes in what the API server has just said of the Node, and tells whether that has called the removal off.
    pub(in crate::plan) fn record_node(&mut self, vm: &mut Vm, progress: &DrainProgress) -> bool {
        self.fresh_node = Some(FreshLook { has_node: progress.has_node, is_ready: progress.is_node_ready });
        let has_recovered = progress.is_node_ready && vm.is_draining() && vm.may_recover();
        if has_recovered {
            self.call_off_removal(vm, "the Node is Ready again");
        }
        has_recovered
    }

    pub(in crate::plan) fn record_drain(&mut self, vm: &mut Vm, progress: &DrainProgress) {
        let DrainProgress {
            leaving,
            blocked,
            attached_volumes,
            evicted,
            awaited,
            interrupted,
            paced,
            hooks,
            ..
        } = progress;
        if !interrupted.is_empty() {
            let message =
                format!("the drain's deadline has passed, so {} is cut short", first_few(interrupted, ", "));
            self.warn(vm, EventReason::DrainDeadlinePassed, message);
        }
        if !evicted.is_empty() {
            self.tell(vm, EventReason::Evicted, format!("evicted {}", evicted.join(", ")));
            if vm.is_scaling_down() {
                self.group.evicted_at = Some(self.now);
            }
        }
        if self.record_node(vm, progress) || !vm.is_draining() {
            return;
        }
        vm.met_pods = progress.met.clone().map(Box::new).or(vm.met_pods.take());
        let has_pods = [leaving, blocked, awaited, paced].iter().any(|pods| !pods.is_empty());
        if vm.is_forced() {
            if !has_pods {
                vm.finish_drain();
            }
        } else if !blocked.is_empty() {
            self.block(vm, first_few(blocked, "; "));
        } else if !awaited.is_empty() && vm.is_scaling_down() {
            self.call_off_scale_down(vm, first_few(awaited, "; "));
        } else if !awaited.is_empty() {
            vm.let_pods_finish(self.now);
            self.await_pods(vm, first_few(awaited, "; "));
        } else if !paced.is_empty() {
            self.stall(vm, WaitReason::Draining, first_few(paced, "; "));
        } else if !leaving.is_empty() {
            let message = format!("waiting for pods to end: {}", first_few(leaving, ", "));
            self.stall(vm, WaitReason::Draining, message);
        } else if !hooks.is_empty() {
            self.stall(vm, WaitReason::Hook, first_few(hooks, "; "));
        } else if !attached_volumes.is_empty() {
            let message = format!("waiting for volumes to detach: {}", first_few(attached_volumes, ", "));
            self.wait(vm, WaitReason::VolumesAttached, message, self.timeouts.volume_detach);
        } else {
            vm.note_taints(&progress.taints);
            vm.finish_drain();
        }
    }

    /// The last look before `action` found the node in use, so the call was not made.
    pub(in crate::plan) fn record_objection(
        &mut self,
        vm: &mut Vm,
        action: &Action,
        progress: &DrainProgress,
    ) {
        match (action, vm.stage()) {
            _ if vm.is_stopping_for_repair() => return vm.start(Starter::Done, self.now),
            (Action::DeleteNode, Some(Stage::DeleteNode)) => {
                let message = "its Node is Ready, so it is left in the cluster; adopt it or delete it";
                self.warn(vm, EventReason::NodeKept, message);
                vm.enter_stage(Stage::Done);
            }
            (_, Some(Stage::ShutDown | Stage::PowerOff | Stage::DeleteMachine)) => {
                vm.joined |= progress.has_node;
                vm.drain_again(self.now);
            }
            _ => {}
        }
        if !progress.blocked.is_empty() && vm.is_draining() {
            self.block(vm, first_few(&progress.blocked, "; "));
        }
    }
}

pub(in crate::plan) fn first_few(items: &[String], separator: &str) -> String {
    first_lines(items, 5).join(separator)
}
