//! A zone's hosts: how they stand, and cordoning or draining one.

use std::collections::BTreeMap;

use super::{Error, Request, Result, Service, ZoneSummary};
use crate::{
    api::HostView,
    model::{EventReason, HostName, HostState, Role, VmName, ZoneMode, ZoneName, ZoneState, ZoneUsage},
    store::Tx,
};

impl Service {
    pub(crate) async fn set_host_mode(
        &self,
        request: &Request,
        zone: &ZoneName,
        host: &HostName,
        mode: ZoneMode,
    ) -> Result<ZoneSummary> {
        self.change(request, Role::Admin, async |change| {
            change.catalog.zones.get(zone).ok_or_else(|| Error::ZoneNotFound(zone.clone()))?;
            let mut record = change.tx.zone(zone).await?;
            for listed in self.observed.read().zones[zone].inventory.hosts.keys() {
                record.hosts.entry(listed.clone()).or_default();
            }
            let unknown = || Error::HostNotFound { zone: zone.clone(), host: host.clone() };
            let stored = record.hosts.get_mut(host).ok_or_else(unknown)?;
            if std::mem::replace(stored, mode) != mode {
                let message = match mode {
                    ZoneMode::Open => format!("VMs may be launched on {host} again"),
                    ZoneMode::Cordoned => format!("no VM is launched on {host}"),
                    ZoneMode::Draining => format!("the VMs on {host} are replaced by ones on other hosts"),
                };
                change.record(change.event(EventReason::HostEntered(mode), message).on_zone(zone));
                change.tx.save_zone(zone, &record).await?;
                change.touch_all_groups();
            }
            if mode == ZoneMode::Draining && request.review.is_some() {
                change.review_drain(zone, Some(host)).await?;
            }
            Ok(())
        })
        .await?;
        let mut summary = self.zone(zone).await?;
        if let Some(view) = summary.hosts.iter_mut().find(|view| view.name == *host) {
            view.mode = mode;
        }
        Ok(summary)
    }

    pub(crate) async fn vms_on_hosts(&self, zone: &ZoneName, hosts: &[&HostName]) -> Result<Vec<VmName>> {
        let all = self.store.read().await?.vms_by_host(zone).await?;
        Ok(all.into_iter().filter(|(host, _)| hosts.contains(&host)).map(|(_, vm)| vm).collect())
    }

    pub(super) async fn host_views(
        &self,
        tx: &mut Tx,
        zone: &ZoneName,
        modes: &BTreeMap<HostName, ZoneMode>,
        usage: ZoneUsage,
    ) -> Result<Vec<HostView>> {
        // Zones that share a provider list each other's machines.
        let held = if usage.held.nodes > 0 { tx.machine_holders_in(zone).await? } else { Vec::new() };
        let view = self.observed.read();
        let ZoneState { inventory, .. } = &view.zones[zone];
        let unlisted =
            HostState { fault: Some("is not in the zone's listing".into()), ..HostState::default() };
        let mut hosts: BTreeMap<_, _> = modes.keys().map(|name| (name, &unlisted)).collect();
        hosts.extend(&inventory.hosts);
        let mut counts: BTreeMap<&HostName, u64> = BTreeMap::new();
        for host in held.iter().filter_map(|vm| inventory.machine(vm)?.host.as_ref()) {
            *counts.entry(host).or_default() += 1;
        }
        let describe = |(name, host): (&HostName, &HostState)| HostView {
            name: name.clone(),
            mode: modes.get(name).copied().unwrap_or_default(),
            vms: counts.get(name).copied().unwrap_or_default(),
            cpus: host.cpus,
            memory: host.memory,
            free_memory: host.free_memory,
            fault: host.fault.clone(),
        };
        Ok(hosts.into_iter().map(describe).collect())
    }
}
