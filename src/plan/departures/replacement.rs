//! Takes the old VMs of a rollout out of service within `maxSurge` and `maxUnavailable`, and lets their pods finish first.

use std::collections::HashSet;

use super::{Roll, Waits, cheapest_to_lose};
use crate::{
    model::{Cause, Definition, EventReason, Fleet, Phase, Vm, VmName, WaitReason, ZoneMode, count},
    plan::pass::Pass,
};

/// Why a VM stays in a zone that is being drained, if its group has nowhere else to go.
pub(super) fn no_other_zone(
    group: &Definition,
    vm: &Vm,
    launched_successors: &HashSet<VmName>,
    fleet: &Fleet,
) -> Option<String> {
    let (place, cure) = match vm.cause()? {
        Cause::HostDrained => ("host", "uncordon one, or add a zone to the group"),
        Cause::ZoneDrained | Cause::ZoneRemoved => ("zone", "add one to the group"),
        _ => return None,
    };
    let has_successor = vm.successor().is_some_and(|name| launched_successors.contains(name));
    let is_stuck = !has_successor && group.zones.iter().all(|zone| fleet.mode(zone) != ZoneMode::Open);
    is_stuck.then(|| format!("group {} has no open {place} for its replacement; {cure}", group.name))
}

impl Pass<'_> {
    pub(super) fn advance_rollout(&mut self, vms: &mut [Vm], roll: &Roll, waits: &mut Waits) {
        if !self.world.cluster.reach.is_up() {
            return;
        }
        let mut free = HashSet::new();
        for vm in vms.iter_mut().filter(|vm| vm.is_in_rollout() && !roll.spots.contains_key(&vm.name)) {
            match self.objection(vm) {
                Some(wait) => {
                    waits.insert(vm.name.clone(), wait);
                    self.reopen(vm);
                }
                None => _ = free.insert(vm.name.clone()),
            }
        }
        if free.is_empty() {
            return;
        }
        let is_free = |vm: &Vm| vm.is_active() && free.contains(&vm.name);

        // These take no pods with them, or the user has picked them out.
        self.retire(vms, roll, u32::MAX, |vm| {
            let is_picked = vm.phase() != Phase::Ready && vm.cause() == Some(Cause::ReplacementAsked);
            is_free(vm) && (!vm.joined || vm.phase() == Phase::Joining || is_picked)
        });
        let may_go = |vm: &Vm| is_free(vm) && vm.phase() == Phase::Ready;
        if roll.is_on_demand {
            self.remove_idle(vms, roll, may_go);
        }

        // An unhealthy node may still run pods, and a stopped one has its disk. Each goes once its successor is there.
        let is_down =
            |vm: &Vm| is_free(vm) && matches!(vm.phase(), Phase::NotReady | Phase::Starting | Phase::Stopped);
        // A node that is out of service for a cause of its own holds up no other.
        let is_out = |vm: &Vm| vm.is_stopped() || vm.cause() == Some(Cause::Tainted);
        let out = count(vms, |vm| vm.is_active() && is_out(vm) && !is_down(vm));
        let needed = self.group.target.saturating_sub(out).saturating_sub(self.group.unavailable());
        let ready = count(vms, |vm| vm.phase() == Phase::Ready);
        if self.world.catalog.policy.repair_pause(self.fleet.health).is_none() {
            self.retire(vms, roll, (ready + count(vms, is_down)).saturating_sub(needed), is_down);
        }
        self.retire_ready(vms, ready.saturating_sub(needed), roll, may_go);
        if roll.is_on_demand {
            self.cordon_on_demand(vms, roll, may_go);
        }

        for vm in vms.iter().filter(|vm| is_free(vm)) {
            let cause = vm.why_it_leaves();
            let wait = match roll.busy.get(&vm.name) {
                Some(pods) if vm.is_finishing() => {
                    (WaitReason::PodNotEvictable, format!("{cause}, and it is cordoned: {pods}"))
                }
                Some(_) if roll.is_on_demand => (
                    WaitReason::AwaitingReplacement,
                    format!("{cause}; it takes pods until another of the group's cordoned nodes has gone"),
                ),
                _ => {
                    (WaitReason::AwaitingReplacement, format!("{cause}; it stays until a new node is Ready"))
                }
            };
            waits.insert(vm.name.clone(), wait);
            if vm.is_finishing() {
                self.cordon(vm);
            }
        }
    }

    /// Removes the idle nodes without launching others to sit idle in their place.
    fn remove_idle(&mut self, vms: &mut [Vm], roll: &Roll, may_go: impl Fn(&Vm) -> bool) {
        let mut beyond_target = count(vms, Vm::fills_place).saturating_sub(self.group.target);
        for vm in vms.iter_mut().filter(|vm| may_go(vm) && !roll.busy.contains_key(&vm.name)) {
            let rules = &self.group.definition.drain;
            let is_idle = (self.occupants(vm).pods.iter())
                .all(|(_, pod)| pod.is_terminating || pod.is_node_agent() || rules.lets_end_with_node(pod));
            let Some(cause) = vm.cause().filter(|cause| is_idle && *cause != Cause::ReplacementAsked) else {
                continue;
            };
            if beyond_target > 0 {
                beyond_target -= 1;
                self.retire_one(vm);
            } else if self.group.target > self.group.min_size() {
                let before = self.lower_target();
                let why = vm.why_it_leaves();
                let message =
                    format!("{why}, and it is idle; target changed from {before} to {}", before - 1);
                self.tell(vm, EventReason::Removing, message);
                vm.remove(cause, self.now);
                self.plan.wake_at = Some(self.now);
            }
        }
    }

    /// Cordons as many busy nodes as the group could make up for, if their pods asked for others.
    fn cordon_on_demand(&mut self, vms: &mut [Vm], roll: &Roll, may_go: impl Fn(&Vm) -> bool) {
        let group = &*self.group;
        let own = group.surge() + group.unavailable();
        let is_out_of_room = group.blocked_pods > 0;
        let most =
            if is_out_of_room { own } else { own + group.definition.max_size.saturating_sub(group.target) };
        let mut cordoned: Vec<_> = vms.iter_mut().filter(|vm| may_go(vm) && vm.is_finishing()).collect();
        if is_out_of_room {
            cordoned.sort_by_key(|vm| vm.departure().and_then(|departure| departure.waiting_since));
            cordoned.into_iter().skip(most as usize).for_each(|vm| self.reopen(vm));
        }
        let is_out = |vm: &Vm| vm.is_finishing() && vm.slot() != crate::model::Slot::GivenUp;
        let room = most.saturating_sub(count(vms, is_out));
        let is_next = |vm: &Vm| may_go(vm) && roll.busy.contains_key(&vm.name) && !vm.is_finishing();
        for index in cheapest_to_lose(&self.group.definition, vms, room, self.world.cluster, is_next) {
            self.begin_finishing(&mut vms[index], roll);
        }
    }

    /// The group can do without `extra` Ready nodes. A cordoned one uses that up as a retired one does.
    fn retire_ready(&mut self, vms: &mut [Vm], mut extra: u32, roll: &Roll, may_go: impl Fn(&Vm) -> bool) {
        let is_done = |vm: &Vm| may_go(vm) && !roll.busy.contains_key(&vm.name);
        // A successor has room for the pods of one VM, which therefore goes first.
        let is_succeeded = |vm: &Vm| vm.successor().is_some_and(|name| roll.ready_successors.contains(name));
        extra -= self.retire(vms, roll, extra, |vm| is_done(vm) && is_succeeded(vm));
        extra -= self.retire(vms, roll, extra, |vm| is_done(vm) && vm.is_finishing());
        if roll.is_on_demand {
            self.retire(vms, roll, extra, is_done);
            return;
        }
        for vm in vms.iter_mut().filter(|vm| may_go(vm) && vm.is_finishing()) {
            match extra.checked_sub(1) {
                Some(left) => extra = left,
                None => self.reopen(vm),
            }
        }
        let is_next = |vm: &Vm| may_go(vm) && !vm.is_finishing();
        for index in cheapest_to_lose(&self.group.definition, vms, extra, self.world.cluster, is_next) {
            self.claim_successor(vms, index, roll);
            if is_done(&vms[index]) {
                self.retire_one(&mut vms[index]);
            } else {
                self.begin_finishing(&mut vms[index], roll);
            }
        }
    }

    fn begin_finishing(&mut self, vm: &mut Vm, roll: &Roll) {
        vm.let_pods_finish(self.now);
        self.tell(vm, EventReason::Cordoning, format!("{}; {}", vm.why_it_leaves(), roll.busy[&vm.name]));
        self.plan.wake_at = Some(self.now);
    }

    /// Lets a node that was cordoned for its pods to finish take new ones again.
    pub(super) fn reopen(&mut self, vm: &mut Vm) {
        if vm.is_finishing() {
            vm.stop_finishing();
            self.tell(vm, EventReason::Uncordoning, "it is not replaced for now, so it takes new pods again");
            self.plan.wake_at = Some(self.now);
        }
    }

    /// What keeps an old VM from being drained, whatever is on it and however many others serve.
    pub(super) fn objection(&self, vm: &Vm) -> Option<(WaitReason, String)> {
        let answers = self.world.zones.get(&vm.zone).is_some_and(|zone| zone.reach.is_up());
        let mismatch = self.group.corrections.mismatches.first().filter(|_| vm.phase() == Phase::Ready);
        match (vm.cause()?, mismatch) {
            (Cause::ReplacementAsked, _) => None,
            (_, Some(mismatch)) => Some((
                WaitReason::AwaitingReplacement,
                format!("{}, but it serves on: {}", vm.why_it_leaves(), mismatch.why),
            )),
            (cause, _) if answers || Cause::DRAINS.contains(&cause) => None,
            _ => Some((WaitReason::ZoneUnreachable, format!("it is replaced once zone {} answers", vm.zone))),
        }
    }

    /// Gives how many it retired.
    fn retire(&mut self, vms: &mut [Vm], roll: &Roll, at_most: u32, may_go: impl Fn(&Vm) -> bool) -> u32 {
        let chosen = cheapest_to_lose(&self.group.definition, vms, at_most, self.world.cluster, may_go);
        for index in &chosen {
            self.claim_successor(vms, *index, roll);
            self.retire_one(&mut vms[*index]);
        }
        chosen.len() as u32
    }

    fn retire_one(&mut self, vm: &mut Vm) {
        let Some(cause) = vm.cause() else { return };
        self.tell(vm, EventReason::Replacing, vm.why_it_leaves());
        vm.retire(cause, self.now);
        self.plan.wake_at = Some(self.now);
    }
}
