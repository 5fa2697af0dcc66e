//! Finds the empty nodes whose room a blocked pod needs, be they another group's or its headroom.

use foldhash::HashMap;

use crate::{
    autoscale::snapshot::{ClusterSnapshot, Member},
    fit::{LimitId, Limits, NodeId, ShapeId, SharedShape},
    model::{Group, GroupName, Size, Vm, ZoneMode},
};

/// What a VM takes of each limit.
type Share = Vec<(LimitId, u64)>;

pub(super) struct WayMaker<'a> {
    /// The limits as they will be once the leaving VMs and the chosen nodes are gone.
    limits: Limits,
    /// The nodes that could go, each with its group. Those that have begun to go come first.
    idle: Vec<(NodeId, &'a GroupName, Share)>,
    /// How many nodes each group has above its minimum.
    above_minimum: HashMap<&'a GroupName, u32>,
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
    pub fn new(snapshot: &ClusterSnapshot<'a>, may_go: impl Fn(NodeId, &Member<'a>) -> bool) -> Self {
        let mut limits = snapshot.packer.limits.clone();
        let mut above_minimum = HashMap::default();
        for (group, vms) in &snapshot.facts.records.groups {
            above_minimum.insert(group.name(), group.target.saturating_sub(group.min_size()));
            let is_as_good_as_gone =
                |vm: &&Vm| vm.is_leaving() && vm.holds_machine && !vm.is_draining() && !vm.is_held();
            // The group's own count has let go of such a VM already.
            let headcount =
                snapshot.offers_of(group.name()).first().map(|offer| snapshot.sources[*offer].headcount);
            let shares = vms.iter().filter(is_as_good_as_gone).flat_map(|vm| share_of(snapshot, group, vm));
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
        Self { limits, idle, above_minimum }
    }

    /// The nodes that must go for one more VM for such a pod. With `None`, their going would not be enough.
    pub fn make_way(&mut self, snapshot: &mut ClusterSnapshot, pod: &SharedShape) -> Option<Vec<NodeId>> {
        let shape = snapshot.packer.simulation.prepare(pod);
        let mut ways = Vec::new();
        for offer in 0..snapshot.sources.len() {
            for site in 0..snapshot.sources[offer].places.len() {
                if would_serve(snapshot, shape, offer, site) {
                    ways.extend(self.clear(
                        snapshot,
                        snapshot.packer.least_size(shape, offer, site),
                        offer,
                        site,
                    ));
                }
            }
        }
        let (nodes, limits) = ways.into_iter().min_by_key(|(nodes, _)| nodes.len())?;
        self.limits = limits;
        for (_, group, _) in self.idle.extract_if(.., |(node, ..)| nodes.contains(node)) {
            self.above_minimum.entry(group).and_modify(|count| *count -= 1);
        }
        Some(nodes)
    }

    /// The nodes that must go for a VM of this size at this site, and the limits with that VM in their place.
    fn clear(
        &self,
        snapshot: &ClusterSnapshot,
        size: Size,
        offer: usize,
        site: usize,
    ) -> Option<(Vec<NodeId>, Limits)> {
        // The zone's count of VMs follows from its memory, which the meters count.
        let mut place = snapshot.packer.offers[offer].sites[site].clone();
        place.costs.retain(|(limit, _)| !snapshot.sources[offer].zone_counts.contains(limit));
        let obstacle = |limits: &Limits| limits.used_up(&place).or(limits.admit(&place.meters, size).err());
        obstacle(&snapshot.packer.limits)?;
        let mut limits = self.limits.clone();
        let mut above_minimum = self.above_minimum.clone();
        let mut idle: Vec<_> = self.idle.iter().collect();
        let mut nodes = Vec::new();
        let is_host = |limit: &LimitId| place.meters.hosts.iter().any(|host| host.memory == *limit);
        while let Some(short) = obstacle(&limits) {
            let draws_on = |is_meant: &dyn Fn(&LimitId) -> bool| {
                idle.iter().position(|(_, group, share)| {
                    above_minimum[group] > 0 && share.iter().any(|(limit, _)| is_meant(limit))
                })
            };
            let next = draws_on(&|limit| *limit == short)
                .or_else(|| draws_on(&is_host).filter(|_| is_host(&short)))?;
            let (node, group, share) = idle.remove(next);
            share.iter().for_each(|(limit, amount)| limits.give(*limit, *amount));
            above_minimum.entry(group).and_modify(|count| *count -= 1);
            nodes.push(*node);
        }
        limits.charge_node(&place, size);
        Some((nodes, limits))
    }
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
