//! Believes the scheduler when it refuses a pod that seems to fit, and adds one node to see whether that helps.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::Pods;
use crate::{
    autoscale::{
        decision::{Decision, memory::Memory},
        snapshot::{ClusterSnapshot, Member},
    },
    cluster::pods::{Pod, PodState},
    fit::{Batch, NodeId, Placed, Resources},
    model::{Dispute, Event, EventReason, Pause},
};

/// The scheduler tries a refused pod again within ten seconds of anything that could help it.
const PATIENCE: Duration = Duration::from_mins(1);
const FIRST_PAUSE: Duration = Duration::from_hours(1);
const REFUSES: &str =
    "the scheduler refuses the nodes that it seems to fit, and its FailedScheduling event says why";

fn is_newer(member: &Member, dispute: &Dispute) -> bool {
    member.vm.is_some_and(|(_, vm)| member.node.is_none() || vm.phase_since > dispute.since)
}

fn paused_until(dispute: &Dispute, now: Timestamp) -> Option<Timestamp> {
    dispute.pause?.lasts_until(now)
}

/// Ends the disputes that are settled, and tries those again whose pause is over.
pub(super) fn review(
    snapshot: &ClusterSnapshot,
    pods: &[Pods],
    memory: &mut Memory,
    decision: &mut Decision,
) {
    if memory.disputes.is_empty() {
        return;
    }
    let now = snapshot.facts.now;
    let waiting: HashSet<_> = pods.iter().flatten().map(|pod| &pod.workload).collect();
    let mut homes: HashMap<_, Vec<&Member>> = HashMap::default();
    for member in &snapshot.members {
        let disputed = member.pods.iter().filter(|pod| memory.disputes.contains_key(&pod.workload));
        disputed.for_each(|pod| homes.entry(&pod.workload).or_default().push(member));
    }
    memory.disputes.retain(|workload, dispute| {
        let homes = homes.get(workload).map_or(&[][..], Vec::as_slice);
        let have_grown = dispute.running.replace(homes.len()).is_some_and(|before| homes.len() > before);
        waiting.contains(workload) && !have_grown && !homes.iter().any(|home| is_newer(home, dispute))
    });
    for dispute in memory.disputes.values_mut() {
        let has_just_ended =
            |pause: Pause| decision.due_or_requeue(pause.until, now) && dispute.since < pause.until;
        if dispute.pause.is_some_and(has_just_ended) {
            dispute.since = now;
        }
    }
}

pub(super) fn dispute_over(pods: &Pods, memory: &Memory) -> Option<Dispute> {
    let mut pods = pods.iter().take_while(|_| !memory.disputes.is_empty());
    pods.find_map(|pod| memory.disputes.get(&pod.workload).copied())
}

/// Keeps disputed pods off the older nodes, and leaves in the batches only as many of a workload as one new node takes.
pub(super) fn narrow(
    snapshot: &mut ClusterSnapshot,
    batches: &mut [Batch],
    pods: &[Pods],
    disputes: &[Option<Dispute>],
) {
    let mut rooms: HashMap<_, Option<Resources>> = HashMap::default();
    for ((batch, pods), dispute) in batches.iter_mut().zip(pods).zip(disputes) {
        let Some(dispute) = dispute else { continue };
        let requests = &batch.shape.requests;
        let smallest_node = || {
            let sites = snapshot.packer.offers.iter().flat_map(|offer| &offer.sites);
            let rooms = sites.map(|site| &site.template.room).filter(|room| room.holds(requests));
            Some(rooms.min_by_key(|room| room.room_for(requests)).unwrap_or(requests).clone())
        };
        let room = rooms.entry(&pods[0].workload).or_insert_with(smallest_node);
        room.take_if(|_| paused_until(dispute, snapshot.facts.now).is_some());
        batch.count = room.as_ref().map_or(0, |room| room.room_for(requests)).min(batch.count);
        room.iter_mut().for_each(|room| room.add(requests, -i64::from(batch.count)));
        if batch.shape.stands_alone() {
            batch.count = batch.count.min(1);
            *room = None;
        }
        if batch.count > 0 {
            let older =
                (0..snapshot.members.len()).filter(|node| !is_newer(&snapshot.members[*node], dispute));
            snapshot.packer.simulation.refuse(&batch.shape, older);
        }
    }
}

/// For each batch: whether its spread or affinity lets it on no node until other pending pods are placed.
pub(super) fn depend_on_others(snapshot: &mut ClusterSnapshot, batches: &[Batch]) -> Vec<bool> {
    let depends = |Batch { shape, .. }: &Batch| {
        if shape.spread.is_empty() && shape.affinity.is_empty() {
            return false;
        }
        let shape = snapshot.packer.simulation.prepare(shape);
        !(0..snapshot.members.len())
            .any(|node| snapshot.packer.simulation.fits(shape, node) && snapshot.is_as_seen(node))
    };
    batches.iter().map(depends).collect()
}

/// The answer for a disputed pod. `otherwise` is what the packing has made of it, if it took part.
pub(super) fn in_words(dispute: &Dispute, otherwise: Option<&str>, now: Timestamp) -> String {
    match (paused_until(dispute, now), otherwise) {
        (Some(until), _) => {
            format!("{REFUSES}; a new node did not help, so no other is added before {until:.0}")
        }
        (None, Some(answer)) => format!("{REFUSES}; {answer}"),
        (None, None) => format!("{REFUSES}; it waits until a new node has taken a pod like it"),
    }
}

/// Notes for how long the oldest pod of each batch has had room on a node as the scheduler sees it.
pub(super) fn watch(
    snapshot: &ClusterSnapshot,
    pods: &[Pods],
    placed: &[Placed],
    depend_on_others: &[bool],
    memory: &mut Memory,
    decision: &mut Decision,
) {
    let now = snapshot.facts.now;
    let before = std::mem::take(&mut memory.fits_since);
    if snapshot.sources.is_empty() {
        return;
    }
    for ((pods, placed), _) in pods.iter().zip(placed).zip(depend_on_others).filter(|(_, depends)| !**depends)
    {
        let Some((node, _)) = placed.nodes.iter().find(|(node, _)| snapshot.is_as_seen(*node)) else {
            // What is assumed of a new node runs out without any news.
            if !placed.nodes.is_empty() {
                decision.due_or_requeue(now + PATIENCE / 6, now);
            }
            continue;
        };
        let is_refused = |pod: &&Pod| matches!(pod.state, PodState::Waiting { is_unschedulable: true, .. });
        let Some(pod) = pods.iter().map(|pod| &**pod).find(is_refused) else { continue };
        // While fewer and fewer of them wait, the scheduler is only busy.
        let earlier = before.get(&pod.name).filter(|(_, count)| pods.len() >= *count);
        let since = earlier.map_or(now, |(since, _)| *since);
        if decision.due_or_requeue(since + PATIENCE, now) {
            believe_scheduler(snapshot, pod, *node, memory, decision);
        } else {
            memory.fits_since.insert(pod.name.clone(), (since, pods.len()));
        }
    }
}

fn believe_scheduler(
    snapshot: &ClusterSnapshot,
    pod: &Pod,
    node: NodeId,
    memory: &mut Memory,
    decision: &mut Decision,
) {
    let now = snapshot.facts.now;
    let consequence = match memory.disputes.get_mut(&pod.workload) {
        // Another batch of the workload has just come to the same.
        Some(dispute) if dispute.since == now || paused_until(dispute, now).is_some() => return,
        Some(dispute) => {
            let pause = Pause::after(dispute.pause, FIRST_PAUSE, now);
            dispute.pause = Some(pause);
            format!("that node is new, so no other is added for {} before {:.0}", pod.workload, pause.until)
        }
        None => {
            memory.disputes.insert(pod.workload.clone(), Dispute { since: now, pause: None, running: None });
            format!("the pods of {} are taken to need a new node, and are not moved", pod.workload)
        }
    };
    memory.stop_moving(&pod.workload, now);
    let host = &snapshot.packer.simulation.host(node).name;
    let message = format!(
        "pod {} seems to fit node {host}, but the scheduler has refused it for a minute; {consequence}",
        pod.name
    );
    let group = snapshot.members[node].vm.map(|(group, _)| group.name().clone());
    decision
        .events
        .push(Event { group, ..Event::new(now, EventReason::SchedulerDisagrees, message).warning() });
    decision.wake_at = Some(now);
}
