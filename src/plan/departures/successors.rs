//! Ties each new VM of a roll or a repair to the VM whose place it takes.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{Roll, cheapest_to_lose};
use crate::{
    model::{Phase, Vm, VmName, WantedSize},
    plan::pass::Pass,
};

/// How long a launch waits for the autoscaler to say which size the pods need.
const SIZE_COMES_WITHIN: Duration = Duration::from_secs(5);

fn successors_that(vms: &[Vm], is_wanted: impl Fn(&Vm) -> bool) -> HashSet<VmName> {
    let successors: HashSet<_> = vms.iter().filter_map(Vm::successor).collect();
    let wanted = vms.iter().filter(|vm| is_wanted(vm) && successors.contains(&vm.name));
    wanted.map(|vm| vm.name.clone()).collect()
}

pub(super) fn ready_successors(vms: &[Vm]) -> HashSet<VmName> {
    successors_that(vms, |vm| vm.phase() == Phase::Ready)
}

pub(super) fn launched_successors(vms: &[Vm]) -> HashSet<VmName> {
    successors_that(vms, |vm| vm.is_active() && vm.holds_machine)
}

impl Pass<'_> {
    /// Makes the `new` VMs the successors of those that lack one. In a group with `sizing`, each starts out as large.
    pub(in crate::plan) fn name_successors(&self, vms: &mut [Vm], new: &mut [Vm], roll: &Roll) {
        let definition = &self.group.definition;
        let active: HashSet<_> = vms.iter().filter(|vm| vm.is_active()).map(|vm| &vm.name).collect();
        let predecessors: HashMap<_, _> =
            vms.iter().enumerate().filter_map(|(at, vm)| Some((vm.successor()?, at))).collect();
        // A successor that has failed before it served hands on the VM that it was for.
        let handed_on = |vm: &Vm| predecessors.get(&vm.name).copied().filter(|_| !vm.has_served());
        let is_vacant = |vm: &Vm| {
            !vm.is_of_pool() && (vm.has_left_vacancy() || vm.is_cut_off()) && vm.successor().is_none()
        };
        let mut old: Vec<_> =
            (0..vms.len()).filter(|at| is_vacant(&vms[*at])).map(|at| (at, handed_on(&vms[at]))).collect();
        let served: HashSet<_> = old.iter().filter_map(|(_, earlier)| Some(&vms[(*earlier)?].name)).collect();
        let is_next = |vm: &Vm| {
            roll.needs_successor(vm)
                && !served.contains(&vm.name)
                && vm.successor().is_none_or(|name| !active.contains(name))
        };
        let wanted = new.len().saturating_sub(old.len()) as u32;
        let replaced = cheapest_to_lose(definition, vms, wanted, self.world.cluster, is_next);
        old.extend(replaced.into_iter().map(|at| (at, None)));
        for (new, (at, earlier)) in new.iter_mut().zip(old) {
            let vm = &vms[at];
            if definition.sizing.is_some() && (vm.joined || vm.request.size.is_some()) {
                new.request.size = Some(Box::new(WantedSize {
                    machine_type: vm.machine_type.clone(),
                    size: vm.size_in(self.world.catalog),
                    is_provisional: true,
                    ..WantedSize::default()
                }));
            }
            for at in earlier.into_iter().chain([at]) {
                vms[at].name_successor(Some(new.name.clone()));
            }
        }
    }

    /// Where all VMs have one size, the VM that goes first takes whichever successor serves.
    pub(super) fn claim_successor(&self, vms: &mut [Vm], index: usize, roll: &Roll) {
        if self.group.definition.sizing.is_some() || !vms[index].joined {
            return;
        }
        let serves = |name: &VmName| roll.ready_successors.contains(name);
        if vms[index].successor().is_some_and(serves) {
            return;
        }
        let can_hand_over =
            |vm: &Vm| vm.is_in_rollout() && !vm.is_finishing() && vm.successor().is_some_and(serves);
        if let Some(other) = vms.iter().position(can_hand_over) {
            let (own, theirs) = (vms[index].successor().cloned(), vms[other].successor().cloned());
            vms[index].name_successor(theirs);
            vms[other].name_successor(own);
        }
    }

    /// When the VM stops waiting for its size, if it does wait.
    pub(in crate::plan) fn awaits_size_until(&self, vm: &Vm) -> Option<jiff::Timestamp> {
        let is_provisional = vm.request.size.as_ref().is_some_and(|wanted| wanted.is_provisional);
        let end = vm.created_at + SIZE_COMES_WITHIN;
        (is_provisional && (vm.created_at..end).contains(&self.now)).then_some(end)
    }
}
