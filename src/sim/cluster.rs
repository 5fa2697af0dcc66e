//! A cluster in memory that holds only the Nodes of simulated machines.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::sync::watch;

use super::{apps, watchers::Watchers};
use crate::{
    cluster::{
        Change, Changes, Cluster, ContentChange, ContentChanges, Entries, EntryChanges, OwnMap, PastPods,
        Result, Update, Updates,
        pods::{Origin, Pod, PodRole, PodState},
        writers::{WriterSpec, Writers},
    },
    fit::{Resources, Shape, symbol},
    model::{
        BoundPod, Bytes, ClusterInfo, Controller, DrainMode, DrainProgress, Failure, FreshNode, FreshPod,
        JoinTarget, JoinToken, KubernetesVersion, MachineType, Node, NodeEdit, Owner, OwnerState, Quiesced,
        Registration, Replicas, ResourceVersion, Storage, Verdict, VmName, WARM_TAINT, tail,
    },
    sim::kubelet::SimKubelet,
    system::clock,
};

const VERSION: KubernetesVersion = KubernetesVersion { minor: 34, patch: Some(0) };

pub struct SimCluster {
    state: Mutex<State>,
    /// Each Node gets a pod of each of these names.
    sample_pods: &'static [&'static str],
    started_at: Timestamp,
}

#[derive(Default)]
struct State {
    nodes: BTreeMap<VmName, Node>,
    /// Pending pods are under the empty name.
    pods: BTreeMap<VmName, Vec<BoundPod>>,
    node_watchers: Watchers<Node>,
    pod_watchers: Watchers<BoundPod>,
    maps: OwnMaps,
}

#[derive(Default)]
pub struct OwnMaps(BTreeMap<OwnMap, Entries>);

impl OwnMaps {
    pub fn read(&self, map: OwnMap) -> Entries {
        self.0.get(&map).cloned().unwrap_or_default()
    }

    pub fn patch(&mut self, map: OwnMap, changes: &EntryChanges) {
        let entries = self.0.entry(map).or_default();
        for (key, value) in changes.clone() {
            match value {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
    }
}

impl SimCluster {
    pub fn new(nodes: impl IntoIterator<Item = Node>, sample_pods: &'static [&'static str]) -> Self {
        let cluster = Self { state: Mutex::default(), sample_pods, started_at: clock::now() };
        nodes.into_iter().for_each(|node| cluster.add_node(node));
        cluster
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add_node(&self, node: Node) {
        let mut state = self.state();
        if state.nodes.contains_key(&node.name) {
            return;
        }
        let suffix = tail(node.name.as_str(), 5);
        let takes_samples = !apps::is_ours(&node) && !node.taints.iter().any(|taint| taint.key == WARM_TAINT);
        for app in self.sample_pods.iter().filter(|_| takes_samples) {
            let pod = BoundPod::plain(format!("default/{app}-{suffix}"), node.name.clone());
            state.pod_watchers.tell(&Change::Put(pod.clone()));
            state.pods.entry(node.name.clone()).or_default().push(pod);
        }
        state.node_watchers.tell(&Change::Put(node.clone()));
        state.nodes.insert(node.name.clone(), node);
    }

    fn change_node(&self, name: &VmName, change: impl FnOnce(&mut Node)) {
        let state = &mut *self.state();
        if let Some(node) = state.nodes.get_mut(name) {
            change(node);
            state.node_watchers.tell(&Change::Put(node.clone()));
        }
    }

    /// Does for the demo's apps what their controllers and the scheduler would.
    fn run_apps(&self, wanted: &BTreeSet<String>) {
        let State { nodes, pods, pod_watchers, .. } = &mut *self.state();
        let is_unwanted =
            |pod: &mut BoundPod| pod.name.starts_with(apps::GROUP) && !wanted.contains(&pod.name);
        for pod in pods.values_mut().flat_map(|pods| pods.extract_if(.., is_unwanted)) {
            pod_watchers.tell(&Change::Gone(pod));
        }
        for name in wanted {
            let known = pods.values().flatten().find(|pod| pod.name == *name).cloned();
            let on = |node: &Node| pods.get(&node.name).map_or(&[][..], Vec::as_slice);
            let home = nodes.values().find(|node| apps::has_room(node, on(node), name));
            let pod = BoundPod::plain(name.clone(), home.map(|it| it.name.clone()).unwrap_or_default());
            match known {
                Some(known) if known == pod || known.node != VmName::default() => continue,
                Some(pending) => {
                    pods.entry(VmName::default()).or_default().retain(|other| *other != pending);
                    pod_watchers.tell(&Change::Gone(pending));
                }
                None => {}
            }
            pod_watchers.tell(&Change::Put(pod.clone()));
            pods.entry(pod.node.clone()).or_default().push(pod);
        }
    }

    fn watch_pods(&self) -> Changes<BoundPod> {
        let state = &mut *self.state();
        state.pod_watchers.add(state.pods.values().flatten().cloned().collect())
    }

    /// Gives the names of the pods that have ended.
    fn end_pods(&self, node: &VmName, is_meant: impl Fn(&BoundPod) -> bool) -> Vec<String> {
        let mut state = self.state();
        let all = state.pods.remove(node).unwrap_or_default();
        let (pods, left): (Vec<_>, Vec<_>) = all.into_iter().partition(is_meant);
        if !left.is_empty() {
            state.pods.insert(node.clone(), left);
        }
        pods.iter().for_each(|pod| state.pod_watchers.tell(&Change::Gone(pod.clone())));
        pods.into_iter().map(|pod| pod.name).collect()
    }
}

/// Of every kind that scheduling depends on, but for pods.
pub(super) fn empty_listings() -> Updates {
    use Update::*;
    fn none<T>() -> Change<T> {
        Change::All(Vec::new())
    }
    let rest = [
        DaemonSets(none()),
        Budgets(none()),
        Namespaces(none()),
        Claims(none()),
        Volumes(none()),
        Classes(none()),
        Drivers(none()),
        Capacities(none()),
        AttachLimits(none()),
        ReplicaSets(none()),
        StatefulSets(none()),
    ];
    stream::iter(rest.map(Ok)).boxed()
}

pub(super) fn sample_pod(bound: BoundPod) -> Pod {
    let requests = Resources::of([("pods", 1.0), ("cpu", 0.25), ("memory", Bytes::from_mib(256).0 as f64)]);
    Pod {
        traits: bound.traits.clone(),
        daemon_set: None,
        workload: symbol(&bound.name),
        origin: Origin::Template,
        meant_for: None,
        name: bound.name.into(),
        uid: Box::default(),
        shape: Shape::plain("default", requests).into(),
        state: PodState::Bound(symbol(bound.node.as_str())),
        role: PodRole::Workload,
        created_at: Timestamp::UNIX_EPOCH,
        is_expendable: false,
    }
}

#[async_trait]
impl Cluster for SimCluster {
    fn location(&self) -> String {
        "simulated".into()
    }

    async fn describe(&self) -> Result<ClusterInfo> {
        let join = JoinTarget { endpoint: "simulated.invalid:6443".into(), ..JoinTarget::default() };
        Ok(ClusterInfo { identity: self.location(), version: VERSION, join: Ok(join) })
    }

    fn watch_nodes(&self) -> Changes<Node> {
        let state = &mut *self.state();
        state.node_watchers.add(state.nodes.values().cloned().collect())
    }

    fn watch_contents(&self) -> Vec<ContentChanges> {
        let convert = |change: Change<BoundPod>| ContentChange::Pods(change.map(|pod| pod.into()));
        vec![self.watch_pods().map_ok(convert).boxed()]
    }

    // Its pods have no controller objects.
    async fn read_replicas(&self, _: &Controller) -> Result<Replicas> {
        Ok(Replicas::default())
    }

    async fn read_node(&self, name: &VmName) -> Result<Option<FreshNode>> {
        let state = self.state();
        let pods = state.pods.get(name).into_iter().flatten().map(|pod| pod.clone().into());
        let node = state.nodes.get(name).cloned();
        Ok(node.map(|node| FreshNode {
            node,
            pods: pods.collect(),
            mounts: Vec::new(),
            attached_volumes: Vec::new(),
        }))
    }

    // Nothing here can make a volume.
    async fn read_storage(&self) -> Result<Arc<Storage>> {
        Ok(Arc::default())
    }

    // It has pods and no other workloads.
    async fn read_owner(&self, _: &Owner) -> Result<OwnerState> {
        Ok(OwnerState::Gone)
    }

    fn watch_writers(&self) -> Vec<Changes<WriterSpec>> {
        Vec::new()
    }

    // Its pods mount nothing.
    async fn read_past_pods(&self, _: Option<ResourceVersion>, _: ResourceVersion) -> Result<PastPods> {
        Ok(PastPods::default())
    }

    async fn read_writers(&self) -> Result<Writers> {
        Ok(Writers::default())
    }

    async fn read_map(&self, map: OwnMap) -> Result<Entries> {
        Ok(self.state().maps.read(map))
    }

    async fn patch_map(&self, map: OwnMap, changes: &EntryChanges) -> Result<()> {
        self.state().maps.patch(map, changes);
        Ok(())
    }

    fn watch_scheduling(&self) -> Updates {
        let pods = self.watch_pods().map(|change| Ok(Update::Pods(change?.map(apps::pod))));
        empty_listings().chain(pods).boxed()
    }

    // Nobody could read such an event here.
    async fn tell_pod(&self, _: &Pod, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    // Simulated machines join without a token.
    async fn create_token(&self, _: &VmName, _: &JoinToken, _: Timestamp) -> Result<()> {
        Ok(())
    }

    async fn delete_token(&self, _: &VmName, _: &JoinToken) -> Result<()> {
        Ok(())
    }

    async fn create_node(&self, name: &VmName, registration: &Registration) -> Result<()> {
        self.add_node(Node::awaiting_kubelet(name, registration));
        Ok(())
    }

    async fn edit_node(&self, name: &VmName, edit: &NodeEdit) -> Result<()> {
        self.change_node(name, |node| edit.apply(node));
        Ok(())
    }

    async fn evict(&self, node: &VmName, pods: &[FreshPod], _: DrainMode, _: &str) -> Result<DrainProgress> {
        let evicted = self.end_pods(node, |pod| pods.iter().any(|meant| meant.name == pod.name));
        Ok(DrainProgress { leaving: evicted.clone(), evicted, ..DrainProgress::default() })
    }

    async fn delete_node(&self, name: &VmName) -> Result<()> {
        self.end_pods(name, |_| true);
        let mut state = self.state();
        if let Some(node) = state.nodes.remove(name) {
            state.node_watchers.tell(&Change::Gone(node));
        }
        Ok(())
    }
}

#[async_trait]
impl SimKubelet for SimCluster {
    async fn register(&self, node: &Node, _: &MachineType) -> Result<()> {
        self.add_node(node.clone());
        self.change_node(&node.name, |known| {
            *known = Node {
                labels: known.labels.clone(),
                taints: known.taints.clone(),
                cordoned: known.cordoned,
                leaving: known.leaving.clone(),
                quiesced: known.quiesced,
                ..node.clone()
            }
        });
        Ok(())
    }

    async fn report_quiesced(&self, name: &VmName) -> Result<()> {
        self.change_node(name, |node| node.quiesced = Some(Quiesced::default()));
        Ok(())
    }

    async fn report_ready(&self, name: &VmName, ready: &Verdict, boot_id: &str) -> Result<()> {
        self.change_node(name, |node| (node.ready, node.boot_id) = (ready.clone(), boot_id.into()));
        Ok(())
    }

    // Nothing here marks a silent Node as lost.
    async fn renew_lease(&self, _: &VmName) -> Result<()> {
        Ok(())
    }

    fn lease_interval(&self) -> std::time::Duration {
        std::time::Duration::from_hours(24)
    }

    // The sample pods come and go with their Node. Only the demo has them, and its apps.
    async fn run_pods(&self, _: watch::Receiver<HashSet<VmName>>) -> Failure {
        while !self.sample_pods.is_empty() {
            self.run_apps(&apps::wanted(clock::now().duration_since(self.started_at)));
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        std::future::pending().await
    }
}
