//! Which VMs a group loses first.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;

use crate::model::{
    Assessment, Cause, ClusterState, Definition, DrainPolicy, Effect, MachineState, Phase, Together, Vm,
    ZoneName, ZoneState, leaving_together,
};

/// What a group loses with a VM, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Pending,
    Unjoined,
    NotServing,
    OutOfDate,
    Empty,
    Movable,
    /// Something on it would have to be waited for, or would be lost.
    Busy,
    Exempt,
    Held,
    HeldAndExempt,
}

impl Worth {
    fn of_joined(vm: &Vm, answer: &Assessment, pods: usize) -> Self {
        let is_exempt = vm.exemptions.causes.has(Cause::Surplus);
        let is_busy = !(answer.holds.is_empty() && answer.interrupts.is_empty() && answer.loses.is_empty());
        match vm.phase() {
            _ if answer.has(Effect::Stays) && is_exempt => Self::HeldAndExempt,
            _ if answer.has(Effect::Stays) => Self::Held,
            _ if is_exempt => Self::Exempt,
            Phase::Ready if is_busy => Self::Busy,
            Phase::Ready if vm.drift.is_some() || vm.proposal().is_some() => Self::OutOfDate,
            Phase::Ready if pods == 0 => Self::Empty,
            Phase::Ready => Self::Movable,
            _ => Self::NotServing,
        }
    }

    /// Among nodes that serve and may be moved, the zone's rank comes before their worth.
    fn class(self) -> Self {
        if matches!(self, Self::Empty | Self::Movable) { Self::OutOfDate } else { self }
    }
}

/// The indices of up to `wanted` candidates that a lower target may take without force, and all at once.
pub(super) fn pick_surplus(
    group: &Definition,
    vms: &[Vm],
    wanted: u32,
    cluster: &ClusterState,
    zones: &BTreeMap<ZoneName, ZoneState>,
    now: Timestamp,
    is_candidate: impl Fn(&Vm) -> bool,
) -> Vec<usize> {
    if wanted == 0 {
        return Vec::new();
    }
    let may_go = |vm: &Vm, together: &Together| {
        let occupants = || cluster.occupants(group, vm, MachineState::of(vm, zones), together);
        !vm.joined
            || (cluster.reach.is_up()
                && !occupants().assess(DrainPolicy::of(Cause::Surplus, &group.drain), now).has(Effect::Stays))
    };
    let (leaving, mut needed) = (leaving_together(vms), Together::new());
    loop {
        let is_free = |vm: &Vm| is_candidate(vm) && !needed.contains(&vm.name) && may_go(vm, &leaving);
        let chosen = cheapest_to_lose(group, vms, wanted, cluster, is_free);
        // Each was free by itself, but may have counted on one that was chosen before it.
        let (mut together, known) = (leaving.clone(), needed.len());
        for vm in chosen.iter().map(|index| &vms[*index]) {
            let list = if may_go(vm, &together) { &mut together } else { &mut needed };
            list.insert(vm.name.clone());
        }
        if needed.len() == known {
            return chosen;
        }
    }
}

/// The indices of up to `wanted` active VMs that `may_go` and whose loss costs least, keeping to the zones' order.
pub fn cheapest_to_lose(
    group: &Definition,
    vms: &[Vm],
    wanted: u32,
    cluster: &ClusterState,
    may_go: impl Fn(&Vm) -> bool,
) -> Vec<usize> {
    if wanted == 0 {
        return Vec::new();
    }
    let pods = |vm: &Vm| cluster.pods_on(&vm.name).count();
    let worth = |vm: &Vm| {
        if !vm.joined {
            return if vm.phase() == Phase::Pending { Worth::Pending } else { Worth::Unjoined };
        }
        // For the order alone, a pod that is protected for a while counts as protected.
        let occupants = cluster.occupants(group, vm, MachineState::Unknown, &Together::new());
        let answer = occupants.assess(DrainPolicy::of(Cause::Surplus, &group.drain), Timestamp::MIN);
        Worth::of_joined(vm, &answer, pods(vm))
    };
    // Each zone's size, and its candidates with the cheapest last.
    let mut zones: BTreeMap<&ZoneName, (usize, Vec<_>)> = BTreeMap::new();
    for (index, vm) in vms.iter().enumerate().filter(|(_, vm)| vm.is_active()) {
        let (size, candidates) = zones.entry(&vm.zone).or_default();
        *size += 1;
        candidates.extend(may_go(vm).then(|| (worth(vm), pods(vm), Reverse(vm.created_at), index)));
    }
    zones.values_mut().for_each(|(_, candidates)| candidates.sort_by_key(|candidate| Reverse(*candidate)));
    let mut take_cheapest = || {
        let costs = zones.iter_mut().filter_map(|(name, zone)| {
            let (worth, pods, age, _) = *zone.1.last()?;
            Some(((worth.class(), Reverse(group.zone_rank(name)), worth, Reverse(zone.0), pods, age), zone))
        });
        let (_, (size, candidates)) = costs.min_by_key(|(cost, _)| *cost)?;
        *size -= 1;
        candidates.pop().map(|(.., index)| index)
    };
    (0..wanted).map_while(|_| take_cheapest()).collect()
}
