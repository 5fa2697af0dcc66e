//! What the Kubernetes cluster last showed.

use std::collections::{BTreeMap, HashMap};

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use crate::model::{
    BlindTime, BoundPod, ConditionReason, Conditions, Contents, GroupName, JoinTarget, KubernetesVersion,
    LabelSet, Labels, MetPods, Reach, Taint, Together, Verdict, VmName,
};

pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const PINNED_BECAUSE: &str =
    "is annotated safe-to-evict: \"false\", so its node is replaced once it has ended";

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterInfo {
    /// Stays the same for as long as this is the same cluster.
    pub identity: String,
    pub version: KubernetesVersion,
    /// How a VM finds and trusts the cluster, or why it cannot.
    pub join: Result<JoinTarget, String>,
}

/// The parts of a Node that nodeherd acts on.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: VmName,
    pub uid: String,
    pub provider_id: Option<String>,
    pub ready: Verdict,
    pub cordoned: bool,
    /// It is annotated with [`SCALE_DOWN_DISABLED`], or with Karpenter's `do-not-disrupt`.
    pub is_protected: bool,
    pub boot_id: String,
    pub quiesced: Option<crate::model::Quiesced>,
    pub labels: LabelSet,
    pub taints: Vec<Taint>,
    /// Allocatable extended resources and huge pages.
    pub resources: BTreeMap<String, u64>,
    pub allocatable: crate::model::Allocatable,
    pub address: Option<std::net::IpAddr>,
}

impl Node {
    pub fn awaiting_kubelet(name: &VmName, registration: &Registration) -> Self {
        let Registration { provider_id, labels, taints } = registration.clone();
        Self {
            name: name.clone(),
            uid: String::new(),
            provider_id: Some(provider_id),
            ready: ConditionReason::NoStatus.unknown("the kubelet has not reported yet"),
            cordoned: false,
            is_protected: false,
            boot_id: String::new(),
            quiesced: None,
            labels: LabelSet::of([&*labels]),
            taints,
            resources: BTreeMap::new(),
            allocatable: crate::model::Allocatable::default(),
            address: None,
        }
    }

    pub(crate) fn serves(&self) -> bool {
        self.ready.is_true() && !self.cordoned
    }
}

/// What a Node is given when it registers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    pub provider_id: String,
    pub labels: ArcIntern<Labels>,
    pub taints: Vec<Taint>,
}

/// A change to a Node that leaves alone whatever others have set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeEdit {
    /// `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    pub add_taints: Vec<Taint>,
    pub remove_taints: Vec<Taint>,
    pub cordon: Option<bool>,
    /// Annotates it with [`SCALE_DOWN_DISABLED`].
    pub protect: bool,
}

impl NodeEdit {
    /// Whether `taint` has to go, for good or to make way for another value.
    pub fn displaces(&self, taint: &Taint) -> bool {
        self.add_taints.iter().chain(&self.remove_taints).any(|other| other.same_slot(taint))
    }

    pub fn apply(&self, node: &mut Node) {
        let mut labels = node.labels.to_labels();
        for (key, value) in &self.labels {
            match value {
                Some(value) => labels.insert(key.clone(), value.clone()),
                None => labels.remove(key),
            };
        }
        node.labels = LabelSet::of([&labels]);
        node.taints.retain(|taint| !self.displaces(taint));
        node.taints.extend(self.add_taints.iter().cloned());
        node.cordoned = self.cordon.unwrap_or(node.cordoned);
        node.is_protected |= self.protect;
    }
}

/// A pod that a drain would evict.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// `namespace/name`.
    pub name: String,
    pub node: VmName,
    /// It is annotated not to be evicted.
    pub is_pinned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DrainMode {
    /// The mode that lets pods finish, by the name under which it is stored.
    SparePinned,
    Evict,
    /// Deletes pods, whatever their budgets.
    Force,
}

impl DrainMode {
    /// As `Evict`, but the drain waits for pods that run to completion or are annotated not to be evicted.
    pub(crate) const LET_PODS_FINISH: Self = Self::SparePinned;
}

/// How far one round of a drain got.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainProgress {
    /// Pods that were told to go and are still there.
    pub leaving: Vec<String>,
    /// For each pod that may not go: its name and what holds it.
    pub blocked: Vec<String>,
    pub attached_volumes: Vec<String>,
    /// Those of `leaving` that this round told to go.
    pub evicted: Vec<String>,
    /// For each pod that is left to finish: its name and why.
    pub awaited: Vec<String>,
    /// The Node, as the round read it afresh.
    pub has_node: bool,
    pub is_node_ready: bool,
    /// For the next round.
    pub met: Option<MetPods>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    pub reach: Reach,
    pub info: Option<ClusterInfo>,
    pub nodes: HashMap<VmName, Node>,
    /// The VMs of each group that are leaving or due to, as of the group's last pass.
    pub leaving: HashMap<GroupName, Together>,
    /// Grows with every change of `nodes`, or of the data on them.
    pub nodes_version: u64,
    /// By node, then by pod name.
    pub workloads: HashMap<VmName, BTreeMap<String, Workload>>,
    pub contents: Contents,
    pub blind: BlindTime,
    pub conditions: Conditions,
}

impl ClusterState {
    /// Tells whether that may change what holds another node.
    pub(crate) fn note_leaving(&mut self, group: &GroupName, vms: Together) -> bool {
        let is_news = self.leaving.remove(group).unwrap_or_default() != vms;
        if !vms.is_empty() {
            self.leaving.insert(group.clone(), vms);
        }
        let has_bearing = is_news && !self.contents.storage.volumes.is_empty();
        self.nodes_version += u64::from(has_bearing);
        has_bearing
    }

    pub fn workloads_on(&self, node: &VmName) -> impl Iterator<Item = &Workload> {
        self.workloads.get(node).into_iter().flat_map(BTreeMap::values)
    }

    pub fn put_workload(&mut self, pod: Workload) {
        self.put_pod(pod.into());
    }

    pub(crate) fn put_pod(&mut self, BoundPod { workload: pod, traits }: BoundPod) {
        self.contents.pods.insert(pod.name.clone(), traits);
        self.workloads.entry(pod.node.clone()).or_default().insert(pod.name.clone(), pod);
    }

    pub fn remove_workload(&mut self, pod: &Workload) {
        let Some(pods) = self.workloads.get_mut(&pod.node) else { return };
        if pods.remove(&pod.name).is_some() {
            self.contents.pods.remove(&pod.name);
        }
        if pods.is_empty() {
            self.workloads.remove(&pod.node);
        }
    }
}
