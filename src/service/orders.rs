//! What each of the autoscaler's orders does to a group's records. No I/O.

use jiff::Timestamp;

use super::{Result, sizing::within_bounds};
use crate::model::{
    Catalog, Cause, Departure, Event, EventReason, Group, NewVm, Order, Phase, Stage, Vm, VmName,
    consolidation_successor, count,
};

/// Applies the orders in turn, and returns their events. An order for a VM that has since moved on is skipped.
pub(crate) fn follow(
    group: &mut Group,
    vms: &mut Vec<Vm>,
    orders: &[Order],
    catalog: &Catalog,
    now: Timestamp,
    new_name: &mut dyn FnMut() -> VmName,
) -> Result<Vec<Event>> {
    let mut follower = Follower { group, vms, catalog, now, new_name, events: Vec::new() };

    for order in orders {
        follower.follow(order)?;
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
    fn follow(&mut self, order: &Order) -> Result<()> {
        use Stage::{Cordon, Cordoned, Drain};
        let now = self.now;
        match order {
            Order::Add { vms, opens_together, why, .. } => self.add(vms, *opens_together, why)?,
            Order::SetSize { vm, size } => {
                if let Some(vm) =
                    self.vms.iter_mut().find(|it| it.name == *vm && it.phase() == Phase::Pending)
                {
                    vm.request.size = Some(size.clone().into());
                    vm.assign(&self.group.definition, &vm.zone.clone(), self.catalog);
                }
            }
            Order::BeginConsolidation { cause, goes, comes, why } => {
                self.begin_consolidation(*cause, goes, comes, why)
            }
            Order::CallOffConsolidation { comes, is_needed, why } => {
                if consolidation_successor(self.vms) == Some(comes) {
                    self.events.extend(self.group.call_off_consolidation(self.vms, why, *is_needed, now));
                }
            }
            Order::Cancel(names) => self.cancel(names),
            Order::Cordon { is_disruption: true, .. }
                if self.group.disruption_room(self.group.disrupted(self.vms, |_| true), now).is_err() => {}
            Order::Cordon { vm, why, .. } => {
                if let Some(vm) = in_stage(self.vms, vm, &[None]).filter(|vm| is_untouched(vm)) {
                    self.events.push(Event::new(now, EventReason::ScaleDown, why).on_vm(vm));
                    vm.begin_scale_down(now);
                }
            }
            Order::Drain(vm) => {
                if let Some(vm) = in_stage(self.vms, vm, &[Some(Cordoned)]) {
                    vm.enter_scale_down_stage(Drain, now);
                }
            }
            Order::CallOff { vm, why } => {
                if let Some(vm) = in_stage(self.vms, vm, &[Cordon, Cordoned, Drain].map(Some)) {
                    self.events.push(Event::new(now, EventReason::ScaleDownCalledOff, why).on_vm(vm));
                    vm.call_off_scale_down(why.clone(), self.group.definition.scale_down.after, now);
                }
            }
            Order::NoteSystemLoad(load) => self.group.system_load = Some(load.clone()),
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

    fn add(&mut self, vms: &[NewVm], opens_together: bool, why: &str) -> Result<()> {
        let added = vms.len() as u32;
        let mut size = i128::from(self.group.target) + i128::from(added);
        if added <= self.group.room_to_grow(self.vms) {
            size = size.min(self.group.definition.max_size.into());
        }
        let target = within_bounds(self.group, size)?;
        self.tell(EventReason::ScaleUp, why);
        self.events.extend(self.group.set_target(target, self.now));
        for vm in vms {
            self.request(vm).request.awaits_peers = opens_together;
        }
        Ok(())
    }

    fn request(&mut self, NewVm { zone, host, size }: &NewVm) -> &mut Vm {
        let definition = &self.group.definition;
        let mut vm = Vm::requested((self.new_name)(), definition, self.now);
        vm.request.zone = Some(zone.clone());
        vm.request.host = host.clone();
        vm.request.size = size.clone().map(Box::new);
        vm.assign(definition, zone, self.catalog);
        self.vms.push_mut(vm)
    }

    fn cancel(&mut self, names: &[VmName]) {
        let mut target = self.group.target;
        let mut active = count(self.vms, Vm::fills_place);
        for vm in self.vms.iter_mut().filter(|vm| vm.phase() == Phase::Pending && names.contains(&vm.name)) {
            if target > self.group.min_size() {
                let why = format!("it cannot launch: {}", vm.wait.as_ref().map_or("", |wait| &wait.message));
                self.events.push(Event::new(self.now, EventReason::Removing, why).on_vm(vm));
                vm.remove(Cause::Cancelled, self.now);
                // One that stood in for a cordoned node has not raised the target.
                target -= u32::from(active <= target);
                active -= 1;
            }
            vm.request.zone = None;
        }
        self.events.extend(self.group.set_target(target, self.now));
    }

    fn begin_consolidation(&mut self, cause: Cause, goes: &[VmName], comes: &NewVm, why: &str) {
        let serving = count(self.vms, |vm| is_untouched(vm) && goes.contains(&vm.name));
        let group = &*self.group;
        let is_allowed =
            group.definition.consolidates() && !group.paused && consolidation_successor(self.vms).is_none();
        if is_allowed
            && group
                .disruption_room(group.disrupted(self.vms, |_| true), self.now)
                .is_ok_and(|room| room >= serving)
            && serving as usize == goes.len()
            && count(self.vms, Vm::is_active) == group.target
        {
            let vm = self.request(comes);
            vm.request.is_for_consolidation = true;
            let comes = vm.name.clone();
            self.tell(EventReason::Consolidating, &format!("{why}; the new VM is {comes}"));
            for vm in self.vms.iter_mut().filter(|vm| goes.contains(&vm.name)) {
                vm.begin_consolidation(cause, comes.clone(), self.now);
            }
        }
    }
}

fn is_untouched(vm: &Vm) -> bool {
    vm.phase() == Phase::Ready && vm.departure().is_none_or(Departure::is_pending)
}

fn in_stage<'v>(vms: &'v mut [Vm], name: &VmName, stages: &[Option<Stage>]) -> Option<&'v mut Vm> {
    vms.iter_mut().find(|vm| vm.name == *name && stages.contains(&vm.scale_down_stage()))
}
