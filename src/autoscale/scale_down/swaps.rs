//! Searches a group's nodes for sets whose pods would all fit one new node that costs less.

mod obstacles;

use super::candidates::Candidate;
use crate::{
    autoscale::{
        scale_up::{Demand, sizes},
        snapshot::ClusterSnapshot,
    },
    cluster::pods::PodRole,
    fit::{HostRoom, LimitId, Mover, NodeId, Offer, Packer, Resources, SharedShape},
    model::{Catalog, Group, Size, Vm},
};

/// Below this, a replacement is not worth its evictions. It also keeps nodes from being replaced back and forth.
pub(super) const LEAST_SAVING: f64 = 0.1;
/// Of the next emptiest nodes, so many are tried as company for a node.
const LOOKAHEAD: usize = 64;

/// Nodes that one new node can replace.
pub(super) struct Swap {
    /// Indices of candidates.
    pub goes: Vec<usize>,
    pub offer: usize,
    pub site: usize,
    pub size: Size,
    pub old_cost: f64,
    pub new_cost: f64,
    /// It brings overflow back to a zone that the group prefers.
    pub moves_back: bool,
}

impl Swap {
    pub fn saving(&self) -> f64 {
        1.0 - self.new_cost / self.old_cost
    }

    pub fn gain(&self) -> f64 {
        self.old_cost - self.new_cost
    }

    fn is_worthwhile(&self) -> bool {
        self.moves_back || self.saving() >= LEAST_SAVING - 1e-9
    }
}

/// Where a new node can be had now, beside the old ones.
#[derive(Clone, Copy)]
struct Opening {
    offer: usize,
    site: usize,
    rank: usize,
    most: Size,
}

struct Node {
    pods: Resources,
    /// Its DaemonSet pods, with those that wait for room on it.
    daemons: Vec<SharedShape>,
    cost: f64,
    rank: usize,
}

pub(super) struct Search<'r, 'a> {
    catalog: &'a Catalog,
    group: &'a Group,
    candidates: &'r [Candidate<'a>],
    nodes: Vec<Node>,
    offers: Vec<usize>,
    openings: Vec<Opening>,
    is_priced: bool,
    /// The group's target, without the nodes that are leaving.
    target: u32,
}

/// The host for a new node, or the limit in its way. It is a surge, for which `maxSize` need not leave room.
fn room_for(
    snapshot: &ClusterSnapshot,
    offer: usize,
    site: usize,
    size: Size,
) -> Result<Option<HostRoom>, LimitId> {
    let Packer { offers, limits, .. } = &snapshot.packer;
    let mut counted = offers[offer].sites[site].costs.iter().map(|(limit, _)| *limit);
    let used_up =
        counted.find(|limit| *limit != snapshot.sources[offer].headcount && limits.left(*limit) == 0);
    used_up.map_or_else(|| limits.admit(&offers[offer].sites[site].meters, size), Err)
}

/// A VM's cost goes by price if every machine type in question has one, and else by size.
fn cost_of(vm: &Vm, catalog: &Catalog, is_priced: bool) -> f64 {
    let machine = catalog.machine_types.get(&vm.machine_type).filter(|_| is_priced);
    let rate = machine.and_then(|machine| Some(machine.price_per_hour? / machine.size().weight()));
    vm.size_in(catalog).weight() * rate.unwrap_or(1.0)
}

impl<'r, 'a> Search<'r, 'a> {
    /// `candidates` are tried in their order.
    pub fn new(
        snapshot: &ClusterSnapshot<'a>,
        group: &'a Group,
        candidates: &'r [Candidate<'a>],
        target: u32,
        demand: &Demand,
    ) -> Self {
        let catalog = snapshot.facts.catalog;
        let packer = &snapshot.packer;
        let price = |name| catalog.machine_types.get(name)?.price_per_hour.filter(|price| *price > 0.0);
        let types = group.definition.machine_types().chain(candidates.iter().map(|it| &it.vm.machine_type));
        let is_priced = types.into_iter().all(|name| price(name).is_some());
        let node = |Candidate { node, vm, pods, .. }: &Candidate| {
            let mut total = Resources::default();
            pods.iter().for_each(|it| total.add(&it.next.shape.requests, 1));
            let daemons =
                snapshot.members[*node].pods.iter().chain(demand.cramped.get(node).into_iter().flatten());
            Node {
                daemons: daemons
                    .filter(|pod| pod.role == PodRole::Daemon)
                    .map(|pod| pod.shape.clone())
                    .collect(),
                pods: total,
                cost: cost_of(vm, catalog, is_priced),
                rank: group.definition.zone_rank(&vm.zone),
            }
        };
        let mut openings = Vec::new();
        let offers = snapshot.offers_of(group.name());
        for offer in offers.iter().copied() {
            let kind = &packer.offers[offer];
            let least = kind.range.as_ref().map_or(kind.size, |range| range.min);
            for (site, place) in
                packer.offers[offer].sites.iter().enumerate().filter(|(_, it)| !it.is_suspect)
            {
                let Ok(host) = room_for(snapshot, offer, site, least) else { continue };
                let most =
                    packer.limits.largest(&kind.sites[site].meters, host).at_most(kind.size).at_least(least);
                openings.push(Opening { offer, site, rank: place.rank, most });
            }
        }
        Self {
            catalog,
            group,
            candidates,
            nodes: candidates.iter().map(node).collect(),
            offers,
            openings,
            is_priced,
            target,
        }
    }

    pub fn cost_of(&self, vm: &Vm) -> f64 {
        cost_of(vm, self.catalog, self.is_priced)
    }

    /// The cheapest VM that can be had for the pods of this node alone, by their size.
    pub fn smallest(&self, snapshot: &ClusterSnapshot, at: usize) -> Option<Swap> {
        let alone = |opening| self.gather(&snapshot.packer.offers, opening, &[at], |_| true);
        self.openings.iter().filter_map(alone).min_by(|a, b| a.new_cost.total_cmp(&b.new_cost))
    }

    /// The cheapest VM for this node's pods and all DaemonSets, if that is larger than the node.
    pub fn larger(&self, snapshot: &mut ClusterSnapshot, at: usize) -> Option<Swap> {
        let vm = self.candidates[at].vm;
        let proven: Vec<_> =
            self.openings.iter().filter_map(|opening| self.prove(snapshot, opening, &[at])).collect();
        let merit = |swap: &Swap| {
            (snapshot.sources[swap.offer].places[swap.site].0 != vm.zone, (swap.new_cost * 1e6) as i64)
        };
        proven.into_iter().filter(|swap| !vm.size_in(self.catalog).holds(swap.size)).min_by_key(merit)
    }

    /// No two share a node. Only the candidates that `may_go` are in one.
    pub fn swaps(&self, snapshot: &mut ClusterSnapshot, may_go: impl Fn(usize) -> bool) -> Vec<Swap> {
        let mut left: Vec<_> = (0..self.nodes.len()).rev().filter(|at| may_go(*at)).collect();
        let mut swaps = Vec::new();
        while let Some(first) = left.pop() {
            let company = left.iter().rev().take(LOOKAHEAD).copied();
            let nodes: Vec<_> = [first].into_iter().chain(company).collect();
            let Packer { offers, .. } = &snapshot.packer;
            let estimate = |opening: &Opening| {
                Some((self.gather(offers, opening, &nodes, |_| true).filter(Swap::is_worthwhile)?, *opening))
            };
            let mut options: Vec<_> = self.openings.iter().filter_map(estimate).collect();
            let merit = |(swap, opening): &(Swap, Opening)| {
                let is_elsewhere =
                    snapshot.sources[swap.offer].places[swap.site].0 != self.candidates[first].vm.zone;
                (opening.rank, -(swap.saving() * 1e6) as i64, is_elsewhere)
            };
            options.sort_by_key(merit);
            let swap = options
                .iter()
                .find_map(|(_, opening)| self.prove(snapshot, opening, &nodes).filter(Swap::is_worthwhile));
            if let Some(swap) = swap {
                left.retain(|at| !swap.goes.contains(at));
                swaps.push(swap);
            }
        }
        swaps
    }

    /// Makes the new node smaller by what the `targets` are sure to take of its pods.
    pub fn trim(&self, snapshot: &mut ClusterSnapshot, swap: &mut Swap, targets: &[NodeId]) {
        const PARTS: i64 = 8;
        let kind = &snapshot.packer.offers[swap.offer];
        if kind.range.is_none() || swap.moves_back {
            return;
        }
        let template = &snapshot.packer.offers[swap.offer].sites[swap.site].template;
        let mut all = Resources::default();
        swap.goes.iter().for_each(|at| all.add(&self.nodes[*at].pods, 1));
        let floor = sizes::floor(self.catalog, self.group, self.target + 1 - swap.goes.len() as u32);
        let size_for = |parts: i64| {
            let pods =
                Resources::cpu_and_memory(all.millicores() * parts / PARTS, all.memory() * parts / PARTS);
            kind.cut(template, &pods, swap.size).at_least(floor).at_most(swap.size)
        };
        let old = || swap.goes.iter().map(|at| &self.candidates[*at]);
        let shapes: Vec<_> = old().flat_map(|it| &it.pods).collect();
        let simulation = &mut snapshot.packer.simulation;
        let mut is_enough = |parts: &i64| {
            let new = simulation.add_template(&kind.template_at(template, size_for(*parts)));
            old().for_each(|it| simulation.set_present(it.node, false));
            let mover = Mover::new([new].into_iter().chain(targets.iter().copied()).collect());
            let fits =
                mover.check_worst_case(simulation, self.candidates[swap.goes[0]].node, &shapes).is_ok();
            old().for_each(|it| simulation.set_present(it.node, true));
            simulation.remove_last_node();
            fits
        };
        // One part more than the least that passes, since the scheduler's order is not known.
        let least = (0..PARTS - 1).rev().take_while(&mut is_enough).last();
        let size = least.map_or(swap.size, |parts| size_for(parts + 1));
        swap.new_cost = swap.new_cost * size.weight() / swap.size.weight();
        swap.size = size;
    }

    /// As [`Self::gather`], with the scheduler's filters.
    fn prove(&self, snapshot: &mut ClusterSnapshot, opening: &Opening, nodes: &[usize]) -> Option<Swap> {
        let Packer { simulation, offers, .. } = &mut snapshot.packer;
        let target = simulation.add_template(&offers[opening.offer].sites[opening.site].template);
        let mut moved = Vec::new();
        let swap = self.gather(offers, opening, nodes, |Candidate { node, pods, .. }| {
            Mover::move_onto(simulation, *node, pods, target).map(|moves| moved.push((*node, moves))).is_ok()
        });
        moved.into_iter().rev().for_each(|(node, moves)| Mover::move_back(simulation, node, moves));
        simulation.remove_last_node();
        swap
    }

    /// The first of `nodes`, with each further one that saves enough by joining it, and whose pods `fit`.
    fn gather(
        &self,
        offers: &[Offer],
        &Opening { offer, site, rank, most }: &Opening,
        nodes: &[usize],
        mut fit: impl FnMut(&Candidate) -> bool,
    ) -> Option<Swap> {
        let kind = &offers[offer];
        let template = &kind.sites[site].template;
        let rate = if self.is_priced { kind.price / kind.size.weight() } else { 1.0 };
        let room = kind.room(template, most);
        let mut pods = Resources::default();
        let moves_back = self.nodes[nodes[0]].rank > rank;
        let mut swap =
            Swap { goes: Vec::new(), offer, site, size: most, old_cost: 0.0, new_cost: 0.0, moves_back };
        for at in nodes {
            let node = &self.nodes[*at];
            let candidate = &self.candidates[*at];
            let is_first = swap.goes.is_empty();
            let mut all = pods.clone();
            let target = self.target.saturating_sub(swap.goes.len() as u32);
            all.add(&node.pods, 1);
            let must_go_alone = !is_first
                && (candidate.goes_alone
                    || self.candidates[nodes[0]].goes_alone
                    || swap.goes.len() as u32 >= self.group.disruption_budget());
            let loses_daemon =
                |left_out: &SharedShape| node.daemons.iter().any(|pod| left_out.is_template_of(pod));
            let may_join = node.rank >= rank
                && room.holds(&all)
                && !must_go_alone
                && !template.left_out.iter().any(loses_daemon);
            let size = (may_join && target >= self.group.min_size()).then(|| {
                kind.cut(template, &all, most).at_least(sizes::floor(self.catalog, self.group, target))
            });
            let pays = |size: &Size| size.weight() * rate - swap.new_cost <= node.cost * (1.0 - LEAST_SAVING);
            match size.filter(|size| {
                most.holds(*size) && (is_first || node.rank > rank || pays(size)) && fit(candidate)
            }) {
                Some(size) => {
                    pods = all;
                    swap.size = size;
                    swap.new_cost = size.weight() * rate;
                    swap.old_cost += node.cost;
                    swap.goes.push(*at);
                }
                None if is_first => return None,
                None => {}
            }
        }
        Some(swap)
    }
}
