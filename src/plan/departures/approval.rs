//! Removals that wait for someone's word before anything of the VM is touched.

use super::first_few;
use crate::{
    model::{Approval, CONFIRM_DELETE, Effect, MachineState, Vm, WaitReason},
    plan::pass::Pass,
};

impl Pass<'_> {
    /// Tells whether the removal may go on.
    pub(super) fn is_approved(&mut self, vm: &mut Vm) -> bool {
        let Some(approval) = vm.departure().and_then(|departure| departure.awaits) else { return true };
        let has_ready_node = self.node(vm).is_some_and(|node| node.ready.is_true());
        if self.machine_state(vm) == MachineState::Gone && self.world.cluster.reach.is_up() && !has_ready_node
        {
            vm.make_removal_await(None);
            return true;
        }
        match approval {
            Approval::Resume => {
                let message = "the database has gone back in time, and its removal may have been called off since; \
                               it goes on once the group is resumed, and `nodeherd keep` calls it off";
                self.stall(vm, WaitReason::GroupPaused, message.into());
            }
            Approval::Confirmation => {
                let mut reasons = self.assess(vm).reasons(Effect::Stays);
                reasons.push(format!(
                    "it stays until its pods have another place, or the NodeGroup is annotated {CONFIRM_DELETE}=true"
                ));
                self.stall(vm, WaitReason::DrainBlocked, first_few(&reasons, "; "));
            }
        }
        false
    }
}
