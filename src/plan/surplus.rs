//! Which VMs a group loses when it shrinks.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::model::*;

/// The indices of the `wanted` active VMs whose loss costs least, keeping the zones even.
pub fn cheapest_to_lose(vms: &[Vm], wanted: u32, cluster: &ClusterState) -> Vec<usize> {
    if wanted == 0 {
        return Vec::new();
    }
    let pods = |vm: &Vm| cluster.workloads_on(&vm.name).count();
    let worth = |vm: &Vm| match vm.phase {
        Phase::Pending => 0,
        _ if !vm.joined => 1,
        Phase::Ready if pods(vm) == 0 => 3,
        Phase::Ready => 4,
        _ => 2,
    };
    // Each zone's VMs with the cheapest last.
    let mut zones: BTreeMap<&ZoneName, Vec<_>> = BTreeMap::new();
    for (index, vm) in vms.iter().enumerate().filter(|(_, vm)| vm.is_active()) {
        zones.entry(&vm.zone).or_default().push((worth(vm), pods(vm), Reverse(vm.created_at), index));
    }
    zones.values_mut().for_each(|candidates| candidates.sort_by_key(|candidate| Reverse(*candidate)));
    let mut take_cheapest = || {
        let (_, zone) = zones
            .values_mut()
            .filter_map(|zone| {
                zone.last()
                    .copied()
                    .map(|(worth, pods, age, _)| ((worth, Reverse(zone.len()), pods, age), zone))
            })
            .min_by_key(|(cost, _)| *cost)?;
        zone.pop().map(|(.., index)| index)
    };
    (0..wanted).map_while(|_| take_cheapest()).collect()
}
