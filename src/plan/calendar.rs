//! Follows the group's schedules and its `maxAge`.

use super::pass::Pass;
use crate::model::Vm;

impl Pass<'_> {
    pub(super) fn follow_clock(&mut self, vms: &mut [Vm]) {
        let (floor, next_change) = self.group.floor_at(self.world.catalog, self.now);
        if floor != self.group.floor {
            let target =
                if self.group.deleting { self.group.target } else { self.group.target_on(floor.as_ref()) };
            self.plan.events.extend(self.group.take_floor(floor, self.now));
            if let Some(event) = self.group.set_target(target, self.now) {
                self.group.generation += 1;
                self.plan.events.push(event);
            }
        }
        let next_expiry = self.group.definition.mark_expired(vms, self.now);
        next_change.into_iter().chain(next_expiry).for_each(|time| _ = self.due_or_requeue(time));
    }
}
