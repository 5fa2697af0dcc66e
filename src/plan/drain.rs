//! Empties a node before its VM is stopped or removed.

use super::{
    Action,
    pass::{FreshLook, Pass},
};
use crate::model::{
    DrainMode, DrainProgress, Effect, EventReason, Life, Phase, RemovalStage, Starter, StopStage, Vm,
    WaitReason, first_lines,
};

impl Pass<'_> {
    /// Tells whether the drain is over.
    pub(super) fn drain(&mut self, vm: &mut Vm) -> bool {
        let Some(mode) = vm.drain_mode() else { return true };
        let cluster_is_up = self.world.cluster.reach.is_up();
        let life = Life::of(self.node(vm).filter(|_| cluster_is_up), self.sighting(vm));
        if vm.joined && life != Life::Ready {
            self.watch_zone(vm);
        }
        if mode != DrainMode::Force && (!self.cluster_up_or_wait(vm) || self.is_held(vm, life)) {
            return false;
        }
        self.end_time_to_finish(vm);
        let mode = vm.drain_mode().unwrap_or(mode);
        if matches!(life, Life::Off | Life::Gone) || self.has_waited_enough(vm, mode) {
            return true;
        }
        if cluster_is_up {
            vm.cordoned_by_stop |= vm.is_leaving() && self.node(vm).is_some_and(|node| !node.cordoned);
            self.act(vm, Action::Drain(mode));
        }
        false
    }

    /// While a node must stay, nothing on it is touched.
    fn is_held(&mut self, vm: &mut Vm, life: Life) -> bool {
        let reasons = self.assess(vm, vm.departure(life)).reasons(Effect::Stays);
        if reasons.is_empty() {
            return false;
        }
        let reasons = first_few(&reasons, "; ");
        if life == Life::Ready && vm.may_recover() {
            // This only reads the Node, and calls the removal off if the watch is right.
            self.act(vm, Action::Drain(DrainMode::Evict));
        } else if life == Life::Ready && vm.is_leaving() {
            vm.finishing_since = None;
            vm.met_pods = None;
            self.uncordon(vm);
        } else if vm.phase == Phase::Failed && vm.starter == Starter::Caller {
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
            Some((WaitReason::PodNotEvictable, message)) if mode == DrainMode::LET_PODS_FINISH => {
                self.await_pods(vm, message)
            }
            Some((reason @ (WaitReason::Draining | WaitReason::DrainBlocked), message)) => {
                self.stall(vm, reason, message);
            }
            _ => self.stall(vm, WaitReason::Draining, "cordoning the node and evicting its pods".into()),
        }
        false
    }

    /// Without a deadline, the wait is reported as overdue and goes on.
    pub(super) fn await_pods(&mut self, vm: &mut Vm, message: String) {
        match vm.finish_by(self.group) {
            Some(deadline) => _ = self.wait_until(vm, WaitReason::PodNotEvictable, message, deadline),
            None => self.stall(vm, WaitReason::PodNotEvictable, message),
        }
    }

    fn end_time_to_finish(&mut self, vm: &mut Vm) {
        let is_gentle = vm.is_leaving() && vm.drain_mode() == Some(DrainMode::LET_PODS_FINISH);
        let deadline = vm.finish_by(self.group).filter(|_| is_gentle && self.world.cluster.reach.is_up());
        if deadline.is_some_and(|deadline| self.due_or_requeue(deadline)) {
            self.warn(
                vm,
                EventReason::DrainDeadlinePassed,
                "drain.deadline has passed, so the remaining pods are evicted",
            );
            vm.remove(false, self.now);
        }
    }

    pub(super) fn block(&mut self, vm: &mut Vm, message: String) {
        // The nodes of a consolidation take turns at their budgets. If that lasts, it is called off with the cause.
        let is_news = vm.wait.as_ref().is_none_or(|wait| wait.reason != WaitReason::DrainBlocked);
        if is_news && !self.group.is_consolidating(vm) {
            self.warn(vm, EventReason::DrainBlocked, &message);
        }
        self.stall(vm, WaitReason::DrainBlocked, message);
    }

    pub(super) fn record_drain(&mut self, vm: &mut Vm, progress: &DrainProgress) {
        let DrainProgress { leaving, blocked, attached_volumes, evicted, awaited, .. } = progress;
        self.fresh_node = Some(FreshLook { has_node: progress.has_node, is_ready: progress.is_node_ready });
        if !evicted.is_empty() {
            self.tell(vm, EventReason::Evicted, format!("evicted {}", evicted.join(", ")));
            self.group.evicted_at = vm.reclaim.map(|_| self.now).or(self.group.evicted_at);
        }
        let Some(mode) = vm.drain_mode() else { return };
        if progress.is_node_ready && vm.may_recover() {
            return self.call_back(vm, "the Node is Ready again");
        }
        vm.met_pods = progress.met.clone().map(Box::new).or(vm.met_pods.take());
        let force = mode == DrainMode::Force;
        if leaving.is_empty()
            && blocked.is_empty()
            && awaited.is_empty()
            && (attached_volumes.is_empty() || force)
        {
            return vm.finish_drain();
        }
        if force {
            return;
        }
        if !blocked.is_empty() {
            self.block(vm, first_few(blocked, "; "));
        } else if !awaited.is_empty() && vm.reclaim.is_some() {
            self.call_off(vm, first_few(awaited, "; "));
        } else if !awaited.is_empty() {
            vm.finishing_since.get_or_insert(self.now);
            self.await_pods(vm, first_few(awaited, "; "));
        } else if !leaving.is_empty() {
            self.stall(
                vm,
                WaitReason::Draining,
                format!("waiting for pods to end: {}", first_few(leaving, ", ")),
            );
        } else {
            let message = format!("waiting for volumes to detach: {}", first_few(attached_volumes, ", "));
            self.wait(vm, WaitReason::VolumesAttached, message, self.timeouts.volume_detach);
        }
    }

    /// The last look before `action` found the node in use, so the call was not made.
    pub(super) fn record_objection(&mut self, vm: &mut Vm, action: &Action, progress: &DrainProgress) {
        let stage = vm.removal.as_ref().map(|removal| removal.stage);
        match (action, stage) {
            (Action::DeleteNode, Some(RemovalStage::DeleteNode)) => {
                self.warn(
                    vm,
                    EventReason::NodeKept,
                    "its Node is Ready, so it is left in the cluster; adopt it or delete it",
                );
                vm.enter_stage(RemovalStage::Done);
            }
            (_, Some(RemovalStage::ShutDown | RemovalStage::DeleteMachine)) => {
                vm.joined |= progress.has_node;
                vm.drain_again(self.now);
            }
            (_, None) if vm.is_restarting => return vm.start(Starter::Done, self.now),
            (_, None) => vm.enter_stop_stage(StopStage::Drain),
            (_, Some(_)) => {}
        }
        if !progress.blocked.is_empty() && vm.drain_mode().is_some() {
            self.block(vm, first_few(&progress.blocked, "; "));
        }
    }
}

pub(super) fn first_few(items: &[String], separator: &str) -> String {
    first_lines(items, 5).join(separator)
}
