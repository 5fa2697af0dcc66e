//! What CSI drivers allow: how many volumes a node can attach, and how much room there is for new ones.

use k8s_openapi::api::storage::v1 as storage;

use super::{Host, Map, NodeId, NodeRules, Selector, Shape, ShapeId, Simulation, Storage, Symbol, symbol};
use crate::model::quantity;

/// How many volumes each driver can attach to one node. A driver without a limit is not listed.
pub type AttachLimits = Vec<(Symbol, u32)>;

pub fn attach_limits(node: &storage::CSINode) -> AttachLimits {
    let limit = |driver: &storage::CSINodeDriver| {
        Some((symbol(&driver.name), driver.allocatable.as_ref()?.count?.max(0).unsigned_abs()))
    };
    node.spec.drivers.iter().filter_map(limit).collect()
}

/// A CSIStorageCapacity: the room that a storage class has on some nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Capacity {
    class: String,
    /// `None` matches no node.
    nodes: Option<Selector>,
    free: Option<f64>,
    largest_volume: Option<f64>,
}

impl Capacity {
    pub fn of(capacity: storage::CSIStorageCapacity) -> Self {
        Self {
            class: capacity.storage_class_name,
            nodes: capacity.node_topology.and_then(|selector| Selector::read(&selector).ok()),
            free: capacity.capacity.and_then(|bytes| quantity(&bytes.0)),
            largest_volume: capacity.maximum_volume_size.and_then(|bytes| quantity(&bytes.0)),
        }
    }

    fn reaches(&self, host: &Host) -> bool {
        self.nodes.as_ref().is_some_and(|nodes| nodes.matches(&host.labels))
    }

    /// `others` are the bytes that the simulation has already promised there.
    fn holds(&self, bytes: f64, others: f64) -> bool {
        self.largest_volume.or(self.free).is_some_and(|largest| bytes <= largest)
            && (others == 0.0 || self.free.is_none_or(|free| bytes + others <= free))
    }
}

/// The capacities, by a label that each of their nodes must have, if there is one. A driver may publish one for each node.
pub(super) struct Capacities<'a>(Map<Option<(Symbol, Symbol)>, Vec<&'a Capacity>>);

impl<'a> Capacities<'a> {
    pub fn of(storage: &'a Storage) -> Self {
        let mut by_label: Map<_, Vec<_>> = Map::default();
        for capacity in storage.capacities.values() {
            by_label
                .entry(capacity.nodes.as_ref().and_then(Selector::required_pair))
                .or_default()
                .push(capacity);
        }
        Self(by_label)
    }

    fn have_room(&self, NewVolume { class, bytes, .. }: &NewVolume, others: f64, host: &Host) -> bool {
        let labels = host.labels.pairs().iter().cloned().map(Some).chain([None]);
        let possible = labels.filter_map(|label| self.0.get(&label)).flatten();
        let mut published = possible.filter(|it| it.class == *class && it.reaches(host)).peekable();
        match &host.expected_storage {
            // A driver publishes nothing of a node before it runs there.
            Some(rooms) if published.peek().is_none() => {
                rooms.get(class).is_none_or(|room| bytes + others <= *room as f64)
            }
            _ => published.any(|capacity| capacity.holds(*bytes, others)),
        }
    }
}

/// A volume that counts against its driver's limit.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attachment {
    pub driver: Symbol,
    /// Pods share a volume of the same handle. `None` stands for a volume of each pod's own.
    pub handle: Option<Symbol>,
}

/// A volume that is yet to be made, by a driver that publishes its room.
#[derive(Clone, Debug)]
pub(super) struct NewVolume {
    pub claim: Symbol,
    pub class: String,
    pub bytes: f64,
    /// On these nodes, the claim can bind a volume that exists.
    pub ready_made: Vec<NodeRules>,
}

impl Storage {
    /// The classes whose drivers publish their room.
    pub(crate) fn metered_classes(&self) -> impl Iterator<Item = &String> {
        self.classes.iter().filter(|(_, class)| self.is_metered(class)).map(|(name, _)| name)
    }

    /// The bytes of this class that the node would have without its volumes.
    ///
    /// Capacity that also reaches a `stranger` is not the node's own.
    pub(crate) fn own_room(&self, class: &str, node: &Host, stranger: &Host) -> Option<f64> {
        let own = self
            .capacities
            .values()
            .filter(|it| it.class == class && it.reaches(node) && !it.reaches(stranger));
        let free = own.filter_map(|capacity| capacity.free.or(capacity.largest_volume)).reduce(f64::max)?;
        Some(free + self.bytes_only_on(class, node, stranger))
    }

    pub(super) fn attachments(&self, pod: &Shape) -> Vec<Attachment> {
        let mut all = Vec::new();
        for attachment in pod.claims.iter().filter_map(|claim| self.attachment(pod, claim)) {
            if attachment.handle.is_none() || !all.contains(&attachment) {
                all.push(attachment);
            }
        }
        all
    }
}

impl Simulation<'_> {
    /// The first of the node's limits that the pod would pass, as an index.
    pub(super) fn passed_attach_limit(&self, shape: ShapeId, node: NodeId) -> Option<usize> {
        let own = &self.shapes[shape].attachments;
        let is_passed = |(driver, limit): &(Symbol, u32)| {
            if !own.iter().any(|attachment| attachment.driver == *driver) {
                return false;
            }
            let before = self.count_attached(driver, self.nodes[node].pods.iter().copied());
            let after =
                self.count_attached(driver, self.nodes[node].pods.iter().copied().chain([(shape, 1)]));
            after > before && after > *limit
        };
        self.host(node).attach_limits.iter().position(is_passed)
    }

    fn count_attached(&self, driver: &Symbol, pods: impl Iterator<Item = (ShapeId, u32)>) -> u32 {
        let mut shared = foldhash::HashSet::default();
        let mut unshared = 0;
        for (shape, count) in pods {
            for attachment in self.shapes[shape].attachments.iter().filter(|it| it.driver == *driver) {
                match &attachment.handle {
                    Some(handle) => _ = shared.insert(handle),
                    None => unshared += count,
                }
            }
        }
        shared.len() as u32 + unshared
    }

    /// The first of the pod's new volumes for which the node has no room, as an index.
    pub(super) fn volume_without_room(&self, shape: ShapeId, node: NodeId) -> Option<usize> {
        let host = self.host(node);
        let lacks_room = |volume: &NewVolume| {
            let promised = |(other, count): &(ShapeId, u32)| {
                // Pods that share a claim share its volume.
                let is_further = |it: &&NewVolume| {
                    it.class == volume.class && self.is_further_volume(it, *other, volume, shape)
                };
                let volumes = self.shapes[*other].new_volumes.iter().filter(is_further);
                volumes.map(|it| it.bytes * f64::from(*count)).sum::<f64>()
            };
            let others = self.nodes[node].pods.iter().map(promised).sum();
            !volume.ready_made.iter().any(|nodes| nodes.matches(host))
                && !self.capacities.have_room(volume, others, host)
        };
        self.shapes[shape].new_volumes.iter().position(lacks_room)
    }

    fn is_further_volume(&self, other: &NewVolume, owner: ShapeId, volume: &NewVolume, pod: ShapeId) -> bool {
        let pod = self.shape(pod);
        other.claim != volume.claim
            || self.shape(owner).namespace != pod.namespace
            || self.surroundings.storage.is_for_each_pod(pod, &volume.claim)
    }
}
