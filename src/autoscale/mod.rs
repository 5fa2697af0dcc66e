//! Pending pods and idle nodes become calls to the service. Only `runner`, `asking` and `notices` do I/O.

mod arrivals;
mod asking;
mod down;
mod explain;
mod keep;
mod lessons;
mod manifests;
mod misses;
mod notices;
mod offers;
mod report;
mod runner;
mod scene;
mod up;
mod view;

use std::collections::BTreeMap;

pub use down::Memory;
pub(crate) use explain::WorkloadVerdict;
pub use explain::{Explanation, GroupVerdict, explain};
use jiff::Timestamp;
pub use keep::Keep;
pub use manifests::{Manifests, read_manifests};
pub use report::{NodeNote, Outcome, PendingPods, Report};
pub use runner::Autoscaler;
pub use view::View;

use crate::{
    model::{Catalog, ClusterInfo, GroupName, Lessons, ScaledBy, ZoneName, ZoneState},
    service::{Order, Standing},
};

/// Everything that a decision may look at.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub now: Timestamp,
    pub catalog: &'a Catalog,
    pub view: &'a View,
    pub standing: &'a Standing,
    pub zones: &'a BTreeMap<ZoneName, ZoneState>,
    pub cluster: Option<&'a ClusterInfo>,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub orders: BTreeMap<GroupName, Vec<Order>>,
    pub report: Report,
    /// For the groups whose lessons have changed: the generation that was seen, and the new ones.
    pub lessons: BTreeMap<GroupName, (u64, Lessons)>,
    /// When to decide again if nothing else happens.
    pub wake_at: Option<Timestamp>,
}

impl Decision {
    fn order(&mut self, group: &GroupName, order: Order) {
        self.orders.entry(group.clone()).or_default().push(order);
    }

    /// Whether `time` has come. If not, there is another decision when it does.
    fn has_come(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if time > now {
            self.wake_at = Some(self.wake_at.map_or(time, |earliest| earliest.min(time)));
        }
        time <= now
    }
}

pub fn decide(facts: Facts, memory: &mut Memory) -> Decision {
    let mut decision = Decision::default();
    let mut scene =
        scene::Scene::new(facts, &facts.view.surroundings, |scaled_by| scaled_by == ScaledBy::PendingPods);
    let demand = up::scale_up(&mut scene, &mut decision);
    down::scale_down(&mut scene, &demand, memory, &mut decision);
    decision
}
