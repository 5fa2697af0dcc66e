//! What one decision tells the next.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    fit::SharedShape,
    model::{GroupName, ScaleDownWaits, VmName},
};

/// A restart keeps how long nodes and groups have been unneeded, and forgets the rest.
#[derive(Default)]
pub struct Memory {
    pub(super) unneeded_since: HashMap<VmName, Timestamp>,
    pub(super) empty_since: HashMap<GroupName, Timestamp>,
    /// Until when each shape counts as just moved.
    pub(crate) moved: HashMap<SharedShape, Timestamp>,
    /// Until when each shape is not moved again.
    pub(super) backed_off: HashMap<SharedShape, Timestamp>,
    paused_at: Option<Timestamp>,
}

impl Memory {
    pub(crate) fn recall(ScaleDownWaits { nodes, groups, seen_at }: ScaleDownWaits) -> Self {
        let unneeded_since = nodes.into_iter().collect();
        let empty_since = groups.into_iter().collect();
        Self { unneeded_since, empty_since, paused_at: Some(seen_at), ..Self::default() }
    }

    pub(crate) fn waits(&self, now: Timestamp) -> ScaleDownWaits {
        ScaleDownWaits {
            nodes: self.unneeded_since.clone().into_iter().collect(),
            groups: self.empty_since.clone().into_iter().collect(),
            seen_at: self.paused_at.unwrap_or(now),
        }
    }

    /// The time from `at` to the next decision counts toward no node's `scaleDown.after`.
    pub(crate) fn pause(&mut self, at: Timestamp) {
        self.paused_at.get_or_insert(at);
    }

    pub(super) fn resume(&mut self, now: Timestamp) {
        let Some(paused_at) = self.paused_at.take().filter(|at| *at < now) else { return };
        for since in self.unneeded_since.values_mut().chain(self.empty_since.values_mut()) {
            *since = now.min(*since + now.duration_since(paused_at));
        }
    }
}

/// Between two records of the waits. A crash loses that much of each, so it is a small share of the shortest.
pub(crate) fn record_interval(shortest_wait: Duration) -> Duration {
    (shortest_wait / 20).clamp(Duration::from_secs(1), Duration::from_secs(30))
}
