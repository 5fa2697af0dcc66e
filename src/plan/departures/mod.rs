//! Admits departures within the surge and the budget, advances them, and calls them off.
//!
//! A feature only proposes a cause. `model/vm/cause.rs` has each cause's rules.

mod admission;
mod approval;
mod consolidation;
mod cost;
mod drain;
mod drain_round;
mod impact;
mod neighbours;
mod outage;
mod proposals;
mod removal;
mod replacement;
mod replicas;
mod scale_down;
mod signs;
mod successors;
mod surplus;
mod taints;

use std::collections::HashMap;

pub(super) use self::{admission::Roll, drain::first_few};
pub use self::{
    cost::cheapest_to_lose,
    impact::{HoldView, VmFate, VmImpact},
    proposals::propose_replacements,
    replicas::NoRoom,
};
pub(crate) use self::{
    drain_round::{Round, needs_last_look, next_round},
    impact::foresee,
    replicas::{Pace, pace},
    surplus::{Resize, settle_surplus},
};
use super::{Action, pass::Pass};
use crate::model::{Assessment, Data, Effect, EventReason, Hold, Phase, Vm, VmName, WaitReason};

/// Why each VM that should go does not.
type Waits = HashMap<VmName, (WaitReason, String)>;

/// The wait of a node that must stay, if it must.
fn stay(answer: &Assessment) -> Option<(WaitReason, String)> {
    let reason = match answer.holds.first().filter(|hold| hold.effect() == Effect::Stays)? {
        Hold::Data(Data::Protected) => WaitReason::ScaleDownDisabled,
        _ => WaitReason::DrainBlocked,
    };
    Some((reason, first_few(&answer.reasons(Effect::Stays), "; ")))
}

impl Pass<'_> {
    /// Begins the departures that may begin, and says why each of the others waits.
    pub fn admit_departures(&mut self, vms: &mut [Vm]) -> Roll {
        let mut waits = Waits::new();
        let roll = self.admit_replacements(vms, &mut waits);
        self.watch_consolidation(vms);
        self.remove_surplus(vms, &mut waits);
        if !self.group.paused {
            self.advance_rollout(vms, &roll, &mut waits);
        }
        self.recall_surplus(vms);
        if self.world.cluster.reach.is_up() {
            self.admit_taints(vms, &mut waits);
            self.show_waits(vms, waits);
        }
        roll
    }

    fn show_waits(&mut self, vms: &mut [Vm], mut waits: Waits) {
        for vm in vms.iter_mut().filter(|vm| matches!(vm.phase(), Phase::Ready | Phase::Stopped)) {
            match waits.remove(&vm.name) {
                // Another VM's wait is the one that can be overdue.
                Some((reason @ (WaitReason::AwaitingReplacement | WaitReason::TaintQueued), message)) => {
                    let awaits_window = reason == WaitReason::AwaitingReplacement && !vm.is_in_rollout();
                    match self.next_window.filter(|_| awaits_window) {
                        Some(opening) => self.wait_until(vm, reason, message, opening),
                        None => self.wait(vm, reason, message, self.timeouts.stalled),
                    };
                }
                Some((WaitReason::PodNotEvictable, message)) => self.await_pods(vm, message),
                Some((WaitReason::DrainBlocked, message)) => self.block(vm, message),
                Some((reason, message)) => self.stall(vm, reason, message),
                None => vm.wait = None,
            }
        }
    }

    /// Calls off the removal of a VM that [`Vm::can_be_kept`].
    pub fn call_off_removal(&mut self, vm: &mut Vm, why: &str) {
        self.tell(vm, EventReason::RemovalCalledOff, why);
        vm.call_off(self.now);
        // This pass may have planned a round of its drain already.
        if matches!(self.plan.actions.get(&vm.name), Some(Action::Drain(..))) {
            self.plan.actions.remove(&vm.name);
        }
    }

    /// Calls a replacement off if it has touched the node, and nothing proposes it any more.
    pub fn end_groundless_replacement(&mut self, vm: &mut Vm) {
        if vm.proposal().is_some() {
            return;
        }
        if vm.is_being_replaced() {
            self.call_off_removal(vm, "there is no longer a reason to replace it");
        } else if vm.stage_as(crate::model::Kind::Replacement).is_some() {
            self.reopen(vm);
            vm.follow_proposals(self.now);
        }
    }
}
