//! Puts pods on the nodes that there are, largest first, and adds nodes for the rest.

use std::collections::VecDeque;

use super::{
    Cut, LimitId, Limits, Map, NodeId, Offer, Resources, ShapeId, SharedShape, Simulation,
    filters::Misfit,
    ranking::{Ranking, rank},
};
use crate::model::Size;

/// Pods of one shape.
#[derive(Clone, Debug)]
pub struct Batch {
    pub shape: SharedShape,
    pub count: u32,
}

impl Batch {
    /// Groups pods by shape, in the order of each shape's first pod.
    pub fn group(pods: impl IntoIterator<Item = SharedShape>) -> Vec<Self> {
        let mut batches = Vec::<Self>::new();
        let mut places = Map::default();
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

    /// One for each of `added`.
    pub(crate) cuts: Vec<Cut>,
    pub(super) may_grow: bool,
}

/// What is known of batches beside their pods.
#[derive(Default)]
pub struct Wishes {
    /// The priority of each batch. A higher one gets room first.
    pub priorities: Vec<i32>,
    /// Nodes that were made for pods of a batch: the batch, the node, and how many.
    pub promises: Vec<(usize, NodeId, u32)>,
}

/// A batch that is being packed.
pub(super) struct Waiting {
    /// The pods that have no node yet.
    pub batch: Batch,
    pub shape: ShapeId,
    pub priority: i32,
    index: usize,
    homes: Vec<(NodeId, u32)>,
    promised: Vec<(NodeId, u32)>,
}

impl Waiting {
    pub fn note(&mut self, node: NodeId, count: u32) {
        self.homes.push((node, count));
        self.batch.count -= count;
    }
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
        Self { simulation, offers, limits, added: Vec::new(), cuts: Vec::new(), may_grow: false }
    }

    /// Gives one result for each batch. Once it is no longer `wanted`, the rest is left unplaced.
    pub fn pack(
        &mut self,
        batches: &[Batch],
        wishes: &Wishes,
        may_add: bool,
        wanted: &dyn Fn() -> bool,
    ) -> Vec<Placed> {
        let mut waiting = self.line_up(batches, wishes, wanted);
        let first_added = self.added.len();
        // A zone that has no node yet counts in a spread, unless its pods then find no place at all.
        let sites =
            self.offers.iter().filter(|offer| may_add && !offer.is_last_resort).flat_map(|it| &it.sites);
        self.simulation.expect_zones_of(sites.map(|site| site.template.host.clone()).collect());
        // No node is made larger for a pod that has room on one that is there.
        if self.has_ranges() || !wishes.promises.is_empty() {
            for tier in waiting.chunk_by_mut(|a, b| a.priority == b.priority) {
                self.keep_promises(tier);
                (0..tier.len()).for_each(|at| self.pack_first(&mut tier[at..], false, wanted));
            }
        }
        (0..waiting.len()).for_each(|at| self.pack_first(&mut waiting[at..], may_add, wanted));
        self.simulation.expect_zones_of(Vec::new());
        for at in 0..waiting.len() {
            let shape = &waiting[at].batch.shape;
            if !(shape.affinity.is_empty() && shape.spread.is_empty()) {
                self.pack_first(&mut waiting[at..], may_add, wanted);
            }
        }
        self.let_nodes_grow(false);
        self.mixed_offers(&waiting).into_iter().for_each(|offer| self.add_leeway(offer, first_added));
        self.cuts.iter_mut().for_each(|cut| cut.most = cut.size);
        let mut placed: Vec<_> =
            batches.iter().map(|it| Placed { nodes: Vec::new(), left: it.count }).collect();
        for Waiting { batch, index, homes, .. } in waiting {
            placed[index] = Placed { nodes: homes, left: batch.count };
        }
        placed
    }

    fn has_ranges(&self) -> bool {
        self.offers.iter().any(|offer| offer.range.is_some())
    }

    /// Sorts by priority. Then pods that follow others come after them, and large pods before small ones.
    fn line_up(&mut self, batches: &[Batch], wishes: &Wishes, wanted: &dyn Fn() -> bool) -> Vec<Waiting> {
        batches.iter().for_each(|batch| _ = self.simulation.shape_id(&batch.shape));
        let waits = |(index, batch): (usize, &Batch)| Waiting {
            batch: batch.clone(),
            shape: self.simulation.prepare(&batch.shape),
            priority: wishes.priorities.get(index).copied().unwrap_or(0),
            index,
            homes: Vec::new(),
            promised: Vec::new(),
        };
        let mut waiting: Vec<_> = batches.iter().enumerate().take_while(|_| wanted()).map(waits).collect();
        for (batch, node, count) in &wishes.promises {
            if let Some(pods) = waiting.get_mut(*batch) {
                pods.promised.push((*node, *count));
            }
        }
        // Nodes are cut to the plain pods, and then grow for those that mind where they go.
        let has_ranges = self.has_ranges();
        let class = |pods: &Waiting| {
            let comes_later = has_ranges && self.simulation.minds_others(pods.shape);
            (std::cmp::Reverse(pods.priority), !pods.batch.shape.affinity.is_empty(), comes_later)
        };
        let weight = |pods: &Waiting| pods.batch.shape.requests.weight();
        waiting.sort_by(|a, b| class(a).cmp(&class(b)).then(weight(b).total_cmp(&weight(a))));
        waiting
    }

    /// A spread lets a node have its pods only as the others get theirs, so this goes in rounds.
    fn keep_promises(&mut self, waiting: &mut [Waiting]) {
        for pods in waiting {
            let mut promised = std::mem::take(&mut pods.promised);
            let mut before = u32::MAX;
            while std::mem::replace(&mut before, pods.batch.count) > pods.batch.count {
                for (node, count) in &mut promised {
                    while *count > 0 && pods.batch.count > 0 && self.simulation.fits(pods.shape, *node) {
                        self.simulation.place(pods.shape, *node, 1);
                        pods.note(*node, 1);
                        *count -= 1;
                    }
                }
                promised.retain(|(_, count)| *count > 0);
            }
        }
    }

    fn pack_first(&mut self, waiting: &mut [Waiting], may_add: bool, wanted: &dyn Fn() -> bool) {
        let shape = waiting[0].shape;
        if waiting[0].batch.count == 0 || self.simulation.refusal_everywhere(shape).is_some() {
            return;
        }
        let minds_others = self.simulation.minds_others(shape);
        self.let_nodes_grow(minds_others && may_add && self.has_ranges());
        let mut search = Search::default();
        let mut ranking = None::<Ranking>;
        while waiting[0].batch.count > 0 && wanted() {
            let Some(node) = search.next(&self.simulation, shape) else {
                if !may_add {
                    return;
                }
                ranking.take_if(|ranking| waiting[0].batch.count < ranking.holds_from);
                let batches = waiting.iter().map(|pods| &pods.batch).filter(|batch| batch.count > 0);
                let ranking = ranking.get_or_insert_with(|| rank(&self.offers, batches));
                let Some(offer) = self.add_node(shape, &ranking.offers) else { return };
                if self.offers[offer].range.is_some() && !minds_others {
                    self.fill_newest(waiting);
                }
                continue;
            };
            let Batch { shape: pod, count } = &waiting[0].batch;
            let count =
                if minds_others { 1 } else { self.simulation.free(node).room_for(&pod.requests).min(*count) };
            if self.place(shape, node, count) {
                waiting[0].note(node, count);
            }
        }
    }

    /// The offers whose new nodes have got pods of more than one size.
    fn mixed_offers(&self, waiting: &[Waiting]) -> Vec<usize> {
        let mut seen: Vec<(Option<&Resources>, bool)> = vec![(None, false); self.offers.len()];
        for Waiting { batch, homes, .. } in waiting {
            for index in homes.iter().filter_map(|(node, _)| self.index_of_added(*node)) {
                let (first, is_mixed) = &mut seen[self.added[index].offer];
                *is_mixed |= **first.get_or_insert(&batch.shape.requests) != batch.shape.requests;
            }
        }
        (0..seen.len()).filter(|offer| seen[*offer].1).collect()
    }

    /// Gives the offer, if a node that takes the pod could be added.
    fn add_node(&mut self, shape: ShapeId, ranked: &[usize]) -> Option<usize> {
        for (is_last_resort, is_suspect) in [(false, false), (false, true), (true, false)] {
            for offer in ranked {
                if self.offers[*offer].is_last_resort != is_last_resort {
                    continue;
                }
                if is_last_resort && self.is_served(shape, ranked) {
                    return None;
                }
                let sites = &self.offers[*offer].sites;
                let is_open = |site: &usize| {
                    sites[*site].is_suspect == is_suspect && self.is_open(shape, *offer, *site)
                };
                let mut open: Vec<_> = (0..sites.len()).filter(is_open).collect();
                open.sort_by_key(|site| (sites[*site].rank, sites[*site].warm == 0, sites[*site].nodes));
                if open.into_iter().any(|site| self.try_site(shape, *offer, site)) {
                    return Some(*offer);
                }
            }
        }
        None
    }

    /// Whether the pod fits an offer that exists, be that at its limit.
    fn is_served(&mut self, shape: ShapeId, ranked: &[usize]) -> bool {
        let existing = ranked.iter().map(|offer| &self.offers[*offer]).filter(|offer| !offer.is_last_resort);
        let mut sites = existing.flat_map(|offer| &offer.sites);
        sites.any(|site| self.simulation.fits_on_new(shape, &site.template))
    }

    /// Whether a node for the pod can be had there, leaving aside where other pods are.
    pub(super) fn is_open(&self, shape: ShapeId, offer: usize, site: usize) -> bool {
        let pod = self.simulation.shape(shape);
        let template = &self.offers[offer].sites[site].template;
        template.room.holds(&pod.requests)
            && self.used_up(shape, offer, site).is_none()
            && pod.accepts(&template.host)
            && self.simulation.why_barred(shape, template).is_none()
    }

    /// The limit that leaves no room for a node for the pod.
    pub(crate) fn used_up(&self, shape: ShapeId, offer: usize, site: usize) -> Option<LimitId> {
        self.limits.used_up(&self.offers[offer].sites[site]).or_else(|| self.too_small(shape, offer, site))
    }

    /// As [`Self::used_up`], among the limits on CPUs and memory.
    pub(crate) fn too_small(&self, shape: ShapeId, offer: usize, site: usize) -> Option<LimitId> {
        self.limits.admit(&self.offers[offer].sites[site].meters, self.least_size(shape, offer, site)).err()
    }

    pub(crate) fn least_size(&self, shape: ShapeId, offer: usize, site: usize) -> Size {
        let offer = &self.offers[offer];
        offer.cut(&offer.sites[site].template, &self.simulation.shape(shape).requests, offer.size)
    }

    /// Charges the limits for one more node.
    pub(crate) fn take_room(&mut self, offer: usize, site: usize, size: Size) {
        self.limits.charge_node(&self.offers[offer].sites[site], size);
    }

    fn try_site(&mut self, shape: ShapeId, offer: usize, site: usize) -> bool {
        let size = self.least_size(shape, offer, site);
        let kind = &self.offers[offer];
        let place = &kind.sites[site];
        let meters = &place.meters;
        let Ok(host) = self.limits.admit(meters, size) else { return false };
        let node = self.simulation.add_template(&place.template);
        if !self.simulation.fits(shape, node) {
            self.simulation.remove_last_node();
            return false;
        }
        let most = Some(self.limits.largest(meters, host).at_most(kind.size).at_least(size))
            .filter(|most| kind.room(&place.template, *most).holds(&self.simulation.shape(shape).requests));
        self.take_room(offer, site, size);
        let family = self.offers[offer].family;
        let is_kin =
            |index: usize, other: &Offer| index == offer || (family.is_some() && other.family == family);
        for (_, kin) in self.offers.iter_mut().enumerate().filter(|(index, other)| is_kin(*index, other)) {
            kin.sites[site].nodes += 1;
            kin.sites[site].warm = kin.sites[site].warm.saturating_sub(1);
        }
        self.offers[offer].is_last_resort = false;
        self.added.push(Added { node, offer, site });
        self.cuts.push(Cut {
            size,
            used: Resources::default(),
            most: most.unwrap_or(size),
            host,
            first: shape,
        });
        self.show_room(self.added.len() - 1, self.may_grow);
        true
    }
}
