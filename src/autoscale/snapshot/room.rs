//! What is left of the policy's totals, of each zone's memory and of each host's. All groups draw on the same.

use std::collections::BTreeMap;

use crate::{
    autoscale::facts::Facts,
    fit::{HostRoom, LimitId, Limits, Meters},
    model::{Bytes, Group, HostName, Phase, Scarcity, Size, Totals, Vm, ZoneName},
    plan,
};

pub(crate) struct Room<'a> {
    facts: Facts<'a>,
    pub limits: Limits,
    /// What other groups may hold of a limit.
    pub scarcities: BTreeMap<LimitId, Scarcity>,
    pub nodes: Option<LimitId>,
    cpus: Option<LimitId>,
    memory: Option<LimitId>,
    zones: BTreeMap<&'a ZoneName, ZoneRoom<'a>>,
    /// The VMs that are about to launch in each zone.
    pub queued: BTreeMap<&'a ZoneName, Totals>,
}

struct ZoneRoom<'a> {
    max_memory: Option<LimitId>,
    hosts: Vec<(Option<&'a HostName>, HostRoom)>,
    /// The CPUs of the zone's largest host.
    cpus: Option<u32>,
}

fn is_queued(vm: &Vm) -> bool {
    vm.phase() == Phase::Pending && !vm.is_waiting_without_end()
}

impl<'a> Room<'a> {
    pub fn new(facts: Facts<'a>, by_host: bool) -> Self {
        let catalog = facts.catalog;
        let policy = &facts.catalog.policy;
        let (mut targeted, mut queued) = (Totals::default(), BTreeMap::<_, Totals>::new());
        let mut coming: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (group, vms) in &facts.records.groups {
            targeted = targeted + group.targeted(catalog);
            for vm in vms.iter().filter(|vm| vm.is_on_its_way() && !vm.is_waiting_without_end()) {
                coming.entry(&vm.zone).or_default().push(vm);
                if is_queued(vm) {
                    let sum = queued.entry(&vm.zone).or_default();
                    *sum = *sum + vm.size_in(catalog).totals();
                }
            }
        }
        let held = facts.records.fleet.held_outside_pools() + queued.values().copied().sum();
        let (limits, scarcities, zones) = Default::default();
        let mut room =
            Self { facts, limits, scarcities, nodes: None, cpus: None, memory: None, zones, queued };
        let mut total = |key: &str, limit: u64, shown: String, of: fn(Totals) -> u64| {
            let left = limit.saturating_sub(of(targeted).max(of(held)));
            room.share(left, format!("policy.{key} of {shown} is reached"), Scarcity::Policy)
        };
        let nodes = policy.max_nodes.map(|limit| total("max_nodes", limit, limit.to_string(), |it| it.nodes));
        let cpus = policy.max_cpus.map(|limit| total("max_cpus", limit, limit.to_string(), |it| it.cpus));
        let memory =
            policy.max_memory.map(|limit| total("max_memory", limit.0, limit.to_string(), |it| it.memory.0));
        room.nodes = nodes;
        room.cpus = cpus;
        room.memory = memory;
        for name in catalog.zones.keys() {
            room.add_zone(name, coming.get(name).map_or(&[], Vec::as_slice), by_host);
        }
        room
    }

    fn share(&mut self, left: u64, when_used_up: String, scarcity: Scarcity) -> LimitId {
        let limit = self.limits.add(left, when_used_up);
        self.scarcities.insert(limit, scarcity);
        limit
    }

    /// Warm pools give way, so what they hold counts as free.
    fn add_zone(&mut self, name: &'a ZoneName, coming: &[&Vm], by_host: bool) {
        let Facts { catalog, zones, records, .. } = self.facts;
        let (zone, Some(state)) = (&catalog.zones[name], zones.get(name)) else { return };
        let usage = records.fleet.usage(name);
        let scarcity = || Scarcity::Zone(name.clone());
        let taken = (usage.held - usage.warm + self.queued.get(name).copied().unwrap_or_default()).memory;
        let max_memory = zone.max_memory.map(|limit| {
            let why = format!("zone {name} is full: its max_memory of {limit} leaves too little");
            self.share(limit.saturating_sub(taken).0, why, scarcity())
        });
        let open = plan::open_hosts(name, state, &records.fleet);
        let mut open: Vec<_> = open.map(|(name, host)| (Some(name), host.cpus, host.free_memory)).collect();
        if state.inventory.hosts.is_empty() {
            open.push((None, None, state.inventory.free_memory));
        }
        if let Some((.., Some(most))) = open.iter_mut().max_by_key(|(.., free)| *free) {
            *most = *most + usage.warm.memory;
        }
        for vm in coming.iter().filter(|vm| vm.powered_at.is_none_or(|at| at >= state.listed_at)) {
            // Unless it has a host, it takes the one with the most free memory.
            let own = vm.host.as_ref().or(vm.request.host.as_ref());
            if let Some((.., Some(free))) =
                open.iter_mut().max_by_key(|(host, _, free)| (own.is_some() && *host == own, *free))
            {
                *free = free.saturating_sub(vm.size_in(catalog).memory);
            }
        }
        let cpus = open.iter().map(|(_, cpus, _)| cpus.filter(|cpus| *cpus > 0)).max().flatten();
        let mut hosts = Vec::new();
        for (host, own_cpus, free) in open {
            let why = match host.filter(|_| by_host) {
                Some(host) => format!("host {host} is full"),
                None => format!("zone {name} is full: no host has enough memory free"),
            };
            let memory = self.share(free.unwrap_or(Bytes(u64::MAX)).0, why, scarcity());
            let own_cpus =
                own_cpus.filter(|cpus| *cpus > 0 && !zone.provider.capabilities().oversubscribes_cpus);
            let too_few = || format!("zone {name} has no host with enough CPUs");
            hosts.push((
                host,
                HostRoom { memory, cpus: own_cpus.map(|cpus| self.limits.add(cpus.into(), too_few())) },
            ));
        }
        self.zones.insert(name, ZoneRoom { max_memory, hosts, cpus });
    }

    /// The limit on the free memory of each host, or of a zone that shows no hosts.
    pub fn hosts(&self) -> BTreeMap<(&'a ZoneName, Option<&'a HostName>), LimitId> {
        let of_zone = |(zone, room): (&&'a ZoneName, &ZoneRoom<'a>)| {
            Vec::from_iter(room.hosts.iter().map(|(host, room)| ((*zone, *host), room.memory)))
        };
        self.zones.iter().flat_map(of_zone).collect()
    }

    /// The group's `limits`, and the policy's totals.
    pub fn of_group(&mut self, group: &Group, vms: &[Vm]) -> Meters {
        let limits = group.definition.limits;
        let catalog = self.facts.catalog;
        let taken = |of: fn(Totals) -> u64| {
            let queued = vms.iter().filter(|vm| is_queued(vm)).map(|vm| vm.size_in(catalog).totals());
            let held = vms.iter().filter(|vm| vm.holds_machine).map(Vm::totals);
            of(held.chain(queued).sum()).max(of(group.targeted(catalog)))
        };
        let cpus = limits.cpus.map(|limit| {
            let taken = taken(|it| it.cpus);
            self.limits
                .add(limit.saturating_sub(taken), format!("its limits.cpus of {limit} leaves too little"))
        });
        let memory = limits.memory.map(|limit| {
            let taken = taken(|it| it.memory.0);
            self.limits
                .add(limit.0.saturating_sub(taken), format!("its limits.memory of {limit} leaves too little"))
        });
        Meters {
            cpus: cpus.into_iter().chain(self.cpus).collect(),
            memory: memory.into_iter().chain(self.memory).collect(),
            hosts: Vec::new(),
            preferred: Size::UNLIMITED,
        }
    }

    /// A group's `own` meters, with those of a zone or of one of its hosts.
    pub fn meters(&self, own: &Meters, zone: &ZoneName, host: Option<&HostName>) -> Meters {
        let mut meters = own.clone();
        if let Some(ZoneRoom { max_memory, hosts, cpus }) = self.zones.get(zone) {
            meters.memory.extend(max_memory);
            meters
                .hosts
                .extend(hosts.iter().filter(|(name, _)| host.is_none() || *name == host).map(|(_, it)| *it));
            meters.preferred.cpus = cpus.unwrap_or(u32::MAX);
        }
        meters
    }
}
