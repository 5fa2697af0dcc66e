//! Calling off the removal of a VM.

use super::{
    Release, Request, Result, Service,
    change::{Change, Draft},
    sizing::within_bounds,
    upkeep::wrong_phase,
};
use crate::model::{EventReason, KeptFrom, Phase, Role, ScaleDownPause, Vm, VmName, count};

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
        let is_surplus = draft.vms[index].is_held()
            && count(&draft.vms, |vm| vm.is_active() && vm.replace.is_none()) > draft.group.target;
        let is_cordoned = self
            .service
            .observed
            .read()
            .cluster
            .nodes
            .get(&draft.vms[index].name)
            .is_some_and(|it| it.cordoned);
        let is_consolidating = draft.group.is_consolidating(&draft.vms[index]);
        if is_consolidating {
            let why = format!("someone asked to keep {}", draft.vms[index].name);
            self.end_consolidation(draft, &why);
        }
        let (group, vm) = (&mut draft.group, &mut draft.vms[index]);
        let is_off_target = vm.removal.as_ref().map_or(is_surplus, |removal| removal.off_target);
        let pause = group.definition.scale_down.after;
        if vm.can_be_kept() {
            vm.call_back(self.now);
        } else if vm.is_leaving() {
            return Err(wrong_phase(vm, "its removal is past its drain, or it never served"));
        } else if vm.spare.is_some() || vm.phase == Phase::Stopping {
            return Err(wrong_phase(vm, "it is not being removed; a start calls off a stop"));
        } else if vm.reclaim.is_some() {
            vm.call_off_scale_down(KEPT.into(), pause, self.now);
        } else if vm.replace.is_none() && !is_surplus && !is_consolidating {
            vm.cordoned_by_stop |= is_cordoned && vm.phase == Phase::Ready;
            return Ok(());
        }
        vm.renewed_at = vm.is_expired.then_some(self.now).or(vm.renewed_at);
        vm.kept = Some(KeptFrom { edit: true, zone_drain: true, surplus: true });
        (vm.replace, vm.reprieve) =
            (None, Some(ScaleDownPause { until: self.now + pause, why: KEPT.into() }));
        vm.wait.take_if(|_| matches!(vm.phase, Phase::Ready | Phase::Stopped));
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
        // This also ends each exemption that has no cause.
        self.mark_drift(draft).await
    }
}

const KEPT: &str = "someone asked to keep it";
