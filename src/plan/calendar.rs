//! What a group does when its time has come: a schedule, the end of a webhook's cool-down, or an expiry.

use super::{Resize, pass::Pass};
use crate::model::{Cause, Event, EventReason, Urgency, Vm};

impl Pass<'_> {
    pub(super) fn follow_schedules(&mut self) {
        let (floor, next_change) = self.group.floor_at(self.world.catalog, self.now);
        if floor != self.group.floor {
            let target =
                if self.group.deleting { self.group.target } else { self.group.target_on(floor.as_ref()) };
            self.plan.events.extend(self.group.take_floor(floor, self.now));
            let event = self.resize(target, Cause::ScheduleEnded);
            self.plan.events.extend(event);
        }
        if let Some(time) = next_change {
            self.due_or_requeue(time);
        }
    }

    pub(super) fn end_cooldown(&mut self) {
        let Some(deferred) = self.group.deferred.clone().filter(|deferred| self.due_or_requeue(deferred.at))
        else {
            return;
        };
        let before = self.group.target;
        let target = deferred.size.max(self.group.min_size()).min(before);
        self.resize(target, Cause::Resized);
        self.group.deferred = None;
        let message = format!("target changed from {before} to {target}, now that the cool-down has ended");
        let event = Event::new(self.now, EventReason::Resized, message).by(deferred.actor);
        self.plan.events.push(event.on_group(self.group.name()));
    }

    /// The VMs that have come or gone in this pass have moved the others' expiries, and may have their own.
    pub(super) fn await_expiries(&mut self, vms: &[Vm]) {
        let coming = self.group.definition.expiries(vms).into_iter();
        let next = coming.filter(|(at, _)| !vms[*at].is_proposed(Cause::Expired)).map(|(_, time)| time).min();
        if next.is_some_and(|time| self.due_or_requeue(time)) {
            self.plan.wake_at = Some(self.now);
        }
    }

    /// The VMs that go for it get this cause. Gives the event, if it is a change.
    fn resize(&mut self, target: u32, cause: Cause) -> Option<Event> {
        let from = self.resize.map_or(self.group.target, |earlier| earlier.from);
        let event = self.group.set_target(target, self.now)?;
        self.group.generation += 1;
        self.resize = Some(Resize { from, cause, urgency: Urgency::Usual });
        Some(event)
    }
}
