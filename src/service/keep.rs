//! Calling off the removal of a VM.

use super::{
    Release, Request, Result, Service,
    change::{Change, Draft},
    sizing::within_bounds,
    upkeep::wrong_phase,
};
use crate::model::{Cause, EventReason, Kind, Phase, Role, ScaleDownPause, Slot, Vm, VmName};

impl Service {
    /// The node is uncordoned, and goes back into the target if it was taken out.
    ///
    /// It can undo an admin's roll or drain, so it takes an admin.
    pub(crate) async fn keep_vm(&self, request: &Request, name: &VmName) -> Result<Vm> {
        self.change(request, Role::Admin, async |change| {
            let (mut draft, index) = change.load_vm(name).await?;
            let before = (draft.vms[index].clone(), draft.group.target);
            change.keep(&mut draft, index).await?;
            if (&draft.vms[index], draft.group.target) != (&before.0, before.1) {
                change.record(
                    change
                        .event(EventReason::RemovalCalledOff, "it is kept, as was asked")
                        .on_vm(&draft.vms[index]),
                );
            }
            change.save(&mut draft).await?;
            Ok(draft.vms.swap_remove(index))
        })
        .await
    }
}

impl Change<'_> {
    async fn keep(&mut self, draft: &mut Draft, index: usize) -> Result<()> {
        let vm = &draft.vms[index];
        let is_off_target = vm.slot() == Slot::GivenUp || vm.stage_as(Kind::Surplus).is_some();
        let is_cordoned = self
            .service
            .observed
            .read()
            .cluster
            .nodes
            .get(&draft.vms[index].name)
            .is_some_and(|it| it.cordoned);
        let is_consolidating = vm.is_being_consolidated();
        if is_consolidating {
            let why = format!("someone asked to keep {}", draft.vms[index].name);
            self.end_consolidation(draft, &why);
        }
        let (group, vm) = (&mut draft.group, &mut draft.vms[index]);
        let pause = group.definition.scale_down.after;
        if vm.is_leaving() && !vm.can_be_kept() {
            return Err(wrong_phase(vm, "its removal is past its drain, or it never served"));
        } else if vm.is_of_pool() || vm.phase() == Phase::Stopping {
            return Err(wrong_phase(vm, "it is not being removed; a start calls off a stop"));
        } else if vm.cause() == Some(Cause::Tainted) {
            return Err(wrong_phase(
                vm,
                "it is not being removed; taking the taint out of its group ends the drain",
            ));
        } else if vm.departure().is_none() && !is_consolidating {
            vm.owns_cordon |= is_cordoned && vm.phase() == Phase::Ready;
            return Ok(());
        }
        vm.exempt_from_replacement(self.now);
        vm.exemptions.scale_down = Some(ScaleDownPause { until: self.now + pause, why: KEPT.into() });
        vm.call_off(self.now);
        if matches!(vm.phase(), Phase::Ready | Phase::Stopped) {
            vm.wait = None;
        }
        if group.deleting {
            group.deleting = false;
            self.record(
                self.event(EventReason::GroupKept, "its deletion is called off").on_group(group.name()),
            );
            // A resource's deletion cannot be called off.
            self.release(group, Release::Kept);
        }
        if is_off_target {
            let size = (group.target + 1).max(group.min_size());
            self.note_target(group, within_bounds(group, size.into())?);
        }
        if group.resource.is_none() {
            self.keep_unconfirmed(draft);
        }
        // An exemption from a cause that does not hold now must not outlast this request.
        self.propose_replacements(draft).await
    }
}

const KEPT: &str = "someone asked to keep it";
