//! What the autoscaler has learned from a group's real nodes. It outlives them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Allocatable, Labels, MachineTypeName, VmName, ZoneName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateCorrections {
    /// The corrections hold only while this is the group's [`crate::model::Learned::key`].
    pub(crate) key: String,
    /// What others put on a new node in each zone.
    pub(crate) labels: BTreeMap<ZoneName, Labels>,
    /// By `namespace/name`: the DaemonSets whose pods request more than their template says.
    pub(crate) daemon_sets: BTreeMap<String, DaemonLoad>,
    /// What the nodes of each machine type have beside CPUs, memory and a root disk.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) equipment: BTreeMap<MachineTypeName, Equipment>,
    #[serde(rename = "misses")]
    pub(crate) mismatches: Vec<Mismatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Equipment {
    /// These are extended resources and huge pages.
    pub resources: BTreeMap<String, u64>,
    /// How many volumes each CSI driver can attach.
    pub attach_limits: BTreeMap<String, u32>,
    /// The bytes that a node brings, by storage class.
    pub storage: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DaemonLoad {
    pub written: Allocatable,
    pub real: Allocatable,
}

/// A new node did not take the pod that it was launched for, so the group launches no more for such pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mismatch {
    pub node: VmName,
    pub node_requested_at: Timestamp,
    /// A fingerprint of what the pod asks of a node, apart from room.
    pub needs: String,
    /// If room was what the node lacked, smaller pods are not meant.
    pub requests: Option<Allocatable>,
    /// What differed from the node that was expected.
    pub why: String,
    pub since: Timestamp,
    /// Set once the node is gone.
    pub retry_at: Option<Timestamp>,
}
