//! Answers from the database and the last observations; never from a provider.

use tokio::sync::watch;

use super::{Error, EventFilter, Result, Service, VmFilter, zone_joins};
use crate::{
    api::{HostView, Page},
    model::{
        Bytes, ClusterInfo, ConditionReason, ConditionType, Conditions, Delivery, Group, GroupName,
        InstallationId, MachineType, MachineTypeName, Orphan, RecordedEvent, Verdict, Vm, VmName, Zone,
        ZoneMode, ZoneName, ZoneRecord, ZoneUsage,
    },
    system::clock,
};

#[derive(Clone, Debug)]
pub struct Paging {
    /// The `next` of the page before, or empty.
    pub after: String,
    pub limit: u32,
}

impl Paging {
    pub fn first(limit: u32) -> Self {
        Self { after: String::new(), limit }
    }

    /// For a list that has the newest first: the id that all of the page's items are below.
    fn below(&self) -> Result<i64> {
        match self.after.as_str() {
            "" => Ok(i64::MAX),
            cursor => {
                cursor.parse().map_err(|_| Error::Malformed("`after` is not the `next` of a page".into()))
            }
        }
    }

    /// Makes a page of `items`, which run past the limit if there is more.
    pub fn cut<T>(&self, mut items: Vec<T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        let has_more = items.len() > self.limit as usize;
        items.truncate(self.limit as usize);
        Page { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}

pub struct ZoneSummary {
    pub name: ZoneName,
    pub settings: Zone,
    pub conditions: Conditions,
    pub mode: ZoneMode,
    pub usage: ZoneUsage,
    pub free_memory: Option<Bytes>,
    pub hosts: Vec<HostView>,
    pub orphans: Vec<Orphan>,
    pub foreign: Vec<Orphan>,
}

pub struct ClusterSummary {
    pub installation: InstallationId,
    pub info: Option<ClusterInfo>,
    pub nodes: usize,
    pub conditions: Conditions,
}

impl Service {
    pub async fn group(&self, name: &GroupName) -> Result<Group> {
        self.store.read().await?.group(name).await?.ok_or_else(|| Error::NodeGroupNotFound(name.clone()))
    }

    pub async fn groups(&self, paging: &Paging) -> Result<Page<Group>> {
        let groups = self.store.read().await?.groups(&paging.after, paging.limit + 1).await?;
        Ok(paging.cut(groups, |group| group.name().to_string()))
    }

    pub(crate) async fn all_groups(&self) -> Result<Vec<Group>> {
        Ok(self.store.read().await?.all_groups().await?)
    }

    pub async fn vm(&self, name: &VmName) -> Result<Vm> {
        self.store.read().await?.vm(name).await?.ok_or_else(|| Error::VmNotFound(name.to_string()))
    }

    pub async fn vms(&self, filter: &VmFilter, paging: &Paging) -> Result<Page<Vm>> {
        let after = paging.after.as_str();
        let limit = paging.limit + 1;
        let whole_group = filter.group.as_ref().filter(|group| *filter == VmFilter::live_in(group));
        let vms = match whole_group.and_then(|group| self.store.cached_vms(group)) {
            Some(kept) => {
                kept.iter().skip_while(|vm| vm.name.as_str() <= after).take(limit as usize).cloned().collect()
            }
            None => self.store.read().await?.vms(filter, after, limit).await?,
        };
        Ok(paging.cut(vms, |vm| vm.name.to_string()))
    }

    pub async fn vm_log(&self, name: &VmName) -> Result<String> {
        self.vm(name).await?;
        Ok(self.store.read().await?.log(name).await?)
    }

    /// Newest first.
    pub async fn events(&self, filter: &EventFilter, paging: &Paging) -> Result<Page<RecordedEvent>> {
        let events =
            self.store.read().await?.events_before(paging.below()?, filter, paging.limit + 1).await?;
        Ok(paging.cut(events, |event| event.id.to_string()))
    }

    /// As [`Self::events`], but a name that no event has in full is taken as a part of one.
    pub(crate) async fn search_events(
        &self,
        filter: &EventFilter,
        paging: &Paging,
    ) -> Result<Page<RecordedEvent>> {
        let events =
            self.store.read().await?.search_events(paging.below()?, filter, paging.limit + 1).await?;
        Ok(paging.cut(events, |event| event.id.to_string()))
    }

    /// Newest first.
    pub(crate) async fn delivery_page(&self, paging: &Paging) -> Result<Page<Delivery>> {
        let rows = self.store.read().await?.deliveries_before(paging.below()?, paging.limit + 1).await?;
        let Page { items, next } = paging.cut(rows, |(id, _)| id.to_string());
        Ok(Page { items: items.into_iter().map(|(_, delivery)| delivery).collect(), next })
    }

    /// Oldest first.
    pub async fn events_after(
        &self,
        id: i64,
        filter: &EventFilter,
        limit: u32,
    ) -> Result<Vec<RecordedEvent>> {
        Ok(self.store.read().await?.events_after(id, filter, limit).await?)
    }

    pub fn watch_changes(&self) -> watch::Receiver<u64> {
        self.store.watch_changes()
    }

    pub fn machine_types(&self, paging: &Paging) -> Page<(MachineTypeName, MachineType)> {
        let all = self.catalog().machine_types.clone().into_iter();
        paging.cut(all.filter(|(name, _)| name.as_str() > paging.after.as_str()).collect(), |(name, _)| {
            name.to_string()
        })
    }

    pub async fn zones(&self, paging: &Paging) -> Result<Page<ZoneSummary>> {
        let zones = self.zone_summaries(|name| name.as_str() > paging.after.as_str()).await?;
        Ok(paging.cut(zones, |zone| zone.name.to_string()))
    }

    pub async fn zone(&self, name: &ZoneName) -> Result<ZoneSummary> {
        self.zone_summaries(|zone| zone == name).await?.pop().ok_or_else(|| Error::ZoneNotFound(name.clone()))
    }

    async fn zone_summaries(&self, is_wanted: impl Fn(&ZoneName) -> bool) -> Result<Vec<ZoneSummary>> {
        let mut tx = self.store.read().await?;
        let fleet = tx.fleet().await?;
        let mut zones = Vec::new();
        let mut failing = zone_joins::failing(&mut tx).await?;
        for (name, settings) in self.catalog().zones.iter().filter(|(name, _)| is_wanted(name)) {
            let ZoneRecord { orphans, foreign, mode, hosts, .. } = tx.zone(name).await?;
            let hosts = self.host_views(&mut tx, name, &hosts, fleet.usage(name)).await?;
            let view = self.observed.read();
            let state = &view.zones[name];
            let mut conditions = state.conditions.clone();
            // Whoever has closed the zone has dealt with it.
            conditions.0.extend(failing.remove(name).filter(|_| mode == ZoneMode::Open));
            zones.push(ZoneSummary {
                name: name.clone(),
                settings: settings.clone(),
                conditions,
                mode,
                usage: fleet.usage(name),
                free_memory: state.inventory.free_memory,
                hosts,
                orphans,
                foreign,
            });
        }
        Ok(zones)
    }

    pub(crate) fn installation_id(&self) -> &InstallationId {
        &self.installation_id
    }

    pub async fn cluster(&self) -> Result<ClusterSummary> {
        let mut tx = self.store.read().await?;
        let pause = self.catalog().policy.repair_pause(tx.fleet().await?.health);
        let is_sweep_paused = tx.is_sweep_paused().await?;
        let cause = tx.pause_cause().await?.unwrap_or("a backup was restored".into());
        let verdict = groups_ready(&tx.all_groups().await?, pause);
        Ok(self.observed.update(|view| {
            view.cluster.conditions.report(ConditionType::NodeGroupsReady, verdict, clock::now());
            let sweeping = if is_sweep_paused { ConditionReason::RestoredBackup.fails(format!(
                    "{cause}; until `nodeherd resume-sweep`, new groups start paused and machines without a record are only reported"
                )) } else { ConditionReason::Sweeping.holds() };
            view.cluster.conditions.report(ConditionType::Sweeping, sweeping, clock::now());
            ClusterSummary {
                installation: self.installation_id().clone(),
                info: view.cluster.info.clone(),
                nodes: view.cluster.nodes.len(),
                conditions: view.cluster.conditions.clone(),
            }
        }))
    }
}

fn groups_ready(groups: &[Group], repair_pause: Option<String>) -> Verdict {
    let short: Vec<_> =
        groups.iter().filter(|group| group.ready < group.target).map(|g| g.name().as_str()).collect();
    match repair_pause {
        Some(pause) => ConditionReason::RepairPaused.fails(pause),
        None if short.is_empty() => ConditionReason::AtTarget.holds(),
        None => ConditionReason::BelowTarget
            .fails(format!("fewer Ready nodes than wanted in: {}", short.join(", "))),
    }
}
