//! The rules of docs/architecture.md that can be checked from outside. `world` and `links` check rule 6, `disks` 10, `tenants` 11 and `service` 13.

use std::{cell::RefCell, collections::HashSet};

use tokio::time::Instant;

use super::world::{Shared, World};
use crate::{
    model::{
        EXCLUDE_FROM_LOAD_BALANCERS, Event, Failure, FailureCode::*, Group, GroupName, HookPoint,
        LocalVolumePolicy, NodeHealth, Phase, Policy, Reach, ScaledBy, Size, Totals, Vm, VmName,
    },
    plan::Plan,
    reconcile::{group::RESYNC, observed::View, wake::Wake},
    system::clock,
};

thread_local! {
    /// The world of the simulation that runs on this thread.
    pub(super) static WORLD: RefCell<Option<Shared>> = const { RefCell::new(None) };
}

/// The reconciler calls this after each commit of a pass.
pub fn check_pass(view: &View, group: &Group, vms: &[Vm], plan: &Plan, busy: &HashSet<VmName>) {
    let Some(shared) = WORLD.with_borrow(Clone::clone) else { return };
    let (mut world, name) = (shared.get(), group.name());
    for Event { vm, reason, message, .. } in &plan.events {
        world.note(format_args!("  {vm:?} {reason}: {message}"));
    }
    assert!(plan.actions.keys().all(|vm| !busy.contains(vm)), "a VM of {name} has two calls in flight");
    world.note_discard(group, vms.iter());
    world.check_wake(name, plan);
    world.check_vms(view, group, vms);
    world.check_limits(group, vms);
    world.check_disruption(group, vms, plan);
    world.records.retain(|_, vm| vm.group != *name);
    let live = vms.iter().filter(|vm| vm.phase() != Phase::Deleted);
    world.records.extend(live.clone().map(|vm| (vm.name.clone(), vm.clone())));
    if group.deleting && live.count() == 0 {
        world.groups.remove(name);
    } else {
        world.groups.insert(name.clone(), group.clone());
    }
}

pub(super) async fn check_launch(shared: &Shared, name: &VmName, size: Size) {
    let store = shared.get().store.clone().unwrap();
    let stored = store.read().await.unwrap().vm(name).await.unwrap();
    let world = shared.get();
    assert!(
        stored.as_ref().is_none_or(|vm| vm.size() == Some(size)),
        "limits: {name} is not the size on record"
    );
    // Forgetting a VM does not call back a launch under way; the sweep gets that machine.
    assert!(
        stored.is_some_and(|vm| vm.holds_machine || world.forgotten.contains(name)),
        "rule 1: {name} is launched without a record"
    );
}

impl World {
    /// As the call is sent, so that one that is lost counts too.
    pub(super) fn check_delete(&self, name: &VmName) {
        let record = self.records.get(name);
        if self.zone_tasks.contains(&tokio::task::id()) {
            assert!(!record.is_some_and(|vm| vm.holds_machine), "rule 2: {name} is swept, and has a record");
        } else {
            let is_leaving = record.map_or(self.forgotten.contains(name), Vm::is_leaving);
            assert!(is_leaving, "rule 2: {name} is deleted, and is not on record as leaving");
        }
        self.check_drained(name, "deleted");
        self.check_disk_may_go(name);
        if self.guests.contains_key(name) {
            self.check_hook(name, HookPoint::PreDelete);
        }
        if self.zone_tasks.contains(&tokio::task::id()) {
            assert!(
                !self.is_sweep_off || self.disks.forced.contains(name),
                "restore: {name} is swept before anyone has looked"
            );
        } else if self.served.contains(name) {
            self.check_not_restored(name, "deleted");
        }
    }

    pub(super) fn check_not_restored(&self, name: &VmName, what: &str) {
        let is_restored = name.origin().is_some_and(|(group, _)| self.restored.contains(&group));
        assert!(
            !(is_restored && self.guests.contains_key(name)) || self.forced.contains(name),
            "restore: {name} is {what} on the word of old records"
        );
    }

    /// A call that began under `discard` may land after an edit has taken it back.
    pub(super) fn note_discard<'v>(&mut self, group: &Group, vms: impl Iterator<Item = &'v Vm>) {
        if group.definition.drain.local_volumes == LocalVolumePolicy::Discard {
            self.disks.discarded.extend(vms.map(|vm| vm.name.clone()));
        }
    }

    /// The pass that follows may come as late as the resync, and is still not the resync's.
    pub(super) fn note_wake(&mut self, wake: &Wake) {
        match wake {
            Wake::Group(group) => _ = self.resyncs.remove(group),
            Wake::All => self.resyncs.clear(),
            // Each listing sends one, so a group that heeds it never sleeps until the resync.
            Wake::Waiting => {}
        }
    }

    /// The resync only covers for a lost wake. None is lost here, so it must find nothing to do.
    fn check_wake(&mut self, group: &GroupName, plan: &Plan) {
        let is_unwoken = self.resyncs.remove(group).is_some_and(|resync| Instant::now() >= resync);
        assert!(
            !is_unwoken || plan.actions.is_empty(),
            "wakes: nothing woke {group}, which had calls to make: {:?}",
            plan.actions
        );
        if plan.wake_at.is_none_or(|at| at > clock::now() + RESYNC * 2) {
            self.resyncs.insert(group.clone(), Instant::now() + RESYNC);
        }
    }

    fn check_vms(&mut self, view: &View, group: &Group, vms: &[Vm]) {
        let now = clock::now();
        for vm in vms {
            let (name, before) = (&vm.name, self.records.get(&vm.name));
            vm.check_states();
            if let Some(successor) = vm.successor().filter(|_| vm.is_scaling_down()) {
                let is_ready = |vm: &Vm| vm.name == *successor && vm.phase() == Phase::Ready;
                assert!(
                    vms.iter().any(is_ready),
                    "consolidation: {name} is cordoned before its successor is Ready"
                );
            }
            if vm.is_finishing() {
                self.tenants.due_since.entry(name.clone()).or_insert(now);
            }
            if let Some(Failure { code, .. }) =
                vm.failure.as_ref().filter(|_| before.is_none_or(|before| before.failure.is_none()))
            {
                let needs_cause = matches!(code, VmVanished | VmStopped | NodeDeleted | NodeUnhealthy);
                let has_cause = self.suffered.get(name).is_some_and(|codes| codes.contains(code));
                assert!(
                    !needs_cause || has_cause,
                    "rule 3: {name} was given up with {code}, which did not happen"
                );
                if needs_cause && before.is_some_and(|before| before.phase() == Phase::NotReady) {
                    assert!(
                        !group.paused && self.repair_pause().is_none(),
                        "rule 8: {name} was repaired during a pause"
                    );
                }
            }
            if vm.phase() == Phase::Deleted && !self.forgotten.contains(name) {
                let has_token = self.tokens.get(name).is_some_and(|expiry| *expiry > now);
                let has_parts = self.guests.contains_key(name) || self.nodes.contains_key(name);
                assert!(
                    !has_token && (!has_parts || self.launched_late.contains(name)),
                    "rule 4: something is left of {name}"
                );
            }
            let is_settled =
                matches!(vm.phase(), Phase::Ready | Phase::Stopped | Phase::Warm | Phase::Deleted);
            let has_looked = view.cluster.reach != Reach::Unknown
                && view.zones.values().all(|zone| zone.reach != Reach::Unknown);
            let is_explained = is_settled || vm.wait.is_some() || vm.phase_since == now || !has_looked;
            assert!(is_explained, "rule 5: {name} is {} and waits for nothing", vm.phase());
            if vm.holds_machine && !vm.is_of_pool() && before.is_none_or(|before| !before.holds_machine) {
                let is_backed_off = group.backoff.get(&vm.zone).is_some_and(|backoff| backoff.until > now);
                assert!(!is_backed_off && !group.paused, "rule 8: {name} was launched during a pause");
            }
        }
    }

    /// A limit that was lowered may be exceeded, but no machine is added then.
    fn check_limits(&self, group: &Group, vms: &[Vm]) {
        let size = |vm: &Vm| if vm.holds_machine { vm.totals() } else { Totals::default() };
        let has_grown =
            |vm: &Vm| size(vm).cpus > self.records.get(&vm.name).map_or(0, |before| size(before).cpus);
        if vms.iter().any(has_grown) {
            let own: Totals = vms.iter().map(size).sum();
            let others: Totals = self.records.values().filter(|vm| vm.group != *group.name()).map(size).sum();
            let (limits, all) = (group.definition.limits, (own + others).cpus);
            let is_within = limits.cpus.is_none_or(|most| own.cpus <= most)
                && limits.memory.is_none_or(|most| own.memory <= most)
                && self.policy.max_cpus.is_none_or(|most| all <= most);
            assert!(
                is_within,
                "limits: {} holds {own} after a launch, and all groups {all} CPUs",
                group.name()
            );
        }
    }

    fn repair_pause(&self) -> Option<String> {
        let in_phase = |phase| self.records.values().filter(|vm| vm.phase() == phase).count() as u64;
        let unhealthy = in_phase(Phase::NotReady);
        Policy::default().repair_pause(NodeHealth { joined: in_phase(Phase::Ready) + unhealthy, unhealthy })
    }

    /// What still differs from the groups' wishes, if anything does.
    pub(super) fn unsettled(&self) -> Option<String> {
        if let Some(group) = self
            .groups
            .values()
            .find(|group| group.deleting || (group.ready, group.warm) != (group.target, group.warm_pool()))
        {
            return Some(format!("group {}: {:?}", group.name(), group.conditions));
        }
        if let Some(vm) = self
            .records
            .values()
            .find(|vm| !matches!(vm.phase(), Phase::Ready | Phase::Warm) || vm.departure().is_some())
        {
            return Some(format!("{} is {}: {:?}", vm.name, vm.phase(), vm.wait));
        }
        let has_room = |group: &&Group| {
            let fits = |pod: &u32| group.definition.sizing.is_some() || !super::tenants::is_large(*pod);
            group.definition.scaled_by == ScaledBy::PendingPods
                && group.target < group.definition.max_size
                && self.tenants.pending.iter().any(fits)
        };
        if let Some(group) = self.groups.values().find(has_room) {
            return Some(format!("pods are pending, and group {} does not grow", group.name()));
        }
        let ready = self.records.values().filter(|vm| vm.phase() == Phase::Ready).map(|vm| &vm.name);
        let serving = self.nodes.keys().filter(|name| self.takes_pods(name));
        let has_tokens = self.tokens.values().any(|expiry| *expiry > clock::now());
        let agrees = self.guests.keys().eq(self.records.keys())
            && self.nodes.keys().eq(ready.clone())
            && serving.eq(ready)
            && self.nodes.values().all(|node| {
                node.leaving.is_none() && node.labels.value_of(EXCLUDE_FROM_LOAD_BALANCERS).is_none()
            })
            && !has_tokens;
        (!agrees).then(|| {
            format!(
                "machines {:?}, Nodes {:?}, tokens {:?}, records {:?}",
                self.guests.keys(),
                self.nodes,
                self.tokens,
                self.records.keys()
            )
        })
    }
}
