//! Adds nodes for the pods that fit on none, and gives each pending pod its answer.

mod answers;
mod daemons;
mod disputes;
pub(super) mod give_way;
pub(super) mod headroom;
pub(super) mod mismatches;
pub(super) mod sizes;
pub(super) mod unplaced;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};

use self::headroom::Placeholders;
use crate::{
    api::Outcome,
    autoscale::{
        decision::{Decision, memory::Memory, report::PendingPods},
        snapshot::{ClusterSnapshot, Member, hosts},
    },
    cluster::pods::{LOWEST_PRIORITY, Pod, PodRole, PodState},
    fit::{Added, Batch, NodeId, Placed, SharedShape, Wishes},
    model::{GroupName, NewVm, Order, ScaledBy, ZoneName},
};

/// Not all that can unblock a scale-up announces itself.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// What scale-down has to know of the pending pods.
#[derive(Default)]
pub(super) struct Demand {
    /// The nodes that they are about to take.
    pub reserved: HashSet<NodeId>,
    /// The pods of workloads that were just moved, from the batches that have no room on the nodes that there are.
    pub homeless: Pods,
    /// The groups that add a node for their headroom.
    pub refilling: HashSet<GroupName>,
    pub unplaced: Vec<SharedShape>,
    /// The empty nodes that must go at once, each with the pod whose VM needs their room.
    pub giving_way: HashMap<NodeId, Arc<Pod>>,
    /// A pod waits for room that is being freed, which no headroom may take.
    pub awaits_room: bool,
    /// By node: the pods of DaemonSets that have no room on it.
    pub cramped: BTreeMap<NodeId, Pods>,
}

type Pods = Vec<Arc<Pod>>;

fn why_ignored(pod: &Pod, snapshot: &ClusterSnapshot, decision: &mut Decision) -> Option<String> {
    Some(match &pod.state {
        _ if pod.role != PodRole::Workload => {
            "it counts as a DaemonSet's pod, which a new node does not help".into()
        }
        PodState::Gated => "it has a scheduling gate".into(),
        PodState::Bound(node) | PodState::Nominated(node) => {
            format!("the scheduler is making room for it on {node}")
        }
        _ if pod.is_expendable => format!("its priority is below {LOWEST_PRIORITY}"),
        PodState::Waiting { from, .. } if !decision.due_or_requeue(*from, snapshot.facts.now) => {
            format!("its pod-scale-up-delay ends at {from:.0}")
        }
        PodState::Waiting { .. } => return None,
    })
}

/// Once the scheduler has refused one pod of a shape, those that it has yet to try count too.
pub(super) fn gather(
    snapshot: &ClusterSnapshot,
    demand: &Demand,
    decision: &mut Decision,
) -> (Vec<Batch>, Vec<Pods>) {
    let cramped: HashSet<_> = demand.cramped.values().flatten().map(|pod| &pod.name).collect();
    let (mut places, mut shapes) =
        (HashMap::<(&SharedShape, i32), usize>::default(), Vec::<(Pods, bool)>::new());
    let mut ignored: BTreeMap<String, Pods> = BTreeMap::new();
    for pod in snapshot
        .facts
        .view
        .pending
        .values()
        .filter(|pod| pod.meant_for.is_none() || !cramped.contains(&pod.name))
    {
        if let Some(why) = why_ignored(pod, snapshot, decision) {
            ignored.entry(why).or_default().push(pod.clone());
            continue;
        }
        let index = *places.entry((&pod.shape, pod.traits.priority)).or_insert_with(|| {
            shapes.push(Default::default());
            shapes.len() - 1
        });
        shapes[index].0.push(pod.clone());
        shapes[index].1 |= matches!(pod.state, PodState::Waiting { is_unschedulable: true, .. });
    }
    let (refused, untried): (Vec<_>, Vec<_>) = shapes.into_iter().partition(|(_, is_refused)| *is_refused);
    if !untried.is_empty() {
        ignored.insert(
            "its scheduler has not tried it yet".into(),
            untried.into_iter().flat_map(|(pods, _)| pods).collect(),
        );
    }
    let answers =
        ignored.into_iter().map(|(message, pods)| PendingPods { pods, outcome: Outcome::Ignored, message });
    decision.report.pending.extend(answers);
    let batch = |(mut pods, _): (Pods, bool)| {
        // The oldest keep their answer as more come.
        pods.sort_by_key(|pod| pod.created_at);
        (Batch { shape: pods[0].shape.clone(), count: pods.len() as u32 }, pods)
    };
    refused.into_iter().map(batch).unzip()
}

pub(super) fn pack(
    snapshot: &mut ClusterSnapshot,
    batches: &[Batch],
    pods: &[Pods],
    wanted: &dyn Fn() -> bool,
) -> Vec<Placed> {
    mismatches::bar(snapshot, batches);
    let priorities = pods.iter().map(|pods| pods[0].traits.priority).collect();
    let wishes = Wishes { priorities, promises: sizes::promises(snapshot, batches) };
    snapshot.packer.pack(batches, &wishes, true, wanted)
}

/// The pods that one new node is added for.
#[derive(Clone, Default)]
struct NodeLoad {
    batches: Vec<Batch>,
    example: Option<Arc<Pod>>,
    /// How many of them are real pods, and not headroom.
    pending_pods: u32,
}

/// One for each of the packer's new nodes.
type Loads = Vec<NodeLoad>;

/// Tells whether any of the pods, which are like `pod`, is on a new node.
fn note_loads(snapshot: &ClusterSnapshot, pod: &Arc<Pod>, placed: &Placed, loads: &mut Loads) -> bool {
    loads.resize(snapshot.packer.added.len(), Default::default());
    let mut adds = false;
    for (node, count) in &placed.nodes {
        let Some(index) = snapshot.packer.index_of_added(*node) else { continue };
        let NodeLoad { batches, example, pending_pods } = &mut loads[index];
        if pod.role != PodRole::Headroom {
            *pending_pods += count;
        }
        match batches.last_mut().filter(|last| last.shape == pod.shape) {
            Some(last) => last.count += count,
            None => batches.push(Batch { shape: pod.shape.clone(), count: *count }),
        }
        example.get_or_insert_with(|| pod.clone());
        adds = true;
    }
    adds
}

/// A node that `is_idle` has no pod to move, and nothing else holds it.
pub(super) fn scale_up<'a>(
    snapshot: &mut ClusterSnapshot<'a>,
    headroom: &'a [Placeholders],
    is_idle: &dyn Fn(&Member) -> bool,
    memory: &mut Memory,
    decision: &mut Decision,
) -> Demand {
    let now = snapshot.facts.now;
    let mut demand = Demand { cramped: daemons::cramped(snapshot), ..Demand::default() };
    let (mut batches, pods) = gather(snapshot, &demand, decision);
    mismatches::judge(snapshot, &batches, &pods);
    disputes::review(snapshot, &pods, memory, decision);
    let disputes: Vec<_> = pods.iter().map(|pods| disputes::dispute_over(pods, memory)).collect();
    disputes::narrow(snapshot, &mut batches, &pods, &disputes);
    let depends_on_others = disputes::depend_on_others(snapshot, &batches);
    let placed = pack(snapshot, &batches, &pods, &|| true);
    disputes::watch(snapshot, &pods, &placed, &depends_on_others, memory, decision);
    demand.reserved.extend(placed.iter().flat_map(|placed| &placed.nodes).map(|(node, _)| node));
    let awaits_room = give_way::make_way(snapshot, &pods, &placed, is_idle, memory, &mut demand);
    let mut loads = Loads::new();
    for (index, (pods, placed)) in pods.into_iter().zip(&placed).enumerate() {
        if note_loads(snapshot, &pods[0], placed, &mut loads) || placed.left > 0 {
            demand
                .homeless
                .extend(pods.iter().filter(|pod| memory.moved.contains_key(&pod.workload)).cloned());
        }
        if placed.left > 0 {
            demand.unplaced.push(pods[0].shape.clone());
            decision.due_or_requeue(now + RETRY_PAUSE, now);
        }
        answers::answer(snapshot, pods, placed, disputes[index], awaits_room.contains(&index), decision);
    }
    for placeholders in headroom {
        let placed = headroom::place(snapshot, placeholders, &demand);
        if note_loads(snapshot, &placeholders.pod, &placed, &mut loads) {
            demand.refilling.insert(placeholders.group.name().clone());
        }
        if placed.left > 0 {
            let why = headroom::why_missing(snapshot, placeholders, placed.left, &demand);
            decision.report.missing_headroom.insert(placeholders.group.name().clone(), why);
            decision.due_or_requeue(now + RETRY_PAUSE, now);
        }
    }
    for nodes in snapshot.added_by_group(0).values() {
        order_nodes(snapshot, nodes, &loads, decision);
    }
    sizes::size_successors(snapshot, decision);
    tidy_groups(snapshot, decision);
    demand
}

/// `nodes` are those of one group, as indices of `loads`.
fn order_nodes(snapshot: &ClusterSnapshot, nodes: &[usize], loads: &Loads, decision: &mut Decision) {
    let source = &snapshot.sources[snapshot.packer.added[nodes[0]].offer];
    let asker = sizes::Asker::new(snapshot, &source.group);
    let mut zones = BTreeMap::<ZoneName, u32>::new();
    let mut vms = Vec::new();
    for index in nodes {
        let Added { offer, site, .. } = snapshot.packer.added[*index];
        let pods = &loads[*index].batches;
        let (zone, host) = snapshot.sources[offer].places[site].clone();
        let host = host.filter(|_| pods.iter().any(|pods| hosts::minds_hosts(&pods.shape, snapshot.facts)));
        let size = asker.ask(offer, snapshot.packer.cuts[*index].size, pods);
        *zones.entry(zone.clone()).or_default() += 1;
        vms.push(NewVm { zone, host, size });
    }
    vms.sort_by_key(|vm| (vm.zone.clone(), vm.host.is_none() && vm.size.is_none()));
    let all_pods = || nodes.iter().flat_map(|index| &loads[*index].batches);
    let is_cut = source.group.definition.size_range().is_some();
    let is_mixed = all_pods().zip(all_pods().skip(1)).any(|(a, b)| a.shape.requests != b.shape.requests);
    // Also for one node, since the other replicas may be yet to come.
    let is_spread =
        source.group.definition.zones.len() > 1 && all_pods().any(|pods| !pods.shape.spread.is_empty());
    let opens_together = is_spread || (nodes.len() > 1 && is_cut && is_mixed);
    let counts: Vec<_> = zones.iter().map(|(zone, count)| format!("{count} in zone {zone}")).collect();
    let pods: u32 = nodes.iter().map(|index| loads[*index].pending_pods).sum();
    let others = if pods > 1 { format!(" and {} more", pods - 1) } else { String::new() };
    let example = nodes.iter().find_map(|index| loads[*index].example.as_ref()).map_or("", |pod| &pod.name);
    let cause =
        if pods == 0 { "the group's headroom".into() } else { format!("pending pod {example}{others}") };
    let mut why = format!("adding {} for {cause}", counts.join(" and "));
    if source.group.definition.sizing.is_some() {
        why += &format!(": {}", crate::display::node_sizes(&snapshot.sizes_of(nodes)));
    }
    let create = (!source.exists).then(|| Box::new(source.group.definition.clone()));
    decision.order(source.group.name(), Order::Add { vms, opens_together, create, why });
}

fn tidy_groups(snapshot: &ClusterSnapshot, decision: &mut Decision) {
    for (group, vms) in &snapshot.facts.records.groups {
        if group.definition.scaled_by != ScaledBy::PendingPods || group.deleting {
            continue;
        }
        let stuck = vms.iter().filter(|vm| vm.request.zone.is_some() && vm.is_waiting_without_end());
        let stuck: Vec<_> = stuck.map(|vm| vm.name.clone()).collect();
        if !stuck.is_empty() {
            decision.order(group.name(), Order::Cancel(stuck));
        }
        if let Some(load) =
            snapshot.templates.system_load(group, vms).filter(|now| group.system_load.as_ref() != Some(now))
        {
            decision.order(group.name(), Order::NoteSystemLoad(load));
        }
        if let Some(corrections) = snapshot
            .templates
            .corrections(group)
            .filter(|now| !now.have_the_same_effect_as(&group.corrections))
        {
            decision.corrections.insert(group.name().clone(), (group.generation, corrections.clone()));
        }
    }
}
