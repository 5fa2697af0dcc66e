//! The autoscaler's orders, and what each does to a group's records. No I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Result, sizing::within_bounds};
use crate::model::{
    Catalog, Consolidation, Definition, Event, EventReason, Group, HostName, Learned, Phase, ReclaimStage,
    Vm, VmName, WantedSize, ZoneName, count,
};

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

/// What goes with a group's orders.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// Those of the added VMs that need a certain host or size.
    pub(crate) new_vms: Vec<NewVm>,
    /// For VMs that are Pending.
    pub(crate) sizes: Vec<(VmName, WantedSize)>,
    pub(crate) consolidate: Option<Consolidate>,
    /// The added VMs take pods only once all of them are Ready.
    pub(crate) opens_together: bool,
    /// Those of the cordoned nodes whose pods are moved for it, so that `disruption` must allow it.
    pub(crate) disrupts: Vec<VmName>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NewVm {
    pub zone: ZoneName,
    pub host: Option<HostName>,
    pub size: Option<WantedSize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Consolidate {
    Begin { goes: Vec<VmName>, comes: NewVm, saves: String, why: String },
    CallOff { comes: VmName, is_needed: bool, why: String },
}

/// Gives the events. An order for a VM that has since moved on is skipped.
pub(crate) fn follow(
    group: &mut Group,
    vms: &mut Vec<Vm>,
    orders: &[Order],
    details: &Details,
    catalog: &Catalog,
    now: Timestamp,
    new_name: &mut dyn FnMut() -> VmName,
) -> Result<Vec<Event>> {
    let mut follower = Follower { group, vms, catalog, now, new_name, events: Vec::new() };
    details.consolidate.iter().for_each(|order| follower.consolidate(order));
    for order in orders {
        follower.follow(order, details)?;
    }
    for (name, size) in &details.sizes {
        if let Some(vm) = follower.vms.iter_mut().find(|vm| vm.name == *name && vm.phase == Phase::Pending) {
            vm.wanted_size = Some(size.clone().into());
            vm.assign(&follower.group.definition, &vm.zone.clone(), catalog);
        }
    }
    Ok(follower.events)
}

struct Follower<'a> {
    group: &'a mut Group,
    vms: &'a mut Vec<Vm>,
    catalog: &'a Catalog,
    now: Timestamp,
    new_name: &'a mut dyn FnMut() -> VmName,
    events: Vec<Event>,
}

impl Follower<'_> {
    fn follow(&mut self, order: &Order, details: &Details) -> Result<()> {
        use ReclaimStage::{Cordon, Cordoned, Drain};
        let now = self.now;
        match order {
            Order::Add { zones, why, .. } => self.add(zones, details, why)?,
            Order::Cancel(names) => self.cancel(names),
            Order::Cordon { vm, .. }
                if details.disrupts.contains(vm)
                    && self.group.disruption_room(self.group.disrupted(self.vms), now).is_err() => {}
            Order::Cordon { vm, why } => {
                if let Some(vm) = in_stage(self.vms, vm, &[None]).filter(|vm| vm.phase == Phase::Ready) {
                    self.events.push(Event::new(now, EventReason::ScaleDown, why).on_vm(vm));
                    vm.begin_reclaim(now);
                }
            }
            Order::Drain(vm) => {
                in_stage(self.vms, vm, &[Some(Cordoned)])
                    .into_iter()
                    .for_each(|vm| vm.enter_reclaim_stage(Drain, now));
            }
            Order::CallOff { vm, why } => {
                if let Some(vm) = in_stage(self.vms, vm, &[Cordon, Cordoned, Drain].map(Some)) {
                    self.events.push(Event::new(now, EventReason::ScaleDownCalledOff, why).on_vm(vm));
                    vm.call_off_scale_down(why.clone(), self.group.definition.scale_down.after, now);
                }
            }
            Order::NoteResidents(residents) => self.group.residents = Some(residents.clone()),
            Order::DeleteGroup if self.group.provisioned && self.group.target == 0 => {
                self.group.deleting = true;
                self.tell(EventReason::GroupDeleting, "it was made for pending pods, and has stayed empty");
            }
            Order::DeleteGroup => {}
        }
        Ok(())
    }

    fn tell(&mut self, reason: EventReason, message: &str) {
        self.events.push(Event::new(self.now, reason, message).on_group(self.group.name()));
    }

    fn add(&mut self, zones: &BTreeMap<ZoneName, u32>, details: &Details, why: &str) -> Result<()> {
        let added = zones.values().sum::<u32>();
        let mut size = i128::from(self.group.target) + i128::from(added);
        if added <= self.group.room_to_grow(self.vms) {
            size = size.min(self.group.definition.max_size.into());
        }
        let target = within_bounds(self.group, size)?;
        self.tell(EventReason::ScaleUp, why);
        self.events.extend(self.group.set_target(target, self.now));
        for (zone, count) in zones {
            let plain = NewVm { zone: zone.clone(), host: None, size: None };
            let all = details.new_vms.iter().filter(|vm| vm.zone == *zone).chain(std::iter::repeat(&plain));
            all.take(*count as usize).for_each(|vm| self.request(vm).awaits_peers = details.opens_together);
        }
        Ok(())
    }

    fn request(&mut self, NewVm { zone, host, size }: &NewVm) -> &mut Vm {
        let (name, definition) = ((self.new_name)(), &self.group.definition);
        let mut vm = Vm::requested(name, definition, self.now);
        (vm.wanted_zone, vm.wanted_host) = (Some(zone.clone()), host.clone());
        vm.wanted_size = size.clone().map(Box::new);
        vm.assign(definition, zone, self.catalog);
        self.vms.push_mut(vm)
    }

    fn cancel(&mut self, names: &[VmName]) {
        let (mut target, mut active) = (self.group.target, count(self.vms, Vm::is_active));
        for vm in self.vms.iter_mut().filter(|vm| vm.phase == Phase::Pending && names.contains(&vm.name)) {
            if target > self.group.min_size() {
                let why = format!("it cannot launch: {}", vm.wait.as_ref().map_or("", |wait| &wait.message));
                self.events.push(Event::new(self.now, EventReason::Removing, why).on_vm(vm));
                vm.remove(false, self.now);
                // One that stood in for a cordoned node has not raised the target.
                target -= u32::from(active <= target);
                active -= 1;
            }
            vm.wanted_zone = None;
        }
        self.events.extend(self.group.set_target(target, self.now));
    }

    fn consolidate(&mut self, order: &Consolidate) {
        match order {
            Consolidate::Begin { goes, comes, saves, why } => {
                let serving = count(self.vms, |vm| vm.phase == Phase::Ready && goes.contains(&vm.name));
                let group = &*self.group;
                let is_allowed =
                    group.definition.consolidates() && !group.paused && group.consolidation.is_none();
                if is_allowed
                    && group
                        .disruption_room(group.disrupted(self.vms), self.now)
                        .is_ok_and(|room| room >= serving)
                    && serving as usize == goes.len()
                    && count(self.vms, Vm::is_active) == group.target
                {
                    let vm = self.request(comes);
                    vm.is_consolidated = true;
                    let (goes, comes) = (goes.clone(), vm.name.clone());
                    self.tell(EventReason::Consolidating, &format!("{why}; the new VM is {comes}"));
                    self.group.consolidation =
                        Some(Consolidation { goes, comes, saves: saves.clone(), is_surge: true });
                }
            }
            Consolidate::CallOff { comes, is_needed, why } => {
                if self.group.consolidation.as_ref().is_some_and(|record| record.comes == *comes) {
                    self.events
                        .extend(self.group.call_off_consolidation(self.vms, why, *is_needed, self.now));
                }
            }
        }
    }
}

fn in_stage<'v>(vms: &'v mut [Vm], name: &VmName, stages: &[Option<ReclaimStage>]) -> Option<&'v mut Vm> {
    vms.iter_mut().find(|vm| vm.name == *name && stages.contains(&vm.reclaim.map(|reclaim| reclaim.stage)))
}
