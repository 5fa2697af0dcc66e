//! Looks at what has come of the pods that a scale-down has moved, and stops the moves that have gone wrong.

use std::time::Duration;

use foldhash::HashMap;

use crate::{
    autoscale::{
        decision::{
            Decision,
            memory::{Memory, Move},
        },
        scale_up::Demand,
        snapshot::{ClusterSnapshot, Member},
    },
    cluster::pods::PodRole,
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
    let homeless = demand.homeless.iter().filter(|pod| has_lost(&pod.workload));
    let mut failures: Vec<_> = homeless
        .map(|pod| (pod.workload.clone(), format!("pod {} has found no room after a scale-down", pod.name)))
        .collect();
    // The scheduler knows nothing of headroom, so any pod that was moved may be what has taken it.
    let suspects = memory.moved.keys().filter(|_| demand.adds_for_headroom);
    failures
        .extend(suspects.map(|it| (it.clone(), "the headroom needs a new node after a scale-down".into())));
    failures.sort();
    for (workload, why) in failures {
        if let Some(until) = memory.stop_moving(&workload, now) {
            let message = format!("{why}, so the pods of {workload} are not moved again before {until:.0}");
            decision.events.push(Event::new(now, EventReason::MoveFailed, message).warning());
        }
    }

    let pods = snapshot.members.iter().filter(is_leaving).flat_map(|member| member.pods);
    for pod in pods.filter(|pod| pod.role == PodRole::Workload) {
        let first = Move { seen_at: now, waiting_before: waiting(&pod.workload) };
        memory.moved.entry(pod.workload.clone()).or_insert(first).seen_at = now;
    }
}
