//! A node group: its definition, its target and how it is doing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub definition: Definition,
    pub target: u32,
    /// Grows with every change that a caller makes; `If-Match` compares it.
    pub generation: u64,
    pub created_at: Timestamp,
    pub deleting: bool,
    pub backoff: BTreeMap<ZoneName, Backoff>,
    /// It has had its target of Ready nodes at least once.
    pub established: bool,
    pub ready: u32,
    pub conditions: Conditions,
}

/// Launches of one group in one zone have been failing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    /// Failed rounds in a row. VMs that were on their way together count as one.
    pub rounds: u32,
    pub since: Timestamp,
    pub until: Timestamp,
    pub code: FailureCode,
    pub message: String,
}

impl Group {
    pub fn new(definition: Definition, now: Timestamp) -> Self {
        Self {
            target: definition.min_size,
            definition,
            generation: 0,
            created_at: now,
            deleting: false,
            backoff: BTreeMap::new(),
            established: false,
            ready: 0,
            conditions: Conditions::default(),
        }
    }

    pub fn name(&self) -> &GroupName {
        &self.definition.name
    }

    /// Brings `ready` and the conditions in line with the group's VMs.
    pub fn summarize(&mut self, vms: &[Vm], now: Timestamp) {
        self.ready = count(vms, |vm| vm.phase == Phase::Ready);
        self.established |= self.ready >= self.target;
        self.conditions.set("Running", self.running(vms), now);
        self.conditions.set("DesiredReplicas", self.desired_replicas(vms), now);
    }

    fn running(&self, vms: &[Vm]) -> Verdict {
        let stuck =
            vms.iter().filter(|vm| vm.removal.is_some()).find_map(|vm| Some((vm, vm.call_error.as_ref()?)));
        if let Some((vm, error)) = stuck {
            return Verdict::fails("DeletionFailed", format!("{}: {error}", vm.name));
        }
        if self.deleting {
            let left = count(vms, |vm| vm.phase != Phase::Deleted);
            return Verdict::fails("Deleting", format!("VMs left: {left}{}", first_wait(vms, |_| true)));
        }
        let last_failure = self.backoff.iter().max_by_key(|(_, backoff)| backoff.since);
        if let Some((zone, backoff)) = last_failure.filter(|_| vms.iter().any(Vm::is_on_its_way)) {
            return Verdict::fails("Failed", format!("{} in zone {zone}: {}", backoff.code, backoff.message));
        }
        if !self.established {
            return Verdict::fails("Creating", self.progress());
        }
        Verdict::holds("Running")
    }

    fn desired_replicas(&self, vms: &[Vm]) -> Verdict {
        let is_leaving = |vm: &Vm| matches!(vm.phase, Phase::Draining | Phase::Deleting);
        let leaving = count(vms, is_leaving);
        if count(vms, |vm| vm.is_active() && !vm.is_on_its_way()) < self.target {
            Verdict::fails("ScalingUp", self.progress() + &first_wait(vms, |vm| vm.phase == Phase::Pending))
        } else if leaving > 0 {
            Verdict::fails(
                "ScalingDown",
                format!("VMs being removed: {leaving}{}", first_wait(vms, is_leaving)),
            )
        } else {
            Verdict::holds("AtTarget")
        }
    }

    fn progress(&self) -> String {
        format!("{} of {} nodes are Ready", self.ready, self.target)
    }
}

pub fn count(vms: &[Vm], matches: impl Fn(&Vm) -> bool) -> u32 {
    vms.iter().filter(|vm| matches(vm)).count() as u32
}

/// The wait most worth knowing of: a blocked drain if there is one.
fn first_wait(vms: &[Vm], matches: impl Fn(&Vm) -> bool) -> String {
    let waits = vms.iter().filter(|vm| matches(vm)).filter_map(|vm| Some((&vm.name, vm.wait.as_ref()?)));
    let first = waits.min_by_key(|(_, wait)| wait.reason != WaitReason::DrainBlocked);
    first.map(|(name, wait)| format!("; {name}: {}", wait.message)).unwrap_or_default()
}
