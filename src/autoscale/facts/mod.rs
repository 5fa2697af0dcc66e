//! What a decision is made from.

pub(super) mod new_nodes;
pub(super) mod view;
pub(super) mod workloads;

use std::collections::BTreeMap;

use jiff::Timestamp;

use self::view::View;
use crate::model::{Catalog, ClusterInfo, GroupsSnapshot, ZoneName, ZoneState};

/// Everything that a decision may look at.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub now: Timestamp,
    pub catalog: &'a Catalog,
    pub view: &'a View,
    pub records: &'a GroupsSnapshot,
    pub zones: &'a BTreeMap<ZoneName, ZoneState>,
    pub cluster: Option<&'a ClusterInfo>,
}
