//! The cluster as autoscaling sees it, kept current change by change.

use std::{collections::BTreeMap, hash::Hash, sync::Arc};

use foldhash::HashMap;

use crate::{
    cluster::{
        Change, Update,
        pods::{Origin, Pod, PodRole, PodState, PodTemplate},
    },
    fit::{AttachLimits, Host, Shape, SharedShape, Surroundings, Symbol},
    model::{Budgets, ClusterState, Data, Disks, Node, Together, VmName},
};

#[derive(Default)]
pub struct View {
    /// The nodes, sorted by name.
    pub(crate) nodes: Vec<NodeFacts>,
    nodes_version: Option<u64>,
    pods: HashMap<Box<str>, Arc<Pod>>,
    /// Each node's pods, with those that are nominated for it.
    on_node: HashMap<Symbol, Vec<Arc<Pod>>>,
    pub(crate) pending: BTreeMap<Box<str>, Arc<Pod>>,
    /// The shapes of the pods that are annotated to count as a DaemonSet's, and how many have each.
    pub(crate) like_daemons: HashMap<SharedShape, u32>,
    pub(crate) daemon_sets: HashMap<String, SharedShape>,
    /// By [`Pod::workload`].
    replica_sets: HashMap<Symbol, PodTemplate>,
    stateful_sets: HashMap<Symbol, PodTemplate>,
    /// By node.
    attach_limits: HashMap<Symbol, AttachLimits>,
    pub(crate) budgets: Budgets,
    pub(crate) surroundings: Surroundings,
}

#[derive(Clone)]
pub(crate) struct NodeFacts {
    pub host: Arc<Host>,
    pub is_ready: bool,
    /// The data on the node, apart from its `data_disks`, which its VM's record has.
    pub data: Vec<Data>,
    /// It reaches a volume that only certain nodes do, so it must not leave together with the others.
    pub shares_volumes: bool,
}

impl NodeFacts {
    fn of(node: &Node, cluster: &ClusterState, limits: &HashMap<Symbol, AttachLimits>) -> Self {
        let mut host = Host::of(node);
        host.attach_limits = limits.get(&host.name).cloned().unwrap_or_default();
        let disks = Disks::of_node(&node.name);
        let evidence = cluster.evidence(&node.name);
        Self {
            host: Arc::new(host),
            is_ready: node.ready.is_true(),
            data: cluster.data_on(disks, &evidence, &Together::new()),
            shares_volumes: ClusterState::shared_volumes(node, evidence.storage).next().is_some(),
        }
    }
}

fn apply_to<K: Eq + Hash, V>(map: &mut HashMap<K, V>, change: Change<(K, V)>) {
    match change {
        Change::All(all) => *map = all.into_iter().collect(),
        Change::Put((key, value)) => _ = map.insert(key, value),
        Change::Gone((key, _)) => _ = map.remove(&key),
    }
}

impl View {
    /// A copy to decide from. It cannot be kept current.
    pub(crate) fn snapshot(&self) -> Self {
        Self {
            nodes: self.nodes.clone(),
            on_node: self.on_node.clone(),
            pending: self.pending.clone(),
            like_daemons: self.like_daemons.clone(),
            daemon_sets: self.daemon_sets.clone(),
            surroundings: self.surroundings.clone(),
            ..Self::default()
        }
    }

    /// The shapes of the pods on nodes, with how many pods have each.
    pub(crate) fn running_shapes(&self) -> std::collections::HashMap<SharedShape, u32> {
        let mut shapes = std::collections::HashMap::new();
        self.on_node.values().flatten().for_each(|pod| *shapes.entry(pod.shape.clone()).or_default() += 1);
        shapes
    }

    pub(crate) fn pods_on(&self, node: &Symbol) -> &[Arc<Pod>] {
        self.on_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// The pod that its controller would make in this one's place.
    ///
    /// It requests no less than this one, since whatever has raised this one's requests may do so again.
    pub(crate) fn successor(&self, pod: &Pod) -> SharedShape {
        let template = || self.stateful_sets.get(&pod.workload).or(self.replica_sets.get(&pod.workload));
        let template = match &pod.origin {
            Origin::Template => None,
            Origin::Revision(own) => {
                template().filter(|it| it.revision.as_ref().is_some_and(|new| new != own))
            }
            Origin::Resized => template(),
        };
        let is_unknown = pod.origin == Origin::Resized && template.is_none();
        let is_remade = self.surroundings.storage.has_ephemeral_claim(&pod.shape);
        if !(is_remade || is_unknown || template.is_some()) {
            return pod.shape.clone();
        }
        let mut shape = Shape { is_remade, ..Shape::clone(&pod.shape) };
        template.into_iter().for_each(|template| shape.requests.raise_to(&template.requests));
        if is_unknown {
            shape.unmodelled =
                Some(format!("what {} makes in place of a pod that was resized", pod.workload));
        }
        shape.into()
    }

    pub(crate) fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.get(name).map(|pod| &**pod)
    }

    pub(crate) fn node(&self, name: &VmName) -> Option<&NodeFacts> {
        let index = self.nodes.binary_search_by(|node| node.host.name.as_str().cmp(name.as_str())).ok()?;
        Some(&self.nodes[index])
    }

    pub fn has_nodes_of(&self, cluster: &ClusterState) -> bool {
        self.nodes_version == Some(cluster.nodes_version)
    }

    /// Nodes come from the reconciler's own watch, so that they are never older than the VMs' records.
    pub fn take_nodes(&mut self, cluster: &ClusterState) {
        if self.nodes_version.replace(cluster.nodes_version) != Some(cluster.nodes_version) {
            self.nodes = cluster
                .nodes
                .values()
                .map(|node| NodeFacts::of(node, cluster, &self.attach_limits))
                .collect();
            self.nodes.sort_unstable_by(|a, b| a.host.name.cmp(&b.host.name));
        }
    }

    /// Tells whether a pod may be waiting for what this sets off.
    pub fn apply(&mut self, update: Update) -> bool {
        let storage = &mut self.surroundings.storage;
        match update {
            Update::Pods(Change::All(pods)) => {
                self.pods = Default::default();
                self.on_node = Default::default();
                self.pending = Default::default();
                self.like_daemons = Default::default();

                pods.into_iter().for_each(|pod| self.add_pod(pod));
                return true;
            }
            Update::Pods(Change::Put(pod))
                if self.pods.get(&pod.name).is_some_and(|known| **known == pod) => {}
            Update::Pods(Change::Put(pod)) => {
                let is_urgent = matches!(pod.state, PodState::Waiting { is_unschedulable: true, .. });
                self.remove_pod(&pod.name);
                self.add_pod(pod);
                return is_urgent;
            }
            Update::Pods(Change::Gone(pod)) => self.remove_pod(&pod.name),
            Update::DaemonSets(change) => apply_to(&mut self.daemon_sets, change),
            Update::Budgets(change) => change.apply_to(&mut self.budgets),
            Update::Namespaces(change) => apply_to(&mut self.surroundings.namespaces, change),
            Update::Claims(change) => apply_to(&mut storage.claims, change),
            Update::Volumes(change) => apply_to(&mut storage.volumes, change),
            Update::Classes(change) => apply_to(&mut storage.classes, change),
            Update::Drivers(change) => apply_to(&mut storage.drivers, change),
            Update::Capacities(change) => apply_to(&mut storage.capacities, change),
            Update::AttachLimits(change) => {
                apply_to(&mut self.attach_limits, change);
                self.nodes_version = None;
            }
            Update::ReplicaSets(change) => apply_to(&mut self.replica_sets, change),
            Update::StatefulSets(change) => apply_to(&mut self.stateful_sets, change),
        }
        false
    }

    fn add_pod(&mut self, pod: Pod) {
        let pod = Arc::new(pod);
        if let PodState::Bound(node) | PodState::Nominated(node) = &pod.state {
            self.on_node.entry(node.clone()).or_default().push(pod.clone());
        }
        if pod.role == PodRole::LikeDaemon {
            *self.like_daemons.entry(pod.shape.clone()).or_default() += 1;
        }
        if !matches!(pod.state, PodState::Bound(_)) && !pod.shape.is_terminating {
            self.pending.insert(pod.name.clone(), pod.clone());
        }
        self.pods.insert(pod.name.clone(), pod);
    }

    fn remove_pod(&mut self, name: &str) {
        let Some(pod) = self.pods.remove(name) else { return };
        self.pending.remove(name);
        if let PodState::Bound(node) | PodState::Nominated(node) = &pod.state
            && let Some(neighbours) = self.on_node.get_mut(node)
        {
            neighbours.retain(|other| !Arc::ptr_eq(other, &pod));
            if neighbours.is_empty() {
                self.on_node.remove(node);
            }
        }
        if let Some(count) = self.like_daemons.get_mut(&pod.shape).filter(|_| pod.role == PodRole::LikeDaemon)
        {
            *count -= 1;
            if *count == 0 {
                self.like_daemons.remove(&pod.shape);
            }
        }
    }
}
