//! Finds where the pods wrote that the API server has told of after an outage.

use std::collections::BTreeSet;

use super::{Outage, Writers};
use crate::model::{HostPath, Mounts, NodePod, Seen, VmName, Volume};

impl Writers {
    /// `pods` has each state that a pod went through in that time.
    pub(crate) fn replayed_writes(&self, outage: &Outage, pods: &[NodePod]) -> Vec<(VmName, Seen)> {
        let parents_paths = self.parents_paths(outage);
        let former_nodes = outage.last_labels.former_nodes(outage.cluster);
        let deleted_volumes = outage.deleted_volumes();
        let mut rebound = outage.roaming_volumes();
        rebound.retain(|(_, volume)| volume.may_have_had_another_claim_after(outage.start()));
        let mut writes = BTreeSet::new();
        for pod in pods {
            let Some(mounts) = pod.mounts.as_ref().filter(|mounts| !mounts.is_unstarted) else { continue };
            let node = &pod.node;
            writes.extend(outage.cluster.signs_in(node, mounts));
            let mut signs: Vec<_> = inherited(mounts, &parents_paths).map(Seen::HostPath).collect();
            if !mounts.claims.is_empty() {
                let may_match = |volume: &Volume| outage.may_have_matched(volume, node, &former_nodes);
                signs.extend(
                    rebound.iter().filter_map(|(name, it)| earlier_mount(name, it, mounts, may_match)),
                );
                signs.extend(deleted_volumes.iter().cloned());
            }
            writes.extend(signs.into_iter().filter(|_| node.is_vm()).map(|seen| (node.clone(), seen)));
        }
        writes.into_iter().collect()
    }

    /// The paths of the workloads whose Jobs and ReplicaSets cannot be told by their names.
    fn parents_paths<'a>(&'a self, outage: &Outage<'a>) -> BTreeSet<&'a HostPath> {
        let specs = self.workloads.iter().map(|writer| &writer.spec).chain(outage.last_seen);
        let cron_jobs = specs.filter(|spec| spec.owner.kind == "CronJob");
        cron_jobs.flat_map(|spec| &spec.template.host_paths).chain(outage.operators_paths()).collect()
    }
}

/// A volume that has been bound or released since the pod was made may have had any of its claims.
fn earlier_mount(
    name: &str,
    volume: &Volume,
    pod: &Mounts,
    may_match: impl Fn(&Volume) -> bool,
) -> Option<Seen> {
    if !volume.may_have_had_another_claim_after(pod.created_at) {
        None
    } else if volume.claim.as_ref().is_some_and(|claim| pod.claims.contains(claim)) {
        Some(Seen::Mounted(name.into(), volume.created_at))
    } else {
        may_match(volume).then(|| Seen::UnseenMount(name.into(), volume.created_at))
    }
}

/// A Job or a ReplicaSet that is gone can no longer name its parent, so each workload with the same path may be it.
fn inherited(mounts: &Mounts, parents_paths: &BTreeSet<&HostPath>) -> impl Iterator<Item = HostPath> {
    let is_childs = |parents: &&&HostPath| mounts.host_paths.iter().any(|own| own.may_be_child_of(parents));
    parents_paths.iter().filter(is_childs).map(|path| HostPath::clone(path))
}
