//! Schedules, and the floor that they put under a group's size.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Catalog, Event, EventReason, Group, Recurrence, ScaledBy, StepName, in_days};

/// Before the group's first join.
const FIRST_LEAD: Duration = Duration::from_mins(5);
const LONGEST_LEAD: Duration = Duration::from_hours(2);
/// VMs that boot together are slower than the usual one.
const LEAD_FACTOR: f64 = 1.5;
const LEAD_MARGIN: Duration = Duration::from_secs(10);

/// Raises the group's minimum, or its warm pool, for a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// Unique in the group.
    pub name: String,
    /// When the nodes are to be Ready: minute, hour, day of the month, month and day of the week.
    #[schema(examples("0 8 * * mon-fri"))]
    pub cron: String,
    /// How long they are to stay Ready.
    #[serde(rename = "for", with = "in_days")]
    #[schema(value_type = String, examples("10h"))]
    pub length: Duration,
    /// Default: UTC.
    #[schema(required = false, examples("Europe/Berlin"))]
    pub time_zone: String,
    /// What the group's `minSize` is raised to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_size: Option<u32>,
    /// What the group's `warmPool` is raised to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_pool: Option<u32>,
}

/// What the schedules ask for that are active, or whose nodes must be launched by now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub(crate) schedules: Vec<String>,
    pub(crate) min_size: u32,
    pub(crate) warm_pool: u32,
    /// Kept until the start, or a quick join would shorten it and so lower the floor again.
    lead: Duration,
    /// The target that the group would have without its schedules.
    pub(crate) own_size: u32,
}

impl Schedule {
    pub(crate) fn recurrence(&self) -> Option<Recurrence> {
        Recurrence::new(&self.cron, &self.time_zone, self.length)
    }
}

impl Group {
    /// `minSize`, or a schedule's.
    pub(crate) fn min_size(&self) -> u32 {
        self.definition.min_size.max(self.floor.as_ref().map_or(0, |floor| floor.min_size))
    }

    /// The words complete "the group is at".
    pub(crate) fn minimum_in_words(&self) -> String {
        match self.floor.as_ref().filter(|floor| floor.min_size > self.definition.min_size) {
            Some(floor) => format!(
                "the minSize of {} that its schedule sets ({})",
                floor.min_size,
                floor.schedules.join(", ")
            ),
            None => "its minSize".into(),
        }
    }

    /// `warmPool`, or a schedule's.
    pub(crate) fn warm_pool(&self) -> u32 {
        self.definition.warm_pool.max(self.floor.as_ref().map_or(0, |floor| floor.warm_pool))
    }

    /// How long before a schedule's start its VMs are launched.
    pub(crate) fn lead(&self, catalog: &Catalog) -> Duration {
        let definition = &self.definition;
        let vms = definition.schedules.iter().map(|it| it.min_size.unwrap_or(0) + it.warm_pool.unwrap_or(0));
        let slots = definition.zones.iter().filter_map(|zone| Some(catalog.zones.get(zone)?.max_launches));
        let turns_before_last = vms.max().unwrap_or(0).saturating_sub(1) / slots.min().unwrap_or(1).max(1);
        let queue = self.usual_times.of(StepName::Launch).unwrap_or(0.0) * f64::from(turns_before_last);
        let usual =
            self.usual_times.total().map(|total| Duration::from_secs(((total + queue) * LEAD_FACTOR) as u64));
        let lead = usual.map_or(FIRST_LEAD, |usual| (usual + LEAD_MARGIN).min(LONGEST_LEAD));
        lead.max(self.floor.as_ref().map_or(Duration::ZERO, |floor| floor.lead))
    }

    /// With the time at which it may change next.
    pub(crate) fn floor_at(&self, catalog: &Catalog, now: Timestamp) -> (Option<Floor>, Option<Timestamp>) {
        let definition = &self.definition;
        if self.deleting || definition.schedules.is_empty() {
            return (None, None);
        }
        let (lead, own_size) = (self.lead(catalog), self.own_size());
        let mut floor =
            Floor { schedules: Vec::new(), min_size: 0, warm_pool: 0, lead: Duration::ZERO, own_size };
        let changes = definition.schedules.iter().filter_map(|schedule| {
            let span = schedule.recurrence()?.at_or_after(now)?;
            if now < span.start - lead {
                return Some(span.start - lead);
            }
            if now < span.start {
                floor.lead = lead;
            }
            floor.schedules.push(schedule.name.clone());
            floor.min_size = floor.min_size.max(schedule.min_size.unwrap_or(0));
            floor.warm_pool = floor.warm_pool.max(schedule.warm_pool.unwrap_or(0));
            Some(span.end)
        });
        let next_change = changes.min();
        ((!floor.schedules.is_empty()).then_some(floor), next_change)
    }

    pub(crate) fn own_size(&self) -> u32 {
        let size = self.floor.as_ref().map_or(self.target, |floor| floor.own_size);
        size.min(self.definition.max_size).max(self.definition.min_size)
    }

    /// Notes the size that someone has asked for, even if a schedule holds the target above it.
    pub(crate) fn note_own_size(&mut self, size: i64) {
        let size = size.min(self.definition.max_size.into()).max(self.definition.min_size.into());
        self.floor.iter_mut().for_each(|floor| floor.own_size = size as u32);
    }

    /// The target once `floor` is in force. An autoscaled group is left to shrink by its usual rules.
    pub(crate) fn target_on(&self, floor: Option<&Floor>) -> u32 {
        let least = self.definition.min_size.max(floor.map_or(0, |floor| floor.min_size));
        let gives_back = self.definition.scaled_by == ScaledBy::Api && least < self.min_size();
        let target = if gives_back { self.own_size().min(self.target) } else { self.target };
        target.max(least).min(self.definition.max_size)
    }

    /// Gives an event for each schedule that comes or goes. The target is the caller's to set.
    pub(crate) fn take_floor(&mut self, floor: Option<Floor>, now: Timestamp) -> Vec<Event> {
        let names = |floor: &Option<Floor>| floor.as_ref().map(|it| it.schedules.clone()).unwrap_or_default();
        let (before, after) = (names(&self.floor), names(&floor));
        self.floor = floor;
        let pool = match self.warm_pool() {
            0 => String::new(),
            size => format!(", and the warm pool {size}"),
        };
        let event = |reason, name: &String, what: &str| {
            let message = format!("schedule {name} {what}; the minimum size is {}{pool}", self.min_size());
            Event::new(now, reason, message).on_group(self.name())
        };
        let ended = before.iter().filter(|name| !after.contains(name));
        let begun = after.iter().filter(|name| !before.contains(name));
        (ended.map(|name| event(EventReason::ScheduleEnded, name, "has ended")))
            .chain(begun.map(|name| event(EventReason::ScheduleStarting, name, "needs its nodes")))
            .collect()
    }
}
