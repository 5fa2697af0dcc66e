//! Looks at what has come of the pods that a scale-down has moved, and stops the moves that have gone wrong.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::{
    autoscale::{
        decision::{
            Decision,
            memory::{Memory, Move},
        },
        scale_up::Demand,
        snapshot::{ClusterSnapshot, Member},
    },
    cluster::pods::{Pod, PodRole},
    fit::Symbol,
    model::{Event, EventReason},
};

/// A pod that finds no room this soon after one of its workload was moved counts as the one that was moved.
const SHOWS_WITHIN: Duration = Duration::from_mins(2);

pub(super) fn review(
    snapshot: &ClusterSnapshot,
    demand: &Demand,
    memory: &mut Memory,
    decision: &mut Decision,
) {
    let now = snapshot.facts.now;
    memory.failed_moves.retain(|_, pause| !pause.is_forgotten(now));
    memory.moved.retain(|_, it| now < it.seen_at + SHOWS_WITHIN);
    let is_leaving = |member: &&Member| member.vm.is_some_and(|(_, vm)| vm.is_scaling_down());
    if memory.moved.is_empty() && !snapshot.members.iter().any(|member| is_leaving(&member)) {
        return;
    }
    let mut waiting: HashMap<&Symbol, usize> = HashMap::default();
    snapshot.facts.view.pending.values().for_each(|pod| *waiting.entry(&pod.workload).or_default() += 1);
    let waiting = |workload: &Symbol| waiting.get(workload).copied().unwrap_or(0);

    let has_lost =
        |workload| memory.moved.get(workload).is_some_and(|it| waiting(workload) > it.waiting_before);
    let pods = snapshot.members.iter().filter(is_leaving).flat_map(|member| member.pods);
    let ending: HashSet<_> =
        pods.clone().filter(|pod| pod.shape.is_terminating).map(|pod| &pod.workload).collect();
    // The pod that it replaces may be in its way until that is gone.
    let must_wait = |pod: &Pod| {
        ending.contains(&pod.workload) && !(pod.shape.anti_affinity.is_empty() && pod.shape.claims.is_empty())
    };
    let homeless = demand.homeless.iter().filter(|pod| has_lost(&pod.workload) && !must_wait(pod));
    let mut failures: Vec<_> = homeless
        .map(|pod| (pod.workload.clone(), format!("pod {} has found no room after a scale-down", pod.name)))
        .collect();
    // The scheduler knows nothing of headroom, so a pod that was moved to its group may be what has taken it.
    let is_refilled =
        |member: &&Member| member.vm.is_some_and(|(group, _)| demand.refilling.contains(group.name()));
    let in_refilled =
        snapshot.members.iter().filter(|it| is_refilled(it) && !is_leaving(it)).flat_map(|it| it.pods);
    let suspects =
        in_refilled.map(|pod| &pod.workload).filter(|workload| memory.moved.contains_key(*workload));
    failures
        .extend(suspects.map(|it| (it.clone(), "the headroom needs a new node after a scale-down".into())));
    failures.sort();
    for (workload, why) in failures {
        if let Some(until) = memory.stop_moving(&workload, now) {
            let message = format!("{why}, so the pods of {workload} are not moved again before {until:.0}");
            decision.events.push(Event::new(now, EventReason::MoveFailed, message).warning());
        }
    }

    for pod in pods.filter(|pod| pod.role == PodRole::Workload) {
        let first = Move { seen_at: now, waiting_before: waiting(&pod.workload) };
        memory.moved.entry(pod.workload.clone()).or_insert(first).seen_at = now;
    }
}
