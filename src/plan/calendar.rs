//! Follows the group's schedules and its `maxAge`.

use super::pass::Pass;
use crate::model::{DrainMode, Removal, Vm, count};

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

    /// The nodes of a schedule's last run may still be finishing jobs, and leave `maxSize` no room for new ones.
    pub(super) fn call_back_for_schedule(&mut self, vms: &mut [Vm]) {
        if self.group.floor.is_none() || self.group.deleting {
            return;
        }
        let missing = self.group.min_size().min(self.group.target).saturating_sub(count(vms, Vm::is_active));
        let is_unasked = |removal: &Removal| removal.off_target && removal.mode == DrainMode::LET_PODS_FINISH;
        let lingers = |vm: &&mut Vm| {
            vm.can_be_kept()
                && vm.removal.as_ref().is_some_and(is_unasked)
                && vm.failure.is_none()
                && vm.replace.is_none()
                && vm.wait.is_some()
        };
        for vm in vms.iter_mut().filter(lingers).take(missing as usize) {
            self.call_back(vm, "a schedule needs it again");
            self.plan.wake_at = Some(self.now);
        }
    }
}
