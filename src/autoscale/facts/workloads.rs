//! Which of a node's pods would need another node, and how much of it they request.

use std::sync::Arc;

use super::view::NodeFacts;
use crate::{
    cluster::pods::{Pod, PodRole},
    fit::Resources,
    model::{DrainRules, EvictionWish},
};

/// Whether the pod needs another node if its own goes.
pub(crate) fn must_move(pod: &Pod, rules: &DrainRules) -> bool {
    let is_pinned = || pod.traits.wish.is_some_and(|wish| wish != EvictionWish::Safe);
    pod.role == PodRole::Workload
        && !pod.shape.is_terminating
        && (!pod.is_expendable || is_pinned())
        && !rules.lets_end_with_node(&pod.traits)
}

/// Whether the pod holds its node, but ends by itself.
pub(crate) fn is_awaited_job(pod: &Pod, rules: &DrainRules) -> bool {
    pod.traits.runs_to_completion
        && pod.role == PodRole::Workload
        && !pod.shape.is_terminating
        && pod.traits.wish != Some(EvictionWish::Safe)
        && !rules.ignores(&pod.traits)
}

/// A GPU node goes by its GPUs alone.
pub(crate) fn utilization(node: &NodeFacts, pods: &[Arc<Pod>], rules: &DrainRules) -> f64 {
    let mut room = node.host.allocatable.clone();
    let mut used = Resources::default();
    for pod in pods {
        match pod.role {
            PodRole::Workload if must_move(pod, rules) => used.add(&pod.shape.requests, 1),
            PodRole::Workload if !rules.lets_end_with_node(&pod.traits) => {}
            _ => room.add(&pod.shape.requests, -1),
        }
    }
    let share = |of: fn(&Resources) -> i64| of(&used) as f64 / of(&room).max(1) as f64;
    if room.gpus() > 0 {
        share(Resources::gpus)
    } else {
        share(Resources::millicores).max(share(Resources::memory))
    }
}

/// What the node has left once its terminating pods are gone.
pub(crate) fn lasting_room(node: &NodeFacts, pods: &[Arc<Pod>]) -> Resources {
    let mut room = node.host.allocatable.clone();
    pods.iter().filter(|pod| !pod.shape.is_terminating).for_each(|pod| room.add(&pod.shape.requests, -1));
    room
}
