//! The hosts that a simulated zone pretends to have. They have no limits.

use super::Sim;
use crate::{
    model::{FailureCode, HostName, HostState, Inventory},
    provider::{Launch, Result},
};

impl Sim {
    pub(super) fn on_hosts(&self, inventory: Inventory) -> Inventory {
        let mut inventory =
            inventory.on_one_host(self.hosts.first().cloned(), HostState::default(), ToString::to_string);
        inventory.hosts.extend(self.hosts.iter().map(|host| (host.clone(), HostState::default())));
        for machine in self.machines.borrow().values().filter(|machine| machine.host.is_some()) {
            let listed =
                inventory.machines.get_mut(&machine.name).or(inventory.foreign.get_mut(&machine.name));
            if let Some(listed) = listed {
                listed.host.clone_from(&machine.host);
            }
        }
        inventory
    }

    /// Where there are several hosts, chooses the one with the fewest machines.
    pub(super) fn choose_host(&self, launch: &Launch) -> Result<Option<HostName>> {
        if self.hosts.len() == 1 {
            return Ok(None);
        }
        let machines = self.machines.borrow();
        let load = |host: &&HostName| {
            machines.values().filter(|machine| machine.host.as_ref() == Some(host)).count()
        };
        let best = self.hosts.iter().filter(|host| launch.objection_to(host).is_none()).min_by_key(load);
        best.cloned().map(Some).ok_or_else(|| FailureCode::HostFull.because("no host may take the VM"))
    }
}
