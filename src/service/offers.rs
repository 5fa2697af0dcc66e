//! What a caller can do to a VM now. Each rule is tried on a copy, so nothing is offered that is refused or does nothing.

use super::{Result, Service, VmAction, sizing::target_without};
use crate::{
    model::{Caller, Kind, Phase, Role, Slot, Urgency, Vm, WaitReason},
    system::clock,
};

#[derive(Default)]
pub(crate) struct Offers {
    pub start: bool,
    pub keep: bool,
    pub stop: bool,
    pub replace: bool,
    pub forget: bool,
    pub delete: bool,
    /// Why it cannot be deleted.
    pub is_at_minimum: bool,
}

/// What a person would see change.
fn course(vm: &Vm) -> impl PartialEq + use<> {
    let is_kept = is_waiting_for(vm, WaitReason::KeptForDebugging) && vm.departs_as(Kind::Repair);
    let proposal = vm.proposal().filter(|_| vm.takes_proposals());
    let drain = vm.is_draining().then_some((vm.is_forced(), vm.may_recover()));
    (vm.phase(), vm.starter(), proposal, drain, vm.holds_machine, is_off_target(vm), is_kept)
}

fn is_off_target(vm: &Vm) -> bool {
    vm.slot() == Slot::GivenUp
}

fn is_waiting_for(vm: &Vm, reason: WaitReason) -> bool {
    vm.wait.as_ref().is_some_and(|wait| wait.reason == reason)
}

impl Service {
    pub(crate) async fn offers(&self, caller: &Caller, vm: &Vm) -> Result<Offers> {
        if vm.phase() == Phase::Deleted || !caller.is(Role::Scaler) || !caller.token.covers(&vm.group) {
            return Ok(Offers::default());
        }
        let is_admin = caller.is(Role::Admin);
        let now = clock::now();
        // Asking again is how an admin forces what is held up.
        let can_force = is_admin && (vm.is_held() || vm.is_draining());
        let urgency = if can_force { Urgency::Forced } else { Urgency::Usual };
        let changes = |action, urgency| {
            let mut copy = vm.clone();
            self.apply(action, &mut copy, urgency, now).is_ok() && course(&copy) != course(vm)
        };
        let mut deleted = vm.clone();
        deleted.delete_by_name(now);
        deleted.hasten(urgency);
        let (is_at_minimum, has_room) = self.bounds_around(vm).await?;
        Ok(Offers {
            // A start does nothing for a sick node whose machine is on.
            start: changes(VmAction::Start, Urgency::Usual)
                && (vm.phase() != Phase::NotReady || is_waiting_for(vm, WaitReason::SwitchedOff)),
            keep: is_admin && vm.is_due_to_leave() && (has_room || !is_off_target(vm)),
            stop: changes(VmAction::Stop, urgency),
            // No VM takes the place of one that has left the target.
            replace: !is_off_target(vm) && changes(VmAction::Replace, urgency),
            forget: is_admin && vm.holds_machine && changes(VmAction::Forget, Urgency::Forced),
            delete: !is_at_minimum && (!is_off_target(vm) || course(&deleted) != course(vm)),
            is_at_minimum,
        })
    }

    /// Whether the VM's group needs it for its minimum, and whether the group can grow.
    async fn bounds_around(&self, vm: &Vm) -> Result<(bool, bool)> {
        let mut tx = self.store.read().await?;
        let Some(group) = tx.group(&vm.group).await? else { return Ok((false, false)) };
        let has_room = group.target < group.definition.max_size;
        // Only at the minimum is it worth reading all of the group's VMs.
        if group.target > group.min_size() {
            return Ok((false, has_room));
        }
        let vms = match self.store.cached_vms(&vm.group) {
            Some(kept) => kept,
            None => tx.live_vms(&vm.group).await?,
        };
        Ok((target_without(&group, &vms.to_vec(), |other| other.name == vm.name).is_err(), has_room))
    }
}
