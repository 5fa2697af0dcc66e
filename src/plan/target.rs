//! Keeps a group at its target.

use std::collections::{BTreeMap, HashMap};

use super::{cheapest_to_lose, drain::first_few, pass::Pass, pick_surplus, replacement::Roll};
use crate::model::{
    Assessment, Data, Definition, Departure, Effect, Event, EventReason, Group, Hold, Phase, ScaledBy,
    Sighting, Vm, VmName, WaitReason, ZoneName, ZoneState, count,
};

/// Keeps one pass short when a target jumps by thousands; the next pass follows at once.
const MAX_REQUESTS_PER_PASS: u32 = 1000;

/// Why each VM that should go does not.
pub(super) type Waits = HashMap<VmName, (WaitReason, String)>;

/// The wait of a node that must stay, if it must.
pub(super) fn stay(answer: &Assessment) -> Option<(WaitReason, String)> {
    let reason = match answer.holds.first().filter(|hold| hold.effect() == Effect::Stays)? {
        Hold::Data(Data::Protected) => WaitReason::ScaleDownDisabled,
        _ => WaitReason::DrainBlocked,
    };
    Some((reason, first_few(&answer.reasons(Effect::Stays), "; ")))
}

impl Pass<'_> {
    pub(super) fn keep_target(
        &mut self,
        vms: &mut Vec<Vm>,
        mut waits: Waits,
        new_name: &mut dyn FnMut() -> VmName,
    ) {
        self.end_cooldown();
        self.reserve_for_failures(vms);
        let roll = self.survey_roll(vms, &mut waits);
        if !self.group.paused {
            self.remove_surplus(vms, &roll, &mut waits);
            self.retire_outgoing(vms, &roll, &mut waits);
            self.call_back_for_schedule(vms);
            self.request_missing(vms, &roll, new_name);
        }
        self.place_successors(vms, roll.spots.values());
        if !self.world.cluster.reach.is_up() {
            return;
        }
        for vm in vms.iter_mut().filter(|vm| matches!(vm.phase, Phase::Ready | Phase::Stopped)) {
            match waits.remove(&vm.name) {
                // Another VM's wait is the one that can be overdue.
                Some((reason @ WaitReason::AwaitingReplacement, message)) => {
                    match self.next_window.filter(|_| vm.awaits_turn) {
                        Some(opening) => self.wait_until(vm, reason, message, opening),
                        None => self.wait(vm, reason, message, self.timeouts.stalled),
                    };
                }
                Some((WaitReason::PodNotEvictable, message)) => self.await_pods(vm, message),
                Some((WaitReason::DrainBlocked, message)) => self.block(vm, message),
                Some((reason, message)) => self.stall(vm, reason, message),
                None => vm.wait = None,
            }
        }
    }

    fn end_cooldown(&mut self) {
        let Some(deferred) = self.group.deferred.clone().filter(|deferred| self.due_or_requeue(deferred.at))
        else {
            return;
        };
        let (before, group) = (self.group.target, &mut *self.group);
        (group.target, group.deferred) = (deferred.size.max(group.min_size()).min(before), None);
        group.generation += 1;
        group.removals_asked += before - group.target;
        let message =
            format!("target changed from {before} to {}, now that the cool-down has ended", group.target);
        self.plan.events.push(
            Event::new(self.now, EventReason::Resized, message).by(deferred.actor).on_group(group.name()),
        );
    }

    /// Were a failed VM replaced in silence, Cluster Autoscaler would wait a quarter of an hour to try another group.
    fn reserve_for_failures(&mut self, vms: &mut [Vm]) {
        let is_autoscaled = self.group.definition.scaled_by == ScaledBy::ClusterAutoscaler;
        let mut vacancies =
            if is_autoscaled { self.group.target.saturating_sub(count(vms, Vm::is_active)) } else { 0 };
        let has_untried_zone =
            self.group.definition.zones.iter().any(|zone| !self.group.backoff.contains_key(zone));
        for vm in
            vms.iter_mut().filter(|vm| vm.phase == Phase::Failed && vm.spare.is_none() && !vm.is_resumed())
        {
            let has_just_failed = vm.phase_since == self.now
                && vm.failure.as_ref().is_some_and(|failure| {
                    failure.step.is_some() && !(failure.code.is_lack_of_room() && has_untried_zone)
                });
            let is_on_target =
                vm.removal.as_ref().is_some_and(|removal| !removal.off_target) && !vm.skips_keeping;
            let holds_place = (vm.holds_place || has_just_failed) && is_on_target && vacancies > 0;
            if std::mem::replace(&mut vm.holds_place, holds_place) && !holds_place {
                self.plan.wake_at = Some(self.now);
            }
            vacancies -= u32::from(holds_place);
        }
    }

    /// The target, and a surge for the VMs that `are_replaced`.
    fn room(&self, vms: &[Vm], are_replaced: impl Fn(&Vm) -> bool) -> u32 {
        let consolidating = u32::from(self.group.surge_vm().is_some());
        self.group.target + self.group.surge().min(count(vms, are_replaced)) + consolidating
    }

    fn remove_surplus(&mut self, vms: &mut [Vm], roll: &Roll, waits: &mut Waits) {
        let (cluster, zones, target) = (self.world.cluster, self.world.zones, self.group.target);
        let surge_vm = self.group.surge_vm().cloned();
        let is_staying =
            |vm: &Vm| vm.is_active() && !roll.replaces(vm) && surge_vm.as_ref() != Some(&vm.name);
        let beyond_target = |vms: &[Vm]| count(vms, is_staying).saturating_sub(target);
        let definition = &self.group.definition;
        let mut chosen = if self.group.deleting {
            cheapest_to_lose(definition, vms, beyond_target(vms), cluster, is_staying)
        } else {
            pick_surplus(definition, vms, beyond_target(vms), cluster, zones, self.now, is_staying)
        };
        // A replacement that has turned out not to be needed is surplus that nobody asked for.
        let (asked, unasked) = chosen.split_at(chosen.len().min(self.group.removals_asked as usize));
        self.group.removals_asked -= asked.len() as u32;
        self.remove_all(vms, asked, false);
        self.remove_all(vms, unasked, true);
        // Only what does not serve; the rest of a surge ends as the outgoing VMs do.
        let beyond_surge = count(vms, Vm::is_active).saturating_sub(self.room(vms, |vm| roll.replaces(vm)));
        chosen = cheapest_to_lose(&self.group.definition, vms, beyond_surge, cluster, Vm::is_on_its_way);
        self.remove_all(vms, &chosen, true);

        self.together = self.group.leaving_together(vms);
        let left = beyond_target(vms);
        self.group.removals_asked = self.group.removals_asked.min(left);
        for index in cheapest_to_lose(&self.group.definition, vms, left, cluster, is_staying) {
            let Some((reason, why)) = stay(&self.assess(&vms[index], Departure::Resize)) else { continue };
            let message = format!("the group has more VMs than its target, but {why}");
            waits.insert(vms[index].name.clone(), (reason, message));
        }
        if left == 0 {
            vms.iter_mut().filter_map(|vm| vm.kept.as_mut()).for_each(|kept| kept.surplus = false);
        }
    }

    fn remove_all(&mut self, vms: &mut [Vm], chosen: &[usize], is_unasked: bool) {
        for index in chosen {
            let vm = &mut vms[*index];
            self.tell(vm, EventReason::Removing, "the group has more VMs than its target");
            vm.remove(false, self.now);
            if is_unasked {
                vm.leave_pods_to_finish();
            }
            self.plan.wake_at = Some(self.now);
        }
    }

    fn request_missing(&mut self, vms: &mut Vec<Vm>, roll: &Roll, new_name: &mut dyn FnMut() -> VmName) {
        // Without the cluster, nothing is known of what holds a node.
        let is_informed = self.world.cluster.reach.is_up();
        let wanted = self.room(vms, |vm| is_informed && roll.needs_successor(vm));
        let missing = wanted.saturating_sub(count(vms, |vm| vm.is_active() || vm.holds_place));
        if missing > MAX_REQUESTS_PER_PASS {
            self.plan.wake_at = Some(self.now);
        }
        let missing = missing.min(MAX_REQUESTS_PER_PASS);
        let mut sizes = self.sizes_of_successors(vms, roll, missing).into_iter();
        for _ in 0..missing {
            let mut vm = Vm::requested(new_name(), &self.group.definition, self.now);
            vm.wanted_size = sizes.next().map(Box::new);
            vm.assign(&self.group.definition, &self.group.definition.zones[0], self.world.catalog);
            vms.push(vm);
        }
    }
}

/// How many more machines the group may have. A machine counts until it is gone, or is off and kept for its data.
pub(super) fn launch_allowance(group: &Group, vms: &[Vm], zones: &BTreeMap<ZoneName, ZoneState>) -> u32 {
    let Definition { max_size, max_surge, .. } = group.definition;
    let is_set_aside = |vm: &Vm| vm.is_kept_for_data() && Sighting::of(vm, zones) == Sighting::Off;
    let holds = |vm: &Vm| vm.holds_machine && vm.spare.is_none() && !is_set_aside(vm);
    let in_all = (max_size + max_surge.rounded_up(max_size)).saturating_sub(count(vms, holds));
    let is_rolling = vms.iter().any(|vm| vm.is_outgoing() || (!vm.is_unreplaced() && vm.joined && holds(vm)));
    // Outside a roll, a node that is slow to leave must not hold up one that is needed.
    match is_rolling {
        true => in_all.min((group.target + group.surge()).saturating_sub(count(vms, holds))),
        false => in_all,
    }
}
