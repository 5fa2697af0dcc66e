//! Nodes and the pods on them, to be changed and asked at will.

use std::sync::Arc;

use super::{
    Host, LabelSet, Map, Resources, Shape, SharedShape, Storage, Symbol,
    csi::{Attachment, Capacities, NewVolume},
    filters::Probe,
    shape::HOSTNAME,
    topology::{Domain, TallyId, Topology},
};

pub type NodeId = usize;
pub type ShapeId = usize;

/// What the filters read besides nodes and pods.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub namespaces: Map<Symbol, LabelSet>,
    pub storage: Storage,
}

pub struct Simulation<'a> {
    pub(super) surroundings: &'a Surroundings,
    pub(super) capacities: Capacities<'a>,
    pub(super) nodes: Vec<Slot>,
    /// By node. Apart from the rest, because most looks at a node end here.
    pub(super) free: Vec<Resources>,
    pub(super) shapes: Vec<Entry>,
    ids: Map<SharedShape, ShapeId>,
    /// The shapes that have a probe.
    pub(super) prepared: Vec<ShapeId>,
    pub(super) topology: Topology,
    /// The users of each claim that takes only one.
    pub(super) claim_users: Map<(Symbol, Symbol), i64>,
    /// By shape and a template's name: why no such node is added for it, though it seems to fit.
    pub(super) bars: Map<(ShapeId, Symbol), String>,
}

pub(super) struct Slot {
    pub host: Arc<Host>,
    /// Its host is a template that others share, so its host name is not the label's.
    is_copy: bool,
    pub is_present: bool,
    pub pods: Vec<(ShapeId, u32)>,
}

pub(super) struct Entry {
    pub shape: SharedShape,
    pub homes: Vec<(NodeId, u32)>,
    /// The tallies that count pods of this shape.
    pub tallies: Vec<TallyId>,
    pub exclusive_claims: Vec<(Symbol, Symbol)>,
    pub attachments: Vec<Attachment>,
    pub new_volumes: Vec<NewVolume>,
    /// It is kept off these nodes, although the filters would let it on.
    pub refused_on: foldhash::HashSet<NodeId>,
    pub probe: Option<Probe>,
}

impl Slot {
    pub fn copy_of(host: Arc<Host>) -> Self {
        Self { host, is_copy: true, is_present: true, pods: Vec::new() }
    }

    pub fn domain(&self, id: NodeId, key: &Symbol) -> Option<Domain> {
        if self.is_copy && *key == *HOSTNAME {
            Some(Domain::own(id))
        } else {
            self.host.labels.get(key).map(Domain::of)
        }
    }
}

impl<'a> Simulation<'a> {
    pub fn new(surroundings: &'a Surroundings) -> Self {
        Self {
            surroundings,
            capacities: Capacities::of(&surroundings.storage),
            nodes: Vec::new(),
            free: Vec::new(),
            shapes: Vec::new(),
            ids: Map::default(),
            prepared: Vec::new(),
            topology: Topology::default(),
            claim_users: Map::default(),
            bars: Map::default(),
        }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn host(&self, node: NodeId) -> &Host {
        &self.nodes[node].host
    }

    pub fn free(&self, node: NodeId) -> &Resources {
        &self.free[node]
    }

    pub(crate) fn has_pod(&self, shape: ShapeId, node: NodeId) -> bool {
        self.nodes[node].pods.iter().any(|(placed, _)| *placed == shape)
    }

    pub fn shape(&self, id: ShapeId) -> &Shape {
        &self.shapes[id].shape
    }

    pub fn shape_id(&mut self, shape: &SharedShape) -> ShapeId {
        if let Some(id) = self.ids.get(shape) {
            return *id;
        }
        let id = self.shapes.len();
        self.ids.insert(shape.clone(), id);
        let storage = &self.surroundings.storage;
        self.shapes.push(Entry {
            shape: shape.clone(),
            homes: Vec::new(),
            tallies: Vec::new(),
            exclusive_claims: storage.exclusive_claims(shape),
            attachments: storage.attachments(shape),
            new_volumes: storage.new_volumes(shape),
            refused_on: Default::default(),
            probe: None,
        });
        self.enrol(id);
        id
    }

    /// From now on, such a pod fits none of these nodes.
    pub(crate) fn refuse(&mut self, pod: &SharedShape, nodes: impl IntoIterator<Item = NodeId>) {
        let shape = self.shape_id(pod);
        self.shapes[shape].refused_on.extend(nodes);
    }

    pub fn add_node(&mut self, host: Arc<Host>) -> NodeId {
        self.add(host, false)
    }

    /// Adds a node like `host`, with a host name of its own.
    pub fn add_copy(&mut self, host: Arc<Host>) -> NodeId {
        self.add(host, true)
    }

    fn add(&mut self, host: Arc<Host>, is_copy: bool) -> NodeId {
        self.free.push(host.allocatable.clone());
        self.nodes.push(Slot { is_copy, ..Slot::copy_of(host) });
        let id = self.nodes.len() - 1;
        self.topology.count_node(id, &self.nodes[id], 1);
        id
    }

    /// Undoes the last addition of a node, with its pods.
    pub fn remove_last_node(&mut self) {
        let node = self.nodes.len() - 1;
        while let Some((shape, count)) = self.nodes[node].pods.last().copied() {
            self.unplace(shape, node, count);
        }
        self.set_present(node, false);
        self.nodes.pop();
        self.free.pop();
    }

    /// Takes a node and its pods out of the cluster, or puts them back.
    pub fn set_present(&mut self, node: NodeId, is_present: bool) {
        if std::mem::replace(&mut self.nodes[node].is_present, is_present) == is_present {
            return;
        }
        let sign = if is_present { 1 } else { -1 };
        self.topology.count_node(node, &self.nodes[node], sign);
        for index in 0..self.nodes[node].pods.len() {
            let (shape, count) = self.nodes[node].pods[index];
            self.count_pods(shape, node, sign * i64::from(count));
        }
    }

    /// Whether or not they fit.
    pub fn place(&mut self, shape: ShapeId, node: NodeId, count: u32) {
        fn note(list: &mut Vec<(usize, u32)>, id: usize, count: u32) {
            match list.last_mut().filter(|(last, _)| *last == id) {
                Some((_, known)) => *known += count,
                None => list.push((id, count)),
            }
        }
        note(&mut self.nodes[node].pods, shape, count);
        note(&mut self.shapes[shape].homes, node, count);
        self.free[node].add(&self.shapes[shape].shape.requests, -i64::from(count));
        self.count_pods(shape, node, count.into());
    }

    /// Undoes a placement. Undoing the newest is quickest.
    pub fn unplace(&mut self, shape: ShapeId, node: NodeId, count: u32) {
        fn strike(list: &mut Vec<(usize, u32)>, id: usize, count: u32) {
            let Some(index) = list.iter().rposition(|(known, _)| *known == id) else { return };
            list[index].1 -= count;
            if list[index].1 == 0 {
                list.remove(index);
            }
        }
        strike(&mut self.nodes[node].pods, shape, count);
        strike(&mut self.shapes[shape].homes, node, count);
        self.free[node].add(&self.shapes[shape].shape.requests, count.into());
        self.count_pods(shape, node, -i64::from(count));
    }

    fn count_pods(&mut self, shape: ShapeId, node: NodeId, change: i64) {
        let entry = &self.shapes[shape];
        for tally in &entry.tallies {
            self.topology.count_pods(*tally, node, &self.nodes[node], change);
        }
        for claim in &entry.exclusive_claims {
            *self.claim_users.entry(claim.clone()).or_default() += change;
        }
    }
}
