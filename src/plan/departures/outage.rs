//! Lets other zones make up for the VMs of a zone that has died. Nothing is deleted until that zone answers again.

use jiff::Timestamp;

use crate::{
    model::{Cause, ConditionStatus, EventReason, Phase, Reach, Repair, Vm, WaitReason, ZoneName},
    plan::pass::Pass,
};

impl Pass<'_> {
    pub(in crate::plan) fn watch_outage(&mut self, vm: &mut Vm) {
        if vm.is_cut_off() {
            let is_stopped = vm.cause() == Some(Cause::Stopped) || vm.phase() == Phase::Stopped;
            vm.propose(Cause::ZoneUnreachable, !(vm.phase() == Phase::Ready || is_stopped));
        } else if vm.wait.is_some() && self.made_up_for_at(vm).is_some_and(|time| self.due_or_requeue(time)) {
            let message =
                format!("zone {} is unreachable and so is the node; other zones make up for it", vm.zone);
            self.warn(vm, EventReason::MadeUpFor, message);
            vm.propose(Cause::ZoneUnreachable, true);
        } else {
            return;
        }
        vm.follow_proposals(self.now);
    }

    /// What a VM that waits for its zone can add about that.
    pub(in crate::plan) fn outlook_of_outage(&self, vm: &Vm) -> String {
        match self.made_up_for_at(vm) {
            _ if vm.is_cut_off() => {
                "; other zones make up for it, and it is judged once its zone answers".into()
            }
            Some(time) => format!("; other zones make up for it at {time:.0}"),
            None => String::new(),
        }
    }

    /// Kubernetes must have lost the node too, or only nodeherd's way to the zone is broken.
    fn made_up_for_at(&self, vm: &Vm) -> Option<Timestamp> {
        let reach = |zone: &ZoneName| self.world.zones.get(zone).map(|zone| &zone.reach);
        if !matches!(reach(&vm.zone), Some(Reach::Down(_))) {
            return None;
        }
        let Repair { enabled, after, .. } = self.group.definition.repair;
        let is_allowed = enabled && !self.group.paused && self.world.cluster.reach.is_up();
        let has_other_zone =
            self.group.definition.zones.iter().any(|zone| reach(zone).is_some_and(Reach::is_up));
        let is_silent = self.node(vm).is_none_or(|node| node.ready.status == ConditionStatus::Unknown);
        let should_run = vm.holds_machine && !vm.is_of_pool() && !vm.is_stopped();
        let since = match &vm.wait {
            Some(wait) if wait.reason == WaitReason::ZoneUnreachable => wait.since,
            // The drain of such a node waits for pods that never end, and its machine counts against `maxSize`.
            _ if vm.is_leaving() => vm.phase_since,
            _ => self.now,
        };
        (is_allowed && has_other_zone && is_silent && should_run).then(|| since + after)
    }
}
