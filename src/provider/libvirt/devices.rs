//! Hands out the zone's PCI devices. The domains' own XML is the only record, so a deleted VM's devices are free again.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Libvirt, Owned, parse};
use crate::{
    model::{FailureCode, PciAddress, VmName, pick_devices},
    provider::Result,
};

const SHUTDOWN_LIMIT: Duration = Duration::from_secs(60);

impl Libvirt {
    /// No domain has these, whether it is ours or not, and whether it runs or not.
    pub(super) async fn free_devices(&self, pools: &[String]) -> Result<Vec<PciAddress>> {
        let list = ["list", "--all", "--uuid"];
        let mut taken = BTreeSet::new();
        for uuid in self.virsh.run(&list).await?.split_whitespace() {
            match self.virsh.run(&["dumpxml", "--domain", uuid]).await {
                Ok(xml) => taken.extend(parse::domain(&xml)?.devices),
                Err(failure) if self.virsh.run(&list).await?.contains(uuid) => return Err(failure),
                Err(_) => {}
            }
        }
        pick_devices(&self.pci, pools, taken).map_err(|pool| {
            FailureCode::HostFull.because(format!("every device of the PCI pool {pool} belongs to a domain"))
        })
    }

    /// A device's state cannot be saved, so this is how such a VM is parked.
    pub(super) async fn shut_down_and_wait(&self, name: &VmName, domain: &Owned) -> Result<()> {
        self.switch("shutdown", name, domain, false).await?;
        let deadline = Instant::now() + SHUTDOWN_LIMIT;
        while let Some(domain) = self.find(name).await?.filter(|domain| domain.is_active) {
            if Instant::now() > deadline {
                return self.switch("destroy", name, &domain, false).await;
            }
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}
