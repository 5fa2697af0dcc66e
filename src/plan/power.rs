//! Stopping a VM, and starting it again.

use std::time::Duration;

use super::{Action, pass::Pass};
use crate::model::{EventReason, MachineState, Node, NodeEdit, Stage, Starter, Vm, WaitReason};

/// Longer than Kubernetes goes on calling a silent Node Ready.
const READY_GOES_STALE: Duration = Duration::from_secs(60);

impl Pass<'_> {
    pub(super) fn advance_stop(&mut self, vm: &mut Vm) {
        if vm.is_draining() && self.drain(vm) {
            vm.finish_drain();
        }
        if vm.stage() == Some(Stage::LeaveLoadBalancers) && self.leave_load_balancers(vm) {
            vm.enter_stage(Stage::ShutDown);
        }
        let Some(stage) = vm.stage().filter(|stage| *stage >= Stage::ShutDown) else { return };
        if !self.zone_up_or_wait(vm) {
            return;
        }
        self.watch_zone(vm);
        // A start may still be in flight.
        if self.machine_state(vm).is_down() && !self.is_busy(vm) {
            vm.last_boot_id = self.node(vm).map(|node| node.boot_id.clone());
            if let Some(failure) = vm.departure().and_then(|departure| departure.failure.clone()) {
                return self.fail(vm, *failure);
            }
            if vm.is_stopping_for_repair() {
                vm.start(Starter::Repair, self.now);
                return self.advance_start(vm);
            }
            vm.finish_stop(self.now);
            self.tell(vm, EventReason::Stopped, "the machine is off");
            return self.cordon_stopped(vm);
        }
        if stage == Stage::ShutDown {
            self.call_zone_after_look(
                vm,
                Action::ShutDown,
                WaitReason::Stopping,
                "asking the guest to shut down",
            );
        } else if stage == Stage::PowerOff || self.await_shutdown(vm) {
            if stage != Stage::PowerOff {
                self.warn(
                    vm,
                    EventReason::ShutdownIgnored,
                    "the guest did not power off in time, so it is switched off",
                );
                vm.enter_stage(Stage::PowerOff);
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
        match self.machine_state(vm) {
            MachineState::Running => {
                self.warn(
                    vm,
                    EventReason::StartedByHand,
                    "the machine was started outside nodeherd, so it goes back to work",
                );
                vm.start(Starter::Done, self.now);
                self.advance_start(vm);
            }
            MachineState::Gone => {
                vm.become_not_ready(self.now);
                self.warn(vm, EventReason::NotReady, "the stopped machine is gone");
                self.plan.wake_at = Some(self.now);
            }
            MachineState::Off | MachineState::Unknown => self.cordon_stopped(vm),
        }
    }

    /// The machine may have been off before its drain could cordon it.
    fn cordon_stopped(&mut self, vm: &mut Vm) {
        if self.world.cluster.reach.is_up() && self.node(vm).is_some_and(|node| !node.cordoned) {
            vm.owns_cordon = true;
            self.act(vm, Action::EditNode(NodeEdit { cordon: Some(true), ..NodeEdit::default() }));
        }
    }

    pub(super) fn advance_start(&mut self, vm: &mut Vm) {
        if vm.starter() != Starter::Done {
            return self.call_zone(vm, Action::Start, WaitReason::Starting, "switching the machine on");
        }
        if !self.cluster_up_or_wait(vm) {
            return;
        }
        self.watch_zone(vm);
        let is_down = self.machine_state(vm).is_down();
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
}
