//! Checks a group's budget and its window, without the code that keeps them.

use super::world::World;
use crate::{
    model::{Cause, Group, Portion, Vm},
    plan::Plan,
    system::clock,
};

fn is_unasked(vm: &Vm) -> bool {
    matches!(vm.cause(), Some(Cause::Edited | Cause::Rolled | Cause::RolledAll | Cause::Expired))
        && vm.seconds_to_ready().is_some()
}

/// A roll or its age has taken it out of service.
fn is_out(vm: &Vm) -> bool {
    let is_retired = vm.has_left_vacancy() && vm.holds_machine;
    is_unasked(vm) && !vm.is_of_pool() && (is_retired || (!vm.is_leaving() && vm.is_finishing()))
}

impl World {
    pub(super) fn check_disruption(&self, group: &Group, vms: &[Vm], plan: &Plan) {
        let (name, rules) = (group.name(), &group.definition.disruption);
        let Some(Portion::Count(budget)) = rules.budget else { return };
        // The one window is the first minute of every three.
        let is_open = rules.windows.is_empty() || clock::now().as_second() % 180 < 60;
        let did = |vm: &Vm, reasons: &[&str]| {
            plan.events
                .iter()
                .any(|it| it.vm.as_ref() == Some(&vm.name) && reasons.contains(&it.reason.as_str()))
        };
        let was_out = |vm: &Vm| self.records.get(&vm.name).is_some_and(is_out);
        let taken =
            vms.iter().filter(|vm| is_out(vm) && !was_out(vm) && did(vm, &["Replacing", "Cordoning"]));
        let (taken, out) = (taken.count(), vms.iter().filter(|vm| is_out(vm)).count());
        assert!(
            taken == 0 || out as u32 <= budget,
            "disruption: {name} has {out} nodes out, and a budget of {budget}"
        );
        if is_open {
            return;
        }
        // One that has been adopted since the last pass is in no earlier record.
        let was_launched = |vm: &&Vm| {
            let was = self.records.get(&vm.name).or(vm.has_served().then_some(*vm));
            !vm.is_of_pool() && was.is_some_and(|was| was.is_active() && was.holds_machine)
        };
        let successors = vms.iter().filter(was_launched).count().saturating_sub(group.target as usize);
        let cordoned = vms.iter().filter(|vm| was_out(vm) && self.records[&vm.name].is_active()).count();
        assert!(
            taken <= successors.max(cordoned),
            "disruption: {name} takes a node out while its window is closed"
        );

        let machines = vms.iter().filter(|vm| vm.is_active() && vm.holds_machine).count();
        // A turn that has begun gets its successor, even if a higher target has its node uncordoned until then.
        let has_begun = |vm: &Vm| is_out(vm) || was_out(vm);
        let is_excused =
            |vm: &&Vm| vm.is_active() && vm.proposal().is_some() && (!is_unasked(vm) || has_begun(vm));
        let allowed = group.target as usize
            + vms.iter().filter(is_excused).count()
            + usize::from(vms.iter().any(Vm::is_being_consolidated));
        let has_launched = vms
            .iter()
            .any(|vm| vm.is_active() && vm.request.zone.is_none() && did(vm, &["Launching", "Resuming"]));
        assert!(
            !has_launched || machines <= allowed,
            "disruption: {name} launches a successor while its window is closed"
        );
    }
}
