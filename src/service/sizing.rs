//! The rules for changing a group's size.

use std::collections::HashSet;

use super::{
    Edited, Error, Request, Result, Service,
    change::{Change, Draft},
    review::Subject,
};
use crate::{
    model::{
        Definition, DrainMode, EventReason, Group, GroupName, Phase, Role, Vm, VmName, ZoneName,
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
            if vm.phase == Phase::Deleted {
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
    let failed = count(vms, |vm| {
        is_named(vm) && vm.spare.is_none() && vm.removal.as_ref().is_some_and(|removal| !removal.off_target)
    });
    // A failed VM takes its replacement with it, but only one that has not joined and is above the minimum.
    let nodes_left = count(vms, |vm| !is_named(vm) && vm.is_active() && vm.joined);
    // The target has been lowered already for VMs that are surplus.
    let surplus = count(vms, |vm| vm.is_active() && vm.replace.is_none()).saturating_sub(group.target);
    // It was never raised for a replacement that is on its way. Lowering it would take the old node too.
    let coming = count(vms, |vm| is_named(vm) && vm.is_active() && vm.is_on_its_way());
    let surge = coming.min(count(vms, Vm::is_active).saturating_sub(group.target));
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
        (draft.group.deferred, draft.subject) = (None, Subject::Surplus);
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
        let (force, deleting) = (self.request.force, draft.group.deleting);
        if target != draft.group.target {
            self.end_consolidation(draft, "the group's size has changed");
        }
        // The VMs of a surge are not surplus while there is a target for them to serve.
        let lowered_by = if target == 0 { u32::MAX } else { draft.group.target.saturating_sub(target) };
        let kept = target + u32::from(draft.group.surge_vm().is_some());
        let beyond = |matches: fn(&Vm) -> bool| count(&draft.vms, matches).saturating_sub(kept);
        let surge = draft.group.surge().min(count(&draft.vms, Vm::is_outgoing));
        let overdue = if force { beyond(Vm::is_active).saturating_sub(surge) } else { 0 };
        let surplus = beyond(Vm::is_active).min(lowered_by).max(overdue);
        let surplus = surplus.max(beyond(|vm| vm.is_active() && vm.replace.is_none()));
        let asked = draft.group.removals_asked.saturating_add(lowered_by).min(beyond(Vm::is_active));
        self.note_target(&mut draft.group, target);
        let chosen = {
            let (view, Group { definition, paused, .. }) = (self.service.observed.read(), &draft.group);
            if force || deleting {
                plan::cheapest_to_lose(definition, &draft.vms, surplus, &view.cluster, |_| true)
            } else {
                plan::pick_surplus(
                    definition,
                    &draft.vms,
                    surplus,
                    &view.cluster,
                    &view.zones,
                    self.now,
                    |_| !paused,
                )
            }
        };
        draft.group.removals_asked = asked.saturating_sub(chosen.len() as u32);
        for (rank, index) in chosen.into_iter().enumerate() {
            self.remove(&mut draft.vms[index], "the group has more VMs than its target");
            if rank as u32 >= asked && !force {
                draft.vms[index].leave_pods_to_finish();
            }
        }
        if force || deleting {
            draft.vms.iter_mut().filter(|vm| vm.is_leaving()).for_each(|vm| self.remove(vm, ""));
        }
    }

    /// Its new VM stays if it runs pods, and then counts in the target.
    pub(super) fn end_consolidation(&mut self, Draft { group, vms, .. }: &mut Draft, why: &str) {
        let is_needed = group.has_pods_on_surge_vm(&self.service.observed.read().cluster);
        if let Some(event) = group.call_off_consolidation(vms, why, is_needed, self.now) {
            self.record(event.by(self.request.caller.actor()));
        }
    }

    /// An autoscaler that reads right after its increase must find the instances that it asked for.
    fn request_missing(&mut self, draft: &mut Draft) {
        let Draft { group, vms, .. } = draft;
        for _ in count(vms, |vm| vm.is_active() || vm.holds_place)..group.target {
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

    pub(super) fn remove(&mut self, vm: &mut Vm, why: &str) {
        if !vm.is_leaving() {
            self.record(self.event(EventReason::Removing, why).on_vm(vm));
        }
        if self.request.force && vm.removal.as_ref().is_none_or(|removal| removal.mode != DrainMode::Force) {
            self.record(
                self.event(EventReason::Forced, "whatever blocks the drain is skipped").on_vm(vm).warning(),
            );
        }
        vm.remove(self.request.force, self.now);
    }

    /// Asking again for a VM that is on its way out does not lower the target again.
    fn take_off_target(&mut self, draft: &mut Draft, names: &HashSet<VmName>) -> Result<()> {
        let is_named = |vm: &Vm| names.contains(&vm.name);
        self.end_consolidation(draft, "a VM of the group was deleted by name");
        let target = target_without(&draft.group, &draft.vms, is_named)?;
        for vm in draft.vms.iter_mut().filter(|vm| is_named(vm)) {
            self.remove(vm, "its deletion was asked for");
            vm.give_up_place();
        }
        self.note_target(&mut draft.group, target);
        // Whoever deletes the node that did not take its pod has looked into it.
        draft.group.corrections.mismatches.retain(|miss| !names.contains(&miss.node));
        draft.subject = Subject::Named(names.clone());
        Ok(())
    }

    /// Finds a VM by name or provider ID, or says why there is none.
    pub(super) async fn look_up(&mut self, node: &str) -> Result<Vm> {
        let is_provider_id = node.contains(['/', ':']);
        let found = match is_provider_id {
            true => self.tx.vm_with_provider_id(node).await?,
            false => self.tx.vm(&node.into()).await?,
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
        match self.service.observed.read().cluster.nodes.contains_key(&node.into()) {
            true => Err(Error::VmNotOwned(node.into())),
            false => Err(Error::VmNotFound(node.into())),
        }
    }
}
