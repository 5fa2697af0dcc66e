//! Keeps a group at its target, and replaces VMs within its limits on surge and unavailability.

use std::collections::HashMap;

use super::{cheapest_to_lose, pass::Pass};
use crate::model::*;

/// Keeps one pass short when a target jumps by thousands; the next pass follows at once.
const MAX_REQUESTS_PER_PASS: u32 = 1000;

/// Why a Ready VM that should go does not, by its index.
type Holds = HashMap<usize, (WaitReason, String)>;

fn is_staying(vm: &Vm) -> bool {
    vm.is_active() && !vm.is_outgoing()
}

impl Pass<'_> {
    pub(super) fn keep_target(&mut self, vms: &mut Vec<Vm>, new_name: &mut dyn FnMut() -> VmName) {
        let mut holds = Holds::new();
        self.end_cooldown();
        self.reserve_for_failures(vms);
        if !self.group.paused {
            self.remove_surplus(vms, &mut holds);
            self.retire_outgoing(vms, &mut holds);
            self.request_missing(vms, new_name);
        } else {
            let outgoing = (0..vms.len()).filter(|index| vms[*index].is_outgoing());
            holds.extend(outgoing.map(|index| {
                (index, (WaitReason::GroupPaused, "it is replaced once the group is resumed".into()))
            }));
        }
        for (index, vm) in vms.iter_mut().enumerate().filter(|(_, vm)| vm.phase == Phase::Ready) {
            match holds.remove(&index) {
                // Another VM's wait is the one that can be overdue.
                Some((reason @ WaitReason::AwaitingReplacement, message)) => {
                    _ = self.wait(vm, reason, message, self.timeouts.stalled)
                }
                Some((reason, message)) => self.stall(vm, reason, message),
                None => vm.wait = None,
            }
        }
    }

    fn end_cooldown(&mut self) {
        let Some(deferred) = self.group.deferred.clone().filter(|deferred| self.has_come(deferred.at)) else {
            return;
        };
        let (before, group) = (self.group.target, &mut *self.group);
        (group.target, group.deferred) = (deferred.size.max(group.definition.min_size).min(before), None);
        group.generation += 1;
        let message =
            format!("target changed from {before} to {}, now that the cool-down has ended", group.target);
        self.plan
            .events
            .push(Event::new(self.now, "Resized", message).by(deferred.actor).on_group(group.name()));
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

    /// How many VMs may count in the target at once.
    fn room(&self, vms: &[Vm]) -> u32 {
        self.group.target + self.group.surge().min(count(vms, Vm::is_outgoing))
    }

    fn remove_surplus(&mut self, vms: &mut [Vm], holds: &mut Holds) {
        let (cluster, target) = (self.world.cluster, self.group.target);
        let deleting = self.group.deleting;
        let may_go = |vm: &Vm| deleting || cluster.lets_go(vm);
        let beyond_target = count(vms, is_staying).saturating_sub(target);
        let mut chosen = cheapest_to_lose(&self.group.definition, vms, beyond_target, cluster, |vm| {
            is_staying(vm) && may_go(vm)
        });
        self.remove_all(vms, &chosen);
        // Only what does not serve; the rest of a surge ends as the outgoing VMs do.
        let beyond_surge = count(vms, Vm::is_active).saturating_sub(self.room(vms));
        chosen = cheapest_to_lose(&self.group.definition, vms, beyond_surge, cluster, Vm::is_on_its_way);
        self.remove_all(vms, &chosen);
        if count(vms, is_staying) > target {
            let protected = vms.iter().enumerate().filter(|(_, vm)| is_staying(vm));
            holds.extend(protected.filter_map(|(index, vm)| Some((index, protection(self.node(vm)?)?))));
        }
    }

    fn remove_all(&mut self, vms: &mut [Vm], chosen: &[usize]) {
        for index in chosen {
            self.tell(&vms[*index], "Removing", "the group has more VMs than its target");
            vms[*index].remove(false, self.now);
            self.plan.wake_at = Some(self.now);
        }
    }

    fn retire_outgoing(&mut self, vms: &mut [Vm], holds: &mut Holds) {
        if !self.world.cluster.reach.is_up() {
            return;
        }
        for (index, vm) in vms.iter().enumerate().filter(|(_, vm)| vm.is_outgoing()) {
            holds.extend(self.objection(vm).map(|hold| (index, hold)));
        }
        let unheld: HashMap<_, _> = vms
            .iter()
            .enumerate()
            .map(|(index, vm)| (vm.name.clone(), vm.is_outgoing() && !holds.contains_key(&index)))
            .collect();
        let is_free = |vm: &Vm| vm.is_active() && unheld[&vm.name];

        // These take no pods with them, or the user has picked them out.
        let is_idle = |vm: &Vm| {
            !vm.joined
                || vm.phase == Phase::Stopped
                || (vm.phase != Phase::Ready && vm.replace == Some(Replace::Asked))
        };
        self.retire(vms, u32::MAX, |vm| is_free(vm) && (is_idle(vm) || vm.phase == Phase::Joining));

        let stopped = count(vms, |vm| vm.is_active() && vm.is_stopped());
        let needed = self.group.target.saturating_sub(stopped).saturating_sub(self.group.unavailable());
        let ready = count(vms, |vm| vm.phase == Phase::Ready);
        // An unhealthy node may still run pods, so it too goes only once its successor is there.
        let is_ailing = |vm: &Vm| vm.is_outgoing() && matches!(vm.phase, Phase::NotReady | Phase::Starting);
        if self.world.catalog.policy.repair_pause(self.fleet.health).is_none() {
            self.retire(vms, (ready + count(vms, is_ailing)).saturating_sub(needed), |vm| {
                is_free(vm) && is_ailing(vm)
            });
        }
        self.retire(vms, ready.saturating_sub(needed), |vm| is_free(vm) && vm.phase == Phase::Ready);

        for (index, vm) in vms.iter().enumerate().filter(|(_, vm)| is_free(vm)) {
            let why = vm.replace.map(|why| why.to_string()).unwrap_or_default();
            holds.insert(
                index,
                (WaitReason::AwaitingReplacement, format!("{why}; it serves until a new node is Ready")),
            );
        }
    }

    /// What keeps an outgoing VM from being drained, however many others serve.
    fn objection(&self, vm: &Vm) -> Option<(WaitReason, String)> {
        if vm.replace == Some(Replace::Asked) {
            return None;
        }
        if !self.world.zones.get(&vm.zone).is_some_and(|zone| zone.reach.is_up())
            && vm.replace != Some(Replace::ZoneDrained)
        {
            return Some((
                WaitReason::ZoneUnreachable,
                format!("it is replaced once zone {} answers", vm.zone),
            ));
        }
        let pinned = self.world.cluster.workloads_on(&vm.name).find(|pod| pod.is_pinned);
        let waits_for_pod =
            pinned.map(|pod| (WaitReason::PodNotEvictable, format!("pod {} {PINNED_BECAUSE}", pod.name)));
        protection(self.node(vm)?).or(waits_for_pod)
    }

    fn retire(&mut self, vms: &mut [Vm], at_most: u32, may_go: impl Fn(&Vm) -> bool) {
        for index in cheapest_to_lose(&self.group.definition, vms, at_most, self.world.cluster, may_go) {
            let vm = &mut vms[index];
            self.tell(vm, "Replacing", vm.replace.map(|why| why.to_string()).unwrap_or_default());
            vm.retire(false, self.now);
            self.plan.wake_at = Some(self.now);
        }
    }

    fn request_missing(&mut self, vms: &mut Vec<Vm>, new_name: &mut dyn FnMut() -> VmName) {
        let missing = self.room(vms).saturating_sub(count(vms, |vm| vm.is_active() || vm.holds_place));
        if missing > MAX_REQUESTS_PER_PASS {
            self.plan.wake_at = Some(self.now);
        }
        for _ in 0..missing.min(MAX_REQUESTS_PER_PASS) {
            let mut vm = Vm::requested(new_name(), &self.group.definition, self.now);
            vm.assign(&self.group.definition, &self.group.definition.zones[0], self.world.catalog);
            vms.push(vm);
        }
    }
}

fn protection(node: &Node) -> Option<(WaitReason, String)> {
    let why =
        || format!("the Node is annotated {SCALE_DOWN_DISABLED}, so only a request that names it removes it");
    node.is_protected.then(|| (WaitReason::ScaleDownDisabled, why()))
}

/// How many more machines the group may have. A machine counts until it is gone.
pub(super) fn launch_allowance(group: &Group, vms: &[Vm]) -> u32 {
    let Definition { max_size, max_surge, .. } = group.definition;
    let holds = |vm: &Vm| vm.holds_machine && vm.spare.is_none();
    let in_all = (max_size + max_surge.rounded_up(max_size)).saturating_sub(count(vms, holds));
    let is_rolling =
        vms.iter().any(|vm| vm.is_outgoing() || (vm.replace.is_some() && vm.joined && holds(vm)));
    // Outside a roll, a node that is slow to leave must not hold up one that is needed.
    match is_rolling {
        true => in_all.min((group.target + group.surge()).saturating_sub(count(vms, holds))),
        false => in_all,
    }
}
