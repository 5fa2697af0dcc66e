//! Keeps a group's warm pool: hands warm VMs to requests, refills it, and makes way for wanted VMs.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{pass::Pass, room::memory_room, target::launch_allowance};
use crate::model::{
    Backoff, Build, Cause, ConditionReason, ConditionType, EventReason, FailureCode, Group, Phase, Totals,
    Vm, VmName, ZoneMode, ZoneName, count,
};

fn is_current(vm: &Vm) -> bool {
    vm.is_in_pool() && vm.drift.is_none() && vm.proposal().is_none()
}

fn pool_size(group: &Group) -> u32 {
    if group.deleting { 0 } else { group.warm_pool() }
}

/// The index of each VM that is to leave the pool, with its cause, and with why in words.
pub(super) fn unwanted_warm_vms(group: &Group, vms: &[Vm]) -> Vec<(usize, Cause, String)> {
    let (mut current, old): (Vec<_>, Vec<_>) =
        (0..vms.len()).filter(|at| vms[*at].is_in_pool()).partition(|at| is_current(&vms[*at]));
    let old = old.into_iter().map(|at| match vms[at].proposal() {
        Some(cause) => (at, cause, cause.describe(&vms[at])),
        None => (at, Cause::LeftWarmPool, "it is out of date".into()),
    });
    current.sort_by_key(|at| Reverse((vms[*at].warm_stage(), vms[*at].created_at)));
    let cause = if group.deleting { Cause::GroupDeleted } else { Cause::LeftWarmPool };
    let surplus = current.into_iter().skip(pool_size(group) as usize);
    old.chain(surplus.map(|at| (at, cause, "the pool has more VMs than it should".into()))).collect()
}

/// A warm VM may be this many times as large as the VM that its pods need.
const MOST_OVERSIZE: f64 = 2.0;

fn is_worth_waking(warm_vm: &Vm, request: &Vm) -> bool {
    request.request.size.as_ref().is_none_or(|wanted| {
        wanted.fits_warm_vm
            && warm_vm.size().is_some_and(|size| size.weight() <= wanted.size.weight() * MOST_OVERSIZE)
    })
}

impl Pass<'_> {
    /// Puts warm VMs in the place of Pending VMs: parked ones first, and then those that are still joining.
    pub(super) fn take_from_pool(&mut self, vms: &mut [Vm]) {
        if self.group.paused || !self.world.cluster.reach.is_up() || !vms.iter().any(Vm::is_in_pool) {
            return;
        }
        let mut warm_vms: Vec<_> = (0..vms.len()).filter(|index| self.can_serve(&vms[*index])).collect();
        let mut requests: Vec<_> =
            (0..vms.len()).filter(|index| vms[*index].phase() == Phase::Pending).collect();
        requests.sort_by_key(|index| vms[*index].created_at);
        let mut sizes: BTreeMap<ZoneName, u32> = BTreeMap::new();
        for vm in vms.iter().filter(|vm| vm.is_active() && vm.holds_machine) {
            *sizes.entry(vm.zone.clone()).or_default() += 1;
        }
        let mut allowance = launch_allowance(self.group, vms, self.world.zones);
        let mut taken_over = BTreeMap::new();
        for request in requests {
            let suits = |warm_vm: &Vm| {
                vms[request].request.zone.as_ref().is_none_or(|zone| *zone == warm_vm.zone)
                    && (vms[request].request.host.is_none() || vms[request].request.host == warm_vm.host)
                    && is_worth_waking(warm_vm, &vms[request])
                    && self.has_room_to_wake(warm_vm)
            };
            let cost =
                |warm_vm: &Vm| (warm_vm.phase() != Phase::Warm, sizes.get(&warm_vm.zone), warm_vm.created_at);
            let best = warm_vms
                .iter()
                .copied()
                .filter(|index| allowance > 0 && suits(&vms[*index]))
                .min_by_key(|index| cost(&vms[*index]));
            let Some(Ok([warm_vm, request])) = best.map(|best| vms.get_disjoint_mut([best, request])) else {
                continue;
            };
            warm_vms.retain(|index| Some(*index) != best);
            allowance -= 1;
            *sizes.entry(warm_vm.zone.clone()).or_default() += 1;
            self.hand_over(warm_vm, request);
            taken_over.insert(request.name.clone(), warm_vm.name.clone());
        }
        for vm in vms {
            if let Some(successor) = vm.successor().and_then(|request| taken_over.get(request)) {
                vm.name_successor(Some(successor.clone()));
            }
        }
    }

    fn can_serve(&self, vm: &Vm) -> bool {
        let may_resume = self
            .group
            .pool_backoff
            .as_ref()
            .is_none_or(|backoff| backoff.code != FailureCode::ResumeFailed || backoff.until <= self.now);
        let is_parked = vm.phase() == Phase::Warm && self.node(vm).is_none() && !self.is_busy(vm);
        is_current(vm)
            && (vm.is_on_its_way() || (is_parked && may_resume))
            && self.fleet.mode_at(vm) == ZoneMode::Open
            && self.world.zones.get(&vm.zone).is_some_and(|zone| zone.reach.is_up())
    }

    fn has_room_to_wake(&self, vm: &Vm) -> bool {
        let (Some(build), Phase::Warm) = (&vm.build, vm.phase()) else { return true };
        let (held, catalog) = (self.fleet.held(), self.world.catalog);
        let awake = Totals { nodes: 0, ..Totals::of(&build.machine, 1) };
        catalog.policy.limit_passed(held, held + awake).is_none()
            && self.group.definition.limits.passed(self.held, self.held + awake).is_none()
            && catalog.zones.get(&vm.zone).is_some_and(|zone| {
                memory_room(
                    zone,
                    self.world.zones[&vm.zone].inventory.free_memory,
                    self.fleet.usage(&vm.zone),
                    awake.memory,
                )
                .is_ok()
            })
    }

    fn hand_over(&mut self, warm_vm: &mut Vm, request: &mut Vm) {
        let (was_parked, before) = (warm_vm.phase() == Phase::Warm, warm_vm.totals());
        warm_vm.take_place_of(request, self.now);
        request.remove(Cause::Cancelled, self.now);
        request.finish_removal(self.now);
        if was_parked {
            self.held = self.held + (warm_vm.totals() - before);
            self.fleet.add(warm_vm.zone.clone(), Phase::Launching, warm_vm.totals() - before);
            warm_vm.set_applied(warm_vm.wanted_labels_and_taints(&self.group.definition), None);
            if let Some(build) = &mut warm_vm.build {
                let startup_taints = self.group.definition.startup_taints.clone();
                *build = Build { startup_taints, ..Build::clone(build) }.into();
            }
            self.tell(warm_vm, EventReason::Resuming, "it is taken from the warm pool");
        } else {
            self.tell(
                warm_vm,
                EventReason::TakenFromPool,
                "it was still joining for the warm pool, and goes to work instead",
            );
        }
        self.advance_join(warm_vm);
    }

    pub(super) fn keep_pool(&mut self, vms: &mut Vec<Vm>, new_name: &mut dyn FnMut() -> VmName) {
        let size = pool_size(self.group);
        if !self.group.paused {
            for (index, cause, why) in unwanted_warm_vms(self.group, vms) {
                self.discard_for(&mut vms[index], cause, &why);
            }
            self.make_way(vms);
        }
        if size == 0 {
            self.group.pool_backoff = None;
            return self.group.conditions.withdraw(ConditionType::WarmPoolFilled);
        }
        let obstacle = self.refill(vms, size, new_name).err();
        self.plan.is_waiting |= obstacle.is_some();
        let parked = count(vms, |vm| vm.phase() == Phase::Warm);
        let progress = format!("{parked} of {size} VMs are parked");
        let verdict = match (&self.group.pool_backoff, obstacle) {
            _ if parked >= size => ConditionReason::Filled.holds(),
            (Some(Backoff { code, message, .. }), _) => {
                ConditionReason::Failed.fails(format!("{progress}; {code}: {message}"))
            }
            (None, Some(why)) => ConditionReason::Waiting.fails(format!("{progress}; {why}")),
            (None, None) => ConditionReason::Filling.fails(progress),
        };
        self.group.conditions.report(ConditionType::WarmPoolFilled, verdict, self.now);
    }

    pub(super) fn discard(&mut self, vm: &mut Vm, why: &str) {
        self.discard_for(vm, Cause::LeftWarmPool, why);
    }

    fn discard_for(&mut self, vm: &mut Vm, cause: Cause, why: &str) {
        self.tell(vm, EventReason::Removing, format!("it leaves the warm pool: {why}"));
        vm.remove(cause, self.now);
        self.plan.wake_at = Some(self.now);
    }

    /// Gives up a warm VM for each wanted VM, of any group, that waits for what warm VMs hold.
    fn make_way(&mut self, vms: &mut [Vm]) {
        let mut warm_vms: Vec<_> = vms.iter_mut().filter(|vm| vm.is_in_pool()).collect();
        warm_vms.sort_by_key(|vm| vm.warm_stage());
        let catalog = self.world.catalog;
        for vm in warm_vms {
            let (usage, is_awake) = (self.fleet.usage(&vm.zone), vm.phase() != Phase::Warm);
            let leaving = self.fleet.zones.values().map(|usage| usage.warm_leaving).sum();
            let holds_quota =
                self.fleet.awaiting_quota > leaving && (is_awake || catalog.policy.max_nodes.is_some());
            let holds_room =
                usage.awaiting_room > usage.warm_leaving && (is_awake || vm.static_address.is_some());
            if holds_quota || holds_room {
                self.fleet.zones.entry(vm.zone.clone()).or_default().warm_leaving += 1;
                self.discard(vm, "a wanted VM needs its room");
            }
        }
    }

    /// A warm VM has a record only once it can launch, so none is ever queued before a wanted VM.
    fn refill(
        &mut self,
        vms: &mut Vec<Vm>,
        size: u32,
        new_name: &mut dyn FnMut() -> VmName,
    ) -> Result<(), String> {
        let mut shares = super::placement::shares(vms.iter().filter(|vm| vm.is_in_pool()));
        let is_resuming = vms.iter().any(|vm| vm.is_active() && vm.is_resumed() && vm.is_on_its_way());
        for _ in count(vms, |vm| vm.is_of_pool() && vm.holds_machine)..size {
            let pause = self.group.pool_backoff.as_ref().map(|backoff| backoff.until);
            let is_trying = vms.iter().any(|vm| vm.is_in_pool() && vm.phase() != Phase::Warm);
            match pause {
                _ if self.group.paused => return Err("the group is paused".into()),
                _ if !self.world.cluster.reach.is_up() => return Err("the cluster is unreachable".into()),
                _ if is_resuming || self.fleet.awaiting_quota > 0 => return Err("wanted VMs go first".into()),
                Some(until) if !self.due_or_requeue(until) || is_trying => {
                    return Err("it is backed off".into());
                }
                _ => {}
            }
            let mut vm = Vm::requested_for_pool(new_name(), &self.group.definition, self.now);
            self.try_launch(&mut vm, &mut shares).map_err(|obstacle| obstacle.message)?;
            self.advance_join(&mut vm);
            vms.push(vm);
        }
        Ok(())
    }
}
