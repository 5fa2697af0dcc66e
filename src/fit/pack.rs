//! Puts pods on the nodes that there are, largest first, and adds nodes for the rest.

use std::collections::VecDeque;

use super::{
    Limits, Map, NodeId, Offer, ShapeId, SharedShape, Simulation,
    filters::Misfit,
    ranking::{Ranking, rank},
};

/// Pods of one shape.
#[derive(Clone, Debug)]
pub struct Batch {
    pub shape: SharedShape,
    pub count: u32,
}

impl Batch {
    /// In the order of each shape's first pod.
    pub fn group(pods: impl IntoIterator<Item = SharedShape>) -> Vec<Self> {
        let (mut batches, mut places) = (Vec::<Self>::new(), Map::default());
        for shape in pods {
            let index = *places.entry(shape).or_insert_with_key(|shape: &SharedShape| {
                batches.push(Self { shape: shape.clone(), count: 0 });
                batches.len() - 1
            });
            batches[index].count += 1;
        }
        batches
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Added {
    pub node: NodeId,
    pub offer: usize,
    pub site: usize,
}

/// Where a batch's pods went.
#[derive(Clone, Debug, Default)]
pub struct Placed {
    pub nodes: Vec<(NodeId, u32)>,
    pub left: u32,
}

pub struct Packer<'a> {
    pub simulation: Simulation<'a>,
    pub offers: Vec<Offer>,
    pub limits: Limits,
    pub added: Vec<Added>,
}

/// A batch's way through the nodes. Placing pods only takes room, so a node is tried again only for its skew.
#[derive(Default)]
struct Search {
    untried_from: NodeId,
    again: VecDeque<NodeId>,
    skewed: Vec<NodeId>,
    floors: Vec<u32>,
}

impl Search {
    fn next(&mut self, simulation: &Simulation, shape: ShapeId) -> Option<NodeId> {
        if !simulation.spread_floors(shape).eq(self.floors.iter().copied()) {
            if simulation.spread_floors(shape).zip(&self.floors).any(|(now, before)| now > *before) {
                self.again.extend(self.skewed.drain(..));
            }
            self.floors = simulation.spread_floors(shape).collect();
        }
        let requests = &simulation.shape(shape).requests;
        loop {
            let node = self.again.pop_front().or_else(|| {
                let skipped =
                    simulation.free[self.untried_from..].iter().position(|free| free.holds(requests));
                self.untried_from =
                    skipped.map_or(simulation.node_count(), |skipped| self.untried_from + skipped + 1);
                skipped.map(|_| self.untried_from - 1)
            })?;
            match simulation.check(shape, node) {
                Ok(()) => {
                    self.again.push_front(node);
                    return Some(node);
                }
                Err(Misfit::Skew(_)) => self.skewed.push(node),
                Err(_) => {}
            }
        }
    }
}

impl<'a> Packer<'a> {
    pub fn new(simulation: Simulation<'a>, offers: Vec<Offer>, limits: Limits) -> Self {
        Self { simulation, offers, limits, added: Vec::new() }
    }

    /// Gives one result for each batch.
    pub fn pack(&mut self, batches: &[Batch]) -> Vec<Placed> {
        self.pack_while(batches, &|| true)
    }

    /// Once it is no longer `wanted`, the rest is left unplaced.
    pub(crate) fn pack_while(&mut self, batches: &[Batch], wanted: &dyn Fn() -> bool) -> Vec<Placed> {
        batches.iter().for_each(|batch| _ = self.simulation.shape_id(&batch.shape));
        // Pods that follow others come after them.
        let key = |index: &usize| {
            (!batches[*index].shape.affinity.is_empty(), batches[*index].shape.requests.weight())
        };
        let mut order: Vec<_> = (0..batches.len()).map(|index| (key(&index), index)).collect();
        order.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        let mut waiting: Vec<Batch> = order.iter().map(|(_, index)| batches[*index].clone()).collect();
        let mut placed = vec![Placed::default(); batches.len()];
        for is_retry in [false, true] {
            for (position, (_, index)) in order.iter().enumerate() {
                let shape = &waiting[position].shape;
                let minds_others = !(shape.affinity.is_empty() && shape.spread.is_empty());
                if (!is_retry || minds_others) && wanted() {
                    self.pack_first(&mut waiting[position..], &mut placed[*index].nodes, wanted);
                    placed[*index].left = waiting[position].count;
                }
            }
        }
        placed
    }

    fn pack_first(
        &mut self,
        waiting: &mut [Batch],
        homes: &mut Vec<(NodeId, u32)>,
        wanted: &dyn Fn() -> bool,
    ) {
        let shape = self.simulation.prepare(&waiting[0].shape);
        if self.simulation.refusal_everywhere(shape).is_some() {
            return;
        }
        let (mut search, mut ranking) = (Search::default(), None::<Ranking>);
        while waiting[0].count > 0 && wanted() {
            let Some(node) = search.next(&self.simulation, shape) else {
                ranking.take_if(|ranking| waiting[0].count < ranking.holds_from);
                let ranking = ranking.get_or_insert_with(|| rank(&self.offers, waiting.iter()));
                if self.add_node(shape, &ranking.offers) {
                    continue;
                }
                return;
            };
            let count = match self.simulation.minds_others(shape) {
                true => 1,
                false => {
                    self.simulation.free(node).room_for(&waiting[0].shape.requests).min(waiting[0].count)
                }
            };
            self.simulation.place(shape, node, count);
            homes.push((node, count));
            waiting[0].count -= count;
        }
    }

    /// Tells whether a node that takes the pod could be added.
    fn add_node(&mut self, shape: ShapeId, ranked: &[usize]) -> bool {
        for (is_last_resort, is_suspect) in [(false, false), (false, true), (true, false)] {
            for offer in ranked {
                if self.offers[*offer].is_last_resort != is_last_resort {
                    continue;
                }
                if is_last_resort && self.is_served(shape, ranked) {
                    return false;
                }
                let sites = &self.offers[*offer].sites;
                let is_open = |site: &usize| {
                    sites[*site].is_suspect == is_suspect && self.limits.obstacle(&sites[*site]).is_none()
                };
                let mut open: Vec<_> = (0..sites.len()).filter(is_open).collect();
                open.sort_by_key(|site| (sites[*site].rank, sites[*site].warm == 0, sites[*site].nodes));
                if open.into_iter().any(|site| self.try_site(shape, *offer, site)) {
                    return true;
                }
            }
        }
        false
    }

    /// Whether the pod fits an offer that exists, be that at its limit.
    fn is_served(&mut self, shape: ShapeId, ranked: &[usize]) -> bool {
        let existing = ranked.iter().map(|offer| &self.offers[*offer]).filter(|offer| !offer.is_last_resort);
        let mut sites = existing.flat_map(|offer| &offer.sites);
        sites.any(|site| self.simulation.fits_on_new(shape, &site.template))
    }

    fn try_site(&mut self, shape: ShapeId, offer: usize, site: usize) -> bool {
        let place = &mut self.offers[offer].sites[site];
        if self.simulation.why_barred(shape, &place.template).is_some() {
            return false;
        }
        let node = self.simulation.add_template(&place.template);
        if !self.simulation.fits(shape, node) {
            self.simulation.remove_last_node();
            return false;
        }
        place.nodes += 1;
        place.warm = place.warm.saturating_sub(1);
        self.limits.charge(place);
        self.offers[offer].is_last_resort = false;
        self.added.push(Added { node, offer, site });
        true
    }
}
