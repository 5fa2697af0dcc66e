//! What the autoscaler for pending pods reads, and the changes that it may make.

use std::collections::BTreeMap;

use super::{Error, Request, Result, Service, VmFilter, follow};
use crate::model::{
    Caller, Event, EventReason, Group, GroupName, GroupsSnapshot, Mismatch, Order, PENDING_PODS_ACTOR, Phase,
    Role, ScaleDownWaits, ScaledBy, TemplateCorrections, Vm, VmName,
};

impl Request {
    pub(super) fn by_pending_pods() -> Self {
        Self {
            scaled_by: Some(ScaledBy::PendingPods),
            ..Self::by(Caller::internal(PENDING_PODS_ACTOR, Role::Admin))
        }
    }
}

impl Service {
    pub async fn groups_snapshot(&self) -> Result<GroupsSnapshot> {
        let mut tx = self.store.read().await?;
        let mut snapshot = GroupsSnapshot { groups: Vec::new(), fleet: tx.fleet().await? };
        let mut coming: BTreeMap<GroupName, Vec<Vm>> = BTreeMap::new();
        for phase in [Phase::Pending, Phase::Launching, Phase::Booting, Phase::Joining, Phase::Starting] {
            for vm in tx.vms(&VmFilter { phase: Some(phase), ..VmFilter::default() }, "", u32::MAX).await? {
                coming.entry(vm.group.clone()).or_default().push(vm);
            }
        }
        for group in tx.all_groups().await? {
            let vms = match group.definition.scaled_by {
                ScaledBy::PendingPods => tx.live_vms(group.name()).await?.to_vec(),
                _ => coming.remove(group.name()).unwrap_or_default(),
            };
            snapshot.groups.push((group, vms));
        }
        Ok(snapshot)
    }

    pub async fn has_pending_pods_group(&self) -> Result<bool> {
        Ok(self.store.read().await?.has_group_scaled_by(ScaledBy::PendingPods).await?)
    }

    /// An order for a VM that has since moved on is skipped.
    pub async fn carry_out(&self, name: &GroupName, orders: &[Order]) -> Result<()> {
        self.change(&Request::by_pending_pods(), Role::Admin, async |change| {
            if let Some(Order::Add { create: Some(definition), .. }) = orders.first() {
                if change.tx.group(name).await?.is_some() {
                    return Err(Error::NodeGroupExists(name.clone()));
                }
                change
                    .create(Group { provisioned: true, ..Group::new((**definition).clone(), change.now) })
                    .await?;
            }
            let mut draft = change.load(name).await?;
            draft.check_not_deleting()?;
            let catalog = &*change.catalog.clone();
            let id = self.installation_id();
            let new_name = &mut || VmName::generate(name, id, crate::system::entropy::draw());
            let events = follow(&mut draft.group, &mut draft.vms, orders, catalog, change.now, new_name)?;
            events.into_iter().for_each(|event| change.record(event.by(PENDING_PODS_ACTOR.into())));
            change.save(&mut draft).await.map(drop)
        })
        .await
    }

    /// Nodes become spare and needed all day, so this leaves the group's generation alone.
    pub(crate) async fn steer(&self, name: &GroupName, nodes: &BTreeMap<VmName, bool>) -> Result<()> {
        self.change(&Request::by_pending_pods(), Role::Admin, async |change| {
            let Some(mut draft) = change.find(name).await? else { return Ok(()) };
            for vm in &mut draft.vms {
                vm.is_avoided = nodes.get(&vm.name).copied().unwrap_or(vm.is_avoided);
            }
            change.save_vms(&draft).await
        })
        .await
    }

    /// It is no caller's change, so the group's generation stays. `seen` is the one that they were drawn from.
    pub(crate) async fn note_corrections(
        &self,
        name: &GroupName,
        seen: u64,
        corrections: TemplateCorrections,
    ) -> Result<()> {
        self.change(&Request::by_pending_pods(), Role::Admin, async |change| {
            let Some(group) = change.tx.group(name).await?.filter(|group| group.generation == seen) else {
                return Ok(());
            };
            let is_known = |mismatch: &Mismatch| {
                group.corrections.mismatches.iter().any(|known| known.since == mismatch.since)
            };
            for mismatch in corrections.mismatches.iter().filter(|mismatch| !is_known(mismatch)) {
                let message = format!("no more nodes are launched for such pods, because {}", mismatch.why);
                change.record(change.event(EventReason::ScaleUpStopped, message).on_group(name).warning());
            }
            if corrections.mismatches != group.corrections.mismatches {
                change.touch_all_groups();
            }
            Ok(change.tx.save_group(&Group { corrections, ..group }).await?)
        })
        .await
    }

    pub(crate) async fn scale_down_waits(&self) -> Result<ScaleDownWaits> {
        Ok(self.store.read().await?.scale_down_waits().await?)
    }

    pub(crate) async fn note_scale_down_waits(&self, waits: &ScaleDownWaits) -> Result<()> {
        let mut tx = self.store.write().await?;
        tx.save_scale_down_waits(waits).await?;
        Ok(tx.commit().await?)
    }

    /// Records events of the autoscaler that go with no change.
    pub async fn note(&self, events: &[Event]) -> Result<()> {
        self.change(&Request::by_pending_pods(), Role::Admin, async |change| {
            events.iter().for_each(|event| change.record(event.clone().by(PENDING_PODS_ACTOR.into())));
            Ok(())
        })
        .await
    }
}
