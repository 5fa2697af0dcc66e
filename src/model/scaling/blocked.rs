//! Pending pods that fit a group which cannot add a node for them.

use std::collections::BTreeSet;

use crate::model::ZoneName;

/// Room that several groups draw on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scarcity {
    Policy,
    Zone(ZoneName),
}

#[derive(Debug, Default)]
pub struct Blocked {
    pub(crate) pods: u32,
    pub(crate) causes: BTreeSet<String>,
    pub(crate) scarcities: BTreeSet<Scarcity>,
}
