//! The plain pods and the jobs on the simulation's nodes. They object to being cut short.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::json;

use crate::{
    cluster::{
        Change, Changes,
        pods::{Pod, PodState},
    },
    fit::{Resources, Shape},
    model::{BoundPod, GroupName, LabelSet, NodePod, PodTraits, VmName, symbol},
    sim::watchers::Watchers,
    system::clock,
};

/// These pods have this label, and no others do.
pub const LABEL: &str = "tenant";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodKind {
    Plain,
    /// Its budget allows no eviction.
    Guarded,
    Job,
}

#[derive(Default)]
pub struct Tenants {
    /// A node has one pod at most.
    pub pods: BTreeMap<VmName, PodKind>,
    /// The number of each node's pod, if it has waited for that node.
    numbers: BTreeMap<VmName, u32>,
    /// A pod that has a number waits again once it has ended.
    pub are_remade: bool,
    /// The numbers of the pods that wait for a node.
    pub pending: BTreeSet<u32>,
    pub node_pod_watch: Watchers<NodePod>,
    pub pod_watch: Watchers<Pod>,
    /// A request that may take them has said that no job is to be waited for.
    pub hurried: BTreeSet<VmName>,
    /// The earliest at which `drain.deadline` can have begun for each.
    pub due_since: BTreeMap<VmName, Timestamp>,
    /// For how long nodeherd has been frozen since then.
    pub frozen_for: BTreeMap<VmName, Duration>,
    /// Of each group that has ever had one.
    pub deadlines: BTreeMap<GroupName, Duration>,
}

pub fn pod_on(node: &VmName, kind: PodKind) -> BoundPod {
    let bound = BoundPod::plain(format!("default/on-{node}"), node.clone());
    let labels = LabelSet::of([&[(LABEL.into(), String::new())].into()]);
    let traits =
        PodTraits { runs_to_completion: kind == PodKind::Job, labels, ..PodTraits::clone(&bound.traits) };
    BoundPod { traits: traits.into(), ..bound }
}

/// It asks for little, so its node is underused, and for a host port, so no two share a node.
fn as_scheduled(bound: BoundPod, number: Option<u32>) -> Pod {
    let container = json!({"name": "a", "ports": [{"containerPort": 80, "hostPort": 80}], "resources": {"requests": {"cpu": "100m"}}});
    let pod = json!({"metadata": {"namespace": "default"}, "spec": {"containers": [container]}});
    let shape = crate::fit::shape_of(&serde_json::from_value(pod).unwrap()).into();
    let workload = symbol(&number.map_or(bound.name.clone(), |number| number.to_string()));
    Pod { shape, workload, uid: bound.name.as_str().into(), ..crate::sim::cluster::sample_pod(bound) }
}

fn pending_pod(number: u32) -> Pod {
    let state = PodState::Waiting { is_unschedulable: true, from: Timestamp::UNIX_EPOCH };
    let pod = as_scheduled(pod_on(&number.to_string().into(), PodKind::Plain), Some(number));
    let mut shape = Shape::clone(&pod.shape);
    shape.requests.add(&Resources::cpu_and_memory(2000, 0), is_large(number).into());
    Pod { state, shape: shape.into(), ..pod }
}

/// Only a group with `sizing` fits such a pending pod. It asks for little once it runs, so its VM can be replaced.
pub fn is_large(number: u32) -> bool {
    number.is_multiple_of(2)
}

impl Tenants {
    fn as_scheduled(&self, bound: BoundPod) -> Pod {
        let number = self.numbers.get(&bound.node).copied();
        as_scheduled(bound, number)
    }

    fn tell_of_pod(&mut self, change: Change<BoundPod>) {
        self.pod_watch.tell(&change.clone().map(|pod| self.as_scheduled(pod)));
        self.node_pod_watch.tell(&change.map(Into::into));
    }

    pub fn add_pending_pod(&mut self, number: u32) {
        self.pending.insert(number);
        self.pod_watch.tell(&Change::Put(pending_pod(number)));
    }

    /// It is one that was pending, if there is any.
    pub fn start_pod(&mut self, node: &VmName, kind: PodKind) {
        match self.pending.first() {
            Some(number) => self.bind(*number, node, kind),
            None => self.run(node, kind),
        }
    }

    pub fn bind(&mut self, number: u32, node: &VmName, kind: PodKind) {
        self.numbers.insert(node.clone(), number);
        self.run(node, kind);
        if self.pending.remove(&number) {
            self.pod_watch.tell(&Change::Gone(pending_pod(number)));
        }
    }

    fn run(&mut self, node: &VmName, kind: PodKind) {
        self.pods.insert(node.clone(), kind);
        self.tell_of_pod(Change::Put(pod_on(node, kind)));
    }

    pub fn end_pod(&mut self, node: &VmName) {
        if let Some(kind) = self.pods.remove(node) {
            self.tell_of_pod(Change::Gone(pod_on(node, kind)));
        }
        if let Some(number) = self.numbers.remove(node).filter(|_| self.are_remade) {
            self.add_pending_pod(number);
        }
    }

    /// What a person would do for the groups to come right.
    pub fn make_way(&mut self) {
        let holding = self.pods.clone().into_iter().filter(|(_, kind)| *kind != PodKind::Plain);
        holding.for_each(|(node, _)| self.end_pod(&node));
    }

    pub fn bound_pods(&self) -> impl Iterator<Item = BoundPod> {
        self.pods.iter().map(|(node, kind)| pod_on(node, *kind))
    }

    pub fn watch_all_pods(&mut self, others: Vec<Pod>) -> Changes<Pod> {
        let bound = self.bound_pods().map(|pod| self.as_scheduled(pod));
        let all = bound.chain(self.pending.iter().copied().map(pending_pod)).chain(others).collect();
        self.pod_watch.add(all)
    }

    pub fn check_pod_may_go(&self, name: &VmName) {
        let deadline = || {
            let frozen_for = self.frozen_for.get(name).copied().unwrap_or_default();
            Some(*self.due_since.get(name)? + *self.deadlines.get(&name.origin()?.0)? + frozen_for)
        };
        assert!(
            self.pods.get(name) != Some(&PodKind::Job)
                || self.hurried.contains(name)
                || deadline().is_some_and(|deadline| clock::now() >= deadline),
            "rule 11: the job on {name} was evicted before its deadline"
        );
    }
}
