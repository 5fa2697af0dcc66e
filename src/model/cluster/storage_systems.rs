//! The nodes on which replicated storage keeps its data. No pod or volume need point to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::model::{LabelSet, VmName};

/// A kind of resource that places data on a node.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    Hash,
    strum::EnumIter,
)]
pub enum StorageKind {
    #[strum(to_string = "Longhorn replica")]
    LonghornReplica,
    #[strum(to_string = "Longhorn shard")]
    LonghornShard,
    #[strum(to_string = "Rook OSD or monitor")]
    RookDaemon,
    #[strum(to_string = "Mayastor pool")]
    MayastorPool,
    #[strum(to_string = "LINSTOR satellite")]
    LinstorSatellite,
}

/// How a resource says which node it is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NodePin {
    Name(VmName),
    Label(String, String),
    /// By name, and the data stays on the node when the resource goes.
    Retained(VmName),
}

/// The resources of one kind.
#[derive(Clone, Debug, Default)]
struct Resources {
    by_name: HashMap<String, NodePin>,
    by_pin: HashMap<NodePin, BTreeSet<String>>,
}

#[derive(Clone, Debug, Default)]
pub struct StorageSystems {
    read: BTreeMap<StorageKind, Resources>,
    /// The kinds that the cluster has and that cannot be read, with the cause.
    unread: BTreeMap<StorageKind, String>,
}

impl StorageSystems {
    /// `None` is a resource that is gone, or on no node. Tells whether that is news.
    pub(crate) fn put(&mut self, kind: StorageKind, name: String, pin: Option<NodePin>) -> bool {
        let Resources { by_name, by_pin } = self.read.entry(kind).or_default();
        if by_name.get(&name) == pin.as_ref() {
            return false;
        }
        if let Some(old) = by_name.remove(&name) {
            let neighbours = by_pin.entry(old.clone()).or_default();
            neighbours.remove(&name);
            if neighbours.is_empty() {
                by_pin.remove(&old);
            }
        }
        if let Some(pin) = pin {
            by_pin.entry(pin.clone()).or_default().insert(name.clone());
            by_name.insert(name, pin);
        }
        true
    }

    /// Tells whether that may be news.
    pub(crate) fn put_all(&mut self, kind: StorageKind, all: Vec<(String, Option<NodePin>)>) -> bool {
        let had_any = self.read.remove(&kind).is_some_and(|before| !before.by_name.is_empty());
        let is_news = self.unread.remove(&kind).is_some() || had_any || !all.is_empty();
        for (name, pin) in all {
            self.put(kind, name, pin);
        }
        is_news
    }

    /// What was last read of the kind stays. Tells whether the cause is news.
    pub(crate) fn note_unread(&mut self, kind: StorageKind, why: String) -> bool {
        self.unread.insert(kind, why.clone()) != Some(why)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.read.values().all(|resources| resources.by_name.is_empty())
    }

    pub(super) fn unread(&self) -> &BTreeMap<StorageKind, String> {
        &self.unread
    }

    /// `None` if the node has no satellite.
    pub(super) fn is_satellite_retained(&self, node: &VmName) -> Option<bool> {
        let pin = self.read.get(&StorageKind::LinstorSatellite)?.by_name.get(node.as_str())?;
        Some(matches!(pin, NodePin::Retained(_)))
    }

    /// For each kind that is on the node, the name of its first resource there.
    pub(super) fn on(&self, node: &VmName, labels: Option<&LabelSet>) -> BTreeMap<StorageKind, &String> {
        let by_label = labels.into_iter().flat_map(LabelSet::pairs);
        let by_label = by_label.map(|(key, value)| NodePin::Label(key.to_string(), value.to_string()));
        let mut found = BTreeMap::new();
        for (kind, resources) in self.read.iter().filter(|(_, resources)| !resources.by_pin.is_empty()) {
            // Only Rook can go by a label.
            let by_label = by_label.clone().take_while(|_| *kind == StorageKind::RookDaemon);
            let mut pins =
                [NodePin::Name, NodePin::Retained].into_iter().map(|pin| pin(node.clone())).chain(by_label);
            found.extend(pins.find_map(|pin| Some((*kind, resources.by_pin.get(&pin)?.first()?))));
        }
        found
    }
}
