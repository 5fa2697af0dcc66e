//! Lets go the nodes of deleted resources whose pods have another place. Deleting an application deletes all of its
//! resources at once, and that must not empty the cluster.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::objects::NodeGroup;
use crate::{
    autoscale::{Autoscaler, Deleted},
    model::{Approval, Group, VmName},
    service::{Result, Service},
    system::clock,
};

/// The other resources of an application are deleted within this time. Until then, their nodes look like room.
const OTHERS_FOLLOW_WITHIN: Duration = Duration::from_secs(10);

/// The VMs of the group that await the confirmation of its deletion.
pub(super) async fn unconfirmed(service: &Service, group: Option<&Group>) -> Result<HashSet<VmName>> {
    let Some(group) = group.filter(|group| group.deleting) else { return Ok(HashSet::new()) };
    let vms = service.live_vms(group.name()).await?;
    Ok(vms.into_iter().filter(|vm| vm.awaits(Approval::Confirmation)).map(|vm| vm.name).collect())
}

pub(super) async fn drain_movable(
    service: &Service,
    autoscaler: &Autoscaler,
    resources: &BTreeMap<String, Arc<NodeGroup>>,
) -> anyhow::Result<()> {
    if !resources.values().any(|resource| resource.is_deleted()) {
        return Ok(());
    }
    let (mut deleted, mut waiting) = (Deleted::new(), HashMap::new());
    for group in service.all_groups().await?.into_iter().filter(|group| group.deleting) {
        let vms = service.live_vms(group.name()).await?;
        let may_go = vms.iter().filter(|vm| vm.awaits(Approval::Confirmation) && !group.paused);
        waiting.extend(may_go.map(|vm| (vm.name.clone(), (vm.group.clone(), vm.phase_since))));
        deleted.insert(group.name().clone(), (group.definition.drain, vms));
    }
    let Some(latest) = waiting.values().map(|(_, since)| *since).max() else { return Ok(()) };
    let has_settled = clock::now() >= latest + OTHERS_FOLLOW_WITHIN;
    let mut by_group: HashMap<_, HashSet<_>> = HashMap::new();
    for (vm, pods) in autoscaler.movable(deleted).await? {
        if let Some((group, _)) = waiting.get(&vm).filter(|_| pods == 0 || has_settled) {
            by_group.entry(group).or_default().insert(vm);
        }
    }
    for (group, vms) in by_group {
        service.confirm_removals(group, &vms, "no pod needs it").await?;
    }
    Ok(())
}
