//! Proposes to replace the VMs that are out of date, too old, or in a place that is being drained.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::{Catalog, Cause, ClusterState, Definition, Fleet, Revision, Vm, ZoneMode};

/// Gives the time at which the next VM expires.
pub fn propose_replacements(
    group: &Definition,
    vms: &mut [Vm],
    catalog: &Catalog,
    cluster: &ClusterState,
    fleet: &Fleet,
    now: Timestamp,
) -> Option<Timestamp> {
    let version = cluster.info.as_ref().map(|info| info.version);
    let mut current = BTreeMap::new();
    for vm in vms.iter_mut().filter(|vm| vm.takes_proposals()) {
        let Some(build) = &vm.build else { continue };
        let machine_type = if vm.request.size.is_some() { &vm.machine_type } else { &group.machine_type };
        let current = current.entry((vm.zone.clone(), machine_type.clone())).or_insert_with(|| {
            // Only a VM whose image was fetched has a build to compare, so the zone's own images do not matter.
            let image = catalog.image_of(group, &vm.zone, &Default::default());
            Revision::of_type(group, machine_type, catalog, &vm.zone, version)
                .with_image(image.as_ref(), &fleet.images)
        });
        let drift = build.revision.drift_to(current);
        // Until the cluster has been read, what its version caused is still believed.
        if drift.is_some() || version.is_some() || vm.drift.as_ref().is_some_and(|drift| drift.is_edit) {
            vm.drift = drift;
        }
        vm.propose(Cause::Edited, vm.drift.as_ref().is_some_and(|drift| drift.is_edit));
        // Undoing the change ends the roll that was asked for it.
        vm.propose(Cause::Rolled, vm.is_proposed(Cause::Rolled) && vm.drift.is_some());
        let is_zone_drained = fleet.mode(&vm.zone) == ZoneMode::Draining;
        vm.propose(Cause::ZoneDrained, is_zone_drained);
        vm.propose(Cause::HostDrained, !is_zone_drained && fleet.mode_at(vm) == ZoneMode::Draining);
        vm.propose(Cause::ZoneRemoved, !group.zones.contains(&vm.zone));
    }
    let next_expiry = group.propose_expiries(vms, now);
    for vm in vms {
        vm.follow_proposals(now);
    }
    next_expiry
}
