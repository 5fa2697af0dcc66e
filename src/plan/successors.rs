//! In a group with `sizing`, ties each new VM of a roll or a repair to the VM whose pods it is for.

use std::{collections::HashSet, time::Duration};

use super::{cheapest_to_lose, pass::Pass, replacement::Roll};
use crate::model::{Phase, Vm, VmName, WantedSize};

/// How long a launch waits for the autoscaler to say which size the pods need.
const SIZE_COMES_WITHIN: Duration = Duration::from_secs(5);

/// The VMs whose successor serves.
pub(super) fn succeeded(vms: &[Vm]) -> HashSet<VmName> {
    vms.iter().filter(|vm| vm.phase == Phase::Ready).filter_map(Vm::predecessor).cloned().collect()
}

impl Pass<'_> {
    /// For up to `wanted` new VMs. Each starts out as large as the one that it succeeds.
    pub(super) fn sizes_of_successors(&self, vms: &[Vm], roll: &Roll, wanted: u32) -> Vec<WantedSize> {
        let definition = &self.group.definition;
        if definition.sizing.is_none() || wanted == 0 {
            return Vec::new();
        }
        let mut taken: HashSet<_> =
            vms.iter().filter(|vm| vm.is_active()).filter_map(Vm::predecessor).collect();
        let has_left_place =
            |vm: &&Vm| vm.spare.is_none() && vm.removal.as_ref().is_some_and(|it| !it.off_target);
        let is_next = |vm: &Vm| roll.needs_successor(vm) && !taken.contains(&vm.name);
        let outgoing = cheapest_to_lose(definition, vms, wanted, self.world.cluster, is_next);
        let old = vms.iter().filter(has_left_place).chain(outgoing.into_iter().map(|index| &vms[index]));
        let successor = old.filter_map(|vm| {
            // One that never served hands on the VM that it was for.
            let name =
                if vm.seconds_to_ready().is_some() { &vm.name } else { vm.predecessor().unwrap_or(&vm.name) };
            let is_for_pods = vm.joined || vm.wanted_size.is_some();
            (is_for_pods && taken.insert(name)).then(|| WantedSize {
                machine_type: vm.machine_type.clone(),
                size: vm.size_in(self.world.catalog),
                succeeds: Some(name.clone()),
                is_provisional: true,
                ..WantedSize::default()
            })
        });
        successor.take(wanted as usize).collect()
    }

    /// When the VM stops waiting for its size, if it does wait.
    pub(super) fn awaits_size_until(&self, vm: &Vm) -> Option<jiff::Timestamp> {
        let is_provisional = vm.wanted_size.as_ref().is_some_and(|wanted| wanted.is_provisional);
        let end = vm.created_at + SIZE_COMES_WITHIN;
        (is_provisional && (vm.created_at..end).contains(&self.now)).then_some(end)
    }
}
