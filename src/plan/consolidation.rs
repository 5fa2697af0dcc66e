//! Ends a consolidation: when its old nodes are gone, or when something other than their pods is in its way.

use super::pass::Pass;
use crate::model::{Consolidation, Event, EventReason, Phase, Vm, VmName, count};

impl Pass<'_> {
    pub(super) fn watch_consolidation(&mut self, vms: &mut [Vm]) {
        let Some(record) = self.group.consolidation.clone() else { return };
        if record.goes.is_empty() {
            (self.group.consolidation, self.group.consolidation_pause) = (None, None);
            let message =
                format!("{} has taken the place of the old nodes; that saves {}", record.comes, record.saves);
            let event = Event::new(self.now, EventReason::Consolidated, message);
            return self.plan.events.push(event.on_group(self.group.name()));
        }
        let Some(why) = self.obstacle_to(&record, vms) else { return };
        let is_needed = self.group.has_pods_on_surge_vm(self.world.cluster);
        self.plan.events.extend(self.group.call_off_consolidation(vms, &why, is_needed, self.now));
        self.plan.wake_at = Some(self.now);
    }

    fn obstacle_to(&self, record: &Consolidation, vms: &[Vm]) -> Option<String> {
        let find = |name: &VmName| vms.iter().find(|vm| vm.name == *name);
        let of_new = match find(&record.comes) {
            Some(Vm { failure: Some(failure), .. }) => Some(format!("has failed: {failure}")),
            Some(vm) if vm.is_waiting_without_end() => {
                vm.wait.as_ref().map(|wait| format!("cannot launch: {}", wait.message))
            }
            Some(vm) if vm.is_on_its_way() || vm.phase == Phase::Ready => None,
            vm => Some(format!("is {}", vm.map_or(Phase::Deleted, |vm| vm.phase))),
        };
        let of_old = |name: &VmName| match find(name) {
            Some(vm) if vm.reclaim.is_some() => None,
            Some(Vm { phase: Phase::Ready, reprieve, .. }) => reprieve
                .as_ref()
                .filter(|reprieve| reprieve.until > self.now)
                .map(|reprieve| format!("{name} stays: {}", reprieve.why)),
            vm => Some(format!("{name} is {}", vm.map_or(Phase::Deleted, |vm| vm.phase))),
        };
        let group = &*self.group;
        let of_group = match () {
            () if group.paused => Some("the group is paused"),
            () if !group.definition.consolidates() => {
                Some("the group's scaleDown or scaledBy no longer allows it")
            }
            () if vms.iter().any(Vm::is_outgoing) => Some("VMs of the group are being replaced"),
            () => None,
        };
        let is_resized = count(vms, Vm::is_active) != group.target + u32::from(record.is_surge);
        (of_group.map(String::from))
            .or(of_new.map(|why| format!("the new VM {} {why}", record.comes)))
            .or_else(|| record.goes.iter().find_map(of_old))
            .or(is_resized.then(|| "the group's size has changed".into()))
    }

    /// Notes that a node is drained. Tells whether the new VM takes its place in the target.
    pub(super) fn is_succeeded_in_consolidation(&mut self, vm: &Vm) -> bool {
        let record = self.group.consolidation.as_mut().filter(|it| it.goes.contains(&vm.name));
        record.is_some_and(|record| {
            record.goes.retain(|name| *name != vm.name);
            std::mem::take(&mut record.is_surge)
        })
    }
}
