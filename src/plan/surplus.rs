//! Which VMs a group loses first.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::model::*;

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
    let pods = |vm: &Vm| cluster.workloads_on(&vm.name).count();
    let worth = |vm: &Vm| match vm.phase {
        Phase::Pending => 0,
        _ if !vm.joined => 1,
        Phase::Ready if cluster.workloads_on(&vm.name).any(|pod| pod.is_pinned) => 6,
        Phase::Ready if vm.drift.is_some() || vm.replace.is_some() => 3,
        Phase::Ready if pods(vm) == 0 => 4,
        Phase::Ready => 5,
        _ => 2,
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
            // Among nodes that serve and may be moved, the zone's rank comes first.
            let class = if (3..=5).contains(&worth) { 3 } else { worth };
            Some(((class, Reverse(group.zone_rank(name)), worth, Reverse(zone.0), pods, age), zone))
        });
        let (_, (size, candidates)) = costs.min_by_key(|(cost, _)| *cost)?;
        *size -= 1;
        candidates.pop().map(|(.., index)| index)
    };
    (0..wanted).map_while(|_| take_cheapest()).collect()
}
