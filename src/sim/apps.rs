//! The demo's workloads for its group whose sizes follow the pods. Their load comes and goes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::cluster::sample_pod;
use crate::{
    cluster::pods::{Pod, PodState},
    fit::{Resources, Selector, Shape},
    model::{BoundPod, Bytes, GROUP_LABEL, Node},
};

pub const GROUP: &str = "apps";
const MINUTES_OF_LOAD: i64 = 3;
/// Cores and MiB, and the replicas with and without load.
const APPS: [(&str, f64, u64, [u32; 2]); 3] =
    [("api", 0.5, 768, [10, 2]), ("search", 1.0, 6144, [2, 1]), ("encoder", 3.0, 2048, [3, 0])];

/// The names of the pods that there should be, so long after the start.
pub fn wanted(elapsed: jiff::SignedDuration) -> BTreeSet<String> {
    let period = (elapsed.as_mins() / MINUTES_OF_LOAD).rem_euclid(2) as usize;
    let pods = |(app, .., replicas): (&'static str, f64, u64, [u32; 2])| {
        (0..replicas[period]).map(move |index| format!("{GROUP}/{app}-{index}"))
    };
    APPS.into_iter().flat_map(pods).collect()
}

fn shape(pod: &str) -> Option<Shape> {
    let (app, _) = pod.strip_prefix(GROUP)?.strip_prefix('/')?.split_once('-')?;
    let (_, cpu, mib, _) = APPS.iter().find(|(name, ..)| *name == app)?;
    let requests = Resources::of([("pods", 1.0), ("cpu", *cpu), ("memory", Bytes::from_mib(*mib).0 as f64)]);
    let mut shape = Shape::plain(GROUP, requests);
    shape.node_rules.all_of = Selector::pairs(Some(&[(GROUP_LABEL.into(), GROUP.into())].into()));
    Some(shape)
}

/// As the autoscaler sees it. A workload without a node is pending.
pub fn pod(bound: BoundPod) -> Pod {
    let (shape, is_pending) = (shape(&bound.name), bound.node.as_str().is_empty());
    let mut pod = sample_pod(bound);
    pod.shape = shape.map_or(pod.shape, Into::into);
    if is_pending {
        pod.state = PodState::Waiting { is_unschedulable: true, from: Timestamp::UNIX_EPOCH };
    }
    pod
}

pub fn is_ours(node: &Node) -> bool {
    node.labels.value_of(GROUP_LABEL) == Some(GROUP)
}

pub fn has_room(node: &Node, there: &[BoundPod], pod: &str) -> bool {
    let mut free = Resources::offered(&node.allocatable, &node.resources);
    there.iter().filter_map(|pod| shape(&pod.name)).for_each(|pod| free.add(&pod.requests, -1));
    is_ours(node)
        && node.ready.is_true()
        && !node.cordoned
        && shape(pod).is_some_and(|pod| free.holds(&pod.requests))
}
