//! Calls a consolidation off when something other than the old nodes' pods is in its way.

use crate::{
    model::{Phase, Vm, VmName, consolidation_successor, count},
    plan::pass::Pass,
};

impl Pass<'_> {
    pub(in crate::plan) fn watch_consolidation(&mut self, vms: &mut [Vm]) {
        let Some(why) = consolidation_successor(vms).and_then(|new| self.obstacle_to_consolidation(new, vms))
        else {
            return;
        };
        let is_needed = self.group.consolidation_has_moved_pods(vms, self.world.cluster);
        self.plan.events.extend(self.group.call_off_consolidation(vms, &why, is_needed, self.now));
        self.plan.wake_at = Some(self.now);
    }

    fn obstacle_to_consolidation(&self, successor: &VmName, vms: &[Vm]) -> Option<String> {
        let group = &*self.group;
        if group.paused {
            return Some("the group is paused".into());
        }
        if !group.definition.consolidates() {
            return Some("the group's scaleDown or scaledBy no longer allows it".into());
        }
        if vms.iter().any(Vm::is_in_rollout) {
            return Some("VMs of the group are being replaced".into());
        }
        let of_new = match vms.iter().find(|vm| vm.name == *successor) {
            Some(Vm { failure: Some(failure), .. }) => Some(format!("has failed: {failure}")),
            Some(vm) if vm.is_waiting_without_end() => {
                vm.wait.as_ref().map(|wait| format!("cannot launch: {}", wait.message))
            }
            Some(vm) if vm.is_on_its_way() || vm.phase() == Phase::Ready => None,
            vm => Some(format!("is {}", vm.map_or(Phase::Deleted, |vm| vm.phase()))),
        };
        let of_old = |vm: &Vm| match vm.phase() {
            Phase::Draining => None,
            Phase::Ready => {
                vm.scale_down_pause(self.now).map(|pause| format!("{} stays: {}", vm.name, pause.why))
            }
            phase => Some(format!("{} is {phase}", vm.name)),
        };
        let is_resized = count(vms, Vm::is_active) != group.target + 1;
        (of_new.map(|why| format!("the new VM {successor} {why}")))
            .or_else(|| vms.iter().filter(|vm| vm.is_being_consolidated()).find_map(of_old))
            .or(is_resized.then(|| "the group's size has changed".into()))
    }
}
