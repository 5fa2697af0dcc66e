//! The nodes that a scale-down may remove or replace, and the answer that each gets.

use std::sync::Arc;

use jiff::Timestamp;

use super::rules::{Reason, Rules, is_in_use};
use crate::{
    autoscale::{
        decision::{
            Decision,
            memory::Memory,
            report::{Load, NodeNote},
            unremovable::UnremovableReason,
        },
        facts::workloads::{is_awaited_job, must_move, utilization},
        scale_up::Demand,
        snapshot::ClusterSnapshot,
    },
    cluster::pods::{Pod, PodRole},
    fit::{Evictee, NodeId, Simulation, Stuck},
    model::{DrainRules, Group, Order, ScaledBy, Vm},
    plan::HoldView,
};

/// A node of a group that pending pods scale.
pub(super) struct Candidate<'a> {
    pub node: NodeId,
    pub group: &'a Group,
    pub vm: &'a Vm,
    /// The pods that need another node.
    pub pods: Vec<Moving<'a>>,
    /// Only jobs hold it. They are among its `pods`, to see whether their like would have room elsewhere.
    pub awaits_jobs: bool,
    pub utilization: f64,
    pub since: Timestamp,
    /// Why it cannot simply be removed, once that is known.
    pub reason: Option<Reason>,
    pub goes_alone: bool,
}

/// A pod, and the one that would be made in its place.
pub(super) struct Moving<'a> {
    pub pod: &'a Pod,
    pub next: Evictee,
}

impl AsRef<Evictee> for Moving<'_> {
    fn as_ref(&self) -> &Evictee {
        &self.next
    }
}

impl Candidate<'_> {
    pub fn why_stuck(&self, stuck: Stuck) -> UnremovableReason {
        match stuck {
            Stuck::NoRoom(at) => UnremovableReason::for_pod(self.pods[at].pod, UnremovableReason::NoRoom),
            Stuck::WorseOff(at) => {
                UnremovableReason::for_pod(self.pods[at].pod, UnremovableReason::Preference)
            }
        }
    }

    /// Counts its pods without the placeholders for headroom.
    pub fn real_pods(&self) -> usize {
        self.pods.iter().filter(|it| it.pod.role != PodRole::Headroom).count()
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
    snapshot: &mut ClusterSnapshot<'a>,
    demand: &Demand,
    memory: &mut Memory,
    decision: &mut Decision,
) -> (Vec<NodeId>, Vec<Candidate<'a>>) {
    let now = snapshot.facts.now;
    let view = snapshot.facts.view;
    let since = std::mem::take(&mut memory.unneeded_since);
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
        if node.is_ready && !demand.giving_way.contains_key(&id) && member.vm.is_none_or(stays) {
            let zone_rank = member.vm.map_or(0, |(group, vm)| group.definition.zone_rank(&vm.zone));
            targets.push(Target { node: id, zone_rank, utilization: used });
        }
        let is_ours = |(group, vm): &(&Group, &Vm)| {
            group.definition.scaled_by == ScaledBy::PendingPods && vm.is_active()
        };
        let Some((group, vm)) = member.vm.filter(is_ours) else { continue };
        // A node in use can still be replaced, so all else that holds it must be known.
        let check = |pods: &[Arc<Pod>], used: f64| {
            rules.check(pods, node, group, vm, if group.definition.consolidates() { 0.0 } else { used })?;
            if demand.reserved.contains(&id) && !vm.is_draining() {
                return Err(UnremovableReason::Awaited.into());
            }
            let mut moving =
                pods.iter().filter(|pod| !memory.failed_moves.is_empty() && must_move(pod, drain));
            let paused = moving.find_map(|pod| Some((pod, memory.stays_until(&pod.workload, now)?)));
            paused.map_or(Ok(()), |(pod, until)| {
                Err(Reason::from(UnremovableReason::MoveFailed(pod.name.clone(), until)))
            })
        };
        let reason = check(member.pods, used).err();
        let is_job = |pod: &Arc<Pod>| is_awaited_job(pod, drain);
        let awaits_jobs = vm.departure().is_none() && member.pods.iter().any(is_job) && {
            let others: Vec<_> = member.pods.iter().filter(|pod| !is_job(pod)).cloned().collect();
            let used = utilization(node, &others, drain);
            !is_in_use(group, vm, used) && check(&others, used).is_ok()
        };
        let mut pods = Vec::new();
        if reason.is_none() || awaits_jobs || vm.is_being_consolidated() {
            let real = member
                .pods
                .iter()
                .map(|pod| &**pod)
                .filter(|pod| must_move(pod, drain) || is_awaited_job(pod, drain));
            let placeholders = snapshot.headroom.get(&id).into_iter().flatten().copied();
            let moving = |pod| Moving { pod, next: Evictee::anywhere(view.successor(pod)) };
            pods.extend(real.chain(placeholders).map(moving));
            // Once some have gone, those that are left seem better off than they were.
            if !vm.is_draining() {
                note_standings(&mut snapshot.packer.simulation, &mut pods, id);
            }
        }
        if let Some(Reason { keep: UnremovableReason::MoveFailed(_, until), .. }) = &reason {
            decision.due_or_requeue(*until, now);
        }
        let since = since.get(&vm.name).copied().unwrap_or(now);
        let goes_alone = node.shares_volumes;
        candidates.push(Candidate {
            node: id,
            group,
            vm,
            pods,
            awaits_jobs,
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
        let gives_way = demand.giving_way.contains_key(&candidate.node);
        (
            !candidate.vm.is_scaling_down(),
            !gives_way,
            zone,
            !candidate.pods.is_empty(),
            candidate.since,
            !candidate.vm.is_avoided,
        )
    };
    candidates.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.utilization.total_cmp(&b.utilization)));
    (targets.into_iter().map(|target| target.node).collect(), candidates)
}

fn note_standings(simulation: &mut Simulation, pods: &mut [Moving], node: NodeId) {
    let shapes: Vec<_> = pods.iter().map(|it| &it.pod.shape).collect();
    for (pod, standing) in pods.iter_mut().zip(simulation.standings(&shapes, node)) {
        pod.next.standing = standing.map(Box::new);
    }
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
