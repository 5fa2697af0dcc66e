//! Keeps new pods away from the nodes that a group could do without, so that those run empty.
//!
//! A job is never moved. Its node is spare if a job like it would have found room elsewhere.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::{
    Round,
    candidates::{Candidate, conclude},
    swaps::Search,
};
use crate::{
    autoscale::{decision::unremovable::UnremovableReason, facts::workloads::lasting_room, snapshot::Member},
    cluster::pods::{Pod, PodRole, PodState},
    fit::{Mover, NodeId, Shape},
    model::{Group, Spare},
};

/// A node is avoided after this share of `scaleDown.after`, so that the gap between two jobs changes no taint.
const AVOIDED_AFTER: f64 = 0.05;
/// A node is oversized if a VM for its pods would save this share of its cost.
const OVERSIZED_FROM: f64 = 0.3;
/// So many of the empty nodes are tried as a place for the jobs of another.
const STAND_INS_TRIED: usize = 8;

impl<'a> Round<'a, '_> {
    /// Call it for a node that has been counted out.
    pub(super) fn avoid(&mut self, Candidate { node, group, since, .. }: &Candidate) {
        let from = *since + group.definition.scale_down.after.mul_f64(AVOIDED_AFTER);
        if self.decision.due_or_requeue(from, self.snapshot.facts.now) {
            self.spares.insert(*node, Spare::Avoided);
        }
    }

    /// Concludes on the nodes of one group that nothing but jobs holds. It comes last, as it moves no pod.
    pub(super) fn steer(&mut self, group: &'a Group, mut nodes: Vec<Candidate<'a>>) {
        nodes.sort_by_key(|it| (!it.vm.spare.is_some_and(Spare::is_closed), it.since, it.vm.spare.is_none()));
        let counted_out: HashSet<_> =
            nodes.iter().filter(|it| self.could_do_without(it)).map(|it| it.node).collect();
        let oversized = self.oversized(group, &nodes, &counted_out);
        let mut may_close = true;
        for candidate in &nodes {
            let Some(mut reason) = candidate.reason.clone() else { continue };
            let closed = match candidate.node {
                node if counted_out.contains(&node) => Some(Spare::Closed),
                node => oversized.contains(&node).then_some(Spare::Oversized),
            };
            if let Some(closed) = closed {
                self.memory.unneeded_since.insert(candidate.vm.name.clone(), candidate.since);
                self.avoid(candidate);
                let due = candidate.since + group.definition.scale_down.after;
                if self.decision.due_or_requeue(due, self.snapshot.facts.now)
                    && may_close
                    && !self.must_stay_open(candidate.node)
                {
                    may_close = false;
                    self.spares.insert(candidate.node, closed);
                }
                let spare = self.spares.get(&candidate.node).copied();
                reason.keep =
                    UnremovableReason::AwaitsJobs { is_oversized: closed == Spare::Oversized, spare };
            }
            conclude(candidate, reason, self.decision);
        }
    }

    /// These pods would wait for a closed node, and nothing would open it for them.
    fn must_stay_open(&self, node: NodeId) -> bool {
        let Member { node: Some(facts), pods, .. } = self.snapshot.members[node] else { return false };
        let view = self.snapshot.facts.view;
        let host = self.snapshot.packer.simulation.host(node);
        let room = lasting_room(facts, pods);
        let could_run = |pod: &Shape| pod.accepts(host) && room.holds(&pod.requests);
        // A DaemonSet tolerates a cordon by itself, but no other taint.
        let is_missing = |daemon: &Shape| {
            !pods.iter().any(|pod| {
                pod.role == PodRole::Daemon && !pod.shape.is_terminating && daemon.is_template_of(&pod.shape)
            })
        };
        let is_left_out = |pod: &Pod| match pod.state {
            PodState::Waiting { from, .. } => {
                pod.is_expendable || pod.shape.unmodelled.is_some() || from > self.snapshot.facts.now
            }
            _ => false,
        };
        view.daemon_sets.values().any(|daemon| could_run(daemon) && is_missing(daemon))
            || view.pending.values().any(|pod| is_left_out(pod) && could_run(&pod.shape))
    }

    fn could_do_without(&mut self, candidate: &Candidate<'a>) -> bool {
        let Candidate { node, group, ref pods, .. } = *candidate;
        if self.destinations.contains(&node) {
            return false;
        }
        if self.is_above_minimum(group)
            && let Ok(moves) = self.mover.move_pods(&mut self.snapshot.packer.simulation, node, pods)
        {
            self.destinations.extend(moves.iter().map(|(_, node)| node));
            *self.counted_out.entry(group.name()).or_default() += 1;
            return true;
        }
        self.trade_places(candidate)
    }

    /// The scheduler scatters jobs over empty nodes. The one that has been empty for the shortest time stands in
    /// for this node, so that a short job restarts no long wait. The stand-in still goes if it stays empty.
    fn trade_places(&mut self, candidate: &Candidate<'a>) -> bool {
        let Some(empty) = self.waiting_empty.get_mut(candidate.group.name()) else { return false };
        // Of equals, the one that stands in already goes on doing so.
        let is_avoided =
            |node: NodeId| self.snapshot.members[node].vm.is_some_and(|(_, vm)| vm.spare.is_some());
        empty.sort_by_key(|(since, node)| (Reverse(*since), is_avoided(*node)));
        let simulation = &mut self.snapshot.packer.simulation;
        let mut takes_its_pods = |stand_in: NodeId| {
            simulation.set_present(stand_in, true);
            let has_room = Mover::move_onto(simulation, candidate.node, &candidate.pods, stand_in).is_ok();
            simulation.set_present(stand_in, has_room);
            has_room
        };
        let mut younger =
            empty.iter().take_while(|(since, _)| *since >= candidate.since).take(STAND_INS_TRIED);
        let Some(at) = younger.position(|(_, node)| takes_its_pods(*node)) else { return false };
        let (_, stand_in) = empty.remove(at);
        self.spares.remove(&stand_in);
        self.mover.add_target(stand_in);
        true
    }

    /// A stream of small jobs would keep a large node for ever, since a node with a job is not consolidated.
    fn oversized(
        &self,
        group: &'a Group,
        nodes: &[Candidate<'a>],
        counted_out: &HashSet<NodeId>,
    ) -> HashSet<NodeId> {
        let definition = &group.definition;
        if !definition.consolidates() || definition.headroom.is_some() || group.target >= definition.max_size
        {
            return HashSet::default();
        }
        let search = Search::new(self.snapshot, group, nodes, self.target_of(group), self.demand);
        let is_oversized = |at: &usize| {
            !counted_out.contains(&nodes[*at].node)
                && !self.destinations.contains(&nodes[*at].node)
                && search.best_saving(self.snapshot, *at) >= OVERSIZED_FROM
        };
        (0..nodes.len()).filter(is_oversized).map(|at| nodes[at].node).collect()
    }

    /// Orders the taints of each node whose state has changed.
    pub(super) fn order_steering(&mut self) {
        for (node, member) in self.snapshot.members.iter().enumerate() {
            let Some((group, vm)) = member.vm.filter(|(_, vm)| vm.is_active() && !vm.is_scaling_down())
            else {
                continue;
            };
            let spare = self.spares.get(&node).copied();
            if spare != vm.spare {
                self.decision
                    .steering
                    .entry(group.name().clone())
                    .or_default()
                    .insert(vm.name.clone(), spare);
            }
        }
    }
}
