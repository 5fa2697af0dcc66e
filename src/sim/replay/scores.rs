//! Scores nodes for a pod as the default profile of kube-scheduler 1.34 does. It shares no rule with `fit`.
//!
//! Every node has every image, and no pod has a volume, so the plugins for those would score all nodes alike.

use super::traces::{Preference, TracePod};

const MOST: i64 = 100;
/// The API allows a preferred term no higher weight.
pub const TERM_WEIGHT: i64 = 100;

/// A node that has passed the filters.
pub struct Feasible<'a> {
    pub zone: &'a str,
    /// In millicores and bytes, as is the next.
    pub allocatable: [i64; 2],
    /// What the node's pods request, with the new one.
    pub requested: [i64; 2],
    pub soft_taints: i64,
    pub pods: &'a [TracePod],
    /// How many pods of the new one's workload the node's zone has, on any of its nodes.
    pub replicas_in_zone: usize,
}

/// The weighted sum of the plugins' scores, for each node.
pub fn scores(pod: &TracePod, nodes: &[Feasible]) -> Vec<i64> {
    let plugins = [
        (3, taint_toleration(nodes)),
        (2, node_affinity(pod, nodes)),
        (2, topology_spread(pod, nodes)),
        (2, inter_pod_affinity(pod, nodes)),
        (1, nodes.iter().map(least_allocated).collect()),
        (1, nodes.iter().map(balanced_allocation).collect()),
    ];
    (0..nodes.len()).map(|at| plugins.iter().map(|(weight, scores)| weight * scores[at]).sum()).collect()
}

fn least_allocated(Feasible { allocatable, requested, .. }: &Feasible) -> i64 {
    [0, 1].map(|at| (allocatable[at] - requested[at]) * MOST / allocatable[at]).iter().sum::<i64>() / 2
}

fn balanced_allocation(Feasible { allocatable, requested, .. }: &Feasible) -> i64 {
    let [cpu, memory] = [0, 1].map(|at| requested[at] as f64 / allocatable[at] as f64);
    ((1.0 - (cpu - memory).abs() / 2.0) * MOST as f64) as i64
}

fn taint_toleration(nodes: &[Feasible]) -> Vec<i64> {
    let worst = nodes.iter().map(|node| node.soft_taints).max().unwrap_or(0);
    nodes.iter().map(|node| MOST - MOST * node.soft_taints / worst.max(1)).collect()
}

fn node_affinity(pod: &TracePod, nodes: &[Feasible]) -> Vec<i64> {
    let is_preferred =
        |node: &Feasible| matches!(pod.prefers, Some(Preference::Zone(zone)) if zone == node.zone);
    nodes.iter().map(|node| MOST * i64::from(is_preferred(node))).collect()
}

/// A ReplicaSet's pod without a constraint of its own gets two: a skew of 3 over nodes, and of 5 over zones.
fn topology_spread(pod: &TracePod, nodes: &[Feasible]) -> Vec<i64> {
    let has_own = pod.prefers == Some(Preference::Spread);
    if pod.is_job && !has_own {
        return vec![0; nodes.len()];
    }
    let zones: std::collections::BTreeSet<_> = nodes.iter().map(|node| node.zone).collect();
    let term = |pods: usize, domains: usize, max_skew: f64| {
        pods as f64 * (domains as f64 + 2.0).ln() + max_skew - 1.0
    };
    let crowding = |node: &Feasible| {
        let on_node = node.pods.iter().filter(|other| pod.is_replica_of(other)).count();
        let sum = match has_own {
            true => term(on_node, nodes.len(), 1.0),
            false => term(on_node, nodes.len(), 3.0) + term(node.replicas_in_zone, zones.len(), 5.0),
        };
        sum.round() as i64
    };
    let all: Vec<_> = nodes.iter().map(crowding).collect();
    let (least, most) = extremes(&all);
    all.iter().map(|own| if most == 0 { MOST } else { MOST * (most + least - own) / most }).collect()
}

/// The terms of the pods that run count as much as the new pod's own.
fn inter_pod_affinity(pod: &TracePod, nodes: &[Feasible]) -> Vec<i64> {
    let liking = |pod: &TracePod, other: &TracePod| match pod.prefers {
        Some(Preference::Apart) if pod.is_replica_of(other) => -TERM_WEIGHT,
        Some(Preference::Beside(app)) if app == other.app => TERM_WEIGHT,
        _ => 0,
    };
    let sum = |node: &Feasible| node.pods.iter().map(|other| liking(pod, other) + liking(other, pod)).sum();
    let all: Vec<i64> = nodes.iter().map(sum).collect();
    let (least, most) = extremes(&all);
    all.iter().map(|own| MOST * (own - least) / (most - least).max(1)).collect()
}

fn extremes(scores: &[i64]) -> (i64, i64) {
    (scores.iter().copied().min().unwrap_or(0), scores.iter().copied().max().unwrap_or(0))
}
