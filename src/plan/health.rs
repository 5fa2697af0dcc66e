//! Watches over VMs that have been Ready.

use super::pass::{Pass, Sighting};
use crate::model::*;

impl Pass<'_> {
    pub(super) fn watch_health(&mut self, vm: &mut Vm) {
        if !self.world.cluster.reach.is_up() {
            if vm.phase == Phase::NotReady {
                self.has_cluster(vm);
            }
            return;
        }
        let trouble = match self.node(vm) {
            Some(node) if node.ready.is_true() => return self.stay_ready(vm, node),
            Some(node) => format!("the Node is not Ready: {}", node.ready.message),
            None => "the Node has been deleted".to_owned(),
        };
        if vm.phase == Phase::Ready {
            vm.enter(Phase::NotReady, self.now);
            self.warn(vm, "NotReady", &trouble);
        }
        self.watch_zone(vm);
        if !self.has_zone(vm) {
            return;
        }
        // The pause lets the other victims of a common cause be counted first.
        let confirmed = self.has_come(vm.phase_since + self.timeouts.confirm);
        if let Some(pause) = self.world.catalog.policy.repair_pause(self.fleet.health) {
            self.stall(vm, WaitReason::RepairPaused, format!("{trouble}; {pause}"));
        } else if confirmed && self.sighting(vm) == Sighting::Gone {
            self.fail(
                vm,
                FailureCode::VmVanished.because(format!("the machine is no longer in zone {}", vm.zone)),
            );
        } else {
            self.stall(vm, WaitReason::NodeNotReady, trouble);
        }
    }

    fn stay_ready(&mut self, vm: &mut Vm, node: &Node) {
        if vm.phase == Phase::NotReady {
            vm.enter(Phase::Ready, self.now);
            self.tell(vm, "Ready", "the node is Ready again");
        }
        self.keep_marks(vm, node);
    }
}
