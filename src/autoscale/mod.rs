//! Pending pods and idle nodes become calls to the service. Only `runner`, `asking`, `movable` and `notices` do I/O.

mod arrivals;
mod asking;
mod burst;
mod candidates;
mod consolidate;
mod down;
mod explain;
mod headroom;
mod hosts;
mod lessons;
mod manifests;
mod memory;
mod misses;
mod movable;
mod notices;
mod offers;
mod report;
mod room;
mod runner;
mod sizes;
mod snapshot;
mod swaps;
mod templates;
mod unplaced;
mod unremovable;
mod up;
mod view;

use std::collections::BTreeMap;

pub use explain::{Explanation, GroupVerdict};
pub(crate) use explain::{NodeSize, WorkloadVerdict};
use jiff::Timestamp;
pub use manifests::{Manifests, read_manifests};
pub use memory::Memory;
pub(crate) use movable::Deleted;
pub(crate) use report::Load;
pub use report::{NodeNote, Outcome, PendingPods, Report};
pub use runner::Autoscaler;
pub use unremovable::UnremovableReason;
pub use view::View;

use crate::model::{
    Blocked, Catalog, ClusterInfo, GroupName, GroupsSnapshot, Lessons, Order, ScaledBy, ZoneName, ZoneState,
};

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

#[derive(Debug, Default)]
pub struct Decision {
    pub orders: BTreeMap<GroupName, Vec<Order>>,
    pub report: Report,
    /// For the groups whose lessons have changed: the generation that was seen, and the new ones.
    pub lessons: BTreeMap<GroupName, (u64, Lessons)>,
    pub blocked: BTreeMap<GroupName, Blocked>,
    /// When to decide again if nothing else happens.
    pub wake_at: Option<Timestamp>,
}

impl Decision {
    fn order(&mut self, group: &GroupName, order: Order) {
        self.orders.entry(group.clone()).or_default().push(order);
    }

    fn orders_for(&self, group: &GroupName) -> &[Order] {
        self.orders.get(group).map_or(&[], Vec::as_slice)
    }

    /// Whether `time` has come. If not, there is another decision when it does.
    fn due_or_requeue(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if time > now {
            self.wake_at = Some(self.wake_at.map_or(time, |earliest| earliest.min(time)));
        }
        time <= now
    }
}

pub fn decide(facts: Facts, memory: &mut Memory) -> Decision {
    let mut decision = Decision::default();
    let stand_ins = headroom::stand_ins(facts);
    let mut snapshot = snapshot::ClusterSnapshot::new(facts, &facts.view.surroundings, &[], |scaled_by| {
        scaled_by == ScaledBy::PendingPods
    });
    let demand = up::scale_up(&mut snapshot, &stand_ins, &mut decision);
    down::scale_down(&mut snapshot, &demand, memory, &mut decision);
    for orders in decision.orders.values_mut() {
        Order::sort(orders);
    }
    decision
}
