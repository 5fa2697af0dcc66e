//! Which VMs are out of date, and which of them are to be replaced.

use std::collections::BTreeMap;

use crate::model::{Catalog, ClusterState, Definition, Fleet, KeptFrom, Replace, Revision, Vm, ZoneMode};

pub fn mark_drift(
    group: &Definition,
    vms: &mut [Vm],
    catalog: &Catalog,
    cluster: &ClusterState,
    fleet: &Fleet,
) {
    let version = cluster.info.as_ref().map(|info| info.version);
    let mut current = BTreeMap::new();
    for vm in vms.iter_mut().filter(|vm| !vm.is_leaving() || vm.is_making_way()) {
        let Some(build) = &vm.build else { continue };
        let machine_type = if vm.wanted_size.is_some() { &vm.machine_type } else { &group.machine_type };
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
        let (is_edited, is_drained) =
            (vm.drift.as_ref().is_some_and(|drift| drift.is_edit), fleet.mode_at(vm) == ZoneMode::Draining);
        vm.is_on_drained_host = is_drained && fleet.mode(&vm.zone) != ZoneMode::Draining;
        vm.is_outside_zones = !group.zones.contains(&vm.zone);
        let is_drained = is_drained || vm.is_outside_zones;
        let mut kept = vm.kept.unwrap_or_default();
        (kept.edit, kept.zone_drain) = (kept.edit && is_edited, kept.zone_drain && is_drained);
        vm.kept = (kept != KeptFrom::default()).then_some(kept);
        vm.replace = match vm.replace {
            Some(Replace::Asked | Replace::RolledAll) => vm.replace,
            _ if is_drained && !kept.zone_drain => Some(Replace::ZoneDrained),
            _ if is_edited && !kept.edit => Some(Replace::Edited),
            asked => asked.filter(|asked| *asked == Replace::Rolled && (vm.drift.is_some() || vm.is_expired)),
        };
        vm.is_expired &= vm.replace == Some(Replace::Rolled);
    }
}
