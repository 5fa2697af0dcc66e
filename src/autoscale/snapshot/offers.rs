//! The nodes that each group could add, and what limits how many there can be.

use std::borrow::Cow;

use super::{
    hosts,
    room::Room,
    templates::{Templates, machines_for_pods},
};
use crate::{
    autoscale::facts::Facts,
    fit::{LimitId, Meters, Offer, Range, Site},
    model::{
        Backoff, Definition, Group, HostName, MachineType, MachineTypeName, Overhead, Phase, Size, Vm,
        ZoneName, count,
    },
    plan,
};

/// The group behind an offer. One that lists machine types has an offer for each, one after another.
pub(crate) struct Source<'a> {
    pub group: Cow<'a, Group>,
    pub exists: bool,
    pub machine_type: MachineTypeName,
    /// By site: its zone, and its host if a pod cares.
    pub places: Vec<(ZoneName, Option<HostName>)>,
    /// How many VMs its `maxSize` leaves room for.
    pub headcount: LimitId,
    /// How many VMs each of its zones takes.
    pub zone_counts: Vec<LimitId>,
}

/// Collects offers that share the room of the zones and the policy's totals.
pub(super) struct ScaleUpOptions<'a> {
    facts: Facts<'a>,
    pub offers: Vec<Offer>,

    pub sources: Vec<Source<'a>>,
    pub room: Room<'a>,
    /// A zone with several hosts gets a site for each.
    by_host: bool,
}

impl<'a> ScaleUpOptions<'a> {
    pub fn new(facts: Facts<'a>, by_host: bool) -> Self {
        let room = Room::new(facts, by_host);
        Self { facts, offers: Vec::new(), sources: Vec::new(), room, by_host }
    }

    pub fn add(&mut self, group: Cow<'a, Group>, exists: bool, vms: &[Vm], templates: &Templates) {
        let definition = &group.definition;
        let catalog = self.facts.catalog;
        let Some(base) = catalog.machine_types.get(&definition.machine_type) else { return };
        let machines = machines_for_pods(definition, catalog);
        let range = definition.size_range();
        let range = range.map(|(min, _)| Range { min, overhead: Overhead::of(&group, base) });
        let sizes = machines.iter().map(|(_, machine)| machine.size());
        let least = range.as_ref().map(|range| range.min).or(sizes.reduce(Size::at_most)).unwrap_or_default();

        let (left, why) = self.group_room(&group, exists, vms);
        let headcount = self.room.limits.add(left, why);
        let own = self.room.of_group(&group, vms);
        let mut slots = Vec::new();
        for zone in &definition.zones {
            let (left, why) = self.zone_room(&group, vms, zone, &base.resized(least));
            slots.push(self.room.limits.add(left, format!("zone {zone} {why}")));
        }
        let family = Some(self.offers.len());
        for (name, machine) in &machines {
            let mut sites = Vec::new();
            let mut places = Vec::new();
            let in_zones = definition.zones.iter().zip(templates.of_machine(&group, vms, name, machine));
            for ((zone, template), slot) in in_zones.zip(&slots) {
                let hosts = if self.by_host { hosts::choices(self.facts, zone) } else { Vec::new() };
                let zone_wide = hosts.is_empty().then_some(None);
                for host in hosts.into_iter().map(Some).chain(zone_wide) {
                    let is_there = |vm: &Vm| {
                        vm.zone == *zone
                            && (host.is_none() || vm.host.as_ref().or(vm.request.host.as_ref()) == host)
                    };
                    // A host's count includes the failed ones, so that the next try goes to another if it can.
                    let counts = |vm: &Vm| if host.is_some() { !vm.is_of_pool() } else { vm.is_active() };
                    sites.push(Site {
                        template: host
                            .map_or(template.clone(), |it| hosts::on_host(&template, self.facts, zone, it)),
                        rank: definition.zone_rank(zone),
                        nodes: count(vms, |vm| counts(vm) && is_there(vm)),
                        warm: count(vms, |vm| vm.phase() == Phase::Warm && is_there(vm)),
                        is_suspect: self.is_suspect(&group, zone, machine),
                        costs: [headcount]
                            .into_iter()
                            .chain(self.room.nodes)
                            .chain([*slot])
                            .map(|it| (it, 1))
                            .collect(),
                        meters: self.meters(&group, &own, zone, host),
                    });
                    places.push((zone.clone(), host.cloned()));
                }
            }
            let price = machine.price_per_hour.unwrap_or(0.0);
            self.offers.push(Offer {
                sites,
                price,
                is_last_resort: !exists,
                weight: definition.weight,
                family,
                size: machine.size(),
                range: range.clone(),
            });
            self.sources.push(Source {
                group: group.clone(),
                exists,
                machine_type: (*name).clone(),
                places,
                headcount,
                zone_counts: slots.clone(),
            });
        }
    }

    /// After a launch has failed for lack of room, the next is half as large.
    fn meters(&self, group: &Group, own: &Meters, zone: &ZoneName, host: Option<&HostName>) -> Meters {
        let mut meters = self.room.meters(own, zone, host);
        if let Some(refused) = group.refused_sizes.get(zone).filter(|it| self.facts.now < it.until) {
            let mut half = refused.size;
            half.cpus /= 2;
            half.memory.0 /= 2;
            meters.preferred = meters.preferred.at_most(half);
        }
        meters
    }

    fn is_suspect(&self, group: &Group, zone: &ZoneName, machine: &MachineType) -> bool {
        let now = self.facts.now;
        let longest = self.facts.catalog.timeouts.max_backoff;
        let Some(backoff) = group.backoff.get(zone) else { return false };
        match group.refused_sizes.get(zone).filter(|it| now < it.until && backoff.code.is_lack_of_room()) {
            Some(refused) => refused.speaks_against(machine.size()),
            None => now < backoff.until + longest,
        }
    }

    fn group_room(&self, group: &Group, exists: bool, vms: &[Vm]) -> (u64, String) {
        let max_size = group.definition.max_size;
        let namesake = || self.facts.records.groups.iter().find(|(other, _)| other.name() == group.name());
        let fault = match plan::version_to_install(&group.definition, self.facts.cluster) {
            _ if !exists && namesake().is_some() => "another group has that name".into(),
            _ if group.paused => "it is paused".into(),
            Err(why) => format!("no VM can join: {why}"),
            Ok(_) => {
                return (group.room_to_grow(vms).into(), format!("it is at its maxSize of {max_size}"));
            }
        };
        (0, fault)
    }

    fn zone_room(&self, group: &Group, vms: &[Vm], zone: &ZoneName, machine: &MachineType) -> (u64, String) {
        let Facts { catalog, zones, records, now, .. } = self.facts;
        let queued =
            self.room.queued.get(zone).map_or(0, |it| it.nodes.min(it.memory.0.div_ceil(machine.memory.0)));
        let room = match plan::zone_room(zone, machine, catalog, zones, &records.fleet, plan::Pools::GiveWay)
        {
            Ok(room) => room.saturating_sub(queued),
            Err(why) => return (0, why),
        };
        let Some(Backoff { until, code, message, .. }) = group.backoff.get(zone) else {
            return (room, "is full".into());
        };
        if *until > now {
            return (0, format!("is backed off after {code}: {message}"));
        }
        let is_trying = vms.iter().any(|vm| {
            vm.is_active() && vm.is_on_its_way() && vm.zone == *zone && !vm.is_waiting_without_end()
        });
        (room.min(u64::from(!is_trying)), format!("gets one VM at a time after {code}: {message}"))
    }

    /// Offers the groups that auto-provisioning may make and has not.
    pub fn add_provisions(&mut self, templates: &Templates) {
        let Facts { catalog, records, now, .. } = self.facts;
        let Some(provision) = &catalog.autoscale.provision else { return };
        for machine_type in &provision.machine_types {
            let Ok(definition) = Definition::read(provision.definition(machine_type), catalog, None) else {
                continue;
            };
            let is_it = |(group, _): &(Group, _)| {
                *group.name() == definition.name && group.provisioned && !group.deleting
            };
            if !records.groups.iter().any(is_it) {
                self.add(Cow::Owned(Group::new(definition, now)), false, &[], templates);
            }
        }
    }
}
