//! The record of nodes being replaced by one that costs less.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{ClusterState, Event, EventReason, Group, Vm, VmName, count};

const FIRST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(6);

/// The new VM is beyond the target until the first old one is drained. Each further one lowers the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consolidation {
    pub(crate) goes: Vec<VmName>,
    pub(crate) comes: VmName,
    /// What is saved, in words.
    pub(crate) saves: String,
    /// None of the old VMs has been drained yet.
    pub(crate) is_surge: bool,
}

/// It doubles with each consolidation in a row that is called off, so that no cause launches VMs without end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsolidationPause {
    pub(crate) rounds: u32,
    pub(crate) until: Timestamp,
    pub(crate) why: String,
}

impl Group {
    pub(crate) fn is_consolidating(&self, vm: &Vm) -> bool {
        self.consolidation.as_ref().is_some_and(|it| it.goes.contains(&vm.name))
    }

    /// The VM that a consolidation holds beyond the target.
    pub(crate) fn surge_vm(&self) -> Option<&VmName> {
        self.consolidation.as_ref().filter(|it| it.is_surge).map(|it| &it.comes)
    }

    pub(crate) fn has_pods_on_surge_vm(&self, cluster: &ClusterState) -> bool {
        let pods = self.surge_vm().into_iter().flat_map(|vm| cluster.workloads_on(vm));
        pods.filter_map(|pod| cluster.contents.pods.get(&pod.name))
            .any(|pod| !self.definition.drain.ignores(pod))
    }

    /// The old nodes are uncordoned. The new VM stays if it `is_needed` and the group may grow, and else it goes.
    pub(crate) fn call_off_consolidation(
        &mut self,
        vms: &mut [Vm],
        why: &str,
        is_needed: bool,
        now: Timestamp,
    ) -> Option<Event> {
        let Consolidation { goes, comes, is_surge, .. } = self.consolidation.take()?;
        for vm in vms.iter_mut().filter(|vm| vm.reclaim.is_some() && goes.contains(&vm.name)) {
            vm.call_off_scale_down(why.into(), Duration::ZERO, now);
        }
        let is_surplus = is_surge && count(vms, Vm::is_active) > self.target;
        let fate = match vms.iter_mut().find(|vm| vm.name == comes && vm.is_active() && is_surplus) {
            None => String::new(),
            Some(_) if is_needed && self.target < self.definition.max_size => {
                (self.target, self.generation) = (self.target + 1, self.generation + 1);
                format!("; {comes} stays for its pods, and the target is now {}", self.target)
            }
            Some(vm) => {
                vm.remove(false, now);
                vm.leave_pods_to_finish();
                format!("; {comes} is removed")
            }
        };
        let rounds = self.consolidation_pause.as_ref().map_or(0, |pause| pause.rounds);
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(rounds)).min(LONGEST_PAUSE);
        self.consolidation_pause =
            Some(ConsolidationPause { rounds: rounds + 1, until: now + pause, why: why.into() });
        Some(
            Event::new(now, EventReason::ConsolidationCalledOff, format!("{why}{fate}"))
                .on_group(self.name()),
        )
    }
}
