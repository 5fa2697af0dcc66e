//! Replaces a node by a larger one when a DaemonSet's pod has no room on it, and gives that pod its answer.

use std::time::Duration;

use super::{
    Round,
    candidates::{Candidate, conclude},
    swaps::Search,
};
use crate::{
    api::Outcome,
    autoscale::decision::{
        report::PendingPods,
        unremovable::{Outlook, UnremovableReason},
    },
    model::{Cause, Group, Vm},
};

/// Within this time, the scheduler makes room by itself for a pod that may preempt others.
const PATIENCE: Duration = Duration::from_secs(30);

impl<'a> Round<'a, '_> {
    /// Concludes on the nodes that lack room for a DaemonSet's pod. Nothing holds these nodes.
    pub(super) fn enlarge(&mut self, group: &'a Group, vms: &[Vm], nodes: &[Candidate<'a>]) {
        if nodes.is_empty() {
            return;
        }
        let now = self.snapshot.facts.now;
        let search = Search::new(self.snapshot, group, nodes, self.target_of(group), self.demand);
        for (at, candidate) in nodes.iter().enumerate() {
            let pod = &self.demand.cramped[&candidate.node][0];
            let Some(swap) = search.larger(self.snapshot, at) else {
                let why = search.why_no_larger(self.snapshot, at);
                self.stay(candidate, &why);
                continue;
            };
            let due = pod.created_at + PATIENCE.min(group.definition.scale_down.after);
            let pause = self.pause(group, vms);
            let is_chosen = due <= now && pause.is_none();
            if is_chosen {
                let why = format!("{} has no room for pod {}", candidate.vm.name, pod.name);
                let why = format!("{why}, so a VM of {} replaces it", swap.size);
                self.begin(group, &swap, nodes, Cause::Outgrown, why);
            }
            let outlook = self.outlook(is_chosen, due, pause.as_deref());
            conclude(
                candidate,
                UnremovableReason::Outgrown { pod: pod.name.clone(), outlook }.into(),
                self.decision,
            );
        }
    }

    /// Call it once each node has its answer.
    pub(super) fn answer_daemons(&mut self) {
        for (node, pods) in &self.demand.cramped {
            let Some((group, vm)) = self.snapshot.members[*node].vm else { continue };
            let report = &self.decision.report;
            let Ok(at) = report.nodes.binary_search_by(|note| note.vm.cmp(&vm.name)) else { continue };
            let keep = &report.nodes[at].keep;
            let hold = report.holds.get(&vm.name).and_then(|holds| holds.first());
            let (outcome, fate) = match keep {
                UnremovableReason::BeingReplaced { by, .. } => {
                    (Outcome::NodeOnItsWay, format!("is being replaced by {by}"))
                }
                UnremovableReason::Outgrown { outlook, .. } => {
                    let outcome = match outlook {
                        Outlook::Launching | Outlook::Observed => Outcome::NodeOnItsWay,
                        Outlook::Due(_) => Outcome::Ignored,
                        Outlook::Paused(_) | Outlook::Queued => Outcome::ScaleUpBlocked,
                    };
                    (outcome, format!("needs a larger VM, {outlook}"))
                }
                _ if keep.is_unneeded() => (Outcome::Ignored, keep.to_string()),
                _ if !group.definition.consolidates() => {
                    let cure = "a priority class on the DaemonSet would let its pod preempt others";
                    (
                        Outcome::ScaleUpBlocked,
                        format!("group {} replaces no node by a larger one; {cure}", group.name()),
                    )
                }
                UnremovableReason::NotReplaced { why, .. } => {
                    (Outcome::ScaleUpBlocked, format!("stays, as {why}"))
                }
                _ => {
                    let why = hold.map_or(keep.to_string(), |hold| hold.message.clone());
                    (Outcome::ScaleUpBlocked, format!("stays, as {why}"))
                }
            };
            let lack = |whom: &str| format!("node {} has no room for {whom}, and {fate}", vm.name);
            if outcome == Outcome::ScaleUpBlocked && !keep.is_unneeded() {
                let blocked = self.decision.blocked.entry(group.name().clone()).or_default();
                blocked.pods += pods.len() as u32;
                blocked.causes.insert(lack("a DaemonSet's pod"));
            }
            self.decision.report.pending.push(PendingPods {
                pods: pods.clone(),
                outcome,
                message: lack("it"),
            });
        }
    }
}
