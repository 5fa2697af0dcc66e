//! What nodeherd puts on a Node so that others can act on its departure, and takes off again.

use super::drain_round::cordon_edit;
use crate::{
    model::{
        EXCLUDE_FROM_LOAD_BALANCERS, MachineState, Node, NodeEdit, OUT_OF_SERVICE_TAINT, Phase,
        SET_BY_NODEHERD, Starter, Taint, TaintEffect, Vm, WaitReason,
    },
    plan::{Action, pass::Pass},
};

fn out_of_service() -> Taint {
    Taint { key: OUT_OF_SERVICE_TAINT.into(), value: SET_BY_NODEHERD.into(), effect: TaintEffect::NoExecute }
}

impl Pass<'_> {
    /// Cordons the Node, and annotates it with the cause.
    pub(in crate::plan) fn cordon(&mut self, vm: &Vm) {
        let node = self.node(vm).filter(|_| self.world.cluster.reach.is_up());
        if let Some(edit) = node.and_then(|node| cordon_edit(vm, node)) {
            self.act(vm, Action::EditNode(edit));
        }
    }

    /// Takes off what a departure has put on the Node, and tells whether its cordon is off.
    pub(in crate::plan) fn uncordon(&mut self, vm: &Vm) -> bool {
        if vm.is_finishing() {
            return true;
        }
        let mut edit = NodeEdit { cordon: vm.owns_cordon.then_some(false), ..NodeEdit::default() };
        if let Some(node) = self.node(vm) {
            edit.leaving = node.leaving.as_ref().map(|_| None);
            if node.labels.value_of(EXCLUDE_FROM_LOAD_BALANCERS) == Some(SET_BY_NODEHERD) {
                edit.labels.insert(EXCLUDE_FROM_LOAD_BALANCERS.into(), None);
            }
        }
        if edit != NodeEdit::default() {
            self.act(vm, Action::EditNode(edit));
        }
        !vm.owns_cordon
    }

    /// The watch alone does not end a cordon: it may be so far behind that it has yet to show it.
    pub(in crate::plan) fn record_uncordon(&self, vm: &mut Vm) {
        let serves = matches!(vm.phase(), Phase::Starting | Phase::Ready | Phase::NotReady)
            || (vm.is_leaving() && vm.is_held());
        let is_wanted_again = !serves || vm.is_finishing();
        vm.owns_cordon &= is_wanted_again || self.node(vm).is_some_and(|node| node.cordoned);
    }

    /// Tells whether load balancers have had their time to stop sending to the node.
    ///
    /// This comes after the drain, as a pod that is still there may be the only one that they can reach.
    pub(in crate::plan) fn leave_load_balancers(&mut self, vm: &mut Vm) -> bool {
        let time = self.timeouts.load_balancers;
        if time.is_zero() || vm.is_forced() || !vm.has_served() || self.machine_state(vm).is_down() {
            return true;
        }
        if !self.cluster_up_or_wait(vm) {
            return false;
        }
        let Some(node) = self.node(vm).filter(|node| node.ready.is_true()) else { return true };
        if node.labels.value_of(EXCLUDE_FROM_LOAD_BALANCERS).is_some() {
            return self.wait(
                vm,
                WaitReason::LoadBalancers,
                "giving load balancers time to drop the node",
                time,
            );
        }
        self.wait_on_call(vm, WaitReason::Draining, "excluding the Node from load balancers");
        let labels = [(EXCLUDE_FROM_LOAD_BALANCERS.into(), Some(SET_BY_NODEHERD.into()))].into();
        self.act(vm, Action::EditNode(NodeEdit { labels, ..NodeEdit::default() }));
        false
    }

    /// Lets Kubernetes detach the volumes of a machine that is off or gone, which it would else wait minutes for.
    ///
    /// On a machine that runs, that would corrupt them. So the taint comes off before the machine is started.
    pub(in crate::plan) fn keep_out_of_service_taint(&mut self, vm: &Vm) {
        let is_of_interest = |node: &&Node| node.has_attached_volumes || !node.taints.is_empty();
        let Some(node) = self.node(vm).filter(is_of_interest).filter(|_| self.world.cluster.reach.is_up())
        else {
            return;
        };
        let (taint, machine) = (out_of_service(), self.machine_state(vm));
        let is_deleted = vm.released_at.is_some();
        let is_starting = vm.starter() != Starter::Done
            || vm.phase() == Phase::Starting
            || vm.is_stopping_for_repair()
            || self.repair_starts(vm);
        let may_run =
            !is_deleted && (is_starting || machine == MachineState::Running || node.ready.is_true());
        let is_down = is_deleted || machine.is_down();
        if may_run && node.taints.contains(&taint) {
            self.act(vm, Action::EditNode(NodeEdit { remove_taints: vec![taint], ..NodeEdit::default() }));
        } else if !may_run
            && is_down
            && node.has_attached_volumes
            && !node.taints.iter().any(|other| other.key == taint.key)
        {
            self.act(vm, Action::EditNode(NodeEdit { add_taints: vec![taint], ..NodeEdit::default() }));
        }
    }
}
