//! Lists a host's machines, free memory, network and storage.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::PoisonError,
};

use super::{Attachment, Libvirt, parse, parse::DomainStats};
use crate::{
    model::{Bytes, Failure, FailureCode, Inventory, Machine, Power, VmName},
    provider::Result,
};

/// Left for the host itself and for QEMU's own overhead.
const HOST_RESERVE: Bytes = Bytes::from_mib(256);

impl Libvirt {
    pub(super) async fn inventory(&self) -> Result<Inventory> {
        let (pool, domains) = tokio::try_join!(self.pool(), self.domain_stats())?;
        Ok(Inventory {
            storage_fault: self.storage_fault(&pool).await?,
            network_fault: self.network_fault().await?,
            free_memory: Some(self.free_memory(&domains).await?),
            // The host's own UUID changes at each start where there is no DMI; the pool's is stored.
            ..self.owner.inventory(pool.uuid, self.machines(&domains).await?)
        })
    }

    pub(super) async fn pool(&self) -> Result<parse::Pool> {
        parse::pool(&self.virsh.run(&["pool-dumpxml", "--pool", &self.settings.pool]).await?)
    }

    /// The domains whose name could be any installation's.
    pub(super) async fn domain_stats(&self) -> Result<Vec<DomainStats>> {
        let mut domains =
            parse::domain_stats(&self.virsh.run(&["domstats", "--state", "--balloon", "--nowait"]).await?);
        domains.retain(|domain| self.owner.maker_of(&domain.name).is_some());
        Ok(domains)
    }

    pub(super) async fn free_memory(&self, domains: &[DomainStats]) -> Result<Bytes> {
        let available = parse::available_memory(&self.virsh.run(&["nodememstats"]).await?)?;
        let running = domains.iter().filter(|domain| domain.power != Power::Off);
        let promised =
            running.fold(HOST_RESERVE, |sum, domain| sum + domain.memory.saturating_sub(domain.resident));
        Ok(Bytes::from_mib(available.saturating_sub(promised).mib()))
    }

    async fn storage_fault(&self, pool: &parse::Pool) -> Result<Option<Failure>> {
        let name = &self.settings.pool;
        let fault = match pool.folder {
            None => "does not hold files",
            Some(_) if self.is_active("pool-list", name).await? => return Ok(None),
            Some(_) => "is not active",
        };
        Ok(Some(FailureCode::StorageNotReady.because(format!("storage pool {name} {fault}"))))
    }

    async fn network_fault(&self) -> Result<Option<Failure>> {
        // A host's bridge is outside libvirt's view until a domain is started on it.
        let Attachment::Network(name) = &self.settings.attachment else { return Ok(None) };
        let fault = FailureCode::NetworkNotReady.because(format!("network {name} is missing or not active"));
        Ok((!self.is_active("net-list", name).await?).then_some(fault))
    }

    async fn is_active(&self, listing: &str, name: &str) -> Result<bool> {
        Ok(self.virsh.run(&[listing, "--name"]).await?.lines().any(|line| line.trim() == name))
    }

    async fn machines(&self, domains: &[DomainStats]) -> Result<BTreeMap<VmName, Machine>> {
        let known = self.listed.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut machines = BTreeMap::new();
        for DomainStats { name, power, .. } in domains {
            if !known.contains_key(name) && !self.is_marked(name).await? {
                continue;
            }
            let address = match (power, known.get(name)) {
                (Power::Running, Some(Some(address))) => Some(*address),
                (Power::Running, _) => self.address(name).await,
                _ => None,
            };
            machines.insert(name.clone(), Machine { power: *power, address });
        }
        let listed: HashMap<_, _> =
            machines.iter().map(|(name, machine)| (name.clone(), machine.address)).collect();
        *self.listed.lock().unwrap_or_else(PoisonError::into_inner) = listed;
        Ok(machines)
    }

    async fn is_marked(&self, name: &VmName) -> Result<bool> {
        match self.find_marked(name).await {
            Err(failure) if failure.code == FailureCode::NameTaken => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    /// From libvirt's own DHCP leases, or else from the host's neighbour table.
    async fn address(&self, name: &VmName) -> Option<IpAddr> {
        for source in ["lease", "arp"] {
            let table = self.virsh.run(&["domifaddr", "--domain", name.as_str(), "--source", source]).await;
            if let Some(address) = table.ok().as_deref().and_then(parse::address) {
                return Some(address);
            }
        }
        None
    }
}
