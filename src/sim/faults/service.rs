//! A workload with several replicas and no budget, and what else others rely on while a node leaves.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};

use super::world::World;
use crate::{
    cluster::{Change, pods::Pod},
    fit::{Resources, Shape},
    model::{
        BoundPod, Controller, FreshPod, HookPoint, NodeEdit, OUT_OF_SERVICE_TAINT, Owner, Replica,
        ReplicaState, Replicas, TaintEffect, VmName,
    },
    system::clock,
};

const PREFIX: &str = "default/web-";

#[derive(Default)]
pub struct Service {
    pub wanted: u32,
    made: u32,
    pods: BTreeMap<String, ServicePod>,
}

struct ServicePod {
    node: Option<VmName>,
    is_available: bool,
    made_at: Timestamp,
}

fn bound(name: &str, node: &VmName) -> BoundPod {
    BoundPod::plain(name.into(), node.clone())
}

fn as_scheduled(bound: BoundPod) -> Pod {
    let shape = Shape::plain("default", Resources::of([("pods", 1.0), ("cpu", 0.01)])).into();
    Pod { shape, uid: bound.name.as_str().into(), ..crate::sim::cluster::sample_pod(bound) }
}

/// Gives a replica its controller, and leaves any other pod as it is.
pub fn with_controller(pod: FreshPod) -> FreshPod {
    let owner = Owner {
        api_version: "apps/v1".into(),
        kind: "ReplicaSet".into(),
        namespace: "default".into(),
        name: "web".into(),
    };
    let controller =
        pod.name.starts_with(PREFIX).then_some(Controller { uid: "web".into(), owner, deployment: None });
    FreshPod { controller, ..pod }
}

impl Service {
    pub fn bound_pods(&self) -> impl Iterator<Item = BoundPod> {
        self.pods.iter().filter_map(|(name, pod)| Some(bound(name, pod.node.as_ref()?)))
    }

    /// The autoscaler is not shown the replicas that wait, so that a group can still be empty.
    pub fn scheduled_pods(&self) -> impl Iterator<Item = Pod> {
        self.bound_pods().map(as_scheduled)
    }

    pub fn runs_on(&self, node: &VmName) -> bool {
        self.pods.values().any(|pod| pod.node.as_ref() == Some(node))
    }
}

impl World {
    fn tell_of_replica(&mut self, change: Change<BoundPod>) {
        self.tenants.pod_watch.tell(&change.clone().map(as_scheduled));
        self.tenants.node_pod_watch.tell(&change.map(Into::into));
    }

    fn open_nodes(&self) -> impl Iterator<Item = &VmName> {
        self.nodes.keys().filter(|name| self.served.contains(*name) && self.takes_pods(name))
    }

    /// The controller makes the missing replicas, the scheduler binds them, and each may become available.
    pub fn run_service(&mut self, rng: &mut StdRng, chance: f64) {
        while (self.service.pods.len() as u32) < self.service.wanted && rng.random_bool(chance) {
            self.service.made += 1;
            let pod = ServicePod { node: None, is_available: false, made_at: clock::now() };
            self.service.pods.insert(format!("{PREFIX}{}", self.service.made), pod);
        }
        for name in self.service.pods.keys().cloned().collect::<Vec<_>>() {
            let choice = self.open_nodes().choose(rng).cloned();
            let pod = self.service.pods.get_mut(&name).unwrap();
            if pod.node.is_some() {
                pod.is_available |= rng.random_bool(chance / 2.0);
            } else if let Some(node) = choice {
                pod.node = Some(node.clone());
                self.tell_of_replica(Change::Put(bound(&name, &node)));
                self.edit_node(&node, |node| node.has_attached_volumes = true);
            }
        }
        // Only a kubelet that runs lets go of a volume, unless its Node is out of service.
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            let is_out_of_service =
                self.nodes[&name].taints.iter().any(|taint| taint.key == OUT_OF_SERVICE_TAINT);
            let is_on = self.guests.get(&name).is_some_and(|guest| guest.is_on);
            if !self.service.runs_on(&name) && (is_on || is_out_of_service) {
                self.edit_node(&name, |node| node.has_attached_volumes = false);
            }
        }
    }

    pub fn end_replicas(&mut self, node: &VmName, is_meant: impl Fn(&str) -> bool) {
        let is_ended =
            |name: &String, pod: &mut ServicePod| pod.node.as_ref() == Some(node) && is_meant(name);
        for (name, _) in self.service.pods.extract_if(.., is_ended).collect::<Vec<_>>() {
            self.tell_of_replica(Change::Gone(bound(&name, node)));
        }
    }

    pub fn replicas(&self) -> Replicas {
        let has_room = self.open_nodes().next().is_some();
        let replica = |(name, pod): (&String, &ServicePod)| {
            let state = match &pod.node {
                None if !has_room => ReplicaState::Unschedulable,
                Some(node) if pod.is_available && self.is_ready(node) => ReplicaState::Available,
                _ => ReplicaState::Starting,
            };
            Replica { name: name.clone(), uid: name.clone(), state, since: pod.made_at }
        };
        Replicas {
            wanted: self.service.wanted,
            pods: self.service.pods.iter().map(replica).collect(),
            are_alike: true,
            cannot_be_made: false,
        }
    }

    fn is_ready(&self, node: &VmName) -> bool {
        self.nodes.get(node).is_some_and(|node| node.ready.is_true())
    }

    /// Replicas that have nowhere to go may all be taken, or no group could ever be emptied.
    pub fn check_service_survives(&self, node: &VmName, evicted: &[FreshPod]) {
        let serves =
            |pod: &ServicePod| pod.is_available && pod.node.as_ref().is_some_and(|it| self.is_ready(it));
        let available = self.service.pods.iter().filter(|(_, pod)| serves(pod));
        let (taken, left): (Vec<_>, Vec<_>) =
            available.partition(|(name, _)| evicted.iter().any(|pod| pod.name == **name));
        if self.open_nodes().next().is_some() {
            assert!(
                taken.is_empty() || !left.is_empty(),
                "service: the last available replica was evicted from {node}"
            );
            assert!(taken.len() <= 1, "service: several replicas were evicted from {node} at once");
        }
    }

    pub fn check_hook(&self, name: &VmName, point: HookPoint) {
        let is_hooked =
            self.nodes.get(name).is_some_and(|node| node.hooks.iter().any(|hook| hook.point == point));
        assert!(!is_hooked || self.forced.contains(name), "hooks: {name} went past its {point:?} hook");
    }

    /// Kubernetes kills the pods that do not tolerate such a taint, and none here does.
    pub fn check_taints(&self, name: &VmName, edit: &NodeEdit) {
        for taint in edit.add_taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute) {
            if taint.key == OUT_OF_SERVICE_TAINT {
                let has_run_for =
                    self.guests.get(name).filter(|guest| guest.is_on).map(|guest| guest.on_since.elapsed());
                // Someone can switch it on while the listing that shows it off is on its way.
                assert!(
                    has_run_for.is_none_or(|time| time.as_secs() < 20),
                    "taints: {name} runs, and is out of service"
                );
            } else {
                let has_pods = self.tenants.pods.contains_key(name) || self.service.runs_on(name);
                assert!(
                    !(has_pods && self.protects_pods(name)),
                    "taints: {name} is tainted with a pod on it"
                );
            }
        }
    }
}
