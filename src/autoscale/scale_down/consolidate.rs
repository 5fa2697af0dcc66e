//! Begins the replacement of nodes by one that costs less, and sees it through or calls it off.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;

use super::{
    Round, SETTLE,
    candidates::{Candidate, Moving, conclude},
    rules::Reason,
    swaps::{LEAST_SAVING, Search, Swap},
};
use crate::{
    autoscale::{
        decision::unremovable::{Outlook, UnremovableReason},
        facts::{new_nodes::is_passing, workloads::must_move},
        scale_up::sizes::Asker,
        snapshot::hosts,
    },
    display::percent,
    fit::{Batch, Mover, NodeId, Stuck},
    model::{
        Cause, Group, NewVm, Order, Phase, Stage, Totals, Vm, VmName, consolidation_successor, count,
        first_lines,
    },
    plan,
};

const NAMED: usize = 5;
const REMOVALS_TRIED: usize = 3;
/// Moving pods is taken to cost as much as holding their new VM for this many times `scaleDown.after`.
const COST_OF_MOVING: f64 = 8.0;

/// How long it takes until the waste has come to as much as the move would cost.
pub(super) fn patience(cost_of_pods: f64, gain: f64, after: Duration) -> Duration {
    after.mul_f64((COST_OF_MOVING * cost_of_pods / gain).max(1.0))
}

fn wait_for(swap: &Swap, is_pressing: bool, after: Duration) -> Duration {
    if is_pressing || swap.moves_back { after } else { patience(swap.new_cost, swap.gain(), after) }
}

impl<'a> Round<'a, '_> {
    /// The pods of the `old` nodes go to the successor, and else to the `targets`.
    pub(super) fn pursue(
        &mut self,
        group: &'a Group,
        successor: &VmName,
        old: &[Candidate<'a>],
        targets: &[NodeId],
    ) {
        let members = &self.snapshot.members;
        let Some(new) = members.iter().position(|it| it.vm.is_some_and(|(_, vm)| vm.name == *successor))
        else {
            return;
        };
        let takes_pods = members[new].vm.is_some_and(|(_, vm)| vm.phase() == Phase::Ready)
            && members[new].node.is_some_and(|node| !node.host.taints.iter().any(is_passing));
        let rules = &group.definition.drain;
        let has_pods = members[new].pods.iter().any(|pod| must_move(pod, rules));
        let is_needed = has_pods || self.demand.reserved.contains(&new);
        *self.counted_out.entry(group.name()).or_default() += (old.len() as u32).saturating_sub(1);
        self.destinations.insert(new);
        // A budget is often used up for a moment.
        let now = self.snapshot.facts.now;
        let ready_since = members[new].vm.filter(|_| takes_pods).map_or(now, |(_, vm)| vm.phase_since);
        let is_patient = now < ready_since + self.snapshot.facts.catalog.timeouts.scale_down;
        let lasts = |reason: &&Reason| !(is_patient && matches!(reason.keep, UnremovableReason::Budget(..)));
        let held = old
            .iter()
            .find_map(|it| Some(format!("{} stays: {}", it.vm.name, it.reason.as_ref().filter(lasts)?)));
        if let Err(why) = held.map_or_else(|| self.find_room(group, old, new, targets), Err) {
            let order = Order::CallOffConsolidation { comes: successor.clone(), is_needed, why };
            self.decision.order(group.name(), order);
        } else if old.iter().any(|it| it.reason.is_some() && !it.vm.is_scaling_down()) {
            self.decision.due_or_requeue(now + SETTLE, now);
        } else if takes_pods {
            self.empty(group, successor, old);
        }
        for candidate in old {
            let keep = UnremovableReason::BeingReplaced { by: successor.clone(), has_come: takes_pods };
            self.avoided.insert(candidate.node);
            conclude(candidate, keep.into(), self.decision);
        }
    }

    /// An error says why the consolidation cannot go on.
    fn find_room(
        &mut self,
        group: &Group,
        old: &[Candidate<'a>],
        new: NodeId,
        targets: &[NodeId],
    ) -> Result<(), String> {
        let may_simply_go = group.target >= group.min_size() + old.len() as u32;
        let has_begun = old.iter().any(|it| it.vm.is_scaling_down());
        if !has_begun && may_simply_go && old.iter().all(|it| it.pods.is_empty()) {
            return Err("the old nodes have no pods left".into());
        }
        let mut mover = Mover::new([new].into_iter().chain(targets.iter().copied()).collect());
        let Some(first) = old.first() else { return Ok(()) };
        let pods: Vec<_> = old.iter().flat_map(|it| &it.pods).collect();
        let simulation = &mut self.snapshot.packer.simulation;
        old.iter().for_each(|it| simulation.set_present(it.node, false));
        let moves = mover.move_pods(simulation, first.node, &pods);
        // The new VM was sized by this other order, which can succeed where the first does not.
        let moves = moves.or_else(|_| mover.move_as_worst_case(simulation, first.node, &pods));
        old.iter().for_each(|it| simulation.set_present(it.node, moves.is_err()));
        let moves = moves.map_err(|stuck| match stuck {
            Stuck::NoRoom(at) => format!("pod {} would find no room", pods[at].pod.name),
            Stuck::WorseOff(at) => {
                format!("the preferences of pod {} would be met less well", pods[at].pod.name)
            }
        })?;
        self.destinations.extend(moves.into_iter().map(|(_, node)| node));
        Ok(())
    }

    /// All are cordoned before any is drained, so that no pod moves from one to the next.
    fn empty(&mut self, group: &Group, successor: &VmName, old: &[Candidate]) {
        let mut is_settled = true;
        for Candidate { vm, .. } in old {
            is_settled &= match vm.scale_down_stage() {
                None => {
                    let why = format!("{} is Ready, and replaces it", successor);
                    self.decision.order(
                        group.name(),
                        Order::Cordon { vm: vm.name.clone(), is_disruption: false, why },
                    );
                    false
                }
                Some(Stage::Cordoned) => self.has_settled(vm),
                Some(stage) => stage > Stage::Cordoned,
            };
        }
        for candidate in old.iter().filter(|_| is_settled) {
            if candidate.vm.scale_down_stage() == Some(Stage::Cordoned) {
                self.decision.order(group.name(), Order::Drain(candidate.vm.name.clone()));
            }
        }
    }

    /// Concludes on the group's nodes that nothing holds, and that cannot simply go.
    pub(super) fn consolidate(
        &mut self,
        group: &'a Group,
        vms: &[Vm],
        mut nodes: Vec<Candidate<'a>>,
        targets: &[NodeId],
    ) {
        let facts = self.snapshot.facts;
        let has_choice =
            |it: &Candidate| facts.zones.get(&it.vm.zone).is_some_and(|zone| zone.inventory.hosts.len() > 1);
        let minds_host = |it: &mut Candidate| {
            has_choice(it) && it.pods.iter().any(|it| hosts::minds_hosts(&it.pod.shape, facts))
        };
        for candidate in nodes.extract_if(.., minds_host).collect::<Vec<_>>() {
            self.stay(&candidate, "it is not replaced, because its pods mind which host they are on");
        }
        let outgrown: Vec<_> =
            nodes.extract_if(.., |it| self.demand.cramped.contains_key(&it.node)).collect();
        self.enlarge(group, vms, &outgrown);
        for destination in nodes.extract_if(.., |it| self.destinations.contains(&it.node)) {
            conclude(&destination, UnremovableReason::TakesPods.into(), self.decision);
        }
        let rank = |it: &Candidate| Reverse(group.definition.zone_rank(&it.vm.zone));
        nodes.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.utilization.total_cmp(&b.utilization)));
        let search = Search::new(self.snapshot, group, &nodes, self.target_of(group), self.demand);
        let swaps = search.swaps(self.snapshot, |_| true);
        let mut due_at = vec![None; nodes.len()];
        let held: f64 = vms.iter().filter(|vm| vm.is_active()).map(|vm| search.cost_of(vm)).sum();
        let is_wasteful = swaps.iter().map(Swap::gain).sum::<f64>() >= held * LEAST_SAVING;
        // The scheduler may have sent a new node's pods elsewhere, and then its consolidation is not done.
        let has_been_tight = |it: &Candidate| {
            it.vm.request.is_for_consolidation
                && it.since > it.vm.phase_since + group.definition.scale_down.after * 2
        };
        let runs_jobs = self.memory.expects_jobs.contains_key(group.name());
        let wait = |swap: &Swap| {
            let is_first_move = swap.goes.iter().all(|at| !has_been_tight(&nodes[*at]));
            wait_for(swap, is_wasteful && is_first_move && !runs_jobs, group.definition.scale_down.after)
        };
        for swap in &swaps {
            swap.goes.iter().for_each(|at| due_at[*at] = Some(nodes[*at].since + wait(swap)));
        }
        // Nodes that have only just become wasteful must not hold up the others.
        let pause = self.pause(group, vms);
        let mut due =
            search.swaps(self.snapshot, |at| pause.is_none() && due_at[at].is_some_and(|at| at <= facts.now));
        due.retain(|swap| {
            let since = swap.goes.iter().map(|at| nodes[*at].since).max().unwrap_or(facts.now);
            self.decision.due_or_requeue(since + wait(swap), facts.now)
        });
        let mut best = due.into_iter().max_by(|a, b| a.gain().total_cmp(&b.gain()));
        // Room on the other nodes costs nothing, and the scheduler would send some of the pods there anyway.
        let shrinks = best
            .iter()
            .filter(|swap| !swap.moves_back)
            .flat_map(|swap| swap.goes.iter().take(REMOVALS_TRIED));
        let removed = shrinks.copied().find_map(|at| Some((at, self.try_without(&nodes[at]).ok()?)));
        best.take_if(|_| removed.is_some());
        if let Some(swap) = &mut best {
            search.trim(self.snapshot, swap, targets);
            self.begin(group, swap, &nodes, Cause::Consolidated, self.describe(swap, &nodes));
        }
        for (at, candidate) in nodes.iter().enumerate() {
            let is_chosen = best.as_ref().is_some_and(|swap| swap.goes.contains(&at));
            let Some(due) = due_at[at] else {
                self.stay(candidate, &search.why_not(self.snapshot, at));
                continue;
            };
            self.memory.unneeded_since.insert(candidate.vm.name.clone(), candidate.since);
            if let Some((_, keep)) = removed.as_ref().filter(|(removed, _)| *removed == at) {
                conclude(candidate, keep.clone().into(), self.decision);
                continue;
            }
            let outlook = self.outlook(is_chosen, due, pause.as_deref());
            let others = swaps.iter().find(|swap| swap.goes.contains(&at)).map_or(0, |it| it.goes.len() - 1);
            conclude(candidate, UnremovableReason::Replaceable { others, outlook }.into(), self.decision);
        }
    }

    pub(super) fn outlook(&mut self, is_chosen: bool, due: Timestamp, pause: Option<&str>) -> Outlook {
        let facts = self.snapshot.facts;
        if is_chosen {
            return if facts.catalog.autoscale.observe_only { Outlook::Observed } else { Outlook::Launching };
        }
        if !self.decision.due_or_requeue(due, facts.now) {
            return Outlook::Due(due);
        }
        pause.map_or(Outlook::Queued, |why| Outlook::Paused(why.into()))
    }

    pub(super) fn stay(&mut self, candidate: &Candidate, why: &str) {
        let keep = candidate.reason.as_ref().map_or(UnremovableReason::InUse, |reason| reason.keep.clone());
        let keep = match keep {
            UnremovableReason::HoldsHeadroom => keep,
            _ => UnremovableReason::NotReplaced { keep: keep.into(), why: why.into() },
        };
        conclude(candidate, keep.into(), self.decision);
    }

    /// Why the group begins no consolidation now.
    pub(super) fn pause(&mut self, group: &Group, vms: &[Vm]) -> Option<String> {
        let facts = self.snapshot.facts;
        let definition = &group.definition;
        if let (Err(why), None) = (self.disruption_room(group), consolidation_successor(vms)) {
            return Some(format!("it waits {why}"));
        }
        let most = definition.max_size + definition.max_surge.rounded_up(definition.max_size);
        let machines =
            count(vms, |vm| !vm.is_of_pool() && (vm.holds_machine || vm.phase() == Phase::Pending));
        let pause = group
            .consolidation_pause
            .as_ref()
            .filter(|it| !self.decision.due_or_requeue(it.until, facts.now));
        let has_order =
            |is_meant: fn(&Order) -> bool| self.decision.orders_for(group.name()).iter().any(is_meant);
        let is_changing = vms.iter().any(|vm| vm.is_in_rollout() || vm.is_scaling_down())
            || count(vms, Vm::is_active) != group.target
            || has_order(|order| matches!(order, Order::Cordon { .. }));
        Some(match (pause, group.corrections.mismatches.first()) {
            _ if consolidation_successor(vms).is_some()
                || has_order(|order| matches!(order, Order::BeginConsolidation { .. })) =>
            {
                "another consolidation is under way".into()
            }
            (Some(pause), _) => {
                format!(
                    "the group replaces no node until {:.0}, as its last try was called off: {}",
                    pause.until, pause.why
                )
            }
            (_, Some(mismatch)) => format!("the group launches none: {}", mismatch.why),
            _ if is_changing => "other VMs of the group are being replaced or removed".into(),
            _ if machines >= most => "maxSize and maxSurge leave no room for it".into(),
            _ if has_order(|order| matches!(order, Order::Add { .. })) => "pending pods go first".into(),
            _ => return plan::version_to_install(definition, facts.cluster).err(),
        })
    }

    fn describe(&self, swap: &Swap, nodes: &[Candidate]) -> String {
        let old = || swap.goes.iter().map(|at| &nodes[*at]);
        let (zone, _) = &self.snapshot.sources[swap.offer].places[swap.site];
        let held: Totals = old().map(|it| it.vm.size_in(self.snapshot.facts.catalog).totals()).sum();
        let saves = if swap.saving() > 0.005 {
            format!("{} of the cost", percent(swap.saving()))
        } else {
            "the room in a later zone".into()
        };
        let names =
            first_lines(&old().map(|it| it.vm.name.to_string()).collect::<Vec<_>>(), NAMED).join(", ");
        let place = if swap.moves_back { "back in the earlier zone" } else { "in zone" };
        format!("replacing {names} ({held}) by one VM of {} {place} {zone}, which saves {saves}", swap.size)
    }

    pub(super) fn begin(
        &mut self,
        group: &Group,
        swap: &Swap,
        nodes: &[Candidate],
        cause: Cause,
        why: String,
    ) {
        let old = || swap.goes.iter().map(|at| &nodes[*at]);
        let mut comes = self.reserve(group, swap, old().flat_map(|it| &it.pods));
        // A warm VM of another size would undo what the replacement is for.
        comes.size.iter_mut().for_each(|size| size.fits_warm_vm = false);
        let goes = old().map(|it| it.vm.name.clone()).collect();
        self.decision.order(group.name(), Order::BeginConsolidation { cause, goes, comes, why });
    }

    /// Takes the room of the swap's new VM, and gives what to ask for.
    pub(super) fn reserve<'p>(
        &mut self,
        group: &Group,
        swap: &Swap,
        pods: impl Iterator<Item = &'p Moving<'p>>,
    ) -> NewVm {
        let pods = Batch::group(pods.map(|it| it.next.shape.clone()));
        let size = Asker::new(self.snapshot, group).ask(swap.offer, swap.size, &pods);
        let zone = self.snapshot.sources[swap.offer].places[swap.site].0.clone();
        self.snapshot.packer.take_room(swap.offer, swap.site, swap.size);
        NewVm { zone, host: None, size }
    }
}
