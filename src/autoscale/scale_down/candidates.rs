//! The nodes that a scale-down may remove or replace, and the answer that each gets.

use foldhash::HashMap;
use jiff::Timestamp;

use super::rules::{Reason, Rules};
use crate::{
    autoscale::{
        decision::{
            Decision,
            report::{Load, NodeNote},
            unremovable::UnremovableReason,
        },
        facts::workloads::{must_move, utilization},
        scale_up::Demand,
        snapshot::ClusterSnapshot,
    },
    cluster::pods::{Pod, PodRole},
    fit::NodeId,
    model::{DrainRules, Group, Order, ScaledBy, Vm, VmName},
    plan::HoldView,
};

/// A node of a group that pending pods scale.
pub(super) struct Candidate<'a> {
    pub node: NodeId,
    pub group: &'a Group,
    pub vm: &'a Vm,
    /// The pods that need another node.
    pub pods: Vec<&'a Pod>,
    pub utilization: f64,
    pub since: Timestamp,
    /// Why it cannot simply be removed, once that is known.
    pub reason: Option<Reason>,
    pub goes_alone: bool,
}

impl Candidate<'_> {
    /// Counts its pods without the placeholders for headroom.
    pub fn real_pods(&self) -> usize {
        self.pods.iter().filter(|pod| pod.role != PodRole::Headroom).count()
    }
}

/// A node that may take the pods of others.
struct Target {
    node: NodeId,
    zone_rank: usize,
    utilization: f64,
}

/// Returns the nodes that may take pods, and the nodes of our groups.
/// Their `reason` is what can be told without moving pods.
pub(super) fn survey<'a>(
    snapshot: &ClusterSnapshot<'a>,
    demand: &Demand,
    since: &HashMap<VmName, Timestamp>,
    decision: &mut Decision,
) -> (Vec<NodeId>, Vec<Candidate<'a>>) {
    let now = snapshot.facts.now;
    let no_rules = DrainRules::default();
    let rules = Rules::new(snapshot.facts);
    let mut candidates = Vec::new();
    let mut targets = Vec::new();
    for (id, member) in snapshot.members.iter().enumerate() {
        let Some(node) = member.node else { continue };
        let drain = member.vm.map_or(&no_rules, |(group, _)| &group.definition.drain);
        let used = utilization(node, member.pods, drain);
        let stays = |(_, vm): (&Group, &Vm)| {
            vm.is_active() && !vm.is_scaling_down() && !vm.is_in_rollout() && !vm.is_being_consolidated()
        };
        if node.is_ready && member.vm.is_none_or(stays) {
            let zone_rank = member.vm.map_or(0, |(group, vm)| group.definition.zone_rank(&vm.zone));
            targets.push(Target { node: id, zone_rank, utilization: used });
        }
        let is_ours = |(group, vm): &(&Group, &Vm)| {
            group.definition.scaled_by == ScaledBy::PendingPods && vm.is_active()
        };
        let Some((group, vm)) = member.vm.filter(is_ours) else { continue };
        // A node in use can still be replaced, so all else that holds it must be known.
        let mut reason = rules
            .check(member, node, group, vm, if group.definition.consolidates() { 0.0 } else { used })
            .err();
        if reason.is_none() && demand.reserved.contains(&id) && !vm.is_draining() {
            reason = Some(UnremovableReason::Awaited.into());
        }
        let may_go = reason.is_none() || vm.is_being_consolidated();
        let moving = member.pods.iter().map(|pod| &**pod).filter(|pod| may_go && must_move(pod, drain));
        let moving =
            moving.chain(snapshot.headroom.get(&id).into_iter().flatten().copied().filter(|_| may_go));
        let pods = moving.collect();
        let since = since.get(&vm.name).copied().unwrap_or(now);
        let goes_alone = node.shares_volumes;
        candidates.push(Candidate {
            node: id,
            group,
            vm,
            pods,
            utilization: used,
            since,
            reason,
            goes_alone,
        });
        decision
            .report
            .loads
            .insert(vm.name.clone(), Load::of(vm.size_in(snapshot.facts.catalog), member.pods));
        if let Some(pause) = vm.scale_down_pause(now) {
            decision.due_or_requeue(pause.until, now);
        }
    }
    // The fullest nodes of the first zones take the pods.
    targets.sort_by(|a, b| a.zone_rank.cmp(&b.zone_rank).then(b.utilization.total_cmp(&a.utilization)));
    // The order of the candidates must last, or none would stay unneeded.
    let rank = |candidate: &Candidate| {
        let zone = std::cmp::Reverse(candidate.group.definition.zone_rank(&candidate.vm.zone));
        (!candidate.vm.is_scaling_down(), zone, !candidate.pods.is_empty(), candidate.since)
    };
    candidates.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.utilization.total_cmp(&b.utilization)));
    (targets.into_iter().map(|target| target.node).collect(), candidates)
}

pub(super) fn conclude(
    Candidate { group, vm, utilization, .. }: &Candidate,
    reason: Reason,
    decision: &mut Decision,
) {
    if vm.is_scaling_down() && !reason.keep.is_unneeded() {
        let why = reason.to_string();
        decision.order(group.name(), Order::CallOff { vm: vm.name.clone(), why });
    }
    let Reason { keep, holds } = reason;
    if !holds.is_empty() {
        decision.report.holds.insert(vm.name.clone(), holds.iter().map(HoldView::of).collect());
    }
    let vm = vm.name.clone();
    let group = group.name().clone();
    decision.report.nodes.push(NodeNote { vm, group, utilization: *utilization, keep });
}
