//! What a decision gives: orders for the service, and answers for people.

pub(super) mod memory;
pub(super) mod report;
pub(super) mod unremovable;

use std::collections::BTreeMap;

use jiff::Timestamp;

use self::report::Report;
use crate::model::{Blocked, Event, GroupName, Order, TemplateCorrections, VmName};

#[derive(Debug, Default)]
pub struct Decision {
    pub orders: BTreeMap<GroupName, Vec<Order>>,
    /// The nodes that new pods are to avoid from now on, or no longer.
    pub(crate) steering: BTreeMap<GroupName, BTreeMap<VmName, bool>>,
    /// These go with no order.
    pub events: Vec<Event>,
    pub report: Report,
    /// For the groups whose corrections have changed: the generation that was seen, and the new ones.
    pub corrections: BTreeMap<GroupName, (u64, TemplateCorrections)>,
    pub blocked: BTreeMap<GroupName, Blocked>,
    /// When to decide again if nothing else happens.
    pub wake_at: Option<Timestamp>,
}

impl Decision {
    pub(super) fn order(&mut self, group: &GroupName, order: Order) {
        self.orders.entry(group.clone()).or_default().push(order);
    }

    pub(super) fn orders_for(&self, group: &GroupName) -> &[Order] {
        self.orders.get(group).map_or(&[], Vec::as_slice)
    }

    /// Whether `time` has come. If not, there is another decision when it does.
    pub(super) fn due_or_requeue(&mut self, time: Timestamp, now: Timestamp) -> bool {
        if time > now {
            self.wake_at = Some(self.wake_at.map_or(time, |earliest| earliest.min(time)));
        }
        time <= now
    }
}
