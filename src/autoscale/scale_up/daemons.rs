//! Finds the nodes that have no room for a DaemonSet's pod.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Pods;
use crate::{
    autoscale::{
        facts::workloads::lasting_room,
        snapshot::{ClusterSnapshot, Member},
    },
    cluster::pods::PodState,
    fit::NodeId,
};

/// By node, the pods that the scheduler has refused for lack of room, and that a new node of its group would have room for.
pub(super) fn cramped(snapshot: &ClusterSnapshot) -> BTreeMap<NodeId, Pods> {
    let mut by_node: HashMap<_, Pods> = HashMap::default();
    for pod in snapshot.facts.view.pending.values() {
        if let (Some(node), PodState::Waiting { is_unschedulable: true, .. }) = (&pod.meant_for, &pod.state) {
            by_node.entry(node).or_default().push(pod.clone());
        }
    }
    let of_member = |(id, member): (NodeId, &Member)| {
        let node = member.node?;
        let mut pods = by_node.remove(&node.host.name)?;
        let (group, _) = member.vm.filter(|(_, vm)| vm.is_active())?;
        let offers = snapshot.offers_of(group.name());
        let sites = offers.iter().flat_map(|offer| &snapshot.packer.offers[*offer].sites);
        let on_new_nodes = sites.flat_map(|site| &site.template.daemons);
        let room = lasting_room(node, member.pods);
        pods.retain(|pod| {
            !room.holds(&pod.shape.requests) && on_new_nodes.clone().any(|it| it.is_template_of(&pod.shape))
        });
        (!pods.is_empty()).then_some((id, pods))
    };
    snapshot.members.iter().enumerate().filter_map(of_member).collect()
}
