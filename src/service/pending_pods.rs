//! What the autoscaler for pending pods reads, and the changes that it may make.

use std::collections::BTreeMap;

use super::{Error, Request, Result, Service, VmFilter};
use crate::model::{
    Caller, Definition, Event, EventReason, Fleet, Group, GroupName, HostName, Learned, Lessons, Miss,
    PENDING_PODS_ACTOR, Phase, ReclaimStage, Role, ScaledBy, Vm, VmName, ZoneName, count,
};

/// The groups and their VMs, from one transaction.
#[derive(Debug, Default)]
pub struct GroupsSnapshot {
    /// All VMs of a `pendingPods` group; of any other, those that are on their way.
    pub groups: Vec<(Group, Vec<Vm>)>,
    pub fleet: Fleet,
}

/// One change to one group.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// So many VMs in each of these zones. With `create`, the group is made first.
    Add {
        zones: BTreeMap<ZoneName, u32>,
        create: Option<Box<Definition>>,
        why: String,
    },
    /// Gives up VMs that cannot launch.
    Cancel(Vec<VmName>),
    Cordon {
        vm: VmName,
        why: String,
    },
    Drain(VmName),
    CallOff {
        vm: VmName,
        why: String,
    },
    NoteResidents(Learned),
    DeleteGroup,
}

impl Request {
    fn by_pending_pods() -> Self {
        Self {
            scaled_by: Some(ScaledBy::PendingPods),
            ..Self::by(Caller::internal(PENDING_PODS_ACTOR, Role::Admin))
        }
    }
}

impl Service {
    pub async fn groups_snapshot(&self) -> Result<GroupsSnapshot> {
        let mut tx = self.store.read().await?;
        let mut standing = GroupsSnapshot { groups: Vec::new(), fleet: tx.fleet().await? };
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
            standing.groups.push((group, vms));
        }
        Ok(standing)
    }

    pub async fn has_pending_pods_group(&self) -> Result<bool> {
        Ok(self.store.read().await?.has_group_scaled_by(ScaledBy::PendingPods).await?)
    }

    /// An order for a VM that has since moved on is skipped.
    pub async fn carry_out(&self, name: &GroupName, orders: &[Order]) -> Result<()> {
        self.carry_out_on(name, orders, &[]).await
    }

    /// For each of `hosts`, one of the VMs that are added in its zone must be on it.
    pub(crate) async fn carry_out_on(
        &self,
        name: &GroupName,
        orders: &[Order],
        hosts: &[(ZoneName, HostName)],
    ) -> Result<()> {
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
            let before = draft.vms.len();
            for order in orders {
                change.follow(&mut draft, order)?;
            }
            for (zone, host) in hosts {
                let mut added = draft.vms[before..].iter_mut();
                if let Some(vm) =
                    added.find(|vm| vm.wanted_host.is_none() && vm.wanted_zone.as_ref() == Some(zone))
                {
                    vm.wanted_host = Some(host.clone());
                }
            }
            change.save(&mut draft).await.map(drop)
        })
        .await
    }

    /// It is no caller's change, so the group's generation stays. `seen` is the one that they were drawn from.
    pub(crate) async fn note_lessons(&self, name: &GroupName, seen: u64, lessons: Lessons) -> Result<()> {
        self.change(&Request::by_pending_pods(), Role::Admin, async |change| {
            let Some(group) = change.tx.group(name).await?.filter(|group| group.generation == seen) else {
                return Ok(());
            };
            let is_known = |miss: &Miss| group.lessons.misses.iter().any(|known| known.since == miss.since);
            for miss in lessons.misses.iter().filter(|miss| !is_known(miss)) {
                let message = format!("no more nodes are launched for such pods, because {}", miss.why);
                change.record(change.event(EventReason::ScaleUpStopped, message).on_group(name).warning());
            }
            if lessons.misses != group.lessons.misses {
                change.touch_all_groups();
            }
            Ok(change.tx.save_group(&Group { lessons, ..group }).await?)
        })
        .await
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

impl super::change::Change<'_> {
    fn follow(&mut self, draft: &mut super::change::Draft, order: &Order) -> Result<()> {
        let (now, group) = (self.now, &mut draft.group);
        let vm = |name: &VmName, stages: &[Option<ReclaimStage>]| {
            let is_it =
                |vm: &Vm| vm.name == *name && stages.contains(&vm.reclaim.map(|reclaim| reclaim.stage));
            draft.vms.iter().position(is_it)
        };
        match order {
            Order::Add { zones, why, .. } => {
                let added = zones.values().sum::<u32>();
                let mut size = i128::from(group.target) + i128::from(added);
                if added <= group.room_to_grow(&draft.vms) {
                    size = size.min(group.definition.max_size.into());
                }
                let target = super::sizing::within_bounds(&group.definition, size)?;
                self.record(self.event(EventReason::ScaleUp, why).on_group(group.name()));
                self.note_target(group, target);
                for zone in zones.iter().flat_map(|(zone, count)| std::iter::repeat_n(zone, *count as usize))
                {
                    draft.vms.push(Vm {
                        wanted_zone: Some(zone.clone()),
                        ..self.request_vm(&group.definition, zone)
                    });
                }
            }
            Order::Cancel(names) => {
                let (mut target, mut active) = (group.target, count(&draft.vms, Vm::is_active));
                for vm in
                    draft.vms.iter_mut().filter(|vm| vm.phase == Phase::Pending && names.contains(&vm.name))
                {
                    if target > group.definition.min_size {
                        let why = vm.wait.as_ref().map_or(String::new(), |wait| wait.message.clone());
                        self.remove(vm, &format!("it cannot launch: {why}"));
                        // One that stood in for a cordoned node has not raised the target.
                        target -= u32::from(active <= target);
                        active -= 1;
                    }
                    vm.wanted_zone = None;
                }
                self.note_target(group, target);
            }
            Order::Cordon { vm: name, why } => {
                if let Some(vm) =
                    vm(name, &[None]).map(|index| &mut draft.vms[index]).filter(|vm| vm.phase == Phase::Ready)
                {
                    self.record(self.event(EventReason::ScaleDown, why).on_vm(vm));
                    vm.begin_reclaim(now);
                }
            }
            Order::Drain(name) => {
                if let Some(index) = vm(name, &[Some(ReclaimStage::Cordoned)]) {
                    draft.vms[index].enter_reclaim_stage(ReclaimStage::Drain, now);
                }
            }
            Order::CallOff { vm: name, why } => {
                let stages = [ReclaimStage::Cordon, ReclaimStage::Cordoned, ReclaimStage::Drain].map(Some);
                if let Some(vm) = vm(name, &stages).map(|index| &mut draft.vms[index]) {
                    self.record(self.event(EventReason::ScaleDownCalledOff, why).on_vm(vm));
                    vm.call_off_scale_down(why.clone(), group.definition.scale_down.after, now);
                }
            }
            Order::NoteResidents(residents) => group.residents = Some(residents.clone()),
            Order::DeleteGroup if group.provisioned && group.target == 0 => {
                group.deleting = true;
                self.record(
                    self.event(
                        EventReason::GroupDeleting,
                        "it was made for pending pods, and has stayed empty",
                    )
                    .on_group(group.name()),
                );
            }
            Order::DeleteGroup => {}
        }
        Ok(())
    }
}
