//! For workloads that are not in the cluster yet: which groups fit, and how many nodes would be added.

mod arrivals;
pub(super) mod manifests;

use std::{collections::HashSet, sync::Arc};

use self::{
    arrivals::{Arrival, arrive},
    manifests::Manifests,
};
use crate::{
    api::{Explanation, GroupVerdict, PlanStep, WorkloadVerdict},
    autoscale::{
        decision::Decision,
        facts::{Facts, view::View, workloads::lasting_room},
        scale_down::rules::Rules,
        scale_up::{
            self, give_way, mismatches,
            unplaced::{self, closest_refusal},
        },
        snapshot::{ClusterSnapshot, Member, hosts, templates::Templates},
    },
    cluster::pods::{LOWEST_PRIORITY, Pod, workload_name},
    display::counted,
    fit::{Batch, Placed, Predicate, Refusal, ShapeId, Simulation, Template, Wishes},
    model::{Definition, Group, ScaledBy, ZoneName, clip, first_lines},
};

/// A refusal quotes the manifest, and there is one for each workload and group.
const MAX_MESSAGE_BYTES: usize = 600;
/// A note names so many nodes.
const NAMED: usize = 5;

fn refusal_in_all(
    simulation: &mut Simulation,
    shape: ShapeId,
    zones: &[Template],
    verbose: bool,
) -> Option<Refusal> {
    let refusals = zones.iter().map(|zone| simulation.refusal_on_new(shape, zone, verbose));
    let mut refusal = closest_refusal(refusals.collect::<Option<_>>()?)?;
    refusal.reasons.truncate(10);
    let texts = [&mut refusal.message].into_iter().chain(&mut refusal.debug_info).chain(&mut refusal.reasons);
    texts.for_each(|text| *text = clip(text, MAX_MESSAGE_BYTES));
    Some(refusal)
}

/// `view` takes the place of that of `facts`. Once the answer is no longer `wanted`, it is left unfinished.
pub(super) fn explain(
    facts: Facts,
    mut view: View,
    mut manifests: Manifests,
    verbose: bool,
    wanted: &dyn Fn() -> bool,
) -> Explanation {
    let running: HashSet<_> = view.daemon_sets.keys().cloned().collect();
    let arrivals = arrive(&mut manifests, &mut view, wanted);
    let facts = Facts { view: &view, ..facts };
    let shapes: Vec<_> = arrivals.iter().map(|arrival| &arrival.shape).collect();
    let mut snapshot =
        ClusterSnapshot::new(facts, &view.surroundings, &shapes, |scaled_by| scaled_by != ScaledBy::Api);
    manifests.notes.extend(arrivals.iter().flat_map(|arrival| cramped_daemons(&snapshot, arrival)));
    for arrival in
        arrivals.iter().filter(|it| it.daemon_set.as_ref().is_some_and(|name| !running.contains(name)))
    {
        snapshot.add_daemon(&arrival.shape);
    }
    let (pending, pods) = scale_up::gather(&snapshot, &Default::default(), &mut Decision::default());
    scale_up::pack(&mut snapshot, &pending, &pods, wanted);
    let nodes_before = snapshot.packer.simulation.node_count();
    let added_before = snapshot.packer.added.len();

    let verdicts = judge_groups(&mut snapshot, &arrivals, verbose, wanted);
    let placed = place(&mut snapshot, &arrivals, &mut manifests.notes, wanted);
    let Manifests { workloads, skipped, uncounted, mut notes, admission, .. } = manifests;
    let mut judged = Vec::new();
    for (((workload, groups), arrival), placed) in
        workloads.into_iter().zip(verdicts).zip(&arrivals).zip(placed)
    {
        let homes = placed.iter().flat_map(|placed| &placed.nodes);
        let unplaced = workload.pods - homes.clone().map(|(_, count)| count).sum::<u32>();
        judged.push(WorkloadVerdict {
            on_existing_nodes: homes.filter(|(node, _)| *node < nodes_before).map(|(_, count)| count).sum(),
            why_unplaced: (unplaced > 0 && wanted()).then(|| why_unplaced(&mut snapshot, arrival, &placed)),
            name: workload.name,
            kind: workload.kind,
            pods: workload.pods,
            unplaced,
            groups,
        });
    }
    if !admission.unread.is_empty() {
        let unread = admission.unread.join(", ");
        notes.push(format!(
            "nodeherd may not list {unread}, so the cluster's are left out; apply deploy/rbac.yaml"
        ));
    }
    let unplaced = judged.iter().map(|workload| workload.unplaced).sum();
    Explanation {
        workloads: judged,
        plan: plan(&snapshot, added_before),
        unplaced,
        skipped,
        uncounted,
        notes,
    }
}

/// A verdict is about a new node, so this says where a DaemonSet has no room on those that run.
fn cramped_daemons(snapshot: &ClusterSnapshot, arrival: &Arrival) -> Vec<String> {
    let Some(name) = &arrival.daemon_set else { return Vec::new() };
    let own = workload_name(&arrival.shape.namespace, "DaemonSet", name.rsplit('/').next().unwrap_or(name));
    let (mut replaced, mut left) = (Vec::new(), Vec::new());
    for member in &snapshot.members {
        let Some(node) = member.node.filter(|node| arrival.shape.accepts(&node.host)) else { continue };
        let stays = |pod: &&Arc<Pod>| pod.workload != own && pod.traits.priority >= arrival.priority;
        let stay: Vec<_> = member.pods.iter().filter(stays).cloned().collect();
        if !lasting_room(node, &stay).holds(&arrival.shape.requests) {
            let is_replaced = member.vm.is_some_and(|(group, _)| {
                group.definition.sizing.is_some() && group.definition.consolidates()
            });
            if is_replaced { &mut replaced } else { &mut left }.push(node.host.name.to_string());
        }
    }
    let note = |(nodes, fate): (Vec<String>, &str)| {
        let names = first_lines(&nodes, NAMED).join(", ");
        let count = counted(nodes.len(), "node");
        (!nodes.is_empty()).then(|| format!("DaemonSet {name} has no room on {count} ({names}); {fate}"))
    };
    let fates = [
        (
            replaced,
            "nodeherd replaces such a node by a larger one, unless something holds it or the limits allow none",
        ),
        (left, "its pod stays Pending there, unless a priority class lets it preempt others"),
    ];
    fates.into_iter().filter_map(note).collect()
}

fn judge_groups(
    snapshot: &mut ClusterSnapshot,
    arrivals: &[Arrival],
    verbose: bool,
    wanted: &dyn Fn() -> bool,
) -> Vec<Vec<GroupVerdict>> {
    let facts = snapshot.facts;
    let by_host = arrivals.iter().any(|arrival| hosts::minds_hosts(&arrival.shape, facts));
    let with_hosts = |(zone, template): (ZoneName, Template)| {
        let zone = &zone;
        let hosts = if by_host { hosts::choices(facts, zone) } else { Vec::new() };
        let on_hosts: Vec<_> =
            hosts.iter().map(|host| hosts::on_host(&template, facts, zone, host)).collect();
        if on_hosts.is_empty() { vec![template] } else { on_hosts }
    };
    let new_nodes = |templates: &Templates| -> Vec<_> {
        let of = |group: &Group, vms| {
            templates.of_all_kinds(group, vms).into_iter().flat_map(with_hosts).collect()
        };
        facts.records.groups.iter().map(|(group, vms)| (&group.definition, of(group, vms))).collect()
    };
    let usual = new_nodes(&snapshot.templates);
    let simulation = &mut snapshot.packer.simulation;
    let judge = |arrival: &Arrival| {
        let shape = simulation.prepare(&arrival.shape);
        let verdict = |(group, zones): &(&Definition, Vec<Template>)| {
            let mut refusal = refusal_in_all(simulation, shape, zones, verbose);
            for refusal in refusal.iter_mut().filter(|it| it.predicate == Predicate::NodeResourcesFit) {
                refusal.message += &unplaced::largest_size(group);
            }
            GroupVerdict { group: group.name.clone(), fits: refusal.is_none(), refusal }
        };
        // A DaemonSet is not in its own way.
        let own =
            arrival.daemon_set.as_ref().map(|name| new_nodes(&snapshot.templates.without_daemon_set(name)));
        own.as_ref().unwrap_or(&usual).iter().map(verdict).collect()
    };
    arrivals.iter().take_while(|_| wanted()).map(judge).collect()
}

/// Returns where the pods went, by arrival and then by batch.
/// Pods that add no node come last, and take what room is left.
fn place(
    snapshot: &mut ClusterSnapshot,
    arrivals: &[Arrival],
    notes: &mut Vec<String>,
    wanted: &dyn Fn() -> bool,
) -> Vec<Vec<Placed>> {
    let mut pack = |are_expendable: bool| {
        let own = arrivals.iter().filter(|it| it.is_expendable == are_expendable);
        let (batches, priorities): (Vec<Batch>, _) =
            own.flat_map(|it| it.batches.iter().map(|batch| (batch.clone(), it.priority))).unzip();
        let wishes = Wishes { priorities, ..Wishes::default() };
        mismatches::bar(snapshot, &batches);
        let mut placed = snapshot.packer.pack(&batches, &wishes, !are_expendable, wanted);
        if !are_expendable {
            notes.extend(place_instead_of_idle_nodes(snapshot, &batches, &wishes, &mut placed, wanted));
        }
        placed.into_iter()
    };
    let mut usual = pack(false);
    let mut expendable = pack(true);
    let share = |it: &Arrival| {
        if it.is_expendable { &mut expendable } else { &mut usual }.take(it.batches.len()).collect()
    };
    arrivals.iter().map(share).collect()
}

/// Places the pods that are left over in the room of empty nodes, and gives a note if any must go for that.
fn place_instead_of_idle_nodes(
    snapshot: &mut ClusterSnapshot,
    batches: &[Batch],
    wishes: &Wishes,
    placed: &mut [Placed],
    wanted: &dyn Fn() -> bool,
) -> Option<String> {
    let rest =
        batches.iter().zip(&*placed).map(|(batch, placed)| Batch { count: placed.left, ..batch.clone() });
    let rest: Vec<_> = rest.collect();
    let taken: HashSet<_> = placed.iter().flat_map(|it| &it.nodes).map(|(node, _)| *node).collect();
    let rules = Rules::new(snapshot.facts);
    let is_idle = |node, member: &Member| !taken.contains(&node) && rules.is_idle(member);
    let names =
        placed.iter().any(|it| it.left > 0).then(|| give_way::take_out_idle_nodes(snapshot, &rest, &is_idle));
    let names = names.filter(|names| !names.is_empty())?;
    for (placed, more) in placed.iter_mut().zip(snapshot.packer.pack(&rest, wishes, true, wanted)) {
        placed.nodes.extend(more.nodes);
        placed.left = more.left;
    }
    Some(format!(
        "these empty nodes would be removed to make room: {}",
        first_lines(&names, NAMED).join(", ")
    ))
}

fn why_unplaced(snapshot: &mut ClusterSnapshot, arrival: &Arrival, placed: &[Placed]) -> String {
    let stuck = arrival.batches.iter().zip(placed).find(|(_, placed)| placed.left > 0).map(|(batch, _)| {
        if arrival.is_expendable {
            return format!("its priority is below {LOWEST_PRIORITY}, so it adds no node");
        }
        unplaced::why_unplaced(snapshot, &batch.shape).message
    });
    let causes: Vec<_> = arrival.why_left_out.clone().into_iter().chain(stuck).collect();
    clip(&causes.join("; "), 4 * MAX_MESSAGE_BYTES)
}

fn plan(snapshot: &ClusterSnapshot, added_before: usize) -> Vec<PlanStep> {
    let step = |nodes: Vec<usize>| {
        let source = &snapshot.sources[snapshot.packer.added[nodes[0]].offer];
        let sizes = source.group.definition.sizing.as_ref().map(|_| snapshot.sizes_of(&nodes));
        let group = source.group.name().clone();
        let add = nodes.len() as u32;
        PlanStep { group, add, create: !source.exists, nodes: sizes.unwrap_or_default() }
    };
    snapshot.added_by_group(added_before).into_values().map(step).collect()
}
