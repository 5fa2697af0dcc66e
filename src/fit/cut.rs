//! Makes each new node of an offer with a range as large as its pods need.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Added, NodeId, Packer, Resources, ShapeId,
    pack::Waiting,
    sizing::{HostRoom, Range},
};
use crate::model::{Bytes, MEMORY_STEP, Size};

/// The scheduler does not follow our packing. Where it can mix pods up between new nodes, these get so much more than
/// the pods and the nodes' overhead come to.
const LEEWAY: f64 = 1.09;

/// The size of a node that was added.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    pub size: Size,
    /// What the node's pods request, without DaemonSets.
    pub used: Resources,
    /// What it may grow to.
    pub(super) most: Size,
    pub(super) host: Option<HostRoom>,
    /// The pod that it was added for.
    pub(super) first: ShapeId,
}

impl Packer<'_> {
    /// Among `added` and `cuts`.
    pub(crate) fn index_of_added(&self, node: NodeId) -> Option<usize> {
        node.checked_sub(self.added.first()?.node)
    }

    /// With `may_grow`, the filters see the room that each new node could grow to, and else that which it has.
    pub(super) fn let_nodes_grow(&mut self, may_grow: bool) {
        if std::mem::replace(&mut self.may_grow, may_grow) != may_grow {
            (0..self.added.len()).for_each(|index| self.show_room(index, may_grow));
        }
    }

    pub(super) fn show_room(&mut self, index: usize, may_grow: bool) {
        let Added { node, offer, site } = self.added[index];
        let cut = &self.cuts[index];
        if self.offers[offer].range.is_some() {
            let size = if may_grow { cut.most } else { cut.size };
            let mut free = self.offers[offer].room(&self.offers[offer].sites[site].template, size);
            free.add(&cut.used, -1);
            self.simulation.free[node] = free;
        }
    }

    /// Tells whether the node has the room or could be given it.
    pub(super) fn place(&mut self, shape: ShapeId, node: NodeId, count: u32) -> bool {
        if let Some(index) = self.index_of_added(node) {
            let mut used = self.cuts[index].used.clone();
            used.add(&self.simulation.shape(shape).requests, count.into());
            if self.may_grow && !self.grow_for(index, &used, shape) {
                self.show_room(index, false);
                return false;
            }
            self.cuts[index].used = used;
        }
        self.simulation.place(shape, node, count);
        true
    }

    fn grow_for(&mut self, index: usize, used: &Resources, shape: ShapeId) -> bool {
        let Added { offer, site, .. } = self.added[index];
        let cut = &self.cuts[index];
        let kind = &self.offers[offer];
        let template = &kind.sites[site].template;
        if kind.room(template, cut.size).holds(used) {
            return true;
        }
        let size = kind.cut(template, used, cut.most).at_least(cut.size);
        self.may_size_for(shape, index) && self.grow_to(index, size, used)
    }

    fn grow_to(&mut self, index: usize, size: Size, used: &Resources) -> bool {
        let Added { offer, site, .. } = self.added[index];
        let cut = &mut self.cuts[index];
        let kind = &self.offers[offer];
        let template = &kind.sites[site].template;
        let most = self.limits.ceiling(&kind.sites[site].meters, cut.host, cut.size).at_most(cut.most);
        let fits = most.holds(size) && kind.room(template, size).holds(used);
        if fits {
            self.limits.charge_growth(&kind.sites[site].meters, cut.host, cut.size, size);
            cut.size = size;
        }
        fits
    }

    /// A pod makes no node larger that is barred to it, or while an offer of a higher weight would take it.
    fn may_size_for(&self, shape: ShapeId, index: usize) -> bool {
        let Added { offer, site, .. } = self.added[index];
        let is_heavier = |other: &usize| self.offers[*other].weight > self.offers[offer].weight;
        let is_open = |other: usize| {
            let mut sites = self.offers[other].sites.iter().enumerate();
            sites.any(|(at, site)| !site.is_suspect && self.is_open(shape, other, at))
        };
        shape == self.cuts[index].first
            || (self.simulation.why_barred(shape, &self.offers[offer].sites[site].template).is_none()
                && !(0..self.offers.len()).filter(is_heavier).any(is_open))
    }

    /// Gives the newest node an equal share of each kind of waiting pod, so that the nodes of a burst come out alike.
    /// Then it matters little which of them is Ready first.
    pub(super) fn fill_newest(&mut self, waiting: &mut [Waiting]) {
        let index = self.added.len() - 1;
        let Added { node, offer, site } = self.added[index];
        self.show_room(index, true);
        for tier in waiting.chunk_by_mut(|a, b| a.priority == b.priority) {
            let is_taken = |pods: &Waiting| {
                pods.batch.count > 0
                    && self.simulation.fits(pods.shape, node)
                    && self.may_size_for(pods.shape, index)
            };
            let taken: Vec<_> = (0..tier.len()).filter(|at| is_taken(&tier[*at])).collect();
            let nodes = self.nodes_needed(node, taken.iter().map(|at| &tier[*at]));
            let mut carried = nodes - 1;
            for at in &taken {
                let pods = &mut tier[*at];
                if self.simulation.minds_others(pods.shape) {
                    continue;
                }
                let due = carried + u64::from(pods.batch.count);
                let room = self.simulation.free(node);
                let count = room.room_for(&pods.batch.shape.requests).min((due / nodes) as u32);
                carried = due % nodes;
                if count > 0 && self.place(pods.shape, node, count) {
                    pods.note(node, count);
                }
            }
            // What room there is goes to the higher priority first.
            if taken.iter().any(|at| tier[*at].batch.count > 0) {
                break;
            }
        }
        let Cut { used, most, size, .. } = self.cuts[index].clone();
        let needed = self.offers[offer].cut(&self.offers[offer].sites[site].template, &used, most);
        if !self.grow_to(index, needed.at_least(size), &used) {
            self.grow_to(index, most, &used);
        }
        self.show_room(index, false);
    }

    fn nodes_needed<'w>(&self, node: NodeId, waiting: impl Iterator<Item = &'w Waiting>) -> u64 {
        let mut total = Resources::default();
        let mut kinds = 0;
        let mut apart = 0;
        for Waiting { batch, shape, .. } in waiting {
            if batch.shape.stands_alone() {
                apart = apart.max(batch.count as usize);
            } else if !self.simulation.minds_others(*shape) {
                total.add(&batch.shape.requests, batch.count.into());
                kinds += 1;
            }
        }
        let share = total.share_of(self.simulation.free(node));
        let share = if share > 1.0 && kinds > 1 { share * LEEWAY } else { share };
        (share.ceil() as u64).max(apart.saturating_sub(self.added.len() - 1) as u64).max(1)
    }

    /// Hands the leeway of an offer's nodes from `first` on to the smallest of them, as far as the limits allow.
    pub(super) fn add_leeway(&mut self, offer: usize, first: usize) {
        let Some(Range { overhead, .. }) = &self.offers[offer].range else { return };
        let own: Vec<_> =
            (first..self.added.len()).filter(|index| self.added[*index].offer == offer).collect();
        let mut cpus = 0.0;
        let mut memory = 0.0;
        for index in &own {
            let Cut { size, used, .. } = &self.cuts[*index];
            let room =
                self.offers[offer].room(&self.offers[offer].sites[self.added[*index].site].template, *size);
            let guessed = overhead.memory(*size) - overhead.certain_memory(*size);
            let spare = |whole: f64, free: i64| (whole - free as f64) * LEEWAY - whole;
            cpus += spare(f64::from(size.cpus) * 1000.0, room.millicores() - used.millicores()) / 1000.0;
            memory += spare(size.memory.0 as f64, room.memory() - used.memory() + guessed);
        }
        if own.len() > 1 {
            self.grow_smallest(&own, Size { cpus: 1, memory: Bytes(0) }, cpus as u64);
            self.grow_smallest(&own, Size { cpus: 0, memory: MEMORY_STEP }, memory as u64 / MEMORY_STEP.0);
            own.into_iter().for_each(|index| self.show_room(index, false));
        }
    }

    fn grow_smallest(&mut self, nodes: &[usize], step: Size, mut steps: u64) {
        let extent = |size: Size| if step.cpus > 0 { size.cpus.into() } else { size.memory.0 };
        let mut smallest: BinaryHeap<_> =
            nodes.iter().map(|index| Reverse((extent(self.cuts[*index].size), *index))).collect();
        while let Some(Reverse((_, index))) = smallest.pop().filter(|_| steps > 0) {
            let Cut { size, used, .. } = self.cuts[index].clone();
            let size = Size { cpus: size.cpus + step.cpus, memory: size.memory + step.memory };
            if self.grow_to(index, size, &used) {
                steps -= 1;
                smallest.push(Reverse((extent(size), index)));
            }
        }
    }
}
