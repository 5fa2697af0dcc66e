//! From a group, its VMs and the time: the next steps, and why anything waits. No I/O.
//!
//! A pass changes the records that it is given and lists the outside calls to make. The caller
//! commits the records before it makes any call.

mod action;
mod calendar;
mod conditions;
mod deadlines;
mod departures;
mod forgetting;
mod health;
mod image;
mod join;
mod leftovers;
mod outcome;
mod park;
mod pass;
mod peers;
mod placement;
mod pool;
mod power;
mod rivals;
mod room;
mod sweep;
mod target;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use action::{Action, Outcome, Reply};
pub use conditions::summarize;
pub(crate) use deadlines::postpone_orphans;
pub use departures::{HoldView, NoRoom, VmFate, VmImpact, propose_replacements};
pub(crate) use departures::{
    Pace, Resize, Round, foresee, needs_last_look, next_round, pace, settle_surplus,
};
pub(crate) use forgetting::{ForgetStep, Forgetting, LOOK_INTERVAL, Sign};
use jiff::Timestamp;
pub(crate) use leftovers::{leftover_has_data, sweep_leftovers};
use pass::Pass;
pub(crate) use rivals::{History, precedence};
pub(crate) use room::open_hosts;
pub use room::{Pools, version_to_install, zone_room};
pub(crate) use sweep::{Past, data_of_orphan, note_foreign, shared_addresses, sweep};

use crate::model::{
    Catalog, ClusterState, Event, Fleet, Group, Phase, Vm, VmName, WaitReason, ZoneName, ZoneState, count,
};

/// Everything outside the group that a pass may look at.
pub struct World<'a> {
    pub now: Timestamp,
    pub catalog: &'a Catalog,
    pub cluster: &'a ClusterState,
    pub zones: &'a BTreeMap<ZoneName, ZoneState>,
    /// VMs with a call in flight. Each has at most one.
    pub busy: &'a HashSet<VmName>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: BTreeMap<VmName, Action>,
    pub events: Vec<Event>,
    /// When to look again if nothing else happens.
    pub wake_at: Option<Timestamp>,
    /// Zones whose next listing something waits for.
    pub watched_zones: BTreeSet<ZoneName>,
    /// The group waits for something, even if none of its VMs does.
    pub is_waiting: bool,
    /// Images whose download must start, by their key in the ledger.
    pub wanted_images: BTreeSet<String>,
}

pub fn plan_group(
    world: &World,
    fleet: Fleet,
    group: &mut Group,
    vms: &mut Vec<Vm>,
    outcomes: &[Outcome],
    new_name: &mut dyn FnMut() -> VmName,
) -> Plan {
    let next_expiry =
        propose_replacements(&group.definition, vms, world.catalog, world.cluster, &fleet, world.now);
    deadlines::skip_blind_time(group, vms, world.cluster, world.now);
    vms.iter_mut().for_each(|vm| deadlines::resume(vm, world));
    let mut pass = Pass::new(world, fleet, group);
    if let Some(time) = next_expiry {
        pass.due_or_requeue(time);
    }
    pass.follow_schedules();
    pass.end_cooldown();
    pass.being_consolidated = count(vms, Vm::is_being_consolidated);
    pass.together = pass.group.leaving_together(vms);
    pass.beyond_target = count(vms, Vm::fills_place).saturating_sub(pass.group.target);
    let is_kept = |vm: &&Vm| vm.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::KeptForDebugging);
    pass.kept = vms.iter().find(is_kept).map(|vm| vm.name.clone());
    let outcomes: HashMap<_, _> = outcomes.iter().map(|outcome| (&outcome.vm, outcome)).collect();
    for vm in vms.iter_mut() {
        pass.fresh_node = None;
        let held_slot = vm.phase() == Phase::Launching && !vm.is_in_pool();
        if let Some(outcome) = outcomes.get(&vm.name) {
            pass.record(vm, outcome);
        }
        pass.advance(vm);
        if held_slot && vm.phase() != Phase::Launching {
            *pass.freed_slots.entry(vm.zone.clone()).or_default() += 1;
        }
    }
    pass.release_peers(vms);
    pass.leave_slots_to_others(vms);
    let stored = vms.len();
    pass.reserve_for_failures(vms);
    let roll = pass.admit_departures(vms);
    pass.request_missing(vms, &roll, new_name);
    pass.place_successors(vms, roll.spots.values());
    pass.held = vms.iter().filter(|vm| vm.holds_machine).map(Vm::totals).sum();
    pass.take_from_pool(vms);
    // A request that a warm VM has met at once needs no record.
    vms.extract_if(stored.., |vm| vm.phase() == Phase::Deleted).for_each(drop);
    pass.admit(vms);
    // The new VM of a consolidation may just have turned out to have no room.
    pass.watch_consolidation(vms);
    pass.keep_pool(vms, new_name);
    pass.await_expiries(vms);
    let plan = pass.plan;
    summarize(group, vms, world.cluster, world.now);
    group.note_zones(world.catalog, world.now);
    plan
}
