//! The nodes that could be added, and the limits on them.

use std::sync::Arc;

use super::{Host, Meters, NodeId, Range, Refusal, Resources, ShapeId, SharedShape, Simulation};
use crate::model::Size;

/// A new node with the DaemonSet pods that would land on it.
#[derive(Clone, Debug)]
pub struct Template {
    pub host: Arc<Host>,
    pub daemons: Vec<SharedShape>,
    /// These would land on it too, but have no room.
    pub left_out: Vec<SharedShape>,
    /// What the `daemons` leave.
    pub room: Resources,
}

impl Template {
    pub fn new<'a>(host: Host, daemons: impl IntoIterator<Item = &'a SharedShape>) -> Self {
        let mut template = Self {
            room: host.allocatable.clone(),
            host: Arc::new(host),
            daemons: Vec::new(),
            left_out: Vec::new(),
        };
        for daemon in daemons {
            if !daemon.accepts(&template.host) {
                continue;
            }
            if template.room.holds(&daemon.requests) {
                template.room.add(&daemon.requests, -1);
                template.daemons.push(daemon.clone());
            } else {
                template.left_out.push(daemon.clone());
            }
        }
        template
    }
}

impl Simulation<'_> {
    pub fn add_template(&mut self, template: &Template) -> NodeId {
        let node = self.add_copy(template.host.clone());
        for daemon in &template.daemons {
            let shape = self.shape_id(daemon);
            self.place(shape, node, 1);
        }
        node
    }

    pub(crate) fn bar(&mut self, pod: &SharedShape, template: &Template, why: String) {
        let shape = self.shape_id(pod);
        self.bars.insert((shape, template.host.name.clone()), why);
    }

    pub(crate) fn why_barred(&self, shape: ShapeId, template: &Template) -> Option<&str> {
        self.bars.get(&(shape, template.host.name.clone())).map(String::as_str)
    }

    pub(crate) fn fits_on_new(&mut self, shape: ShapeId, template: &Template) -> bool {
        let node = self.add_template(template);
        let fits = self.fits(shape, node);
        self.remove_last_node();
        fits
    }

    /// Why the pod would not go on such a node, were it added.
    pub fn refusal_on_new(&mut self, shape: ShapeId, template: &Template, verbose: bool) -> Option<Refusal> {
        let node = self.add_template(template);
        let refusal = self.refusal(shape, node, verbose);
        self.remove_last_node();
        refusal
    }
}

/// One kind of node, such as a group's.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub sites: Vec<Site>,
    pub price: f64,
    /// It does not exist yet, and is made only for a pod that fits no other.
    pub is_last_resort: bool,
    /// Offers with a higher weight are tried first.
    pub weight: u32,
    /// Offers of one family have the same sites, and are balanced over them together.
    pub family: Option<usize>,
    /// The size of its templates.
    pub size: Size,
    /// Without a range, every node has that size.
    pub range: Option<Range>,
}

/// An offer in one zone.
#[derive(Clone, Debug)]
pub struct Site {
    pub template: Template,
    /// Sites of a lower rank are filled first.
    pub rank: usize,
    /// How many the offer has there. The emptiest site is tried first.
    pub nodes: u32,
    /// Nodes that are ready to resume there. A site with one goes before the emptiest.
    pub warm: u32,
    /// Launches there have failed lately, so every other is tried first.
    pub is_suspect: bool,
    /// What a node there takes of each limit.
    pub costs: Vec<(LimitId, u64)>,
    pub meters: Meters,
}

pub type LimitId = usize;

/// What is left of each allowance, and what to say when it is used up.
#[derive(Clone, Debug, Default)]
pub struct Limits(Vec<(u64, String)>);

impl Limits {
    pub fn add(&mut self, left: u64, when_used_up: String) -> LimitId {
        self.0.push((left, when_used_up));
        self.0.len() - 1
    }

    /// Why no further node can be had at the site.
    pub fn obstacle(&self, site: &Site) -> Option<&str> {
        self.used_up(site).map(|limit| self.when_used_up(limit))
    }

    pub(crate) fn used_up(&self, site: &Site) -> Option<LimitId> {
        site.costs.iter().find(|(limit, cost)| self.left(*limit) < *cost).map(|(limit, _)| *limit)
    }

    pub(super) fn charge(&mut self, site: &Site) {
        site.costs.iter().for_each(|(limit, cost)| self.take(*limit, *cost));
    }

    pub(crate) fn left(&self, limit: LimitId) -> u64 {
        self.0[limit].0
    }

    pub(crate) fn when_used_up(&self, limit: LimitId) -> &str {
        &self.0[limit].1
    }

    pub(crate) fn give(&mut self, limit: LimitId, amount: u64) {
        self.0[limit].0 = self.0[limit].0.saturating_add(amount);
    }

    pub(crate) fn take(&mut self, limit: LimitId, amount: u64) {
        self.0[limit].0 = self.0[limit].0.saturating_sub(amount);
    }
}
