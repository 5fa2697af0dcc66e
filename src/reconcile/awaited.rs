//! What a group waits for after a pass. With a thousand groups, each must sleep through what is not its concern.

use std::collections::BTreeSet;

use crate::{
    model::{Phase, Vm, WaitReason, ZoneName},
    plan::Plan,
};

#[derive(Debug, Default)]
pub(super) struct Awaited {
    /// A listing, or a change in the cluster.
    pub news: bool,
    /// Another VM giving up memory, an address or its share of the policy's totals.
    pub room: bool,
    /// The zones in which it is in line to launch.
    pub slots: BTreeSet<ZoneName>,
}

impl Awaited {
    pub fn after(plan: &Plan, vms: &[Vm]) -> Self {
        let mut awaited = Self { news: plan.is_waiting, room: plan.is_waiting, slots: BTreeSet::new() };
        for (vm, wait) in vms.iter().filter_map(|vm| Some((vm, vm.wait.as_ref()?))) {
            if wait.reason != WaitReason::LaunchQueued || vm.is_in_pool() {
                awaited.news = true;
                awaited.room |= vm.phase() == Phase::Pending;
            } else if !awaited.slots.contains(&vm.zone) {
                awaited.slots.insert(vm.zone.clone());
            }
        }
        awaited
    }
}
