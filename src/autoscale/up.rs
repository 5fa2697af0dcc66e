//! Adds nodes for the pods that fit on none, and gives each pending pod its answer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};

use super::{Decision, Outcome, PendingPods, hosts, misses, offers::is_stuck, snapshot::ClusterSnapshot};
use crate::{
    cluster::pods::{LOWEST_PRIORITY, Pod, PodRole, PodState},
    fit::{Added, Batch, NodeId, Placed, Predicate, RefusalType, SharedShape},
    model::{GroupName, ScaledBy, ZoneName},
    service::Order,
};

/// Not all that can unblock a scale-up announces itself.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const GROUPS_NAMED: usize = 8;

/// What scale-down has to know of the pending pods.
#[derive(Default)]
pub(super) struct Demand {
    /// The nodes that they are about to take.
    pub reserved: HashSet<NodeId>,
    /// Those for which this decision adds a node.
    pub adding_for: Vec<SharedShape>,
    pub unplaced: Vec<SharedShape>,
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
pub(super) fn gather(snapshot: &ClusterSnapshot, decision: &mut Decision) -> (Vec<Batch>, Vec<Pods>) {
    let (mut places, mut shapes) = (HashMap::<&SharedShape, usize>::default(), Vec::<(Pods, bool)>::new());
    let mut ignored: BTreeMap<String, Pods> = BTreeMap::new();
    for pod in snapshot.facts.view.pending.values() {
        if let Some(why) = why_ignored(pod, snapshot, decision) {
            ignored.entry(why).or_default().push(pod.clone());
            continue;
        }
        let index = *places.entry(&pod.shape).or_insert_with(|| {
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

pub(super) fn scale_up(snapshot: &mut ClusterSnapshot, decision: &mut Decision) -> Demand {
    let (batches, pods) = gather(snapshot, decision);
    misses::judge(snapshot, &batches, &pods);
    misses::bar(snapshot, &batches);
    let placed = snapshot.packer.pack(&batches);
    let mut demand = Demand::default();
    // By offer: how many pods it is asked to take, and one of them.
    let mut causes: BTreeMap<usize, (u32, Arc<Pod>)> = BTreeMap::new();
    let mut on_chosen_hosts = HashSet::default();
    for ((batch, pods), placed) in batches.iter().zip(pods).zip(&placed) {
        demand.reserved.extend(placed.nodes.iter().map(|(node, _)| node));
        for (node, count) in placed.nodes.iter().filter(|(node, _)| *node >= snapshot.members.len()) {
            let Added { offer, site, .. } = snapshot.packer.added[node - snapshot.members.len()];
            let source = &snapshot.sources[offer];
            if let (zone, Some(host)) = &source.places[site]
                && hosts::minds_hosts(&batch.shape, snapshot.facts)
                && on_chosen_hosts.insert(*node)
            {
                decision
                    .hosts
                    .entry(source.group.name().clone())
                    .or_default()
                    .push((zone.clone(), host.clone()));
            }
            causes.entry(offer).or_insert_with(|| (0, pods[0].clone())).0 += count;
            if demand.adding_for.last() != Some(&batch.shape) {
                demand.adding_for.push(batch.shape.clone());
            }
        }
        if placed.left > 0 {
            demand.unplaced.push(batch.shape.clone());
            decision.due_or_requeue(snapshot.facts.now + RETRY_PAUSE, snapshot.facts.now);
        }
        answer(snapshot, pods, placed, decision);
    }
    decision.report.pending.sort_by_key(|answer| answer.outcome);
    for (offer, (count, example)) in causes {
        order_nodes(snapshot, offer, count, &example, decision);
    }
    tidy_groups(snapshot, decision);
    demand
}

fn order_nodes(snapshot: &ClusterSnapshot, offer: usize, pods: u32, example: &Pod, decision: &mut Decision) {
    let source = &snapshot.sources[offer];
    let mut zones: BTreeMap<ZoneName, u32> = BTreeMap::new();
    for added in snapshot.packer.added.iter().filter(|added| added.offer == offer) {
        *zones.entry(source.places[added.site].0.clone()).or_default() += 1;
    }
    let counts: Vec<_> = zones.iter().map(|(zone, count)| format!("{count} in zone {zone}")).collect();
    let others = if pods > 1 { format!(" and {} more", pods - 1) } else { String::new() };
    let why = format!("adding {} for pending pod {}{others}", counts.join(" and "), example.name);
    let create = (!source.exists).then(|| Box::new(source.group.definition.clone()));
    decision.order(source.group.name(), Order::Add { zones, create, why });
}

fn tidy_groups(snapshot: &ClusterSnapshot, decision: &mut Decision) {
    for (group, vms) in &snapshot.facts.standing.groups {
        if group.definition.scaled_by != ScaledBy::PendingPods || group.deleting {
            continue;
        }
        let stuck = vms.iter().filter(|vm| vm.wanted_zone.is_some() && is_stuck(vm));
        let stuck: Vec<_> = stuck.map(|vm| vm.name.clone()).collect();
        if !stuck.is_empty() {
            decision.order(group.name(), Order::Cancel(stuck));
        }
        if let Some(residents) =
            snapshot.templates.residents(group, vms).filter(|now| group.residents.as_ref() != Some(now))
        {
            decision.order(group.name(), Order::NoteResidents(residents));
        }
        if let Some(lessons) =
            snapshot.templates.lessons(group).filter(|now| !now.teach_the_same_as(&group.lessons))
        {
            decision.lessons.insert(group.name().clone(), (group.generation, lessons.clone()));
        }
    }
}

fn answer(snapshot: &mut ClusterSnapshot, pods: Pods, placed: &Placed, decision: &mut Decision) {
    let shape = pods[0].shape.clone();
    let mut pods = pods.into_iter();
    let mut by_group: BTreeMap<Option<&GroupName>, Pods> = BTreeMap::new();
    for (node, count) in &placed.nodes {
        by_group.entry(snapshot.group_of_new(*node)).or_default().extend(pods.by_ref().take(*count as usize));
    }
    let verb = if snapshot.facts.catalog.autoscale.observe_only { "would be added" } else { "is on its way" };
    for (group, pods) in by_group {
        let (outcome, message) = match group {
            Some(group) => (Outcome::NodeOnItsWay, format!("a node of group {group} {verb}")),
            None => (
                Outcome::FitsExistingNode,
                "it fits a node that is there, so the scheduler should place it".into(),
            ),
        };
        decision.report.pending.push(PendingPods { pods, outcome, message });
    }
    if placed.left > 0 {
        let (outcome, message) = why_unplaced(snapshot, &shape);
        decision.report.pending.push(PendingPods { pods: pods.collect(), outcome, message });
    }
}

pub(super) fn why_unplaced(snapshot: &mut ClusterSnapshot, shape: &SharedShape) -> (Outcome, String) {
    let packer = &mut snapshot.packer;
    let shape = packer.simulation.prepare(shape);
    if let Some(refusal) = packer.simulation.refusal_everywhere(shape) {
        let outcome =
            if refusal.kind == RefusalType::Internal { Outcome::CannotTell } else { Outcome::NoGroupFits };
        return (outcome, refusal.message.clone());
    }
    let (mut blocked, mut refused) = (Vec::new(), Vec::new());
    for (offer, source) in packer.offers.iter().zip(&snapshot.sources) {
        let name = format!("{}group {}", if source.exists { "" } else { "new " }, source.group.name());
        let (mut obstacles, mut refusals) = (Vec::new(), Vec::new());
        for (site, (zone, _)) in offer.sites.iter().zip(&source.places) {
            match packer.simulation.refusal_on_new(shape, &site.template, false) {
                Some(mut refusal) => {
                    if refusal.predicate == Predicate::NodeResourcesFit {
                        let surprises = snapshot.templates.surprises(&source.group, zone, &site.template);
                        surprises.iter().for_each(|surprise| refusal.message += &format!("; {surprise}"));
                    }
                    refusals.push(refusal);
                }
                None => {
                    let bar = packer.simulation.why_barred(shape, &site.template);
                    obstacles.extend(bar.or(packer.limits.obstacle(site)).map(String::from));
                }
            }
        }
        obstacles.dedup();
        if !obstacles.is_empty() {
            blocked.push(format!("{name} fits, but {}", obstacles.join(", and ")));
        } else if refusals.len() == offer.sites.len() {
            refused.extend(
                super::explain::nearest_miss(refusals).map(|refusal| format!("{name}: {}", refusal.message)),
            );
        }
    }
    let (outcome, mut reasons) = match blocked.is_empty() {
        true => (Outcome::NoGroupFits, refused),
        false => (Outcome::ScaleUpBlocked, blocked),
    };
    match reasons.len() {
        0 => reasons.push("no group has scaledBy: pendingPods".into()),
        all if all > GROUPS_NAMED => {
            _ = reasons.splice(GROUPS_NAMED.., [format!("and {} more groups", all - GROUPS_NAMED)])
        }
        _ => {}
    }
    (outcome, reasons.join("; "))
}
