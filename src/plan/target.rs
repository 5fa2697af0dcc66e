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

    /// How many VMs may count in the target at once.
    fn room(&self, vms: &[Vm]) -> u32 {
        self.group.target + self.group.surge().min(count(vms, Vm::is_outgoing))
    }

    fn remove_surplus(&mut self, vms: &mut [Vm], holds: &mut Holds) {
        let (cluster, target) = (self.world.cluster, self.group.target);
        let deleting = self.group.deleting;
        let may_go = |vm: &Vm| deleting || cluster.lets_go(vm);
        let beyond_target = count(vms, is_staying).saturating_sub(target);
        let mut chosen = cheapest_to_lose(vms, beyond_target, cluster, |vm| is_staying(vm) && may_go(vm));
        self.remove_all(vms, &chosen);
        // Only what does not serve; the rest of a surge ends as the outgoing VMs do.
        let beyond_surge = count(vms, Vm::is_active).saturating_sub(self.room(vms));
        chosen = cheapest_to_lose(vms, beyond_surge, cluster, Vm::is_on_its_way);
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
        for index in cheapest_to_lose(vms, at_most, self.world.cluster, may_go) {
            let vm = &mut vms[index];
            self.tell(vm, "Replacing", vm.replace.map(|why| why.to_string()).unwrap_or_default());
            vm.retire(false, self.now);
            self.plan.wake_at = Some(self.now);
        }
    }

    fn request_missing(&mut self, vms: &mut Vec<Vm>, new_name: &mut dyn FnMut() -> VmName) {
        let missing = self.room(vms).saturating_sub(count(vms, Vm::is_active));
        if missing > MAX_REQUESTS_PER_PASS {
            self.plan.wake_at = Some(self.now);
        }
        for _ in 0..missing.min(MAX_REQUESTS_PER_PASS) {
            let mut vm = Vm::requested(new_name(), &self.group.definition, self.now);
            self.assign(&mut vm, &self.group.definition.zones[0]);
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
    let in_all =
        (max_size + max_surge.rounded_up(max_size)).saturating_sub(count(vms, |vm| vm.holds_machine));
    let is_rolling =
        vms.iter().any(|vm| vm.is_outgoing() || (vm.replace.is_some() && vm.joined && vm.holds_machine));
    // Outside a roll, a node that is slow to leave must not hold up one that is needed.
    match is_rolling {
        true => in_all.min((group.target + group.surge()).saturating_sub(count(vms, |vm| vm.holds_machine))),
        false => in_all,
    }
}
