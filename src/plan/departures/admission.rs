//! Says which replacements may begin: those that nothing holds, within the group's `disruption`.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Waits, first_few,
    neighbours::{Spot, spot_for_successor},
    replacement::no_other_zone,
    stay,
    successors::{launched_successors, ready_successors},
};
use crate::{
    model::{
        Cause, ConditionReason, ConditionType, Definition, Effect, HeldBack, Kind, Phase, ScaleDownWhen,
        ScaledBy, Stage, Vm, VmName, WaitReason, ZoneMode, ZoneName, consolidation_successor, count,
    },
    plan::pass::Pass,
};

/// What the old VMs of a rollout wait for.
#[derive(Default)]
pub(in crate::plan) struct Roll {
    /// Each of these VMs stays until a successor serves in its spot, and so reaches its volumes.
    pub spots: BTreeMap<VmName, Spot>,
    /// Each of these VMs has pods that are left to finish, which the text names.
    pub(super) busy: HashMap<VmName, String>,
    pub(super) ready_successors: HashSet<VmName>,
    launched_successors: HashSet<VmName>,
    /// Pending pods bring new nodes by themselves, so a busy node is cordoned without waiting for one.
    pub(super) is_on_demand: bool,
}

impl Roll {
    pub fn needs_successor(&self, vm: &Vm) -> bool {
        let is_left_to_pods =
            self.is_on_demand && vm.phase() == Phase::Ready && self.busy.contains_key(&vm.name);
        vm.is_in_rollout() && !is_left_to_pods
    }
}

impl Pass<'_> {
    /// Decides anew in each pass. A replacement has begun once that shows in the VMs.
    pub(super) fn admit_replacements(&mut self, vms: &mut [Vm], waits: &mut Waits) -> Roll {
        let mut roll = Roll { is_on_demand: self.is_on_demand(), ..Roll::default() };
        // Without the cluster, nothing is known of what holds a node.
        if !self.world.cluster.reach.is_up() {
            return roll;
        }
        roll.ready_successors = ready_successors(vms);
        roll.launched_successors = launched_successors(vms);
        let mut line = Vec::new();
        for (at, vm) in vms.iter_mut().enumerate().filter(|(_, vm)| vm.stage_as(Kind::Replacement).is_some())
        {
            if !vm.is_due_for_replacement() || !self.may_be_replaced(vm, &mut roll, waits) {
                self.queue(vm);
            } else if self.is_budgeted(vm) {
                line.push(at);
            } else {
                admit(vm);
            }
        }
        self.admit_within_budget(vms, line, waits);
        for vm in vms.iter_mut().filter(|vm| vm.stage_as(Kind::Replacement).is_some()) {
            if !vm.is_in_rollout() {
                roll.spots.remove(&vm.name);
            } else if self.group.paused {
                roll.spots.remove(&vm.name);
                let message = "it is replaced once the group is resumed".into();
                waits.insert(vm.name.clone(), (WaitReason::GroupPaused, message));
                self.reopen(vm);
            } else if roll.spots.contains_key(&vm.name) {
                self.reopen(vm);
            }
        }
        roll
    }

    fn queue(&mut self, vm: &mut Vm) {
        self.reopen(vm);
        vm.enter_stage(Stage::Queued);
    }

    /// Notes what the VM would have to wait for. A VM that must stay gets no successor, and holds up no other.
    fn may_be_replaced(&mut self, vm: &Vm, roll: &mut Roll, waits: &mut Waits) -> bool {
        let answer = self.assess(vm);
        let cause = vm.why_it_leaves();
        let no_zone = || {
            let why = no_other_zone(&self.group.definition, vm, &roll.launched_successors, &self.fleet)?;
            Some((WaitReason::AwaitingReplacement, why))
        };
        let Some((reason, why)) = stay(&answer).or_else(no_zone) else {
            if answer.has(Effect::AwaitsPod) {
                if let Some(end) =
                    vm.finish_by(&self.group.definition.drain, self.now).filter(|_| vm.is_finishing())
                {
                    self.due_or_requeue(end);
                }
                roll.busy.insert(vm.name.clone(), first_few(&answer.reasons(Effect::AwaitsPod), "; "));
            }
            return true;
        };
        let Some(spot) = spot_for_successor(self.group, vm, &answer, &self.fleet) else {
            waits.insert(vm.name.clone(), (reason, format!("{cause}, but {why}")));
            return false;
        };
        let message = format!("{cause}; it stays until a new node is Ready beside it, as {why}");
        waits.insert(vm.name.clone(), (WaitReason::AwaitingReplacement, message));
        roll.spots.insert(vm.name.clone(), spot);
        true
    }

    /// Expiries are queued even without a `disruption`, so that the oldest VM goes first.
    fn is_budgeted(&self, vm: &Vm) -> bool {
        let has_rules = !self.group.definition.disruption.is_none();
        let is_governed = |cause: Cause| cause.rules().is_budgeted && (has_rules || cause == Cause::Expired);
        vm.cause().is_some_and(is_governed) && vm.joined && !vm.is_on_its_way()
    }

    fn admit_within_budget(&mut self, vms: &mut [Vm], mut line: Vec<usize>, waits: &mut Waits) {
        if line.is_empty() {
            return self.group.conditions.withdraw(ConditionType::DisruptionAllowed);
        }
        let active: HashSet<_> = vms.iter().filter(|vm| vm.is_active()).map(|vm| &vm.name).collect();
        line.sort_by_cached_key(|at| {
            let vm = &vms[*at];
            let has_successor = vm.successor().is_some_and(|name| active.contains(name));
            let is_stuck = self.objection(vm).is_some() || vm.phase() != Phase::Ready;
            (!vm.is_finishing(), !has_successor, is_stuck, vm.ages_from(), vm.name.clone())
        });
        let (allowed, held_back) =
            self.disruptions_allowed(vms, &line.iter().map(|at| &vms[*at].name).collect());
        let (admitted, queued) = line.split_at(line.len().min(allowed as usize));
        for at in admitted {
            admit(&mut vms[*at]);
        }
        let why = held_back.as_ref().map_or("until older nodes are replaced", |it| &it.why);
        for at in queued {
            let vm = &mut vms[*at];
            let message = format!("{}, and it waits {why}", vm.why_it_leaves());
            waits.insert(vm.name.clone(), (WaitReason::AwaitingReplacement, message));
            self.queue(vm);
        }
        match held_back.filter(|_| !queued.is_empty()) {
            Some(HeldBack { why, until }) => {
                let message = format!("VMs to replace that wait {why}: {}", queued.len());
                let verdict = ConditionReason::HeldBack.fails(message);
                self.group.conditions.report(ConditionType::DisruptionAllowed, verdict, self.now);
                self.next_window = until.filter(|at| !self.due_or_requeue(*at));
            }
            None => self.group.conditions.withdraw(ConditionType::DisruptionAllowed),
        }
    }

    /// How many VMs of the line may be disrupted, and what in `disruption` keeps the others back.
    fn disruptions_allowed(&self, vms: &[Vm], line: &HashSet<&VmName>) -> (u32, Option<HeldBack>) {
        let group = &*self.group;
        let is_in_line = |vm: &Vm| line.contains(&vm.name);
        let consolidating = consolidation_successor(vms);
        let cordoned = count(vms, |vm| is_in_line(vm) && vm.is_finishing());
        let is_spoken_for =
            |vm: &Vm| (vm.is_in_rollout() && !is_in_line(vm)) || consolidating == Some(&vm.name);
        let successors = count(vms, |vm| vm.fills_place() && vm.holds_machine && !is_spoken_for(vm))
            .saturating_sub(group.target);
        // What has begun goes on when the window closes. A new VM that has not been launched is no beginning.
        let left =
            group.disruption_budget().saturating_sub(count(vms, |vm| vm.is_leaving() && vm.is_disrupted()));
        let begun = cordoned.max(successors).min(left);
        let out = group.disrupted(vms, |vm| !is_in_line(vm));
        let at_once =
            if consolidating.is_some() { 0 } else { cordoned + group.surge() + group.unavailable() };
        let allowed = group.disruption_room(out, self.now).unwrap_or(0).min(at_once).max(begun);
        (allowed, group.disruption_room(out + allowed, self.now).err())
    }

    /// While new VMs fail, the old ones must go on taking pods.
    fn is_on_demand(&self) -> bool {
        let Definition { scaled_by, scale_down, zones, .. } = &self.group.definition;
        let can_launch = |zone: &ZoneName| {
            self.fleet.mode(zone) == ZoneMode::Open
                && self.group.backoff.get(zone).is_none_or(|backoff| backoff.code.is_lack_of_room())
        };
        *scaled_by == ScaledBy::PendingPods
            && scale_down.when != ScaleDownWhen::Never
            && !self.world.catalog.autoscale.observe_only
            && zones.iter().any(can_launch)
    }
}

fn admit(vm: &mut Vm) {
    if vm.stage() == Some(Stage::Queued) {
        vm.enter_stage(Stage::AwaitSuccessor);
    }
}
