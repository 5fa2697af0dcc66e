//! Finds the nodes that the cluster can do without, and removes those that have stayed so.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::{
    Decision, NodeNote, UnremovableReason,
    snapshot::ClusterSnapshot,
    unremovable::{Reason, Rules, must_move, utilization},
    up::Demand,
};
use crate::{
    cluster::pods::Pod,
    fit::{Mover, NodeId, SharedShape},
    model::{Allocatable, DrainRules, Group, GroupName, Hold, Reclaim, ReclaimStage, ScaledBy, Vm, VmName},
    plan::HoldView,
    service::Order,
};

/// Nodes with pods go one at a time.
const EMPTY_AT_ONCE: usize = 50;
const REHEARSALS: u32 = 10;
/// For a binding that was under way at the cordon to show.
const SETTLE: Duration = Duration::from_secs(1);
/// A node that is added this soon for a pod that was moved counts as caused by the move.
const BLAME: Duration = Duration::from_mins(2);
const REGRET: Duration = Duration::from_hours(6);

/// What one decision tells the next. A restart forgets it, which only delays removals.
#[derive(Default)]
pub struct Memory {
    unneeded_since: HashMap<VmName, Timestamp>,
    empty_since: HashMap<GroupName, Timestamp>,
    /// Until when each shape counts as just moved.
    moved: HashMap<SharedShape, Timestamp>,
    /// Until when each shape is not moved again.
    regretted: HashMap<SharedShape, Timestamp>,
    paused_at: Option<Timestamp>,
}

impl Memory {
    /// The time from `at` to the next decision counts toward no node's `scaleDown.after`.
    pub(super) fn pause(&mut self, at: Timestamp) {
        self.paused_at.get_or_insert(at);
    }

    fn resume(&mut self, now: Timestamp) {
        let Some(paused_at) = self.paused_at.take().filter(|at| *at < now) else { return };
        for since in self.unneeded_since.values_mut().chain(self.empty_since.values_mut()) {
            *since = now.min(*since + now.duration_since(paused_at));
        }
    }
}

struct Candidate<'a> {
    node: NodeId,
    group: &'a Group,
    vm: &'a Vm,
    pods: Vec<&'a Pod>,
    utilization: f64,
    since: Timestamp,
}

struct Round<'a, 's> {
    snapshot: &'s mut ClusterSnapshot<'a>,
    memory: &'s mut Memory,
    decision: &'s mut Decision,
    mover: Mover,
    takers: HashSet<NodeId>,
    /// By group: how many of its nodes have been counted out.
    spent: HashMap<&'a GroupName, u32>,
    leaving: usize,
    is_draining: bool,
    rehearsals: u32,
}

pub(super) fn scale_down(
    snapshot: &mut ClusterSnapshot,
    demand: &Demand,
    memory: &mut Memory,
    decision: &mut Decision,
) {
    let now = snapshot.facts.now;
    memory.resume(now);
    memory.moved.retain(|_, until| *until > now);
    memory.regretted.retain(|_, until| *until > now);
    let blamed = demand.adding_for.iter().filter(|shape| memory.moved.contains_key(*shape));
    memory.regretted.extend(blamed.map(|shape| (shape.clone(), now + REGRET)));

    let since = std::mem::take(&mut memory.unneeded_since);
    let (rules, mut candidates, mut targets) = (Rules::new(snapshot.facts), Vec::new(), Vec::new());
    let no_rules = DrainRules::default();
    for (id, member) in snapshot.members.iter().enumerate() {
        let Some(node) = member.node else { continue };
        let drain = member.vm.map_or(&no_rules, |(group, _)| &group.definition.drain);
        let used = utilization(node, member.pods, drain);
        if node.is_ready
            && member.vm.is_none_or(|(_, vm)| vm.is_active() && vm.reclaim.is_none() && vm.replace.is_none())
        {
            targets.push((member.vm.map_or(0, |(group, vm)| group.definition.zone_rank(&vm.zone)), used, id));
        }
        let is_ours = |(group, vm): &(&Group, &Vm)| {
            group.definition.scaled_by == ScaledBy::PendingPods && vm.is_active()
        };
        let Some((group, vm)) = member.vm.filter(is_ours) else { continue };
        let is_awaited = demand.reserved.contains(&id) && vm.drain_mode().is_none();
        let mut candidate =
            Candidate { node: id, group, vm, pods: Vec::new(), utilization: used, since: now };
        match rules.check(member, node, group, vm, used).and(if is_awaited {
            Err(UnremovableReason::Awaited.into())
        } else {
            Ok(())
        }) {
            Err(reason) => conclude(&candidate, reason, decision),
            Ok(()) => {
                candidate.pods =
                    member.pods.iter().map(|pod| &**pod).filter(|pod| must_move(pod, drain)).collect();
                candidate.since = since.get(&vm.name).copied().unwrap_or(now);
                candidates.push(candidate);
            }
        }
        vm.reprieve.iter().for_each(|reprieve| _ = decision.due_or_requeue(reprieve.until, now));
    }
    // The fullest nodes of the first zones take the pods.
    // The order of the candidates must last, or none would stay unneeded.
    targets.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
    let rank = |candidate: &Candidate| {
        let zone = std::cmp::Reverse(candidate.group.definition.zone_rank(&candidate.vm.zone));
        (candidate.vm.reclaim.is_none(), zone, !candidate.pods.is_empty(), candidate.since)
    };
    candidates.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.utilization.total_cmp(&b.utilization)));

    let mut round = Round {
        snapshot,
        memory,
        decision,
        mover: Mover::new(targets.into_iter().map(|(.., node)| node).collect()),
        takers: HashSet::default(),
        spent: HashMap::default(),
        leaving: 0,
        is_draining: false,
        rehearsals: 0,
    };
    round.reserve_for_drains();
    for candidate in &candidates {
        let keep = round.try_without(candidate).unwrap_or_else(|keep| keep);
        if keep.is_unneeded() {
            round.memory.unneeded_since.insert(candidate.vm.name.clone(), candidate.since);
        }
        conclude(candidate, keep.into(), round.decision);
    }
    round.delete_empty_groups(demand);
    decision.report.nodes.sort_by(|a, b| a.vm.cmp(&b.vm));
}

fn conclude(Candidate { group, vm, utilization, .. }: &Candidate, reason: Reason, decision: &mut Decision) {
    let Reason { keep, holds } = reason;
    if vm.reclaim.is_some() && !keep.is_unneeded() {
        let why = holds.first().map_or_else(|| keep.to_string(), Hold::to_string);
        decision.order(group.name(), Order::CallOff { vm: vm.name.clone(), why });
    }
    if !holds.is_empty() {
        decision.report.holds.insert(vm.name.clone(), holds.iter().map(HoldView::of).collect());
    }
    let (vm, group) = (vm.name.clone(), group.name().clone());
    decision.report.nodes.push(NodeNote { vm, group, utilization: *utilization, keep });
}

impl<'a> Round<'a, '_> {
    /// A drain may be held up for long, and its pods must still find room afterwards.
    fn reserve_for_drains(&mut self) {
        for (node, member) in self.snapshot.members.iter().enumerate() {
            let Some((group, _)) = member.vm.filter(|(_, vm)| vm.is_leaving() && vm.drain_mode().is_some())
            else {
                continue;
            };
            let will_move =
                |pod: &Pod| must_move(pod, &group.definition.drain) && !pod.traits.runs_to_completion;
            for pod in member.pods.iter().filter(|pod| will_move(pod)) {
                let moved = self.mover.vacate(&mut self.snapshot.packer.simulation, node, &[&pod.shape]);
                self.takers.extend(moved.unwrap_or_default());
            }
        }
    }

    /// An error says why the node is needed.
    fn try_without(&mut self, candidate: &Candidate<'a>) -> Result<UnremovableReason, UnremovableReason> {
        let Candidate { node, group, vm, ref pods, .. } = *candidate;
        let (now, name) = (self.snapshot.facts.now, |index: usize| pods[index].name.clone());
        if self.spent.get(group.name()).unwrap_or(&0) + group.definition.min_size >= group.target {
            return Err(UnremovableReason::Minimum);
        }
        if self.takers.contains(&node) {
            return Err(UnremovableReason::TakesPods);
        }
        if let Some(index) = pods.iter().position(|pod| self.memory.regretted.contains_key(&pod.shape)) {
            return Err(UnremovableReason::MoveRegretted(name(index)));
        }
        let delay = self.delay(candidate);
        let shapes: Vec<_> = pods.iter().map(|pod| &pod.shape).collect();
        let simulation = &mut self.snapshot.packer.simulation;
        let is_rehearsed = delay.is_none() && !pods.is_empty() && vm.drain_mode().is_none();
        let doubt = is_rehearsed.then(|| self.mover.rehearse(simulation, node, &shapes).err()).flatten();
        self.rehearsals += u32::from(is_rehearsed);
        if let Some(index) = doubt {
            return Err(if pods.len() == 1 {
                UnremovableReason::NoRoom(name(index))
            } else {
                UnremovableReason::TightFit(name(index))
            });
        }
        self.takers.extend(
            self.mover
                .vacate(simulation, node, &shapes)
                .map_err(|index| UnremovableReason::NoRoom(name(index)))?,
        );
        *self.spent.entry(group.name()).or_default() += 1;
        if let Some(delay) = delay {
            return Ok(delay);
        }
        self.leaving += 1;
        self.is_draining |= !pods.is_empty();
        match vm.reclaim {
            None => {
                let why = match pods.len() {
                    0 => "the node is empty".into(),
                    count => format!(
                        "{:.0}% of the node is requested, and its pods ({count}) fit elsewhere",
                        candidate.utilization * 100.0
                    ),
                };
                self.decision.order(group.name(), Order::Cordon { vm: vm.name.clone(), why });
            }
            Some(Reclaim { stage: ReclaimStage::Cordoned, since })
                if self.decision.due_or_requeue(since + SETTLE, now) =>
            {
                self.decision.order(group.name(), Order::Drain(vm.name.clone()));
            }
            Some(_) => {}
        }
        if vm.reclaim.is_some() {
            self.memory.moved.extend(shapes.into_iter().map(|shape| (shape.clone(), now + BLAME)));
        }
        Ok(if self.snapshot.facts.catalog.autoscale.observe_only {
            UnremovableReason::Observed
        } else {
            UnremovableReason::Leaving
        })
    }

    /// Why the node does not go yet, should it be unneeded.
    fn delay(&mut self, Candidate { group, vm, pods, since, .. }: &Candidate) -> Option<UnremovableReason> {
        let (now, after) = (self.snapshot.facts.now, group.definition.scale_down.after);
        let (due, cool) = (*since + after, group.scaled_up_at.map_or(now, |at| at + after));
        let is_busy = self.leaving >= EMPTY_AT_ONCE
            || (!pods.is_empty() && (self.is_draining || self.rehearsals >= REHEARSALS));
        match vm.reclaim {
            Some(_) => None,
            None if cool > due && !self.decision.due_or_requeue(cool, now) => {
                Some(UnremovableReason::CoolingDown(cool))
            }
            None if !self.decision.due_or_requeue(due, now) => Some(UnremovableReason::Unneeded(due)),
            None => is_busy.then(|| {
                self.decision.due_or_requeue(now + SETTLE, now);
                UnremovableReason::Queued
            }),
        }
    }

    fn delete_empty_groups(&mut self, demand: &Demand) {
        let (facts, before) = (self.snapshot.facts, std::mem::take(&mut self.memory.empty_since));
        for (group, vms) in &facts.standing.groups {
            let is_idle =
                group.target == 0 && vms.is_empty() && !self.decision.orders.contains_key(group.name());
            if !(group.provisioned && is_idle) || group.deleting || group.paused {
                continue;
            }
            // It would be made again at once, without what it has learned of its nodes and its failures.
            let blank = facts.catalog.machine_types.get(&group.definition.machine_type).map(|machine| {
                crate::fit::Resources::offered(
                    &Allocatable::expected(&group.definition, machine, None),
                    &machine.resources,
                )
            });
            let templates = self.snapshot.templates.of(group, vms);
            let would_ask = |pod: &SharedShape| {
                blank.as_ref().is_some_and(|room| room.holds(&pod.requests))
                    && templates.iter().any(|template| pod.accepts(&template.host))
            };
            if demand.unplaced.iter().any(would_ask) {
                continue;
            }
            let since = before.get(group.name()).copied().unwrap_or(facts.now);
            self.memory.empty_since.insert(group.name().clone(), since);
            if self.decision.due_or_requeue(since + group.definition.scale_down.after, facts.now) {
                self.decision.order(group.name(), Order::DeleteGroup);
            }
        }
    }
}
