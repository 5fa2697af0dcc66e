//! Keeps new pods away from the nodes that a group could do without, so that those run empty.
//!
//! A job is never moved. Its node is spare if a job like it would have found room elsewhere.

use std::cmp::Reverse;

use super::{
    Round,
    candidates::{Candidate, conclude},
    swaps::{Search, Swap},
};
use crate::{
    autoscale::{decision::unremovable::UnremovableReason, facts::new_nodes::is_young, snapshot::Member},
    cluster::pods::Pod,
    fit::{Mover, NodeId},
    model::{Group, Order, Vm},
};

/// A node is avoided after this share of `scaleDown.after`, so that the gap between two jobs changes no taint.
const AVOIDED_AFTER: f64 = 0.05;
/// A node is oversized if a VM for its pods would save this share of its cost.
const OVERSIZED_FROM: f64 = 0.3;
/// A job counts as short for one of this many parts of `scaleDown.after`.
const NEWCOMER_PARTS: u32 = 5;
/// So many of the empty nodes are tried as a place for the jobs of another.
const STAND_INS_TRIED: usize = 8;

impl<'a> Round<'a, '_> {
    /// Call it for a node that has been counted out.
    pub(super) fn avoid(&mut self, Candidate { node, group, since, .. }: &Candidate) {
        let from = *since + group.definition.scale_down.after.mul_f64(AVOIDED_AFTER);
        if self.decision.due_or_requeue(from, self.snapshot.facts.now) {
            self.avoided.insert(*node);
        }
    }

    /// Concludes on the nodes of one group that nothing but jobs holds. It comes last, as it moves no pod.
    pub(super) fn steer(&mut self, group: &'a Group, vms: &[Vm], mut nodes: Vec<Candidate<'a>>) {
        nodes.sort_by_key(|it| (it.since, !it.vm.is_avoided));
        let counted_out: Vec<_> = nodes.iter().map(|it| self.could_do_without(it)).collect();
        let search = || Search::new(self.snapshot, group, &nodes, self.target_of(group), self.demand);
        let search = group.definition.consolidates().then(search);
        for (at, candidate) in nodes.iter().enumerate() {
            let Some(mut reason) = candidate.reason.clone() else { continue };
            let may_shrink = !counted_out[at] && !self.destinations.contains(&candidate.node);
            let smaller =
                search.as_ref().filter(|_| may_shrink).and_then(|it| it.smallest(self.snapshot, at));
            let smaller = smaller.filter(|swap| swap.saving() >= OVERSIZED_FROM);
            if counted_out[at] || smaller.is_some() {
                self.memory.unneeded_since.insert(candidate.vm.name.clone(), candidate.since);
                self.avoid(candidate);
                reason.keep = UnremovableReason::AwaitsJobs { is_oversized: smaller.is_some() };
            }
            if let Some(swap) = smaller.filter(|_| self.is_kept_by_newcomers(candidate, vms)) {
                self.add_smaller(candidate, &swap);
            }
            conclude(candidate, reason, self.decision);
        }
    }

    /// A stream of small jobs would keep a large node for ever, since a node with a job is not consolidated.
    fn is_kept_by_newcomers(&mut self, candidate: &Candidate, vms: &[Vm]) -> bool {
        let Candidate { group, pods, since, .. } = candidate;
        let now = self.snapshot.facts.now;
        let after = group.definition.scale_down.after;
        let is_new = |pod: &Pod| now < pod.created_at + after / NEWCOMER_PARTS;
        let mut jobs = pods.iter().map(|it| it.pod).filter(|pod| pod.traits.runs_to_completion);
        now >= *since + after
            && jobs.all(is_new)
            && group.room_to_grow(vms) > 0
            && !vms.iter().any(|vm| vm.is_on_its_way() || is_young(vm, now))
            && self.pause(group, vms).is_none()
    }

    fn add_smaller(&mut self, Candidate { group, vm, pods, .. }: &Candidate, swap: &Swap) {
        let new = self.reserve(group, swap, pods.iter());
        let why = format!(
            "adding a VM of {} in zone {} for the short jobs that keep the larger {}",
            swap.size, new.zone, vm.name
        );
        let vms = vec![new];
        self.decision.order(group.name(), Order::Add { vms, opens_together: false, create: None, why });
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
        if self.trade_places(candidate) {
            return true;
        }
        // An oversized node whose time is up goes once it is empty, so no other counts on its room.
        if self.snapshot.facts.now >= candidate.since + group.definition.scale_down.after {
            self.snapshot.packer.simulation.set_present(node, false);
        }
        false
    }

    /// The scheduler scatters jobs over empty nodes. The one that has been empty for the shortest time stands in
    /// for this node, so that a short job restarts no long wait. The stand-in still goes if it stays empty.
    fn trade_places(&mut self, candidate: &Candidate<'a>) -> bool {
        let Some(empty) = self.waiting_empty.get_mut(candidate.group.name()) else { return false };
        // Of equals, the one that stands in already goes on doing so.
        let is_avoided = |node: NodeId| self.snapshot.members[node].vm.is_some_and(|(_, vm)| vm.is_avoided);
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
        self.avoided.remove(&stand_in);
        self.mover.add_target(stand_in);
        true
    }

    /// Orders the taint of each node whose state has changed.
    pub(super) fn order_steering(&mut self) {
        let members = &self.snapshot.members;
        // The taint weighs more with the scheduler than a preference does.
        let moves_choosy_pods = |member: &Member| {
            member.vm.is_some_and(|(_, vm)| vm.is_in_rollout() || (vm.is_leaving() && vm.is_draining()))
                && member
                    .pods
                    .iter()
                    .any(|pod| pod.shape.preferences.is_some() && !pod.traits.runs_to_completion)
        };
        let may_steer = !members.iter().any(moves_choosy_pods);
        for (node, member) in members.iter().enumerate() {
            let Some((group, vm)) = member.vm.filter(|(_, vm)| vm.is_active() && !vm.is_scaling_down())
            else {
                continue;
            };
            let is_avoided = may_steer
                && self.avoided.contains(&node)
                && self.memory.expects_jobs.contains_key(group.name());
            if is_avoided != vm.is_avoided {
                self.decision
                    .steering
                    .entry(group.name().clone())
                    .or_default()
                    .insert(vm.name.clone(), is_avoided);
            }
        }
    }
}
