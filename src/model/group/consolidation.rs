//! Nodes that are replaced by one that costs less: their departures have one successor.
//!
//! The successor is beyond the target until the last old node is drained. Each earlier one lowers the target.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Cause, ClusterState, Event, EventReason, Group, Vm, VmName, count};

const FIRST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(6);

/// This pause doubles with each consolidation in a row that is called off, so that no cause launches VMs without end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConsolidationPause {
    pub(crate) rounds: u32,
    pub(crate) until: Timestamp,
    pub(crate) why: String,
}

/// The new VM of the consolidation that is under way. A group has one at a time.
pub(crate) fn consolidation_successor(vms: &[Vm]) -> Option<&VmName> {
    vms.iter().find(|vm| vm.is_being_consolidated())?.successor()
}

impl Group {
    pub(crate) fn consolidation_has_moved_pods(&self, vms: &[Vm], cluster: &ClusterState) -> bool {
        let mut pods = consolidation_successor(vms).into_iter().flat_map(|vm| cluster.pods_on(vm));
        pods.any(|(_, pod)| !self.definition.drain.lets_end_with_node(pod))
    }

    /// The old nodes are uncordoned. The new VM stays if it `is_needed` and the group may grow, and else it goes.
    pub(crate) fn call_off_consolidation(
        &mut self,
        vms: &mut [Vm],
        why: &str,
        is_needed: bool,
        now: Timestamp,
    ) -> Option<Event> {
        let successor = consolidation_successor(vms)?.clone();
        for vm in vms.iter_mut().filter(|vm| vm.is_being_consolidated()) {
            vm.call_off(now);
        }
        let is_surplus = count(vms, Vm::fills_place) > self.target;
        let fate = match vms.iter_mut().find(|vm| vm.name == successor && vm.is_active() && is_surplus) {
            None => String::new(),
            Some(_) if is_needed && self.target < self.definition.max_size => {
                self.target += 1;
                self.generation += 1;
                format!("; {successor} stays for its pods, and the target is now {}", self.target)
            }
            Some(vm) => {
                vm.remove(Cause::Surplus, now);
                format!("; {successor} is removed")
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
