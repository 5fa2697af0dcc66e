//! Keeps room free for pods that are not there yet. Their stand-ins exist only within a decision.

use std::{cmp::Reverse, sync::Arc};

use serde_json::json;

use super::{
    Facts,
    snapshot::{ClusterSnapshot, Member},
    unplaced::why_unplaced_in,
    unremovable::must_move,
};
use crate::{
    cluster::pods::Pod,
    display::counted,
    fit::{Batch, NodeId, Placed, Wishes},
    model::{GROUP_LABEL, Group, PEERS_TAINT, Phase, ScaledBy},
};

/// No real namespace has a capital.
const NAMESPACE: &str = "Headroom";

pub(super) struct StandIns<'a> {
    pub group: &'a Group,
    pub pod: Arc<Pod>,
    pub count: u32,
}

pub(super) fn is_stand_in(pod: &str) -> bool {
    pod.starts_with(NAMESPACE)
}

pub(super) fn stand_ins<'a>(facts: Facts<'a>) -> Vec<StandIns<'a>> {
    let of_group = |group: &'a Group| {
        let definition = &group.definition;
        let headroom = definition.headroom.as_ref().filter(|it| it.pods > 0)?;
        let taints = definition.taints.iter().chain(&definition.startup_taints).map(|it| it.key.as_str());
        let tolerations = taints.chain([PEERS_TAINT]).map(|key| json!({"key": key, "operator": "Exists"}));
        let requests = json!({
            "cpu": headroom.cpu.as_deref().unwrap_or("0"),
            "memory": headroom.memory.unwrap_or_default().0.to_string(),
        });
        let pod = json!({
            "metadata": {"namespace": NAMESPACE, "name": definition.name},
            "spec": {
                "nodeSelector": {GROUP_LABEL: definition.name},
                "tolerations": Vec::from_iter(tolerations),
                "containers": [{"name": "main", "resources": {"requests": requests}}],
            },
        });
        // By way of text, whose decoder is compiled for the client anyway.
        let pod = Pod::of(&serde_json::from_str(&pod.to_string()).ok()?)?;
        Some(StandIns { group, pod: pod.into(), count: headroom.pods })
    };
    let groups = facts.standing.groups.iter().map(|(group, _)| group);
    groups
        .filter(|it| it.definition.scaled_by == ScaledBy::PendingPods && !it.deleting)
        .filter_map(of_group)
        .collect()
}

/// After the pending pods, which may use the room up. Tells where those went that needed a new node.
pub(super) fn place<'a>(snapshot: &mut ClusterSnapshot<'a>, stand_ins: &'a StandIns) -> Placed {
    let StandIns { group, pod, count } = stand_ins;
    let is_ours = |member: &Member| member.vm.is_some_and(|(owner, _)| owner.name() == group.name());
    let mut nodes: Vec<NodeId> =
        (0..snapshot.members.len()).filter(|at| is_ours(&snapshot.members[*at])).collect();
    // The nodes that are least likely to go come first, so that headroom holds no node that it need not.
    nodes.sort_by_cached_key(|at| {
        let Member { node, vm, pods } = &snapshot.members[*at];
        let is_going = vm.is_some_and(|(_, vm)| vm.reclaim.is_some() || !vm.is_unreplaced());
        let is_successor =
            vm.is_some_and(|(_, vm)| group.consolidation.as_ref().is_some_and(|it| it.comes == vm.name));
        let requested: i64 = pods.iter().map(|pod| pod.shape.requests.millicores()).sum();
        (is_going, is_successor, node.is_none(), Reverse(requested))
    });
    let simulation = &mut snapshot.packer.simulation;
    let (shape, mut left, mut is_futile) = (simulation.shape_id(&pod.shape), *count, false);
    for node in nodes {
        let member = &snapshot.members[node];
        // A taint that someone puts on every node is ignored here, or it would bring nodes without end.
        let serves = member.vm.is_some_and(|(_, vm)| vm.phase == Phase::Ready || vm.reclaim.is_some());
        if member.node.is_some() && (!serves || simulation.host(node).is_cordoned) {
            continue;
        }
        let room = simulation.free(node).room_for(&pod.shape.requests).min(left);
        if room > 0 {
            simulation.place(shape, node, room);
            snapshot.headroom.entry(node).or_default().extend(std::iter::repeat_n(&**pod, room as usize));
            left -= room;
        }
        let is_empty = || !member.pods.iter().any(|pod| must_move(pod, &group.definition.drain));
        is_futile |= member.node.is_some_and(|node| {
            let mut free = node.host.allocatable.clone();
            member.pods.iter().for_each(|pod| free.add(&pod.shape.requests, -1));
            group.definition.sizing.is_none() && is_empty() && !free.holds(&pod.shape.requests)
        });
    }
    let batch = Batch { shape: pod.shape.clone(), count: left };
    let may_add = left > 0 && !is_futile && group.lessons.misses.is_empty();
    match may_add {
        true => snapshot
            .packer
            .pack_while(std::slice::from_ref(&batch), &Wishes::default(), true, &|| true)
            .remove(0),
        false => Placed { nodes: Vec::new(), left },
    }
}

pub(super) fn why_missing(snapshot: &mut ClusterSnapshot, stand_ins: &StandIns, missing: u32) -> String {
    let why = why_unplaced_in(snapshot, &stand_ins.pod.shape, Some(stand_ins.group.name())).message;
    let why = if why.is_empty() { "the group's nodes have less room than was expected" } else { &why };
    format!("no node can be added for {} of the headroom: {why}", counted(missing, "pod"))
}
