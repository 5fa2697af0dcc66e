//! Says which of the VMs that are due for a roll or an expiry may begin, within the group's `disruption`.

use super::{
    neighbours::spot_for_successor,
    pass::Pass,
    target::{Waits, stay},
};
use crate::model::{ConditionReason, ConditionType, HeldBack, Phase, Vm, VmName, WaitReason, count};

impl Pass<'_> {
    /// Gives the waits of the VMs that may not. Nothing is remembered: a turn has begun once it shows in the VMs.
    pub(super) fn give_turns(&mut self, vms: &mut [Vm]) -> Waits {
        let has_rules = !self.group.definition.disruption.is_none();
        let takes_turns = |vm: &Vm| {
            vm.is_rolled()
                && vm.is_due_for_replacement()
                && !vm.is_on_its_way()
                && (has_rules || vm.is_expired)
        };
        vms.iter_mut().for_each(|vm| vm.awaits_turn = takes_turns(vm));
        let mut line: Vec<_> = (0..vms.len()).filter(|at| vms[*at].awaits_turn).collect();
        let (mut waits, mut held) = (Waits::new(), 0);
        if line.is_empty() {
            self.group.conditions.withdraw(ConditionType::DisruptionAllowed);
            return waits;
        }
        let awaited: Vec<VmName> =
            vms.iter().filter(|vm| vm.is_active()).filter_map(Vm::predecessor).cloned().collect();
        line.sort_by_cached_key(|at| {
            let vm = &vms[*at];
            let is_stuck = self.objection(vm).is_some() || vm.phase != Phase::Ready;
            (
                vm.finishing_since.is_none(),
                !awaited.contains(&vm.name),
                is_stuck,
                vm.ages_from(),
                vm.name.clone(),
            )
        });
        let (mut turns, held_back) = self.turns(vms);
        for at in line {
            let vm = &mut vms[at];
            let cause = vm.replacement_cause().unwrap_or_default();
            let answer = self.assess(vm, vm.replacement_departure());
            let has_spot = spot_for_successor(self.group, vm, &answer, &self.fleet).is_some();
            let wait = match stay(&answer).filter(|_| !has_spot) {
                Some((reason, why)) => (reason, format!("{cause}, but {why}")),
                None if turns > 0 && vm.reclaim.is_none() => {
                    (vm.awaits_turn, turns) = (false, turns - 1);
                    continue;
                }
                None => {
                    held += 1;
                    let why = held_back.as_ref().map_or("until older nodes are replaced", |it| &it.why);
                    (WaitReason::AwaitingReplacement, format!("{cause}, and it waits {why}"))
                }
            };
            waits.insert(vm.name.clone(), wait);
        }
        match held_back.filter(|_| held > 0) {
            Some(HeldBack { why, until }) => {
                let verdict =
                    ConditionReason::HeldBack.fails(format!("VMs to replace that wait {why}: {held}"));
                self.group.conditions.report(ConditionType::DisruptionAllowed, verdict, self.now);
                self.next_window = until.filter(|at| !self.due_or_requeue(*at));
            }
            None => self.group.conditions.withdraw(ConditionType::DisruptionAllowed),
        }
        waits
    }

    /// How many VMs of the line have a turn, and what in `disruption` keeps the others back.
    fn turns(&self, vms: &[Vm]) -> (u32, Option<HeldBack>) {
        let group = &*self.group;
        let cordoned = count(vms, |vm| vm.awaits_turn && vm.finishing_since.is_some());
        let is_spoken_for = |vm: &Vm| vm.is_outgoing() || group.surge_vm() == Some(&vm.name);
        let successors = count(vms, |vm| vm.is_active() && vm.holds_machine && !is_spoken_for(vm))
            .saturating_sub(group.target);
        // What has begun goes on when the window closes. A new VM that has not been launched is no beginning.
        let left = group.disruption_budget().saturating_sub(count(vms, Vm::is_rolled_out));
        let begun = cordoned.max(successors).min(left);
        let out = count(vms, |vm| group.is_disrupting(vm)) + self.unfilled_places(vms);
        let at_once =
            if group.consolidation.is_some() { 0 } else { cordoned + group.surge() + group.unavailable() };
        let turns = group.disruption_room(out, self.now).unwrap_or(0).min(at_once).max(begun);
        (turns, group.disruption_room(out + turns, self.now).err())
    }

    /// With `maxUnavailable`, a node may be gone before its successor serves. Its turn lasts until then.
    fn unfilled_places(&self, vms: &[Vm]) -> u32 {
        let is_filled = |vm: &Vm| (vm.is_active() && !vm.is_on_its_way()) || vm.is_rolled_out();
        self.group.target.saturating_sub(count(vms, is_filled)).min(self.group.unavailable())
    }
}
