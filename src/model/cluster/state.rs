//! What the Kubernetes cluster last showed.

use std::collections::{BTreeMap, HashMap};

use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use crate::model::{
    BlindTime, BoundPod, ConditionReason, Conditions, Contents, GroupName, JoinTarget, KubernetesVersion,
    LabelSet, Labels, MetPods, PodTraits, Reach, Taint, Together, Verdict, VmName,
};

pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Its value is the cause of the node's departure.
pub const LEAVING_ANNOTATION: &str = "nodeherd.io/leaving";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// Kubernetes goes by the keys of that label and that taint, so their value can say whose they are.
pub const SET_BY_NODEHERD: &str = "nodeherd";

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
    /// The value of [`LEAVING_ANNOTATION`].
    pub leaving: Option<String>,
    pub hooks: Vec<Hook>,
    pub has_attached_volumes: bool,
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
            leaving: None,
            hooks: Vec::new(),
            has_attached_volumes: false,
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

/// An annotation by which someone else holds a node's departure.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub point: HookPoint,
    pub annotation: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookPoint {
    PreDrain,
    PreDelete,
}

impl Hook {
    pub fn of(annotation: &str) -> Option<Self> {
        let point = match annotation.split_once('/')?.0 {
            "pre-drain.nodeherd.io" => HookPoint::PreDrain,
            "pre-delete.nodeherd.io" => HookPoint::PreDelete,
            _ => return None,
        };
        Some(Self { point, annotation: annotation.into() })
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
    /// Sets [`LEAVING_ANNOTATION`], or with `Some(None)` removes it.
    pub leaving: Option<Option<String>>,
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
        if let Some(leaving) = &self.leaving {
            node.leaving.clone_from(leaving);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainMode {
    /// No pod is evicted while the node has one that must finish.
    LetPodsFinish,
    Evict,
    /// Deletes pods, whatever their budgets.
    Force,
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
    /// Those of `evicted` that would have been left to finish, but for a deadline.
    pub interrupted: Vec<String>,
    /// For each pod that waits for another replica of its workload: its name and why.
    pub paced: Vec<String>,
    /// The taints whose victims this round has looked for.
    pub taints: Vec<Taint>,
    /// For each hook that the drain has come to: what it is.
    pub hooks: Vec<String>,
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

    /// The pods that a drain would evict, each with its `namespace/name`.
    pub(crate) fn pods_on(&self, node: &VmName) -> impl Iterator<Item = (&str, &PodTraits)> {
        self.contents.pods.get(node).into_iter().flatten().map(|(name, traits)| (name.as_str(), &**traits))
    }

    pub(crate) fn put_pod(&mut self, BoundPod { name, node, traits }: BoundPod) {
        self.contents.pods.entry(node).or_default().insert(name, traits);
    }

    pub(crate) fn remove_pod(&mut self, node: &VmName, name: &str) {
        let Some(pods) = self.contents.pods.get_mut(node) else { return };
        pods.remove(name);
        if pods.is_empty() {
            self.contents.pods.remove(node);
        }
    }
}
