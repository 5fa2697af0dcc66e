//! Begins the replacement of nodes by one that costs less, and sees it through or calls it off.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    UnremovableReason,
    down::{Candidate, Round, SETTLE, conclude},
    hosts,
    sizes::Asker,
    snapshot::is_passing,
    swaps::{LEAST_SAVING, Search, Swap},
};
use crate::{
    display::percent,
    fit::{Batch, Mover, NodeId},
    model::{Consolidation, Group, Phase, Reclaim, ReclaimStage, Totals, Vm, count, first_lines},
    plan,
    service::{Consolidate, NewVm, Order},
};

const NAMED: usize = 5;

impl<'a> Round<'a, '_> {
    /// `old` are the record's nodes. Their pods go to its new node, and else to the `targets`.
    pub(super) fn pursue(
        &mut self,
        group: &'a Group,
        record: &Consolidation,
        old: &[Candidate<'a>],
        targets: &[NodeId],
    ) {
        let members = &self.snapshot.members;
        let Some(new) = members.iter().position(|it| it.vm.is_some_and(|(_, vm)| vm.name == record.comes))
        else {
            return;
        };
        let takes_pods = members[new].vm.is_some_and(|(_, vm)| vm.phase == Phase::Ready)
            && members[new].node.is_some_and(|node| !node.host.taints.iter().any(is_passing));
        let rules = &group.definition.drain;
        let has_pods = members[new].pods.iter().any(|pod| super::unremovable::must_move(pod, rules));
        let is_needed = has_pods || self.demand.reserved.contains(&new);
        *self.spent.entry(group.name()).or_default() +=
            (old.len() as u32).saturating_sub(record.is_surge.into());
        self.takers.insert(new);
        if let Err(why) = self.find_room(group, record, old, new, targets) {
            let order = Consolidate::CallOff { comes: record.comes.clone(), is_needed, why };
            self.decision.details_of(group.name()).consolidate = Some(order);
        } else if takes_pods {
            self.empty(group, record, old);
        }
        for candidate in old {
            let stage = if takes_pods { "has come" } else { "is on its way" };
            self.remark(candidate, format!("it is being replaced by {}, which {stage}", record.comes));
            conclude(candidate, UnremovableReason::Leaving.into(), self.decision);
        }
    }

    /// An error says why the consolidation cannot go on.
    fn find_room(
        &mut self,
        group: &Group,
        record: &Consolidation,
        old: &[Candidate<'a>],
        new: NodeId,
        targets: &[NodeId],
    ) -> Result<(), String> {
        if let Some((candidate, reason)) = old.iter().find_map(|it| Some((it, it.reason.as_ref()?))) {
            return Err(format!("{} stays: {reason}", candidate.vm.name));
        }
        let may_simply_go = group.target >= group.definition.min_size + old.len() as u32;
        let has_begun = old.iter().any(|it| it.vm.reclaim.is_some()) || !record.is_surge;
        if !has_begun && may_simply_go && old.iter().all(|it| it.pods.is_empty()) {
            return Err("the old nodes have no pods left".into());
        }
        let mut mover = Mover::new([new].into_iter().chain(targets.iter().copied()).collect());
        for Candidate { node, pods, vm, .. } in old {
            let (simulation, shapes) =
                (&mut self.snapshot.packer.simulation, Vec::from_iter(pods.iter().map(|it| &it.shape)));
            let moves = Mover::move_onto(simulation, *node, &shapes, new)
                .or_else(|_| mover.move_pods(simulation, *node, &shapes));
            let moves =
                moves.map_err(|at| format!("pod {} of {} would find no room", pods[at].name, vm.name))?;
            self.takers.extend(moves.into_iter().map(|(_, node)| node));
        }
        Ok(())
    }

    /// All are cordoned before any is drained, so that no pod moves from one to the next.
    fn empty(&mut self, group: &Group, record: &Consolidation, old: &[Candidate]) {
        let mut is_settled = true;
        for Candidate { vm, .. } in old {
            is_settled &= match vm.reclaim {
                None => {
                    let why = format!("{} is Ready, and replaces it", record.comes);
                    self.decision.order(group.name(), Order::Cordon { vm: vm.name.clone(), why });
                    false
                }
                Some(Reclaim { stage: ReclaimStage::Cordoned, since }) => {
                    self.decision.due_or_requeue(since + SETTLE, self.snapshot.facts.now)
                }
                Some(Reclaim { stage, .. }) => stage > ReclaimStage::Cordoned,
            };
        }
        for candidate in old.iter().filter(|_| is_settled) {
            if candidate.vm.reclaim.is_some_and(|it| it.stage == ReclaimStage::Cordoned) {
                self.decision.order(group.name(), Order::Drain(candidate.vm.name.clone()));
            }
            self.note_moved(candidate);
        }
    }

    fn remark(&mut self, candidate: &Candidate, remark: String) {
        self.decision.report.remarks.insert(candidate.vm.name.clone(), remark);
    }

    /// Concludes on the group's nodes that nothing holds, and that cannot simply go.
    pub(super) fn consolidate(&mut self, group: &'a Group, vms: &[Vm], mut nodes: Vec<Candidate<'a>>) {
        let facts = self.snapshot.facts;
        let has_choice =
            |it: &Candidate| facts.zones.get(&it.vm.zone).is_some_and(|zone| zone.inventory.hosts.len() > 1);
        let minds_host = |it: &mut Candidate| {
            has_choice(it) && it.pods.iter().any(|pod| hosts::minds_hosts(&pod.shape, facts))
        };
        for candidate in nodes.extract_if(.., minds_host).collect::<Vec<_>>() {
            self.stay(&candidate, "it is not replaced, because its pods mind which host they are on");
        }
        let rank = |it: &Candidate| Reverse(group.definition.zone_rank(&it.vm.zone));
        nodes.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.utilization.total_cmp(&b.utilization)));
        let target = group.target.saturating_sub(self.spent.get(group.name()).copied().unwrap_or(0));
        let search = Search::new(self.snapshot, group, &nodes, target);
        let mut is_in_swap = vec![false; nodes.len()];
        search
            .swaps(self.snapshot, |_| true)
            .into_iter()
            .flat_map(|swap| swap.goes)
            .for_each(|at| is_in_swap[at] = true);

        let due_at = |it: &Candidate| it.since + group.definition.scale_down.after;
        let pause = self.pause(group, vms);
        // Nodes that have only just become wasteful must not hold up the others.
        let due = if pause.is_none() {
            search.swaps(self.snapshot, |it| due_at(it) <= facts.now)
        } else {
            Vec::new()
        };
        let gain = |swap: &Swap| swap.old_cost - swap.new_cost;
        let best = due.into_iter().max_by(|a, b| gain(a).total_cmp(&gain(b)));
        best.iter().for_each(|swap| self.begin(group, swap, &nodes));
        let why_not = match search.obstacle {
            Some(limit) => format!(
                "a new VM must start beside it, and {}",
                self.snapshot.packer.limits.when_used_up(limit)
            ),
            None => format!("a new VM for its pods would save less than {}", percent(LEAST_SAVING)),
        };
        for (at, candidate) in nodes.iter().enumerate() {
            let is_chosen = best.as_ref().is_some_and(|swap| swap.goes.contains(&at));
            if !(is_in_swap[at] || is_chosen) {
                self.stay(candidate, &why_not);
                continue;
            }
            let (keep, when) = self.outlook(is_chosen, due_at(candidate), pause.as_deref());
            self.memory.unneeded_since.insert(candidate.vm.name.clone(), candidate.since);
            self.remark(candidate, format!("its pods fit a VM that costs less, {when}"));
            conclude(candidate, keep.into(), self.decision);
        }
    }

    fn outlook(
        &mut self,
        is_chosen: bool,
        due: Timestamp,
        pause: Option<&str>,
    ) -> (UnremovableReason, String) {
        let facts = self.snapshot.facts;
        match pause {
            _ if is_chosen && facts.catalog.autoscale.observe_only => {
                (UnremovableReason::Observed, "but autoscale.observe_only is set".into())
            }
            _ if is_chosen => (UnremovableReason::Leaving, "which is being launched".into()),
            _ if !self.decision.due_or_requeue(due, facts.now) => {
                (UnremovableReason::Unneeded(due), format!("and it is replaced at {due:.0} if that stays so"))
            }
            Some(why) => (UnremovableReason::Queued, format!("but {why}")),
            None => (UnremovableReason::Queued, "and it waits for other nodes".into()),
        }
    }

    fn stay(&mut self, candidate: &Candidate, why: &str) {
        let keep = candidate.reason.as_ref().map_or(UnremovableReason::InUse, |reason| reason.keep.clone());
        self.remark(candidate, format!("{keep}; {why}"));
        conclude(candidate, keep.into(), self.decision);
    }

    /// Why the group begins no consolidation now.
    fn pause(&mut self, group: &Group, vms: &[Vm]) -> Option<String> {
        let (facts, definition) = (self.snapshot.facts, &group.definition);
        let most = definition.max_size + definition.max_surge.rounded_up(definition.max_size);
        let machines =
            count(vms, |vm| vm.spare.is_none() && (vm.holds_machine || vm.phase == Phase::Pending));
        let pause = group
            .consolidation_pause
            .as_ref()
            .filter(|it| !self.decision.due_or_requeue(it.until, facts.now));
        let adds = |orders: &Vec<Order>| orders.iter().any(|order| matches!(order, Order::Add { .. }));
        Some(match (pause, group.lessons.misses.first()) {
            _ if group.consolidation.is_some() => "another consolidation is under way".into(),
            (Some(pause), _) => {
                format!("none begins until {:.0}, as the last was called off: {}", pause.until, pause.why)
            }
            (_, Some(miss)) => format!("the group launches none: {}", miss.why),
            _ if vms.iter().any(Vm::is_outgoing) || count(vms, Vm::is_active) != group.target => {
                "other VMs of the group are being replaced or removed".into()
            }
            _ if machines >= most => "maxSize and maxSurge leave no room for it".into(),
            _ if self.decision.orders.get(group.name()).is_some_and(adds) => "pending pods go first".into(),
            _ => return plan::version_to_install(definition, facts.cluster).err(),
        })
    }

    fn begin(&mut self, group: &Group, swap: &Swap, nodes: &[Candidate]) {
        let (old, catalog) = (|| swap.goes.iter().map(|at| &nodes[*at]), self.snapshot.facts.catalog);
        let pods = Batch::group(old().flat_map(|it| &it.pods).map(|pod| pod.shape.clone()));
        let mut size = Asker::new(self.snapshot, group).ask(swap.offer, swap.size, &pods);
        // A warm VM of another size would undo the saving.
        size.iter_mut().for_each(|size| size.fits_warm_vm = false);
        let zone = self.snapshot.sources[swap.offer].places[swap.site].0.clone();
        let held: Totals = old().map(|it| it.vm.size_in(catalog).totals()).sum();
        let saves = match swap.saving() > 0.005 {
            true => format!("{} of the cost", percent(swap.saving())),
            false => "the room in a later zone".into(),
        };
        let names =
            first_lines(&old().map(|it| it.vm.name.to_string()).collect::<Vec<_>>(), NAMED).join(", ");
        let place = if swap.moves_back { "back in the earlier zone" } else { "in zone" };
        let why = format!(
            "replacing {names} ({held}) by one VM of {} {place} {zone}, which saves {saves}",
            swap.size
        );
        let (goes, comes) = (old().map(|it| it.vm.name.clone()).collect(), NewVm { zone, host: None, size });
        self.decision.details_of(group.name()).consolidate =
            Some(Consolidate::Begin { goes, comes, saves, why });
        self.snapshot.packer.take_room(swap.offer, swap.site, swap.size);
    }
}
