//! Taking back a machine that has a Node and no record, after a restore or a lost database.

use jiff::Timestamp;

use super::{Error, Request, Result, Service, change::Change, sizing::within_bounds};
use crate::model::{
    Build, Definition, EventReason, INSTANCE_TYPE_LABEL, MachineState, MachineTypeName, Node, Phase, Power,
    Revision, Role, SIZE_LABEL, Size, Vm, VmName, WantedSize, ZONE_LABEL, ZoneName, count,
};

impl Service {
    /// It joins the group that its name gives, and counts as up to date.
    pub(crate) async fn adopt_vm(&self, request: &Request, name: &VmName) -> Result<Vm> {
        self.change(request, Role::Admin, async |change| {
            match change.tx.vm(name).await? {
                Some(vm) if vm.is_leaving() && vm.phase() != Phase::Deleted => {
                    return Err(Error::WrongPhase(format!("VM `{name}` has a record, and is being removed")));
                }
                Some(vm) if vm.phase() != Phase::Deleted => return Ok(vm),
                _ => change.tx.drop_deleted_vm(name).await?,
            }
            let (group, _) = name.origin().ok_or_else(|| Error::VmNotFound(name.to_string()))?;
            let (zone, node) = self.find_stray(name)?;
            let mut draft = change.find(&group).await?.ok_or_else(|| {
                Error::WrongPhase(format!(
                    "`{name}` belongs to node group `{group}`; create that group first"
                ))
            })?;
            draft.check_not_deleting()?;
            let definition = &draft.group.definition;
            if !definition.zones.contains(&zone) {
                return Err(Error::WrongPhase(format!(
                    "`{name}` is in zone {zone}; add that zone to group `{group}` first"
                )));
            }
            let mut vm = self.record_of(&node, definition, &zone, change.now)?;
            vm.static_address = change.claim_address(&mut draft.vms, &vm).await?;
            // It takes the place of a VM that is missing or has no Node, if there is one.
            let serving = {
                let nodes = &self.observed.read().cluster.nodes;
                count(&draft.vms, |vm| vm.is_active() && nodes.contains_key(&vm.name))
            };
            let target = within_bounds(&draft.group, draft.group.target.max(serving + 1).into())?;
            change.note_target(&mut draft.group, target);
            let adopted = |message| change.event(EventReason::Adopted, message).on_vm(&vm);
            let event = match vm.phase() {
                Phase::Stopped => {
                    adopted("the machine is off and its Node is cordoned, so it counts as stopped")
                }
                _ if node.cordoned => {
                    adopted("its Node is cordoned, and stays so until you uncordon it").warning()
                }
                _ => adopted("the machine had a Node and no record"),
            };
            change.record(event);
            let mut record = change.tx.zone(&zone).await?;
            [&mut record.orphans, &mut record.foreign]
                .into_iter()
                .for_each(|list| list.retain(|it| it.name != *name));
            change.tx.save_zone(&zone, &record).await?;
            draft.vms.push(vm);
            change.save(&mut draft).await?;
            Ok(draft.vms.swap_remove(draft.vms.len() - 1))
        })
        .await
    }

    /// The zone and the Node of a marked machine.
    fn find_stray(&self, name: &VmName) -> Result<(ZoneName, Node)> {
        let view = self.observed.read();
        if !view.cluster.reach.is_up() {
            return Err(Error::ClusterUnavailable(view.cluster.reach.verdict().message));
        }
        let node = view.cluster.nodes.get(name);
        // Zones can share a host, and the Node says which of them it was launched in.
        let is_labelled =
            |zone: &ZoneName| node.and_then(|node| node.labels.value_of(ZONE_LABEL)) == Some(zone.as_str());
        let zones = view
            .zones
            .iter()
            .filter(|(_, zone)| zone.reach.is_up() && zone.inventory.machine(name).is_some());
        match (zones.map(|(zone, _)| zone).min_by_key(|zone| !is_labelled(zone)), node) {
            (Some(zone), Some(node)) => Ok((zone.clone(), node.clone())),
            (Some(_), None) => Err(Error::WrongPhase(format!(
                "machine `{name}` has no Node; start it, so that it registers"
            ))),
            (None, Some(_)) => {
                Err(Error::WrongPhase(format!("no zone that answers has a marked machine `{name}`")))
            }
            (None, None) => Err(Error::VmNotFound(name.to_string())),
        }
    }

    fn record_of(&self, node: &Node, group: &Definition, zone: &ZoneName, now: Timestamp) -> Result<Vm> {
        let catalog = &self.catalog();
        let version = self.observed.read().cluster.info.as_ref().map(|info| info.version);
        let mut vm = Vm::requested(node.name.clone(), group, now);
        vm.assign(group, zone, catalog);
        if let Some(id) = node.provider_id.as_ref().filter(|id| **id != vm.provider_id) {
            vm.take_provider_id(id);
        }
        let labelled = node.labels.value_of(INSTANCE_TYPE_LABEL).map(MachineTypeName::from);
        vm.machine_type =
            labelled.filter(|name| catalog.machine_types.contains_key(name)).unwrap_or(vm.machine_type);
        let unknown = || Error::Internal("a group's machine type or the cluster's version is unknown".into());
        let machine = catalog.machine_types.get(&vm.machine_type).ok_or_else(unknown)?;
        let size: Option<Size> = node.labels.value_of(SIZE_LABEL).and_then(|label| label.parse().ok());
        let wanted =
            |size| WantedSize { machine_type: vm.machine_type.clone(), size, ..WantedSize::default() };
        vm.request.size = size.map(wanted).map(Box::new);
        vm.pending_size = None;
        let build = Build {
            machine: machine.resized(size.unwrap_or(machine.size())),
            image: catalog.zones[zone].resolve_image(group.image.as_ref()),
            image_build: None,
            kubernetes_version: group.kubernetes_version.or(version).ok_or_else(unknown)?,
            startup_taints: Vec::new(),
            mounts: group.mounts.clone(),
            revision: Revision::of_type(
                group,
                size.map_or(&group.machine_type, |_| &vm.machine_type),
                catalog,
                zone,
                version,
            ),
        };
        vm.build = Some(build.into());
        vm.address = node.address;
        vm.enter_as_adopted(now);
        if !catalog.join_method.needs_token() {
            vm.token = None;
        }
        let power = self.observed.read().zones[zone].inventory.machine(&vm.name).map(|machine| machine.power);
        if node.cordoned && power == Some(Power::Off) {
            vm.owns_cordon = true;
            vm.finish_stop(now);
        }
        Ok(vm)
    }
}

impl Change<'_> {
    /// The VM's address, if its zone hands that out. An old record may hold it for a machine that has gone since.
    async fn claim_address(&mut self, siblings: &mut [Vm], vm: &Vm) -> Result<Option<std::net::Ipv4Addr>> {
        let pool = self.catalog.zones[&vm.zone].addresses.as_ref();
        let Some(std::net::IpAddr::V4(address)) = vm.address else { return Ok(None) };
        if !pool.is_some_and(|pool| pool.range.contains(&address)) {
            return Ok(None);
        }
        let Some(holder) = self.tx.vm_with_address(address).await? else { return Ok(Some(address)) };
        if MachineState::of(&holder, &self.service.observed.read().zones) != MachineState::Gone {
            return Err(Error::WrongPhase(format!(
                "its address {address} is that of VM `{}` too",
                holder.name
            )));
        }
        match siblings.iter_mut().find(|sibling| sibling.name == holder.name) {
            Some(sibling) => sibling.static_address = None,
            None => {
                let mut released = holder.clone();
                released.static_address = None;
                self.tx.save_vms([&holder].into_iter(), &[released]).await?
            }
        }
        Ok(Some(address))
    }
}
