//! Removes the VMs that a group has too many, and takes them back if it grows while they wait.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Waits, cheapest_to_lose, cost::pick_surplus, stay};
use crate::{
    model::{
        Cause, ClusterState, Departure, EventReason, Group, HookPoint, Kind, Node, Phase, Stage, Taint,
        TaintEffect, Urgency, Vm, VmName, WaitReason, ZoneName, ZoneState, consolidation_successor, count,
    },
    plan::pass::Pass,
};

/// A change of the target that has yet to be carried over to the VMs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resize {
    pub from: u32,
    pub cause: Cause,
    pub urgency: Urgency,
}

impl Resize {
    pub fn none(group: &Group) -> Self {
        Self { from: group.target, cause: Cause::Surplus, urgency: Urgency::Usual }
    }
}

/// Removes the surplus VMs that may go, and gives their indices. The others get a queued departure.
///
/// That is picked anew with each call, so whichever VM comes free first goes, with the cause of the one that waited.
pub(crate) fn settle_surplus(
    group: &Group,
    vms: &mut [Vm],
    resize: Resize,
    cluster: &ClusterState,
    zones: &BTreeMap<ZoneName, ZoneState>,
    now: Timestamp,
) -> Vec<usize> {
    let (waited, mut asked): (Vec<_>, Vec<_>) =
        vms.iter_mut().enumerate().filter_map(|(index, vm)| Some((index, vm.unqueue_surplus()?))).unzip();
    asked.sort_by_key(|departure| departure.since);
    let lowered_by = (asked.len() as u32 + resize.from).saturating_sub(group.target);
    asked.resize(lowered_by as usize, Departure::new(resize.cause, Stage::Queued, now));
    let is_asked = asked.iter().any(|departure| departure.cause != Cause::Surplus);
    let mut departures =
        asked.into_iter().chain(std::iter::repeat(Departure::new(Cause::Surplus, Stage::Queued, now)));

    let surplus = group.surplus(vms, lowered_by);
    let takes_old = surplus > group.surplus(vms, 0) || count(vms, Vm::is_in_rollout) > group.target;
    let successor = consolidation_successor(vms).cloned();
    // A stop has promised the VM its disk and its place, so only a lower target takes those.
    let takes_stopped = is_asked || count(vms, |vm| vm.is_active() && vm.is_stopped()) > group.target;
    let is_candidate = |vm: &Vm| {
        vm.fills_place()
            && (takes_old || !vm.is_in_rollout())
            && (takes_stopped || !vm.is_stopped())
            && successor.as_ref() != Some(&vm.name)
    };
    let definition = &group.definition;
    let removed = if group.deleting {
        (0..vms.len()).filter(|index| vms[*index].is_active()).collect()
    } else if resize.urgency == Urgency::Forced {
        cheapest_to_lose(definition, vms, surplus, cluster, is_candidate)
    } else if group.paused {
        Vec::new()
    } else {
        let mut picked = pick_surplus(definition, vms, surplus, cluster, zones, now, is_candidate);
        let is_open = |vm: &Vm| takes_pods(group, vm, cluster);
        let takes_all = picked.iter().filter(|at| is_open(&vms[**at])).count() as u32 == count(vms, is_open);
        let keeps_one = is_asked && takes_all && group.target > 0;
        if let Some(last) = picked.iter().rposition(|at| is_open(&vms[*at])).filter(|_| keeps_one) {
            picked.remove(last);
        }
        picked
    };
    for (index, departure) in removed.iter().zip(&mut departures) {
        let vm = &mut vms[*index];
        vm.remove(if group.deleting { Cause::GroupDeleted } else { departure.cause }, now);
        vm.hasten(departure.urgency.then(resize.urgency));
    }

    let can_wait = |vm: &Vm| {
        is_candidate(vm) && !vm.is_being_consolidated() && vm.departure().is_none_or(Departure::is_pending)
    };
    let left = surplus.saturating_sub(removed.len() as u32);
    let mut waiting = cheapest_to_lose(definition, vms, left, cluster, can_wait);
    // A fixed order keeps each VM's record as it is from one pass to the next.
    waiting.sort();
    for (index, departure) in waiting.into_iter().zip(departures) {
        vms[index].queue_as_surplus(departure);
        vms[index].hasten(resize.urgency);
    }
    for index in waited {
        if vms[index].departure().is_none() {
            vms[index].follow_proposals(now);
            vms[index].enter_stage(Stage::Queued);
        }
    }
    removed
}

pub(super) const LAST_NODE: &str =
    "it is the group's last node that takes pods, and the others cannot go yet";

/// The node takes the pods that its group's nodes are for, so nobody has cordoned it or given it a taint of its own.
fn takes_pods(group: &Group, vm: &Vm, cluster: &ClusterState) -> bool {
    let repels = |taint: &Taint| {
        taint.effect != TaintEffect::PreferNoSchedule && !group.definition.taints.contains(taint)
    };
    let is_open = |node: &Node| node.serves() && !node.taints.iter().any(repels);
    vm.phase() == Phase::Ready && !vm.is_finishing() && cluster.nodes.get(&vm.name).is_some_and(is_open)
}

/// Lowering the target never takes this VM, unless it is lowered to zero.
pub(super) fn last_node<'v>(group: &Group, vms: &'v [Vm], cluster: &ClusterState) -> Option<&'v VmName> {
    let mut serving = vms.iter().filter(|vm| takes_pods(group, vm, cluster));
    serving.next().filter(|_| group.target > 0 && serving.next().is_none()).map(|vm| &vm.name)
}

/// The surplus nodes that the group needs again. One that still has its pods serves sooner than a new one,
/// and `maxSize` may have no room for both.
pub(super) fn needed_again(group: &Group, vms: &[Vm], cluster: &ClusterState) -> Vec<usize> {
    let members = count(vms, Vm::holds_place);
    // An autoscaler asks for its VMs at once. The node takes the place of one that `maxSize` keeps from launching.
    let is_crowded_out = |vm: &Vm| vm.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::SurgeLimit);
    let crowded_out = if vms.iter().any(Vm::is_in_rollout) { 0 } else { count(vms, is_crowded_out) };
    let missing =
        if group.paused { 0 } else { group.target.saturating_sub(members.saturating_sub(crowded_out)) };
    let lingers = |vm: &Vm| {
        let Some(node) = cluster.nodes.get(&vm.name).filter(|node| node.ready.is_true()) else {
            return false;
        };
        let awaits_hook = node.hooks.iter().any(|hook| hook.point == HookPoint::PreDrain);
        vm.departs_as(Kind::Surplus)
            && vm.can_be_kept()
            && vm.phase() == Phase::Draining
            && (vm.is_finishing() || vm.is_held() || awaits_hook)
            && !vm.is_forced()
            // A drain may have no zone for a new VM, whereas a roll would only replace this one again.
            && vm.proposal().is_none_or(|cause| Cause::DRAINS.contains(&cause))
            && vm.departure().is_some_and(|departure| departure.awaits.is_none())
    };
    (0..vms.len()).filter(|at| lingers(&vms[*at])).take(missing as usize).collect()
}

impl Pass<'_> {
    pub(super) fn remove_surplus(&mut self, vms: &mut [Vm], waits: &mut Waits) {
        let (cluster, zones) = (self.world.cluster, self.world.zones);
        let is_queued = |vm: &Vm| vm.stage_as(Kind::Surplus).is_some();
        let waited: Vec<_> = (0..vms.len()).filter(|index| is_queued(&vms[*index])).collect();
        let resize = self.resize.take().unwrap_or(Resize::none(self.group));
        let mut removed = settle_surplus(self.group, vms, resize, cluster, zones, self.now);
        if !self.group.paused {
            removed.extend(self.cancel_beyond_surge(vms));
        }
        for index in &removed {
            self.tell(&vms[*index], EventReason::Removing, vms[*index].why_it_leaves());
        }
        // One that no longer waits may be due for a replacement.
        if !removed.is_empty() || waited.into_iter().any(|index| !is_queued(&vms[index])) {
            self.plan.wake_at = Some(self.now);
        }

        self.together = self.group.leaving_together(vms);
        let last_node = last_node(self.group, vms, cluster);
        for vm in vms.iter().filter(|vm| is_queued(vm)) {
            let last = (last_node == Some(&vm.name)).then(|| (WaitReason::DrainBlocked, LAST_NODE.into()));
            let paused = || (WaitReason::GroupPaused, "the group is paused".into());
            if let Some((reason, why)) = stay(&self.assess(vm)).or(self.group.paused.then(paused)).or(last) {
                let message = format!("the group has more VMs than its target, but {why}");
                waits.insert(vm.name.clone(), (reason, message));
            }
        }
        if self.group.surplus(vms, 0) == 0 {
            vms.iter_mut().for_each(|vm| vm.end_exemption(Cause::Surplus));
        }
    }

    /// Only VMs that do not serve yet are cancelled. The rest of a surge ends as the old VMs go.
    fn cancel_beyond_surge(&mut self, vms: &mut [Vm]) -> Vec<usize> {
        let beyond_surge = count(vms, Vm::fills_place).saturating_sub(self.room(vms, Vm::is_in_rollout));
        let is_new = |vm: &Vm| vm.fills_place() && vm.is_on_its_way();
        let chosen = cheapest_to_lose(&self.group.definition, vms, beyond_surge, self.world.cluster, is_new);
        for index in &chosen {
            vms[*index].remove(Cause::Surplus, self.now);
        }
        chosen
    }

    pub(super) fn recall_surplus(&mut self, vms: &mut [Vm]) {
        for index in needed_again(self.group, vms, self.world.cluster) {
            self.call_off_removal(&mut vms[index], "the group needs it again");
            self.plan.wake_at = Some(self.now);
        }
    }
}
