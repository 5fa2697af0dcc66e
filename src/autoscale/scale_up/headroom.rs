//! Keeps room free for pods that are not there yet. Their placeholders exist only within a decision.

use std::{cmp::Reverse, sync::Arc};

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use super::{Demand, unplaced::why_unplaced_in};
use crate::{
    autoscale::{
        facts::{Facts, workloads::must_move},
        snapshot::{ClusterSnapshot, Member},
    },
    cluster::pods::{Pod, PodRole},
    display::counted,
    fit::{Batch, NodeId, Placed, Wishes},
    model::{Definition, GROUP_LABEL, Group, Headroom, PEERS_TAINT, Phase, ScaledBy},
};

/// No real namespace has a capital, so no pod's affinity can name this one.
const NAMESPACE: &str = "Headroom";

pub(crate) struct Placeholders<'a> {
    pub group: &'a Group,
    pub pod: Arc<Pod>,
    pub count: u32,
}

fn placeholder(definition: &Definition, headroom: &Headroom) -> Option<Pod> {
    let taints = definition.taints.iter().chain(&definition.startup_taints).map(|it| it.key.as_str());
    let tolerate = |key: &str| core::Toleration {
        key: Some(key.into()),
        operator: Some("Exists".into()),
        ..Default::default()
    };
    let requests = [
        ("cpu".into(), Quantity(headroom.cpu.as_deref().unwrap_or("0").into())),
        ("memory".into(), Quantity(headroom.memory.unwrap_or_default().0.to_string())),
    ];
    let resources = core::ResourceRequirements { requests: Some(requests.into()), ..Default::default() };
    let spec = core::PodSpec {
        node_selector: Some([(GROUP_LABEL.into(), definition.name.to_string())].into()),
        tolerations: Some(taints.chain([PEERS_TAINT]).map(tolerate).collect()),
        containers: vec![core::Container { resources: Some(resources), ..Default::default() }],
        ..Default::default()
    };
    let metadata = ObjectMeta {
        namespace: Some(NAMESPACE.into()),
        name: Some(definition.name.to_string()),
        ..Default::default()
    };
    let pod = Pod::of(&core::Pod { metadata, spec: Some(spec), status: None })?;
    Some(Pod { role: PodRole::Headroom, ..pod })
}

pub(crate) fn placeholders<'a>(facts: Facts<'a>) -> Vec<Placeholders<'a>> {
    let of_group = |group: &'a Group| {
        let headroom = group.definition.headroom.as_ref().filter(|it| it.pods > 0)?;
        Some(Placeholders {
            group,
            pod: placeholder(&group.definition, headroom)?.into(),
            count: headroom.pods,
        })
    };
    let groups = facts.records.groups.iter().map(|(group, _)| group);
    groups
        .filter(|it| it.definition.scaled_by == ScaledBy::PendingPods && !it.deleting)
        .filter_map(of_group)
        .collect()
}

/// Call it after the pending pods are placed, since they may use the room up.
/// The result says where the placeholders went that needed a new node.
pub(super) fn place<'a>(
    snapshot: &mut ClusterSnapshot<'a>,
    placeholders: &'a Placeholders,
    demand: &Demand,
) -> Placed {
    let Placeholders { group, pod, count } = placeholders;
    let is_ours = |member: &Member| member.vm.is_some_and(|(owner, _)| owner.name() == group.name());
    let mut nodes: Vec<NodeId> =
        (0..snapshot.members.len()).filter(|at| is_ours(&snapshot.members[*at])).collect();
    nodes.retain(|node| !demand.giving_way.contains_key(node));
    let own_vms = nodes.iter().filter_map(|at| Some(snapshot.members[*at].vm?.1));
    let successor = own_vms.filter(|vm| vm.is_being_consolidated()).find_map(|vm| vm.successor());
    // The nodes that are least likely to go come first, so that headroom holds no node that it need not.
    nodes.sort_by_cached_key(|at| {
        let Member { node, vm, pods } = &snapshot.members[*at];
        let is_going = vm.is_some_and(|(_, vm)| vm.is_scaling_down() || vm.is_in_rollout());
        let is_successor = vm.is_some_and(|(_, vm)| successor == Some(&vm.name));
        let requested: i64 = pods.iter().map(|pod| pod.shape.requests.millicores()).sum();
        (is_going, is_successor, node.is_none(), Reverse(requested))
    });
    let simulation = &mut snapshot.packer.simulation;
    let shape = simulation.shape_id(&pod.shape);
    let mut left = *count;
    let mut is_futile = false;
    for node in nodes {
        let member = &snapshot.members[node];
        // A taint that someone puts on every node is ignored here, or it would bring nodes without end.
        let serves = member.vm.is_some_and(|(_, vm)| vm.phase() == Phase::Ready || vm.is_scaling_down());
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
    if left == 0 || is_futile || demand.awaits_room || !group.corrections.mismatches.is_empty() {
        return Placed { nodes: Vec::new(), left };
    }
    let batch = Batch { shape: pod.shape.clone(), count: left };
    snapshot.packer.pack(&[batch], &Wishes::default(), true, &|| true).remove(0)
}

pub(super) fn why_missing(
    snapshot: &mut ClusterSnapshot,
    placeholders: &Placeholders,
    missing: u32,
    demand: &Demand,
) -> String {
    let why = why_unplaced_in(snapshot, &placeholders.pod.shape, Some(placeholders.group.name())).message;
    let why = match why.as_str() {
        _ if demand.awaits_room => "pending pods go first",
        "" => "the group's nodes have less room than was expected",
        why => why,
    };
    format!("no node can be added for {} of the headroom: {why}", counted(missing, "pod"))
}
