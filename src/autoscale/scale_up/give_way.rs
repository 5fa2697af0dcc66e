//! Finds the empty nodes whose room a blocked pod needs, be they another group's or its headroom.

use std::{cmp::Reverse, ops::Range};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{Demand, Pods};
use crate::{
    autoscale::{
        decision::memory::Memory,
        snapshot::{ClusterSnapshot, Member},
    },
    fit::{Batch, HostRoom, LimitId, Limits, NodeId, Placed, ShapeId, SharedShape, Site},
    model::{Group, GroupName, Size, Vm, ZoneMode, ZoneName, ZoneState},
};

/// One decision seeks room for at most so many VMs.
const WAYS_TRIED: usize = 100;

/// What a VM takes of each limit.
type Share = Vec<(LimitId, u64)>;

/// Room for one more VM.
struct Way {
    /// These must go.
    nodes: Vec<NodeId>,
    /// The limits with the new VM in their place.
    limits: Limits,
    /// How many pods the VM takes.
    pods: u32,
    /// This has the limit that counts the VMs of its zone.
    zone_counts: Vec<LimitId>,
}

struct WayMaker<'a> {
    /// The limits as they will be once the leaving VMs and the chosen nodes are gone.
    limits: Limits,
    /// The nodes that could go, each with its group. Those that have begun to go come first.
    idle: Vec<(NodeId, &'a GroupName, Share)>,
    /// How many nodes each group has above its minimum.
    above_minimum: HashMap<&'a GroupName, u32>,
    /// These zones have yet to show the memory that a deleted VM has freed.
    unlisted: HashSet<ZoneName>,
}

/// Returns the batches for which room is being freed. Those of the highest priority get it first.
pub(super) fn make_way(
    snapshot: &mut ClusterSnapshot,
    pods: &[Pods],
    placed: &[Placed],
    is_idle: &dyn Fn(&Member) -> bool,
    memory: &mut Memory,
    demand: &mut Demand,
) -> HashSet<usize> {
    let mut left_over: Vec<_> =
        placed.iter().map(|it| it.left).enumerate().filter(|(_, left)| *left > 0).collect();
    let mut served = HashSet::default();
    if left_over.is_empty() {
        return served;
    }
    left_over.sort_by_key(|(index, _)| Reverse(pods[*index][0].traits.priority));
    let mut maker =
        WayMaker::new(snapshot, memory, |node, member| !demand.reserved.contains(&node) && is_idle(member));
    let mut tries = 0..WAYS_TRIED;
    for (index, left) in left_over {
        let pod = &pods[index][0];
        for way in maker.ways_for(snapshot, &pod.shape, left, &mut tries) {
            demand.giving_way.extend(way.nodes.into_iter().map(|node| (node, pod.clone())));
            served.insert(index);
        }
    }
    demand.awaits_room = !served.is_empty();
    served
}

/// Takes out the nodes that would give way to these pods, as a decision would in the end. Gives their names.
pub(crate) fn take_out_idle_nodes(
    snapshot: &mut ClusterSnapshot,
    batches: &[Batch],
    is_idle: &dyn Fn(NodeId, &Member) -> bool,
) -> Vec<String> {
    let mut maker = WayMaker::new(snapshot, &mut Memory::default(), is_idle);
    let mut tries = 0..WAYS_TRIED;
    let ways: Vec<_> =
        batches.iter().flat_map(|it| maker.ways_for(snapshot, &it.shape, it.count, &mut tries)).collect();
    let mut names = Vec::new();
    for Way { nodes, zone_counts, .. } in ways {
        for (node, (group, vm)) in
            nodes.into_iter().filter_map(|node| Some((node, snapshot.members[node].vm?))).collect::<Vec<_>>()
        {
            share_of(snapshot, group, vm)
                .into_iter()
                .for_each(|(limit, amount)| snapshot.packer.limits.give(limit, amount));
            snapshot.packer.simulation.set_present(node, false);
            names.push(vm.name.to_string());
        }
        zone_counts.into_iter().for_each(|limit| snapshot.packer.limits.give(limit, 1));
    }
    names
}

fn share_of(snapshot: &ClusterSnapshot, group: &Group, vm: &Vm) -> Share {
    let size = vm.size_in(snapshot.facts.catalog);
    let site = snapshot.offers_of(group.name()).first().and_then(|offer| {
        let at = snapshot.sources[*offer].places.iter().position(|(zone, _)| *zone == vm.zone)?;
        Some(&snapshot.packer.offers[*offer].sites[at])
    });
    let Some(site) = site else { return Share::new() };
    let cpus = site.meters.cpus.iter().map(|limit| (*limit, size.cpus.into()));
    let memory = site.meters.memory.iter().copied().chain(snapshot.memory_of_host(vm));
    site.costs.iter().copied().chain(cpus).chain(memory.map(|limit| (limit, size.memory.0))).collect()
}

impl<'a> WayMaker<'a> {
    fn new(
        snapshot: &ClusterSnapshot<'a>,
        memory: &mut Memory,
        may_go: impl Fn(NodeId, &Member<'a>) -> bool,
    ) -> Self {
        let now = snapshot.facts.now;
        let mut limits = snapshot.packer.limits.clone();
        let mut above_minimum = HashMap::default();
        for (group, vms) in &snapshot.facts.records.groups {
            above_minimum.insert(group.name(), group.target.saturating_sub(group.min_size()));
            let is_as_good_as_gone =
                |vm: &&Vm| vm.is_leaving() && vm.holds_machine && !vm.is_draining() && !vm.is_held();
            // The group's own count has let go of such a VM already.
            let headcount =
                snapshot.offers_of(group.name()).first().map(|offer| snapshot.sources[*offer].headcount);
            let going = vms.iter().filter(is_as_good_as_gone);
            memory.emptying_at.extend(going.clone().map(|vm| (vm.zone.clone(), now)));
            let shares = going.flat_map(|vm| share_of(snapshot, group, vm));
            shares
                .filter(|(limit, _)| Some(*limit) != headcount)
                .for_each(|(limit, amount)| limits.give(limit, amount));
        }
        let idle = snapshot.members.iter().enumerate().filter_map(|(node, member)| {
            let (group, vm) = member.vm.filter(|_| may_go(node, member))?;
            Some((node, group.name(), share_of(snapshot, group, vm)))
        });
        let mut idle: Vec<_> = idle.collect();
        idle.sort_by_key(|(node, ..)| {
            !snapshot.members[*node].vm.is_some_and(|(_, vm)| vm.is_scaling_down())
        });
        let lags = |state: &ZoneState, at: &Timestamp| {
            let shows_memory = state.inventory.free_memory.is_some() || !state.inventory.hosts.is_empty();
            shows_memory && state.listed_at <= *at
        };
        memory.emptying_at.retain(|zone, at| {
            *at == now || snapshot.facts.zones.get(zone).is_some_and(|state| lags(state, at))
        });
        let unlisted =
            memory.emptying_at.iter().filter(|(_, at)| **at < now).map(|(zone, _)| zone.clone()).collect();
        Self { limits, idle, above_minimum, unlisted }
    }

    fn ways_for(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        pod: &SharedShape,
        mut count: u32,
        tries: &mut Range<usize>,
    ) -> Vec<Way> {
        let mut ways = Vec::new();
        while count > 0
            && tries.next().is_some()
            && let Some(way) = self.make_way(snapshot, pod)
        {
            count = count.saturating_sub(way.pods.max(1));
            ways.push(way);
        }
        ways
    }

    /// Frees room for one more VM for such a pod, unless all idle nodes would not be enough.
    fn make_way(&mut self, snapshot: &mut ClusterSnapshot, pod: &SharedShape) -> Option<Way> {
        let shape = snapshot.packer.simulation.prepare(pod);
        let mut ways = Vec::new();
        for offer in 0..snapshot.sources.len() {
            for site in 0..snapshot.sources[offer].places.len() {
                if would_serve(snapshot, shape, offer, site) {
                    ways.extend(self.ways_at(snapshot, shape, offer, site));
                }
            }
        }
        let way = ways.into_iter().min_by_key(|way| way.nodes.len())?;
        self.limits = way.limits.clone();
        for (_, group, _) in self.idle.extract_if(.., |(node, ..)| way.nodes.contains(node)) {
            self.above_minimum.entry(group).and_modify(|count| *count -= 1);
        }
        Some(way)
    }

    /// There is at most one way for each host.
    fn ways_at(&self, snapshot: &ClusterSnapshot, shape: ShapeId, offer: usize, site: usize) -> Vec<Way> {
        let kind = &snapshot.packer.offers[offer];
        let source = &snapshot.sources[offer];
        let size = snapshot.packer.least_size(shape, offer, site);
        let mut place = kind.sites[site].clone();
        // The zone's count of VMs follows from its memory, which the meters count.
        place.costs.retain(|(limit, _)| !source.zone_counts.contains(limit));
        if obstacle(&snapshot.packer.limits, &place, size).is_none() {
            return Vec::new();
        }
        let pods =
            kind.room(&place.template, size).room_for(&snapshot.packer.simulation.shape(shape).requests);
        if self.unlisted.contains(&source.places[site].0) {
            return vec![Way {
                nodes: Vec::new(),
                limits: self.limits.clone(),
                pods,
                zone_counts: Vec::new(),
            }];
        }
        let on_host = |host: HostRoom| {
            place.meters.hosts = vec![host];
            let (nodes, limits) = self.clear(&place, size)?;
            let mut zone_counts = source.zone_counts.clone();
            zone_counts.retain(|limit| kind.sites[site].costs.iter().any(|(own, _)| own == limit));
            Some(Way { nodes, limits, pods, zone_counts })
        };
        kind.sites[site].meters.hosts.iter().copied().filter_map(on_host).collect()
    }

    fn clear(&self, place: &Site, size: Size) -> Option<(Vec<NodeId>, Limits)> {
        let mut limits = self.limits.clone();
        let mut above_minimum = self.above_minimum.clone();
        let mut idle: Vec<_> = self.idle.iter().collect();
        let mut nodes = Vec::new();
        while let Some(short) = obstacle(&limits, place, size) {
            let draws_on_it = |(_, group, share): &&(_, &GroupName, Share)| {
                above_minimum[group] > 0 && share.iter().any(|(limit, _)| *limit == short)
            };
            let (node, group, share) = idle.remove(idle.iter().position(draws_on_it)?);
            share.iter().for_each(|(limit, amount)| limits.give(*limit, *amount));
            above_minimum.entry(group).and_modify(|count| *count -= 1);
            nodes.push(*node);
        }
        limits.charge_node(place, size);
        Some((nodes, limits))
    }
}

fn obstacle(limits: &Limits, place: &Site, size: Size) -> Option<LimitId> {
    limits.used_up(place).or(limits.admit(&place.meters, size).err())
}

/// Whether a new node there would take the pod, if there were room for one.
fn would_serve(snapshot: &mut ClusterSnapshot, shape: ShapeId, offer: usize, site: usize) -> bool {
    let facts = snapshot.facts;
    let source = &snapshot.sources[offer];
    let (zone, _) = &source.places[site];
    let template = &snapshot.packer.offers[offer].sites[site].template;
    facts.records.fleet.mode(zone) == ZoneMode::Open
        && facts.zones.get(zone).is_some_and(|zone| zone.reach.is_up())
        && source.group.backoff.get(zone).is_none_or(|backoff| backoff.code.is_lack_of_room())
        && snapshot.packer.simulation.why_barred(shape, template).is_none()
        && snapshot.packer.simulation.fits_on_new(shape, template)
}
