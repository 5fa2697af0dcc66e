//! Keeps a group at its target.

use std::collections::BTreeMap;

use super::{departures::Roll, pass::Pass};
use crate::model::{
    Definition, Group, Kind, MachineState, Phase, ScaledBy, Slot, Vm, VmName, ZoneName, ZoneState,
    consolidation_successor, count,
};

/// Keeps one pass short when a target jumps by thousands; the next pass follows at once.
const MAX_REQUESTS_PER_PASS: u32 = 1000;

impl Pass<'_> {
    /// Were a failed VM replaced in silence, Cluster Autoscaler would wait a quarter of an hour to try another group.
    pub(super) fn reserve_for_failures(&mut self, vms: &mut [Vm]) {
        let is_autoscaled = self.group.definition.scaled_by == ScaledBy::ClusterAutoscaler;
        let mut vacancies =
            if is_autoscaled { self.group.target.saturating_sub(count(vms, Vm::fills_place)) } else { 0 };
        let has_untried_zone =
            self.group.definition.zones.iter().any(|zone| !self.group.backoff.contains_key(zone));
        for vm in
            vms.iter_mut().filter(|vm| vm.phase() == Phase::Failed && !vm.is_of_pool() && !vm.is_resumed())
        {
            let has_just_failed = vm.phase_since == self.now
                && vm.failure.as_ref().is_some_and(|failure| {
                    failure.step.is_some() && !(failure.code.is_lack_of_room() && has_untried_zone)
                });
            let was_reserved = vm.slot() == Slot::Reserved;
            let is_open = vm.has_left_vacancy() && vm.departs_as(Kind::Repair);
            let is_reserved = (was_reserved || has_just_failed) && is_open && vacancies > 0;
            vm.reserve_place(is_reserved);
            if was_reserved && !is_reserved {
                self.plan.wake_at = Some(self.now);
            }
            vacancies -= u32::from(is_reserved);
        }
    }

    /// The target, and a surge for the VMs that `are_replaced`.
    pub(super) fn room(&self, vms: &[Vm], are_replaced: impl Fn(&Vm) -> bool) -> u32 {
        let consolidating = u32::from(consolidation_successor(vms).is_some());
        self.group.target + self.group.surge().min(count(vms, are_replaced)) + consolidating
    }

    pub(super) fn request_missing(
        &mut self,
        vms: &mut Vec<Vm>,
        roll: &Roll,
        new_name: &mut dyn FnMut() -> VmName,
    ) {
        // Without the cluster, nothing is known of what holds a node.
        let is_informed = self.world.cluster.reach.is_up();
        let wanted = self.room(vms, |vm| is_informed && roll.needs_successor(vm));
        let missing = wanted.saturating_sub(count(vms, Vm::holds_place));
        if missing == 0 || self.group.paused {
            return;
        }
        if missing > MAX_REQUESTS_PER_PASS {
            self.plan.wake_at = Some(self.now);
        }
        let definition = &self.group.definition;
        let request = |_| Vm::requested(new_name(), definition, self.now);
        let mut new: Vec<_> = (0..missing.min(MAX_REQUESTS_PER_PASS)).map(request).collect();
        self.name_successors(vms, &mut new, roll);
        for vm in &mut new {
            vm.assign(definition, &definition.zones[0], self.world.catalog);
        }
        vms.extend(new);
    }

    /// This is for a VM that leaves with it. Gives the target before.
    pub(super) fn lower_target(&mut self) -> u32 {
        if let Some(resize) = &mut self.resize {
            resize.from = resize.from.saturating_sub(1);
        }
        self.group.generation += 1;
        self.group.target -= 1;
        self.group.target + 1
    }
}

/// How many more machines the group may have. A machine counts until it is gone, is off and kept for its data,
/// or is cut off with its zone.
pub(super) fn launch_allowance(group: &Group, vms: &[Vm], zones: &BTreeMap<ZoneName, ZoneState>) -> u32 {
    let Definition { max_size, max_surge, .. } = group.definition;
    let is_set_aside = |vm: &Vm| vm.is_kept_for_data() && MachineState::of(vm, zones) == MachineState::Off;
    let holds = |vm: &Vm| vm.holds_machine && !vm.is_of_pool() && !is_set_aside(vm) && !vm.is_cut_off();
    let in_all = (max_size + max_surge.rounded_up(max_size)).saturating_sub(count(vms, holds));
    let is_retired = |vm: &Vm| vm.is_leaving() && vm.departs_as(Kind::Replacement) && vm.joined && holds(vm);
    let is_rolling = vms.iter().any(|vm| vm.is_in_rollout() || is_retired(vm));
    // Outside a roll, a node that is slow to leave must not hold up one that is needed.
    if is_rolling {
        // Nor must one that the group has given up, and that may wait for its job or its data for days.
        let lingers = |vm: &Vm| vm.slot() == Slot::GivenUp && (vm.is_finishing() || vm.is_held());
        in_all.min((group.target + group.surge()).saturating_sub(count(vms, |vm| holds(vm) && !lingers(vm))))
    } else {
        in_all
    }
}
