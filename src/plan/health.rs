//! Watches over VMs that have been Ready, and repairs them.

use std::time::Duration;

use super::{Action, departures::first_few, pass::Pass};
use crate::model::{
    Cause, DrainPolicy, Effect, EventReason, FailureCode, MachineState, Node, Phase, Repair, ScaledBy,
    Starter, Vm, WaitReason,
};

/// A machine that keeps going off is left to be replaced.
const MAX_RESTARTS: u32 = 3;
/// After that, a VM's record no longer says which pods it was made for.
const PODS_COME_WITHIN: Duration = Duration::from_mins(5);
/// A node whose restart has not helped has had its time already.
const AFTER_RESTART: Duration = Duration::from_mins(1);

impl Pass<'_> {
    pub(super) fn watch_health(&mut self, vm: &mut Vm) {
        if !self.world.cluster.reach.is_up() {
            if vm.phase() == Phase::NotReady {
                self.cluster_up_or_wait(vm);
            }
            return;
        }
        let trouble = match self.node(vm) {
            Some(node) if node.ready.is_true() => return self.stay_ready(vm, node),
            Some(node) => format!("the Node is not Ready: {}", node.ready.message),
            None => "the Node has been deleted".to_owned(),
        };
        if vm.phase() == Phase::Ready {
            vm.become_not_ready(self.now);
            self.warn(vm, EventReason::NotReady, &trouble);
        }
        self.watch_zone(vm);
        if self.zone_up_or_wait(vm) {
            let machine = match self.machine_state(vm) {
                MachineState::Gone => "the machine is gone, and ",
                MachineState::Off => "the machine is off, and ",
                MachineState::Running | MachineState::Unknown => "",
            };
            self.repair(vm, format!("{machine}{trouble}"));
        }
    }

    /// Whether the machine is off, and repair is going to switch it on.
    pub(super) fn repair_starts(&self, vm: &Vm) -> bool {
        let is_repaired = self.group.definition.repair.enabled && !self.group.paused;
        let should_run = matches!(vm.phase(), Phase::Ready | Phase::NotReady);
        is_repaired && should_run && self.machine_state(vm) == MachineState::Off && vm.restarts < MAX_RESTARTS
    }

    /// Each reason to hold back restarts the wait, so a node gets its full time once repair may go on.
    fn repair(&mut self, vm: &mut Vm, trouble: String) {
        let Repair { enabled, after, .. } = self.group.definition.repair;
        if self.group.paused || !enabled {
            let why = if enabled { "the group is paused" } else { "the group has repair turned off" };
            return self.stall(vm, WaitReason::RepairPaused, format!("{trouble}; {why}"));
        }
        // The pause lets the other victims of a common cause be counted first.
        let watched_since = vm.phase_since.max(self.world.cluster.blind.last_end());
        let confirmed = self.due_or_requeue(watched_since + self.timeouts.confirm.min(after));
        let machine = self.machine_state(vm);
        // A start destroys nothing, and is the cure when a host's reboot has taken many nodes at once.
        if self.repair_starts(vm) {
            let due = vm.phase_since + self.timeouts.confirm.min(after) * 4u32.pow(vm.restarts);
            if self.wait_until(vm, WaitReason::SwitchedOff, "the machine is off and will be started", due) {
                vm.restarts += 1;
                vm.start(Starter::Repair, self.now);
                self.warn(vm, EventReason::Restarting, "the machine was switched off outside nodeherd");
                self.advance_start(vm);
            }
        } else if confirmed && machine != MachineState::Gone && self.node(vm).is_none() && vm.restarts == 0 {
            self.register_again(vm, &trouble);
        } else if let Some(pause) = self.world.catalog.policy.repair_pause(self.fleet.health) {
            self.stall(vm, WaitReason::RepairPaused, format!("{trouble}; {pause}"));
        } else {
            let is_lost = confirmed && (machine == MachineState::Gone || self.node(vm).is_none());
            self.cure(vm, trouble, is_lost);
        }
    }

    /// A restore of the cluster loses many Nodes at once, so no pause holds this back. A kubelet registers when it starts.
    fn register_again(&mut self, vm: &mut Vm, trouble: &str) {
        match self.fresh_node {
            None => self.act(vm, Action::ReadNode),
            Some(node) if node.has_node => self.await_watch(vm),
            Some(_) => {
                self.restart(vm, format!("{trouble}; it is restarted, so that its kubelet registers again"))
            }
        }
    }

    fn await_watch(&mut self, vm: &mut Vm) {
        vm.wait = None;
        self.wait(
            vm,
            WaitReason::NodeNotReady,
            "the watch is behind the API server",
            self.group.definition.repair.after,
        );
    }

    fn restart(&mut self, vm: &mut Vm, why: String) {
        vm.restarts += 1;
        self.warn(vm, EventReason::Restarting, why);
        vm.stop_for_repair(None, self.now);
        self.advance_stop(vm);
    }

    /// What makes its disk stay, in words.
    fn data_to_keep(&self, vm: &Vm) -> Option<String> {
        let policy = DrainPolicy::of(Cause::Unhealthy, &self.group.definition.drain);
        let holds = self.occupants(vm).assess(policy, self.now).reasons(Effect::Stays);
        (!holds.is_empty()).then(|| first_few(&holds, "; "))
    }

    /// A restart that only stands before a replacement gets no more patience than the node had.
    pub(super) fn time_to_come_back(&self, vm: &Vm) -> Duration {
        if vm.restarts > 0 && vm.last_boot_id.is_some() && self.data_to_keep(vm).is_none() {
            self.timeouts.boot.min(self.group.definition.repair.after)
        } else {
            self.timeouts.boot
        }
    }

    /// Acts once the VM `is_lost` or its time is up. A restart comes before it is given up, and a disk with data stays.
    fn cure(&mut self, vm: &mut Vm, trouble: String, is_lost: bool) {
        let (data, after) = (self.data_to_keep(vm), self.group.definition.repair.after);
        let (cure, limit) = match (vm.restarts, &data) {
            (0, _) => ("it is restarted", after),
            (_, None) => ("it is replaced", after.min(AFTER_RESTART)),
            (_, Some(_)) => {
                ("its machine is stopped and kept, and the group gets another", after.min(AFTER_RESTART))
            }
        };
        let is_due =
            self.wait(vm, WaitReason::NodeNotReady, format!("{trouble}; at the deadline, {cure}"), limit);
        if !(is_due || is_lost) {
            return;
        }
        // The watch may be behind.
        let Some(node) = self.fresh_node else { return self.act(vm, Action::ReadNode) };
        let is_gone = self.machine_state(vm) == MachineState::Gone;
        if node.is_ready || !(is_due || is_gone || !node.has_node) {
            return self.await_watch(vm);
        }
        if is_gone {
            let cause = format!("the machine is no longer in zone {}", vm.zone);
            return self.fail(vm, FailureCode::VmVanished.because(cause));
        }
        if vm.restarts == 0 {
            let otherwise =
                data.map_or("it is replaced".into(), |data| format!("its disk is kept, as {data}"));
            return self
                .restart(vm, format!("{trouble}; it is restarted, and if that does not help, {otherwise}"));
        }
        let code = if node.has_node { FailureCode::NodeUnhealthy } else { FailureCode::NodeDeleted };
        let failure = code.because(format!("a restart has not helped, and {trouble}"));
        if data.is_some() {
            vm.stop_for_repair(Some(failure), self.now);
            self.advance_stop(vm);
        } else {
            self.fail(vm, failure);
        }
    }

    pub(super) fn stay_ready(&mut self, vm: &mut Vm, node: &Node) {
        if vm.phase() != Phase::Ready {
            // Someone has switched it on since the last listing, and a drain would take its pods for dead.
            if self.machine_state(vm) == MachineState::Off {
                vm.powered_at = Some(self.now);
            }
            vm.become_ready(self.now);
            self.tell(vm, EventReason::Ready, "the node is Ready again");
        }
        if let Some(wanted) =
            vm.request.size.as_mut().filter(|_| self.now > vm.phase_since + PODS_COME_WITHIN)
        {
            wanted.pods = Vec::new();
        }
        let is_steered = self.group.definition.scaled_by == ScaledBy::PendingPods
            && !self.world.catalog.autoscale.observe_only;
        vm.is_avoided &= is_steered;
        self.uncordon(vm);
        self.keep_labels_and_taints(vm, node);
    }
}
