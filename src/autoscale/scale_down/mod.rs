//! Finds the nodes that the cluster can do without, and removes those that have stayed so.

mod candidates;
mod consolidate;
mod moves;
mod outgrown;
pub(super) mod rules;
mod spares;
mod swaps;

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use self::{
    candidates::{Candidate, conclude, survey},
    consolidate::patience,
    rules::{UNDERUSED_BELOW, is_in_use},
};
use crate::{
    autoscale::{
        decision::{Decision, memory::Memory, unremovable::UnremovableReason},
        facts::{
            Facts,
            workloads::{is_awaited_job, must_move},
        },
        scale_up::Demand,
        snapshot::ClusterSnapshot,
    },
    cluster::pods::Pod,
    fit::{Evictee, Mover, Moves, NodeId, SharedShape, Stuck},
    model::{Allocatable, Group, GroupName, HeldBack, Order, Reach, Stage, Vm, consolidation_successor},
};

const EMPTY_AT_ONCE: usize = 50;
const DRAINS_AT_ONCE: usize = 10;
const WORST_CASE_CHECKS: u32 = 20;
/// A binding that was under way at the cordon shows within this time.
const SETTLE: Duration = Duration::from_secs(1);

/// A group is expected to get more jobs for this many times `scaleDown.after` from its last.
const JOBS_EXPECTED_FOR: u32 = 6;

struct Round<'a, 's> {
    snapshot: &'s mut ClusterSnapshot<'a>,
    demand: &'s Demand,
    memory: &'s mut Memory,
    decision: &'s mut Decision,
    /// The nodes that would take the pods of others, and must therefore stay.
    destinations: HashSet<NodeId>,
    /// By group: how many of its nodes have been counted out.
    counted_out: HashMap<&'a GroupName, u32>,
    /// By group: the empty nodes that wait for their time, each with since when.
    waiting_empty: HashMap<&'a GroupName, Vec<(Timestamp, NodeId)>>,
    /// The nodes that new pods should avoid.
    avoided: HashSet<NodeId>,
    /// The groups that have a consolidation under way.
    consolidating: HashSet<&'a GroupName>,
    mover: Mover,
    leaving: usize,
    /// Of the nodes that leave with pods: how many there are, where their pods go, and which budgets cover those.
    draining: usize,
    moves: Moves,
    budgets: HashSet<&'a String>,
    worst_case_checks: u32,
}

pub(super) fn scale_down(
    snapshot: &mut ClusterSnapshot,
    demand: &Demand,
    memory: &mut Memory,
    decision: &mut Decision,
) {
    let groups = &snapshot.facts.records.groups;
    moves::review(snapshot, demand, memory, decision);
    let (targets, mut candidates) = survey(snapshot, demand, memory, decision);
    snapshot.keep_zones_in_spreads();
    note_jobs(snapshot, memory, decision);
    let mut round = Round {
        snapshot,
        demand,
        memory,
        decision,
        destinations: HashSet::default(),
        counted_out: HashMap::default(),
        waiting_empty: HashMap::default(),
        avoided: HashSet::default(),
        consolidating: HashSet::default(),
        mover: Mover::new(targets.clone()),
        leaving: 0,
        draining: 0,
        moves: Moves::new(),
        budgets: HashSet::default(),
        worst_case_checks: 0,
    };
    round.reserve_for_drains();
    for (group, vms) in groups {
        let Some(successor) = consolidation_successor(vms) else { continue };
        round.consolidating.insert(group.name());
        let old: Vec<_> = candidates
            .extract_if(.., |it| it.vm.is_being_consolidated() && it.vm.successor() == Some(successor))
            .collect();
        round.pursue(group, successor, &old, &targets);
    }
    let mut replaceable: HashMap<&GroupName, Vec<_>> = HashMap::default();
    let mut busy: HashMap<&GroupName, Vec<_>> = HashMap::default();
    for candidate in candidates {
        let group = candidate.group.name();
        if candidate.awaits_jobs {
            busy.entry(group).or_default().push(candidate);
        } else if let Some(candidate) = round.judge(candidate) {
            replaceable.entry(group).or_default().push(candidate);
        }
    }
    for (group, vms) in groups {
        let Some(nodes) = replaceable.remove(group.name()) else { continue };
        round.consolidate(group, vms, nodes, &targets);
    }
    for (group, vms) in groups {
        let Some(nodes) = busy.remove(group.name()) else { continue };
        round.steer(group, vms, nodes);
    }
    round.order_steering();
    round.delete_empty_groups();
    round.decision.report.nodes.sort_by(|a, b| a.vm.cmp(&b.vm));
    round.answer_daemons();
}

/// New pods are steered only in a group that runs jobs. It is also slower to move pods, as the next jobs may use the room.
fn note_jobs(snapshot: &ClusterSnapshot, memory: &mut Memory, decision: &mut Decision) {
    let now = snapshot.facts.now;
    for member in &snapshot.members {
        let Some((group, _)) = member.vm else {
            continue;
        };
        if member.pods.iter().any(|pod| is_awaited_job(pod, &group.definition.drain)) {
            let until = now + group.definition.scale_down.after * JOBS_EXPECTED_FOR;
            memory.expects_jobs.insert(group.name().clone(), until);
        }
    }
    memory.expects_jobs.retain(|_, until| !decision.due_or_requeue(*until, now));
}

impl<'a> Round<'a, '_> {
    /// A drain may be held up for long, and its pods must still find room afterwards.
    fn reserve_for_drains(&mut self) {
        for (node, member) in self.snapshot.members.iter().enumerate() {
            let Some((group, _)) = member.vm.filter(|(_, vm)| vm.is_leaving() && vm.is_draining()) else {
                continue;
            };
            let will_move =
                |pod: &Pod| must_move(pod, &group.definition.drain) && !pod.traits.runs_to_completion;
            for pod in member.pods.iter().filter(|pod| will_move(pod)) {
                let next = [Evictee::anywhere(self.snapshot.facts.view.successor(pod))];
                let moves = self.mover.move_pods(&mut self.snapshot.packer.simulation, node, &next);
                self.destinations.extend(moves.unwrap_or_default().into_iter().map(|(_, node)| node));
            }
        }
    }

    /// Concludes on the node, or gives it back if it may yet be replaced.
    fn judge(&mut self, mut candidate: Candidate<'a>) -> Option<Candidate<'a>> {
        use UnremovableReason::{Budget, HoldsHeadroom, InUse, Minimum, NoRoom, Preference, TightFit};
        let Candidate { group, vm, utilization, .. } = candidate;
        if let Some(reason) = candidate.reason.take() {
            // Each drain uses a budget up for a moment, which must not make the next node wait anew.
            // Nor must a restart, after which a zone has yet to answer.
            let Facts { zones, now, .. } = self.snapshot.facts;
            let is_unseen = zones.get(&vm.zone).is_some_and(|zone| zone.reach == Reach::Unknown);
            if (is_unseen || matches!(reason.keep, Budget(..))) && candidate.since < now {
                self.memory.unneeded_since.insert(vm.name.clone(), candidate.since);
            }
            conclude(&candidate, reason, self.decision);
            return None;
        }
        let keep = if is_in_use(group, vm, utilization) {
            InUse
        } else {
            self.try_without(&candidate).unwrap_or_else(|keep| keep)
        };
        let is_replaceable =
            matches!(keep, HoldsHeadroom | InUse | Minimum { .. } | NoRoom(_) | Preference(_) | TightFit(_))
                && !vm.is_scaling_down();
        if is_replaceable && group.definition.consolidates() {
            return Some(Candidate { reason: Some(keep.into()), ..candidate });
        }
        if keep.is_unneeded() {
            self.memory.unneeded_since.insert(vm.name.clone(), candidate.since);
        }
        conclude(&candidate, keep.into(), self.decision);
        None
    }

    /// The group's target, without the nodes that have been counted out.
    fn target_of(&self, group: &Group) -> u32 {
        group.target.saturating_sub(self.counted_out.get(group.name()).copied().unwrap_or(0))
    }

    fn is_above_minimum(&self, group: &Group) -> bool {
        self.target_of(group) > group.min_size()
    }

    /// An error says why the node is needed.
    fn try_without(&mut self, candidate: &Candidate<'a>) -> Result<UnremovableReason, UnremovableReason> {
        let Candidate { node, group, vm, ref pods, since, .. } = *candidate;
        let now = self.snapshot.facts.now;
        if !self.is_above_minimum(group) {
            let is_reached_by_others = group.target > group.min_size();
            return Err(UnremovableReason::Minimum { floor: group.minimum_in_words(), is_reached_by_others });
        }
        if self.destinations.contains(&node) {
            return Err(UnremovableReason::TakesPods);
        }
        let mut delay = self.delay(candidate);
        let disrupts =
            !vm.is_scaling_down() && candidate.real_pods() > 0 && !group.definition.disruption.is_none();
        if disrupts
            && delay.is_none()
            && let Err(why) = self.disruption_room(group)
        {
            delay = Some(UnremovableReason::DisruptionLimited(why));
        }
        let simulation = &mut self.snapshot.packer.simulation;
        let checks_worst_case = delay.is_none() && !pods.is_empty() && !vm.is_draining();
        let doubt =
            checks_worst_case.then(|| self.mover.check_worst_case(simulation, node, pods).err()).flatten();
        self.worst_case_checks += u32::from(checks_worst_case);
        let has_company =
            checks_worst_case && doubt.is_none() && !vm.is_scaling_down() && !self.moves.is_empty();
        if has_company && !self.mover.passes_worst_case_beside(simulation, node, pods, &self.moves) {
            self.decision.due_or_requeue(now + SETTLE, now);
            delay = Some(UnremovableReason::Queued);
        }
        let moves =
            self.mover.move_pods(simulation, node, pods).map_err(|stuck| candidate.why_stuck(stuck))?;
        if let Some(Stuck::NoRoom(at) | Stuck::WorseOff(at)) = doubt {
            Mover::move_back(simulation, node, moves);
            return Err(UnremovableReason::for_pod(pods[at].pod, UnremovableReason::TightFit));
        }
        self.destinations.extend(moves.iter().map(|(_, node)| node));
        *self.counted_out.entry(group.name()).or_default() += 1;
        self.avoid(candidate);
        if let Some(delay) = delay {
            if pods.is_empty() {
                self.waiting_empty.entry(group.name()).or_default().push((since, node));
            }
            return Ok(delay);
        }
        self.leaving += 1;
        self.draining += if candidate.goes_alone { DRAINS_AT_ONCE } else { usize::from(!pods.is_empty()) };
        self.moves.extend(moves);
        self.budgets.extend(self.budgets_of(candidate));
        match vm.scale_down_stage() {
            None => {
                let why = match (candidate.real_pods(), self.demand.giving_way.get(&node)) {
                    (0, Some(pod)) => {
                        format!("the node is empty, and a VM for pending pod {} needs its room", pod.name)
                    }
                    (0, None) => "the node is empty".into(),
                    (count, _) => format!(
                        "{:.0}% of the node is requested, and its pods ({count}) fit elsewhere",
                        candidate.utilization * 100.0
                    ),
                };
                self.decision
                    .order(group.name(), Order::Cordon { vm: vm.name.clone(), is_disruption: disrupts, why });
            }
            Some(Stage::Cordoned) if self.has_settled(vm) => {
                self.decision.order(group.name(), Order::Drain(vm.name.clone()));
            }
            Some(_) => {}
        }
        Ok(if self.snapshot.facts.catalog.autoscale.observe_only {
            UnremovableReason::Observed
        } else {
            UnremovableReason::Leaving
        })
    }

    /// How many more of the group's nodes may start to go. If none may, the error completes the sentence "it waits".
    fn disruption_room(&mut self, group: &Group) -> Result<u32, String> {
        let Facts { records, now, .. } = self.snapshot.facts;
        let vms =
            records.groups.iter().find(|(it, _)| it.name() == group.name()).map_or(&[][..], |(_, vms)| vms);
        let disrupts = |order: &&Order| matches!(order, Order::Cordon { is_disruption: true, .. });
        let ordered = self.decision.orders_for(group.name()).iter().filter(disrupts).count() as u32;
        group.disruption_room(group.disrupted(vms, |_| true) + ordered, now).map_err(
            |HeldBack { why, until }| {
                if let Some(at) = until {
                    self.decision.due_or_requeue(at, now);
                }
                why
            },
        )
    }

    /// Whether the node has been cordoned for long enough to show every pod that has come to it.
    fn has_settled(&mut self, vm: &Vm) -> bool {
        let now = self.snapshot.facts.now;
        let since = vm.departure().and_then(|departure| departure.waiting_since).unwrap_or(now);
        self.decision.due_or_requeue(since + SETTLE, now)
    }

    fn budgets_of(&self, candidate: &Candidate<'a>) -> HashSet<&'a String> {
        let budgets = &self.snapshot.facts.view.budgets;
        candidate.pods.iter().flat_map(|it| budgets.covering(&it.pod.traits)).map(|(name, _)| name).collect()
    }

    /// Why the node does not go yet, should it be unneeded.
    fn delay(&mut self, candidate: &Candidate<'a>) -> Option<UnremovableReason> {
        let Candidate { node, group, vm, pods, since, goes_alone, .. } = candidate;
        let now = self.snapshot.facts.now;
        let gives_way = self.demand.giving_way.contains_key(node);
        let after = if gives_way { Duration::ZERO } else { group.definition.scale_down.after };
        // Where most new pods get a VM of their own, a pause after each scale-up would never end.
        let scaled_up_at = group.scaled_up_at.filter(|_| !group.definition.consolidates());
        let load = candidate.utilization;
        let is_in_no_hurry = group.definition.consolidates()
            && self.memory.expects_jobs.contains_key(group.name())
            && load < UNDERUSED_BELOW;
        let due = *since + if is_in_no_hurry { patience(load, 1.0 - load, after) } else { after };
        let cool = scaled_up_at.map_or(now, |at| at + after);
        let must_wait_to_drain = || {
            self.draining >= DRAINS_AT_ONCE
                || self.consolidating.contains(group.name())
                || self.worst_case_checks >= WORST_CASE_CHECKS
                || (due <= now
                    && !self.budgets.is_empty()
                    && !self.budgets.is_disjoint(&self.budgets_of(candidate)))
        };
        let is_busy = self.leaving >= EMPTY_AT_ONCE
            || (*goes_alone && self.leaving > 0)
            || (!pods.is_empty() && must_wait_to_drain());
        match vm.scale_down_stage() {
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

    fn delete_empty_groups(&mut self) {
        let facts = self.snapshot.facts;
        let before = std::mem::take(&mut self.memory.empty_since);
        for (group, vms) in &facts.records.groups {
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
            if self.demand.unplaced.iter().any(would_ask) {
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
