//! The rules for changing a group's size.

use std::collections::HashSet;

use super::{
    Edited, Error, Request, Result, Service,
    change::{Change, Draft},
    review::Scope,
};
use crate::{
    model::{
        Cause, Definition, EventReason, Group, GroupName, Kind, Phase, Role, Urgency, Vm, VmName, ZoneName,
        check_provider_id, count,
    },
    plan,
};

#[derive(Clone, Copy, Debug)]
pub enum Resize {
    /// Surplus nodes are drained.
    To(u32),
    Increase(i64),
    /// Only cancels VMs that have not joined.
    Decrease(i64),
}

impl Service {
    pub async fn resize(&self, request: &Request, name: &GroupName, resize: Resize) -> Result<Edited> {
        self.change(request, Role::Scaler, async |change| {
            let mut draft = change.load(name).await?;
            draft.check_not_deleting()?;
            change.resize(&mut draft, resize)?;
            if request.scaled_by.is_some() {
                change.request_missing(&mut draft);
            }
            change.save_edit(&mut draft).await
        })
        .await
    }

    /// Removes VMs by name or provider ID and lowers the target: all of them, or none.
    pub async fn delete_nodes(&self, request: &Request, name: &GroupName, nodes: &[String]) -> Result<Group> {
        self.change(request, Role::Scaler, async |change| {
            let mut draft = change.load(name).await?;
            let mut names = HashSet::new();
            for node in nodes {
                let vm = change.look_up(node).await?;
                if vm.group != *name {
                    return Err(Error::NodeNotInGroup { node: node.clone(), owner: vm.group });
                }
                names.insert(vm.name);
            }
            change.take_off_target(&mut draft, &names)?;
            change.save(&mut draft).await
        })
        .await
    }

    pub async fn delete_vm(&self, request: &Request, name: &VmName) -> Result<Vm> {
        self.change(request, Role::Scaler, async |change| {
            let vm = change.look_up(name.as_str()).await?;
            if vm.phase() == Phase::Deleted {
                return Ok(vm);
            }
            let mut draft = change.load(&vm.group).await?;
            change.take_off_target(&mut draft, &HashSet::from([vm.name.clone()]))?;
            change.save(&mut draft).await?;
            Ok(draft.vms.into_iter().find(|changed| changed.name == vm.name).unwrap_or(vm))
        })
        .await
    }
}

fn new_target(group: &Group, vms: &[Vm], resize: Resize) -> Result<u32> {
    let size = match resize {
        Resize::To(size) => i128::from(size),
        Resize::Increase(..=0) => return Err(Error::invalid("delta", "an increase must be positive")),
        Resize::Decrease(0..) => return Err(Error::invalid("delta", "a decrease must be negative")),
        Resize::Increase(delta) | Resize::Decrease(delta) => i128::from(group.target) + i128::from(delta),
    };
    let nodes = count(vms, |vm| vm.is_active() && vm.joined).min(group.target);
    if matches!(resize, Resize::Decrease(_)) && nodes > 0 && size < i128::from(nodes) {
        return Err(Error::WouldDeleteNodes { size, nodes });
    }
    within_bounds(group, size)
}

/// The target once the named VMs are deleted.
pub(super) fn target_without(group: &Group, vms: &[Vm], is_named: impl Fn(&Vm) -> bool) -> Result<u32> {
    let active = count(vms, |vm| is_named(vm) && vm.is_active());
    let failed = count(vms, |vm| is_named(vm) && !vm.is_of_pool() && vm.has_left_vacancy());
    // A failed VM takes its replacement with it, but only one that has not joined and is above the minimum.
    let nodes_left = count(vms, |vm| !is_named(vm) && vm.is_active() && vm.joined);
    // The target has been lowered already for VMs that are surplus.
    let surplus = group.surplus(vms, 0) + count(vms, |vm| is_named(vm) && vm.is_active() && vm.is_cut_off());
    // It was never raised for a replacement that is on its way. Lowering it would take the old node too.
    let coming = count(vms, |vm| is_named(vm) && vm.is_active() && vm.is_on_its_way());
    let surge = coming.min(count(vms, Vm::fills_place).saturating_sub(group.target));
    let without_active = group.target.saturating_sub(active.saturating_sub(surplus.max(surge)));
    let target =
        without_active.saturating_sub(failed).max(nodes_left.max(group.min_size()).min(without_active));
    if target < group.target {
        within_bounds(group, i128::from(target))?;
    }
    Ok(target)
}

pub(super) fn within_bounds(group: &Group, size: i128) -> Result<u32> {
    let (min, definition) = (group.min_size(), &group.definition);
    if size < i128::from(min) {
        return Err(Error::MinSizeReached { size, min });
    }
    let fitting = u32::try_from(size).ok().filter(|size| *size <= definition.max_size);
    fitting.ok_or(Error::SizeTooLarge { size, max: definition.max_size })
}

impl Change<'_> {
    pub(super) fn resize(&mut self, draft: &mut Draft, resize: Resize) -> Result<()> {
        let target = new_target(&draft.group, &draft.vms, resize)?;
        draft.group.deferred = None;
        // A lower target also lets a roll retire VMs.
        draft.scope = if target < draft.group.target { Scope::Due } else { Scope::Surplus };
        self.set_target(draft, target);
        if let Resize::To(size) = resize {
            draft.group.note_own_size(size.into());
        }
        Ok(())
    }

    /// Sets the target and picks the VMs to lose, so that the reply and the events already say which.
    ///
    /// One that must stay is not picked. It is surplus until it may go, or until the target rises again.
    pub(super) fn set_target(&mut self, draft: &mut Draft, target: u32) {
        if target != draft.group.target {
            self.end_consolidation(draft, "the group's size has changed");
        }
        let resize =
            plan::Resize { from: draft.group.target, cause: Cause::Resized, urgency: self.request.urgency };
        self.note_target(&mut draft.group, target);
        let Draft { group, vms, .. } = draft;
        // Asking again is how a removal that is held up is forced, or given a deadline.
        let is_meant = |vm: &Vm| self.request.is_forced() || group.deleting || vm.departs_as(Kind::Surplus);
        let earlier: Vec<_> =
            (0..vms.len()).filter(|at| vms[*at].is_leaving() && is_meant(&vms[*at])).collect();
        for index in earlier {
            self.hasten(&mut vms[index]);
            // Any other change of the size says nothing about a removal that a restore has put in doubt.
            if self.request.is_forced() || group.deleting {
                vms[index].make_removal_await(None);
            }
        }
        let removed = {
            let view = self.service.observed.read();
            plan::settle_surplus(group, vms, resize, &view.cluster, &view.zones, self.now)
        };
        for index in removed {
            self.note_removal(&vms[index]);
            if self.request.is_forced() {
                self.note_force(&vms[index]);
            }
        }
    }

    /// Its new VM stays if it runs pods, and then counts in the target.
    pub(super) fn end_consolidation(&mut self, Draft { group, vms, .. }: &mut Draft, why: &str) {
        let is_needed = group.consolidation_has_moved_pods(vms, &self.service.observed.read().cluster);
        if let Some(event) = group.call_off_consolidation(vms, why, is_needed, self.now) {
            self.record(event.by(self.request.caller.actor()));
        }
    }

    /// An autoscaler that reads right after its increase must find the instances that it asked for.
    fn request_missing(&mut self, draft: &mut Draft) {
        let Draft { group, vms, .. } = draft;
        for _ in count(vms, Vm::holds_place)..group.target {
            vms.push(self.request_vm(&group.definition, &group.definition.zones[0]));
        }
    }

    fn request_vm(&self, group: &Definition, zone: &ZoneName) -> Vm {
        let name =
            VmName::generate(&group.name, self.service.installation_id(), crate::system::entropy::draw());
        let mut vm = Vm::requested(name, group, self.now);
        vm.assign(group, zone, &self.catalog);
        vm
    }

    pub(super) fn note_target(&mut self, group: &mut Group, target: u32) {
        group.note_own_size(i64::from(group.own_size()) + i64::from(target) - i64::from(group.target));
        if let Some(event) = group.set_target(target, self.now) {
            self.record(event.by(self.request.caller.actor()));
        }
    }

    fn note_removal(&mut self, vm: &Vm) {
        self.record(self.event(EventReason::Removing, vm.why_it_leaves()).on_vm(vm));
    }

    fn note_force(&mut self, vm: &Vm) {
        self.record(
            self.event(EventReason::Forced, "whatever blocks the drain is skipped").on_vm(vm).warning(),
        );
    }

    fn hasten(&mut self, vm: &mut Vm) {
        if self.request.urgency == Urgency::Forced && !vm.is_forced() {
            self.note_force(vm);
        }
        vm.hasten(self.request.urgency);
    }

    /// Asking again for a VM that is on its way out does not lower the target again.
    fn take_off_target(&mut self, draft: &mut Draft, names: &HashSet<VmName>) -> Result<()> {
        let is_named = |vm: &Vm| names.contains(&vm.name);
        self.end_consolidation(draft, "a VM of the group was deleted by name");
        let target = target_without(&draft.group, &draft.vms, is_named)?;
        for vm in draft.vms.iter_mut().filter(|vm| is_named(vm)) {
            let was_leaving = vm.is_leaving();
            vm.delete_by_name(self.now);
            if !was_leaving {
                self.note_removal(vm);
            }
            self.hasten(vm);
            vm.make_removal_await(None);
        }
        self.note_target(&mut draft.group, target);
        // Whoever deletes the node that did not take its pod has looked into it.
        draft.group.corrections.mismatches.retain(|mismatch| !names.contains(&mismatch.node));
        draft.scope = Scope::Named(names.clone());
        Ok(())
    }

    /// Finds a VM by name or provider ID, or says why there is none.
    pub(super) async fn look_up(&mut self, node: &str) -> Result<Vm> {
        let is_provider_id = node.contains(['/', ':']);
        let found = if is_provider_id {
            self.tx.vm_with_provider_id(node).await?
        } else {
            self.tx.vm(&node.into()).await?
        };
        if let Some(vm) = found {
            return Ok(vm);
        }
        if is_provider_id {
            let mut providers: Vec<_> = self.catalog.zones.values().map(|zone| zone.provider).collect();
            providers.sort();
            providers.dedup();
            check_provider_id(node, &providers)
                .map_err(|why| Error::BadProviderId { id: node.into(), why })?;
        }
        let has_node = self.service.observed.read().cluster.nodes.contains_key(&node.into());
        Err(if has_node { Error::VmNotOwned(node.into()) } else { Error::VmNotFound(node.into()) })
    }
}
