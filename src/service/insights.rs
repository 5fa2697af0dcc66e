//! Reads that sum things up for a person.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use strum::IntoEnumIterator;

use super::{Headcount, Result, Service, SizeSample, VmFilter};
use crate::{
    model::{
        EvictionWish, FailureCode, Group, GroupName, MachineState, Phase, PodTraits, Together, Vm, VmName,
        ZoneName,
    },
    plan::HoldView,
    system::clock,
};

/// How long the failure of a deleted VM still explains why its group is short of nodes.
const RECENT: Duration = Duration::from_hours(1);

/// VMs that have the same thing wrong with them.
pub struct Trouble {
    pub name: String,
    pub vms: u32,
    pub groups: Vec<GroupName>,
    pub example: Vm,
}

impl Service {
    /// Failures first, and then the most widespread. One zone's failures are kept apart from another's.
    pub async fn troubles(&self, groups: &[Group]) -> Result<Vec<Trouble>> {
        let mut tx = self.store.read().await?;
        let groups: BTreeMap<_, _> = groups.iter().map(|group| (group.name(), group)).collect();
        let mut troubles: BTreeMap<(String, ZoneName), Trouble> = BTreeMap::new();
        for count in tx.trouble_counts_by_zone(clock::now() - RECENT).await? {
            let Some(group) = groups.get(&count.group) else { continue };
            let vms = if group.is_failing() || group.is_pool_failing() { count.vms } else { count.live };
            if vms == 0 {
                continue;
            }
            // A VM that waits may not have a zone yet.
            let is_failure = FailureCode::iter().any(|code| code.to_string() == count.trouble);
            let key = (count.trouble.clone(), if is_failure { count.zone } else { ZoneName::default() });
            if let Some(known) = troubles.get_mut(&key) {
                known.vms += vms;
                known.groups.push(count.group);
                known.groups.dedup();
            } else if let Some(example) = tx.vm(&count.newest).await? {
                troubles
                    .insert(key, Trouble { name: count.trouble, vms, groups: vec![count.group], example });
            }
        }
        let mut troubles: Vec<_> = troubles.into_values().collect();
        troubles.sort_by_key(|trouble| {
            (trouble.example.shown_failure().is_none(), std::cmp::Reverse(trouble.vms))
        });
        Ok(troubles)
    }

    /// Those furthest along first.
    pub async fn joins_in_flight(&self, limit: u32) -> Result<Vec<Vm>> {
        let mut tx = self.store.read().await?;
        let mut vms = Vec::new();
        for phase in [Phase::Joining, Phase::Booting, Phase::Launching] {
            vms.extend(
                tx.vms(&VmFilter { phase: Some(phase), ..VmFilter::default() }, "", limit - vms.len() as u32)
                    .await?,
            );
        }
        Ok(vms)
    }

    pub async fn headcounts(&self, group: &GroupName) -> Result<Vec<Headcount>> {
        Ok(self.store.read().await?.headcounts(group).await?)
    }

    /// About `points` samples at most.
    pub async fn size_history(
        &self,
        group: &GroupName,
        since: Timestamp,
        points: i64,
    ) -> Result<Vec<SizeSample>> {
        let step = clock::now().duration_since(since).as_secs() / points;
        Ok(self.store.read().await?.sizes(group, since, step).await?)
    }

    /// The pods that a drain would evict, each with whether it is annotated not to be. `None` while the cluster is unreachable.
    pub fn pods_on(&self, vm: &VmName) -> Option<Vec<(String, bool)>> {
        let cluster = &self.observed.read().cluster;
        let is_pinned = |pod: &PodTraits| pod.wish.is_some_and(|wish| wish != EvictionWish::Safe);
        let pods = cluster.pods_on(vm).map(|(name, pod)| (name.to_owned(), is_pinned(pod)));
        cluster.reach.is_up().then(|| pods.collect())
    }

    /// The VMs that should leave and cannot, by name, with what holds each.
    pub(crate) async fn held_vms(&self) -> Result<Vec<(Vm, Vec<HoldView>)>> {
        let mut tx = self.store.read().await?;
        let mut all = Vec::new();
        let mut groups = BTreeMap::new();
        for vm in tx.held_vms().await? {
            if !groups.contains_key(&vm.group) {
                groups.insert(
                    vm.group.clone(),
                    tx.group(&vm.group).await?.map(|it| it.definition).unwrap_or_default(),
                );
            }
            let view = self.observed.read();
            let group = &groups[&vm.group];
            let occupants =
                view.cluster.occupants(group, &vm, MachineState::of(&vm, &view.zones), &Together::new());
            let now = clock::now();
            let holds = occupants.assess(vm.drain_policy(group, occupants.life, now), now).holds;
            all.push((vm, holds.iter().map(HoldView::of).collect()));
        }
        Ok(all)
    }

    pub fn zone_answers(&self, zone: &ZoneName) -> bool {
        self.observed.read().zones.get(zone).is_some_and(|zone| zone.reach.is_up())
    }

    /// A roll passes over the VMs that are stopped.
    pub(crate) async fn has_vms_to_roll(&self, group: &Group) -> Result<bool> {
        let is_behind = group.out_of_date > 0 && group.replacing == 0;
        Ok(is_behind && self.store.read().await?.runs_out_of_date(group.name()).await?)
    }

    pub async fn vms_in_zone(&self, zone: &ZoneName) -> Result<Vec<VmName>> {
        Ok(self.store.read().await?.machine_holders_in(zone).await?)
    }
}
