//! What runs on the nodes, as far as it bears on whether they may leave.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use internment::ArcIntern;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    LabelSet, Mounts, Node, Owner, SeenData, StorageSystems, Symbol, Taint, TaintEffect, VmName, Volumes,
    selector::Selector, symbol,
};

pub(crate) const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// What decides whether a pod may be evicted. The pods of one workload share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTraits {
    pub(crate) namespace: Symbol,
    pub(crate) labels: LabelSet,
    /// Of its controller.
    pub(crate) owner_kind: Option<Symbol>,
    pub(crate) wish: Option<EvictionWish>,
    pub(crate) runs_to_completion: bool,
    /// It has an `emptyDir` on disk, which it has not called disposable.
    pub(crate) has_local_files: bool,
    /// It was made for one node, and can run on no other.
    pub(crate) is_tied_to_node: bool,
    pub(crate) health: PodHealth,
    pub(crate) is_terminating: bool,
    /// Its priority is too low to keep a node.
    pub(crate) is_expendable: bool,
    pub(crate) priority: i32,
    /// When it was made, if it is in `kube-system`.
    pub(crate) system_pod_since: Option<Timestamp>,
    /// The `NoExecute` taints that it tolerates without a time limit.
    pub(crate) tolerates: Vec<TaintPattern>,
}

/// The eviction API tells these apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum PodHealth {
    Pending,
    NotReady,
    #[default]
    Ready,
}

/// `None` matches any key or value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TaintPattern {
    pub key: Option<Symbol>,
    pub value: Option<Symbol>,
}

/// Longhorn's instance managers are never restarted in place, so they look like jobs. They end only with their node.
const NODE_AGENT_OWNERS: [&str; 2] = ["InstanceManager", "Node"];
const REPLICATED_KINDS: [&str; 3] = ["ReplicaSet", "ReplicationController", "StatefulSet"];

impl PodTraits {
    pub(crate) fn is_node_agent(&self) -> bool {
        self.owner_kind.as_deref().is_some_and(|kind| NODE_AGENT_OWNERS.contains(&kind.as_str()))
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.owner_kind.as_deref().is_some_and(|kind| REPLICATED_KINDS.contains(&kind.as_str()))
    }

    pub(crate) fn is_evicted_by(&self, taint: &Taint) -> bool {
        let matches = |pattern: &TaintPattern| {
            pattern.key.as_deref().is_none_or(|key| *key == taint.key)
                && pattern.value.as_deref().is_none_or(|value| *value == taint.value)
        };
        taint.effect == TaintEffect::NoExecute && !self.tolerates.iter().any(matches)
    }
}

/// What a pod's annotations say of evicting it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum EvictionWish {
    Safe,
    Never { annotation: &'static str },
    NotBefore(Timestamp),
}

/// A pod that a drain would evict.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundPod {
    /// `namespace/name`.
    pub(crate) name: String,
    pub(crate) node: VmName,
    pub(crate) traits: ArcIntern<PodTraits>,
}

impl BoundPod {
    /// A simulated pod, which a ReplicaSet would make again.
    pub(crate) fn plain(name: String, node: VmName) -> Self {
        let namespace = symbol(name.split('/').next().unwrap_or_default());
        let traits = PodTraits { namespace, owner_kind: Some(symbol("ReplicaSet")), ..PodTraits::default() };
        Self { name, node, traits: traits.into() }
    }
}

/// The API server counts up with each change.
pub type ResourceVersion = u64;

/// Any pod that is bound to a node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePod {
    /// `namespace/name`.
    pub(crate) name: String,
    pub(crate) node: VmName,
    /// There are none if a drain would leave it alone, as it does a DaemonSet's pod or one that has ended.
    pub(crate) traits: Option<ArcIntern<PodTraits>>,
    pub(crate) mounts: Option<Mounts>,
    pub(crate) version: Option<ResourceVersion>,
}

impl From<BoundPod> for NodePod {
    fn from(BoundPod { name, node, traits }: BoundPod) -> Self {
        Self { name, node, traits: Some(traits), mounts: None, version: None }
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub(crate) namespace: Symbol,
    pub(crate) selector: Option<Selector>,
    /// How many pods may go now. A budget whose status is out of date lets none go.
    pub allowed: i32,
    /// A pod that is not Ready may go whatever is allowed.
    pub(crate) lets_unready_go: bool,
}

impl Budget {
    pub(crate) fn lets_go(&self, pod: &PodTraits) -> bool {
        self.allowed > 0 || (pod.health == PodHealth::NotReady && self.lets_unready_go)
    }

    pub(crate) fn selects(&self, namespace: &Symbol, labels: &LabelSet) -> bool {
        self.namespace == *namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// By namespace, then by `namespace/name`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Budgets(HashMap<Symbol, BTreeMap<String, Budget>>);

impl Budgets {
    pub fn put(&mut self, name: String, budget: Budget) {
        self.0.entry(budget.namespace.clone()).or_default().insert(name, budget);
    }

    pub fn remove(&mut self, name: &str, budget: &Budget) {
        if self.0.get_mut(&budget.namespace).is_some_and(|all| all.remove(name).is_some() && all.is_empty()) {
            self.0.remove(&budget.namespace);
        }
    }

    pub fn covering<'a>(&'a self, pod: &'a PodTraits) -> impl Iterator<Item = (&'a String, &'a Budget)> {
        let in_namespace = self.0.get(&pod.namespace).into_iter().flatten();
        in_namespace.filter(|(_, budget)| budget.selects(&pod.namespace, &pod.labels))
    }
}

/// All that the watches show of the nodes' contents.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// The pods that a drain would evict: by node, then by `namespace/name`.
    pub(crate) pods: HashMap<VmName, BTreeMap<String, ArcIntern<PodTraits>>>,
    /// By node, then by the pod's `namespace/name`.
    pub(crate) mounts: HashMap<VmName, BTreeMap<String, Mounts>>,
    pub(crate) storage: Storage,
    pub(crate) seen: SeenData,
    pub(crate) budgets: Budgets,
}

/// The objects that say where data is, whether or not a pod uses it.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub(crate) volumes: Volumes,
    pub(crate) systems: StorageSystems,
}

/// A Node and its pods, as the API server has just given them.
#[derive(Clone, Debug)]
pub struct FreshNode {
    pub(crate) node: Node,
    pub(crate) pods: Vec<FreshPod>,
    /// Also of the pods that a drain leaves alone.
    pub(crate) mounts: Vec<Mounts>,
    pub(crate) attached_volumes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct FreshPod {
    /// `namespace/name`.
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) controller: Option<Controller>,
    pub(crate) traits: ArcIntern<PodTraits>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Controller {
    pub(crate) uid: String,
    pub(crate) owner: Owner,
    /// The name of the Deployment that the pod's labels point to. In a rollout, it has several ReplicaSets.
    pub(crate) deployment: Option<String>,
}

impl Controller {
    /// The object whose replicas serve together.
    pub(crate) fn workload(&self) -> Owner {
        match &self.deployment {
            Some(name) => Owner { kind: "Deployment".into(), name: name.clone(), ..self.owner.clone() },
            None => self.owner.clone(),
        }
    }
}

impl From<BoundPod> for FreshPod {
    fn from(BoundPod { name, traits, .. }: BoundPod) -> Self {
        Self { uid: name.clone(), name, controller: None, traits }
    }
}

/// What a drain has met, by UID. It tells a pod that has come back despite the cordon from one that has yet to go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MetPods {
    pub(crate) pods: BTreeSet<String>,
    /// The controllers of the pods that were told to go.
    pub(crate) owners: BTreeSet<String>,
}

impl MetPods {
    pub(crate) fn has_come_back(&self, pod: &FreshPod) -> bool {
        !self.pods.contains(&pod.uid)
            && pod.controller.as_ref().is_some_and(|controller| self.owners.contains(&controller.uid))
    }
}
