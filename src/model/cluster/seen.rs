//! The signs of data that nodeherd has once seen on each node. The pod, the label or the Node that showed one may go
//! while the data stays.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::model::{HostPath, Owner, StorageKind, VmName};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Seen {
    /// A pod has mounted this volume here.
    Mounted(String),
    /// The Node's labels matched this volume, which may be here.
    Matched(String),
    HostPath(HostPath),
    Storage(StorageKind),
    /// The VM has served with `data_disks`.
    DataDisks,
    /// A LINSTOR satellite whose deletion would leave its replicas on the disk.
    RetainedSatellite,
    /// The Node with this UID had a protecting annotation. One that registers anew has lost it.
    Protected(String),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SeenData {
    by_node: BTreeMap<VmName, BTreeSet<Seen>>,
    /// On how many nodes each volume has been mounted.
    mounts: HashMap<String, usize>,
    /// The nodes whose entry has changed since it was last taken to be stored.
    changed: BTreeSet<VmName>,
    /// Why nodeherd cannot tell whether these still exist.
    pub unread_owners: HashMap<Owner, String>,
}

impl SeenData {
    pub fn on(&self, node: &VmName) -> impl Iterator<Item = &Seen> {
        self.by_node.get(node).into_iter().flatten()
    }

    pub fn all(&self) -> impl Iterator<Item = (&VmName, &BTreeSet<Seen>)> {
        self.by_node.iter()
    }

    pub fn mounts_of(&self, volume: &str) -> usize {
        self.mounts.get(volume).copied().unwrap_or(0)
    }

    pub fn is_protected(&self, node: &VmName) -> bool {
        self.on(node).any(|seen| matches!(seen, Seen::Protected(_)))
    }

    /// Tells whether it is news.
    pub fn add(&mut self, node: &VmName, seen: Seen) -> bool {
        if self.by_node.get(node).is_some_and(|known| known.contains(&seen)) {
            return false;
        }
        if let Seen::Mounted(volume) = &seen {
            *self.mounts.entry(volume.clone()).or_default() += 1;
        }
        self.changed.insert(node.clone());
        self.by_node.entry(node.clone()).or_default().insert(seen)
    }

    /// Tells whether it was there.
    pub fn remove(&mut self, node: &VmName, seen: &Seen) -> bool {
        if !self.by_node.get_mut(node).is_some_and(|known| known.remove(seen)) {
            return false;
        }
        if self.by_node[node].is_empty() {
            self.by_node.remove(node);
        }
        if let Seen::Mounted(volume) = seen {
            match self.mounts_of(volume) {
                1 => self.mounts.remove(volume),
                count => self.mounts.insert(volume.clone(), count - 1),
            };
        }
        self.changed.insert(node.clone());
        true
    }

    /// Gives each changed entry once. An empty one is gone.
    pub fn take_changes(&mut self) -> BTreeMap<VmName, BTreeSet<Seen>> {
        let entry = |node: VmName| {
            let seen = self.by_node.get(&node).cloned().unwrap_or_default();
            (node, seen)
        };
        std::mem::take(&mut self.changed).into_iter().map(entry).collect()
    }
}
