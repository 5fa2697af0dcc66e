//! Opens the nodes of one burst to the scheduler together.
//!
//! The first to be Ready would otherwise fill with whichever pods are next in line, and the rest might fit no other.

use std::time::Duration;

use super::pass::Pass;
use crate::model::{StepName, Taint, Vm};

/// From its Node's registration. The network plugin may not tolerate the taint, and then it is never Ready before that.
const LONGEST_WAIT: Duration = Duration::from_mins(1);

impl Pass<'_> {
    pub(super) fn release_peers(&mut self, vms: &mut [Vm]) {
        let is_awaited = |vm: &&Vm| vm.request.awaits_peers && vm.is_active() && !vm.is_waiting_without_end();
        let registered =
            vms.iter().filter(is_awaited).filter_map(|vm| vm.steps.started_at(StepName::NodeReady));
        let Some(first) = registered.min() else { return };
        let is_fit = |vm: &Vm| {
            let is_passing = |taint: &Taint| {
                taint.key == "node.kubernetes.io/not-ready"
                    || self.group.definition.startup_taints.iter().any(|own| own.same_slot(taint))
            };
            self.node(vm).is_some_and(|node| node.ready.is_true() && !node.taints.iter().any(is_passing))
        };
        let are_fit = vms.iter().filter(is_awaited).all(is_fit) || vms.iter().filter(is_awaited).count() == 1;
        // The scheduler ignores an anti-affinity on a node that lacks its label, and would put every replica there.
        let are_fit = are_fit && !vms.iter().filter(is_awaited).any(|vm| self.awaits_host(vm));
        if are_fit
            || first > self.now
            || self.due_or_requeue(first + LONGEST_WAIT.min(self.timeouts.node_ready / 2))
        {
            vms.iter_mut().filter(|vm| vm.joined || are_fit).for_each(|vm| vm.request.awaits_peers = false);
            self.plan.wake_at = Some(self.now);
        }
    }
}
