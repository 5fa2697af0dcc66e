//! What the VMs of all groups hold together.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use crate::model::{
    Bytes, HostName, ImageLedger, MachineType, Phase, Vm, WaitReason, ZoneMode, ZoneName, ZoneRecord,
};

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub zones: BTreeMap<ZoneName, ZoneUsage>,
    /// Of VMs and orphans, over all zones, because two zones can share a network.
    pub static_addresses: BTreeSet<Ipv4Addr>,
    /// Those of them that warm pools hold.
    pub warm_addresses: BTreeSet<Ipv4Addr>,
    pub health: NodeHealth,
    /// VMs that would launch if warm pools took less of the policy's totals.
    pub awaiting_quota: u64,
    /// A zone without an open host counts as cordoned.
    pub modes: BTreeMap<ZoneName, ZoneMode>,
    pub host_modes: BTreeMap<ZoneName, BTreeMap<HostName, ZoneMode>>,
    pub images: ImageLedger,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ZoneUsage {
    /// Machines that exist or may come to exist.
    pub held: Totals,
    /// Those of them that the host's free memory may not reflect yet.
    pub launching: Totals,
    /// The warm pools' share of `held`.
    pub warm: Totals,
    pub warm_launching: u64,
    pub warm_leaving: u64,
    /// VMs that wait for a launch slot here.
    pub queued: u64,
    /// VMs that would launch here if warm pools took less.
    pub awaiting_room: u64,
}

impl Fleet {
    /// Counts machines that VMs in `phase` hold.
    pub fn add(&mut self, zone: ZoneName, phase: Phase, totals: Totals) {
        let usage = self.zones.entry(zone).or_default();
        usage.held = usage.held + totals;
        match phase {
            Phase::Launching => usage.launching = usage.launching + totals,
            Phase::Ready => self.health.joined += totals.nodes,
            Phase::NotReady => {
                self.health.joined += totals.nodes;
                self.health.unhealthy += totals.nodes;
            }
            _ => {}
        }
    }

    /// As [`Self::add`], for VMs of a warm pool.
    pub fn add_warm(&mut self, zone: ZoneName, phase: Phase, totals: Totals) {
        self.add(zone.clone(), phase, totals);
        let usage = self.zones.entry(zone).or_default();
        usage.warm = usage.warm + totals;
        match phase {
            Phase::Launching => usage.warm_launching += totals.nodes,
            Phase::Draining | Phase::Deleting | Phase::Failed => usage.warm_leaving += totals.nodes,
            _ => {}
        }
    }

    /// Counts Pending VMs that warm pools must make way for.
    pub fn add_waiting(&mut self, zone: ZoneName, reason: WaitReason, vms: u64) {
        match reason {
            WaitReason::LaunchQueued => self.zones.entry(zone).or_default().queued += vms,
            WaitReason::PoolHoldsRoom => self.zones.entry(zone).or_default().awaiting_room += vms,
            WaitReason::PoolHoldsQuota => self.awaiting_quota += vms,
            _ => {}
        }
    }

    pub fn add_zone(&mut self, zone: ZoneName, record: &ZoneRecord) {
        let most_open = record.hosts.values().min().copied().unwrap_or_default();
        self.modes.insert(zone.clone(), record.mode.max(most_open.min(ZoneMode::Cordoned)));
        self.host_modes.insert(zone, record.hosts.clone());
        for orphan in record.orphans.iter().chain(&record.foreign) {
            if let Some(IpAddr::V4(address)) = orphan.address {
                self.static_addresses.insert(address);
            }
        }
    }

    pub fn held_outside_pools(&self) -> Totals {
        self.zones.values().map(|usage| usage.held - usage.warm).sum()
    }

    pub fn held(&self) -> Totals {
        self.zones.values().map(|usage| usage.held).sum()
    }

    pub fn mode(&self, zone: &ZoneName) -> ZoneMode {
        self.modes.get(zone).copied().unwrap_or_default()
    }

    pub(crate) fn host_mode(&self, zone: &ZoneName, host: &HostName) -> ZoneMode {
        self.host_modes.get(zone).and_then(|hosts| hosts.get(host)).copied().unwrap_or_default()
    }

    /// The stricter of its zone's and its host's.
    pub(crate) fn mode_at(&self, vm: &Vm) -> ZoneMode {
        self.mode(&vm.zone)
            .max(vm.host.as_ref().map_or(ZoneMode::Open, |host| self.host_mode(&vm.zone, host)))
    }

    pub fn usage(&self, zone: &ZoneName) -> ZoneUsage {
        self.zones.get(zone).copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeHealth {
    pub joined: u64,
    pub unhealthy: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Totals {
    pub nodes: u64,
    pub cpus: u64,
    pub memory: Bytes,
}

impl Totals {
    pub fn of(machine: &MachineType, count: u32) -> Self {
        let nodes = u64::from(count);
        Self { nodes, cpus: nodes * u64::from(machine.cpus), memory: machine.memory.times(nodes) }
    }
}

impl std::ops::Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            nodes: self.nodes + other.nodes,
            cpus: self.cpus + other.cpus,
            memory: self.memory + other.memory,
        }
    }
}

impl std::ops::Sub for Totals {
    type Output = Self;

    fn sub(self, part: Self) -> Self {
        Self {
            nodes: self.nodes - part.nodes,
            cpus: self.cpus - part.cpus,
            memory: self.memory.saturating_sub(part.memory),
        }
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        totals.fold(Self::default(), std::ops::Add::add)
    }
}
