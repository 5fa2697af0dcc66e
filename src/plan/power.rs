//! Stopping a VM, and starting it again.

use std::time::Duration;

use super::{Action, pass::Pass};
use crate::model::{EventReason, Node, NodeEdit, Phase, Sighting, Starter, StopStage, Vm, WaitReason};

/// Longer than Kubernetes goes on calling a silent Node Ready.
const READY_GOES_STALE: Duration = Duration::from_secs(60);

impl Pass<'_> {
    pub(super) fn advance_stop(&mut self, vm: &mut Vm) {
        if self.drain(vm) && vm.drain_mode().is_some() {
            vm.enter_stop_stage(StopStage::ShutDown);
        }
        let Some(stage) = vm.stop.as_ref().map(|stop| stop.stage).filter(|stage| *stage != StopStage::Drain)
        else {
            return;
        };
        if !self.zone_up_or_wait(vm) {
            return;
        }
        self.watch_zone(vm);
        // A start may still be in flight.
        if matches!(self.sighting(vm), Sighting::Off | Sighting::Gone) && !self.is_busy(vm) {
            vm.last_boot_id = self.node(vm).map(|node| node.boot_id.clone());
            if let Some(failure) = vm.stop.as_ref().and_then(|stop| stop.failure.clone()) {
                return self.fail(vm, *failure);
            }
            if vm.is_restarting {
                vm.start(Starter::Repair, self.now);
                return self.advance_start(vm);
            }
            vm.finish_stop(self.now);
            self.tell(vm, EventReason::Stopped, "the machine is off");
            return self.cordon_stopped(vm);
        }
        if stage == StopStage::ShutDown {
            self.call_zone_after_look(
                vm,
                Action::ShutDown,
                WaitReason::Stopping,
                "asking the guest to shut down",
            );
        } else if stage == StopStage::PowerOff || self.await_shutdown(vm) {
            if stage != StopStage::PowerOff {
                self.warn(
                    vm,
                    EventReason::ShutdownIgnored,
                    "the guest did not power off in time, so it is switched off",
                );
                vm.enter_stop_stage(StopStage::PowerOff);
            }
            self.call_zone_after_look(
                vm,
                Action::PowerOff,
                WaitReason::Stopping,
                "switching the machine off",
            );
        }
    }

    /// Tells whether the guest's time is up.
    pub(super) fn await_shutdown(&mut self, vm: &mut Vm) -> bool {
        self.wait(vm, WaitReason::ShuttingDown, "waiting for the guest to power off", self.timeouts.shutdown)
    }

    pub(super) fn watch_stopped(&mut self, vm: &mut Vm) {
        match self.sighting(vm) {
            Sighting::Running => {
                self.warn(
                    vm,
                    EventReason::StartedByHand,
                    "the machine was started outside nodeherd, so it goes back to work",
                );
                vm.start(Starter::Done, self.now);
                self.advance_start(vm);
            }
            Sighting::Gone => {
                vm.become_not_ready(self.now);
                self.warn(vm, EventReason::NotReady, "the stopped machine is gone");
                self.plan.wake_at = Some(self.now);
            }
            Sighting::Off | Sighting::Unknown => self.cordon_stopped(vm),
        }
    }

    /// It may have been off before its drain could cordon it.
    fn cordon_stopped(&mut self, vm: &mut Vm) {
        if self.world.cluster.reach.is_up() && self.node(vm).is_some_and(|node| !node.cordoned) {
            vm.cordoned_by_stop = true;
            self.act(vm, Action::EditNode(NodeEdit { cordon: Some(true), ..NodeEdit::default() }));
        }
    }

    pub(super) fn advance_start(&mut self, vm: &mut Vm) {
        if vm.starter != Starter::Done {
            return self.call_zone(vm, Action::Start, WaitReason::Starting, "switching the machine on");
        }
        if !self.cluster_up_or_wait(vm) {
            return;
        }
        self.watch_zone(vm);
        let is_down = matches!(self.sighting(vm), Sighting::Off | Sighting::Gone);
        let from_before = |node: &Node| vm.last_boot_id.as_ref() == Some(&node.boot_id);
        let node = self.node(vm).filter(|node| node.ready.is_true() && !is_down);
        let is_back = node.is_some_and(|node| {
            !from_before(node)
                || self.due_or_requeue(vm.powered_at.unwrap_or(vm.phase_since) + READY_GOES_STALE)
        });
        if let Some(node) = node.filter(|_| is_back && self.uncordon(vm)) {
            return self.stay_ready(vm, node);
        }
        let limit = self.time_to_come_back(vm);
        if is_down || self.wait(vm, WaitReason::Booting, "waiting for the Node to be Ready again", limit) {
            let why =
                if is_down { "the machine went off again" } else { "the Node did not become Ready in time" };
            vm.become_not_ready(self.now);
            self.warn(vm, EventReason::NotReady, format!("after its start, {why}"));
            self.plan.wake_at = Some(self.now);
        }
    }

    /// Takes off the cordon of a stop, a scale-down or a drain, and tells whether that is done.
    pub(super) fn uncordon(&mut self, vm: &Vm) -> bool {
        if vm.finishing_since.is_some() {
            return true;
        }
        if vm.cordoned_by_stop {
            self.act(vm, Action::EditNode(NodeEdit { cordon: Some(false), ..NodeEdit::default() }));
        }
        !vm.cordoned_by_stop
    }

    /// The watch alone does not end a cordon: it may be so far behind that it has yet to show it.
    pub(super) fn record_uncordon(&self, vm: &mut Vm) {
        let serves = matches!(vm.phase, Phase::Starting | Phase::Ready | Phase::NotReady)
            || (vm.is_leaving() && vm.is_held());
        let is_wanted_again = !serves || vm.finishing_since.is_some();
        vm.cordoned_by_stop &= is_wanted_again || self.node(vm).is_some_and(|node| node.cordoned);
    }
}
