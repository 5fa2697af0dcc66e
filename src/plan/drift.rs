//! Which VMs are out of date, and which of them are to be replaced.

use std::collections::BTreeMap;

use crate::model::*;

pub fn mark_drift(
    group: &Definition,
    vms: &mut [Vm],
    catalog: &Catalog,
    cluster: &ClusterState,
    fleet: &Fleet,
) {
    let version = cluster.info.as_ref().map(|info| info.version);
    let mut current = BTreeMap::new();
    for vm in vms.iter_mut().filter(|vm| !vm.is_leaving()) {
        let Some(build) = &vm.build else { continue };
        let current = current
            .entry(vm.zone.clone())
            .or_insert_with(|| Revision::current(group, catalog, &vm.zone, version));
        let drift = build.revision.drift_to(current);
        // Until the cluster has been read, what its version caused is still believed.
        if drift.is_some() || version.is_some() || vm.drift.as_ref().is_some_and(|drift| drift.is_edit) {
            vm.drift = drift;
        }
        vm.replace = match vm.replace {
            Some(Replace::Asked | Replace::RolledAll) => vm.replace,
            _ if fleet.mode(&vm.zone) == ZoneMode::Draining => Some(Replace::ZoneDrained),
            _ if vm.drift.as_ref().is_some_and(|drift| drift.is_edit) => Some(Replace::Edited),
            asked => asked.filter(|asked| *asked == Replace::Rolled && vm.drift.is_some()),
        };
    }
}
