//! Whether a zone and the cluster can take another VM. Launches and the autoscaler go by the same answer.

use std::{collections::BTreeMap, net::Ipv4Addr};

use crate::model::{
    AddressPool, Bytes, Catalog, ClusterInfo, Definition, Fleet, HostName, HostState, KubernetesVersion,
    MachineType, Reach, Zone, ZoneMode, ZoneName, ZoneState, ZoneUsage,
};

/// What becomes of the room that warm pools hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pools {
    Stay,
    GiveWay,
}

/// How many more such machines the zone takes, or why it takes none.
pub fn zone_room(
    name: &ZoneName,
    machine: &MachineType,
    catalog: &Catalog,
    zones: &BTreeMap<ZoneName, ZoneState>,
    fleet: &Fleet,
    pools: Pools,
) -> Result<u64, String> {
    let (Some(zone), Some(state)) = (catalog.zones.get(name), zones.get(name)) else {
        return Err("is not configured".into());
    };
    let hosts = &state.inventory.hosts;
    if !hosts.is_empty() && hosts.keys().all(|host| fleet.host_mode(name, host) != ZoneMode::Open) {
        return Err("has every host cordoned".into());
    }
    match fleet.mode(name) {
        ZoneMode::Cordoned => return Err("is cordoned".into()),
        ZoneMode::Draining => return Err("is being drained".into()),
        ZoneMode::Open => {}
    }
    if let Reach::Down(failure) = &state.reach {
        return Err(format!("is unreachable: {}", failure.message));
    }
    if let Some(fault) = state.inventory.network_fault.as_ref().or(state.inventory.storage_fault.as_ref()) {
        return Err(format!("is not ready: {}", fault.message));
    }
    let mut usage = fleet.usage(name);
    let mut freed = Bytes(0);
    if pools == Pools::GiveWay {
        freed = usage.warm.memory;
        usage.held = usage.held - usage.warm;
    }
    let free = free_memory(name, state, fleet)?.map(|free| free + freed);
    let by_memory = memory_room(zone, free, usage, machine.memory)?;
    let Some(pool) = &zone.addresses else { return Ok(by_memory) };
    let all = u64::from(pool.range.end().to_bits() - pool.range.start().to_bits()) + 1;
    let is_kept = |address: &&Ipv4Addr| pools == Pools::Stay || !fleet.warm_addresses.contains(address);
    let taken = fleet.static_addresses.range(pool.range.clone()).filter(is_kept).count() as u64;
    match all.saturating_sub(taken + u64::from(pool.range.contains(&pool.gateway))) {
        0 => Err("is full: every address of its range is taken".into()),
        by_addresses => Ok(by_memory.min(by_addresses)),
    }
}

/// The hosts that can get a new VM.
pub(crate) fn open_hosts<'a>(
    zone: &'a ZoneName,
    state: &'a ZoneState,
    fleet: &'a Fleet,
) -> impl Iterator<Item = (&'a HostName, &'a HostState)> {
    let hosts = state.inventory.hosts.iter();
    hosts.filter(|(name, host)| host.fault.is_none() && fleet.host_mode(zone, name) == ZoneMode::Open)
}

/// Of the open hosts, or why there is none.
fn free_memory(zone: &ZoneName, state: &ZoneState, fleet: &Fleet) -> Result<Option<Bytes>, String> {
    let hosts = &state.inventory.hosts;
    if hosts.is_empty() {
        return Ok(state.inventory.free_memory);
    }
    let free = open_hosts(zone, state, fleet).map(|(_, host)| host.free_memory);
    free.reduce(|a, b| Some(a? + b?)).ok_or_else(|| {
        let causes = hosts
            .iter()
            .map(|(name, host)| format!("{name} {}", host.fault.as_deref().unwrap_or("is cordoned")));
        format!("has no host that takes VMs: {}", causes.collect::<Vec<_>>().join(", "))
    })
}

pub(super) fn memory_room(
    zone: &Zone,
    free: Option<Bytes>,
    usage: ZoneUsage,
    size: Bytes,
) -> Result<u64, String> {
    let times_in = |memory: Bytes, taken: Bytes| memory.saturating_sub(taken).0 / size.0.max(1);
    let by_limit = zone.max_memory.map(|limit| times_in(limit, usage.held.memory));
    if let (Some(0), Some(limit)) = (by_limit, zone.max_memory) {
        return Err(format!(
            "has no room for {size}: VMs hold {} of its max_memory of {limit}",
            usage.held.memory
        ));
    }
    let by_host = free.map(|free| times_in(free, usage.launching.memory));
    if by_host == Some(0) {
        return Err(format!("is full: its host has less than {size} of memory free"));
    }
    Ok(by_limit.into_iter().chain(by_host).min().unwrap_or(u64::MAX))
}

pub(super) fn free_address(pool: &AddressPool, fleet: &Fleet) -> Option<Ipv4Addr> {
    pool.range.clone().find(|address| *address != pool.gateway && !fleet.static_addresses.contains(address))
}

/// What the group's next VM gets, or why it could not join.
pub fn version_to_install(
    group: &Definition,
    cluster: Option<&ClusterInfo>,
) -> Result<KubernetesVersion, String> {
    let info = cluster.ok_or("the cluster has not been read yet")?;
    info.join.as_ref()?;
    let version = group.kubernetes_version.unwrap_or(info.version.without_patch());
    if version.minor > info.version.minor {
        return Err(format!("kubernetesVersion {version} is newer than the cluster's {}", info.version));
    }
    Ok(version)
}
