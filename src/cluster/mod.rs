//! The Kubernetes cluster, real or simulated: watches, join tokens, cordon and drain.

pub mod kubernetes;
pub mod pods;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use jiff::Timestamp;

use self::pods::{Budget, Pod};
#[doc(hidden)]
pub use crate::compat::cluster::*;
use crate::{
    fit,
    model::{
        BoundPod, Budgets, ClusterInfo, DrainMode, DrainProgress, Failure, FailureCode, FreshNode, FreshPod,
        JoinToken, LocalVolumes, Node, NodeEdit, Registration, TiedVolume, VmName, Workload,
    },
};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug)]
pub enum Change<T> {
    /// Replaces all that was known.
    All(Vec<T>),
    Put(T),
    Gone(T),
}

pub type Changes<T> = BoxStream<'static, Result<Change<T>>>;

impl<T> Change<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Change<U> {
        match self {
            Self::All(all) => Change::All(all.into_iter().map(convert).collect()),
            Self::Put(one) => Change::Put(convert(one)),
            Self::Gone(one) => Change::Gone(convert(one)),
        }
    }
}

impl Change<(String, Budget)> {
    pub(crate) fn apply_to(self, budgets: &mut Budgets) {
        match self {
            Self::All(all) => {
                *budgets = Budgets::default();
                all.into_iter().for_each(|(name, budget)| budgets.put(name, budget));
            }
            Self::Put((name, budget)) => budgets.put(name, budget),
            Self::Gone((name, budget)) => budgets.remove(&name, &budget),
        }
    }
}

/// A change to something besides Nodes that scheduling depends on. Objects come with `namespace/name` or their name.
#[derive(Debug, strum::EnumCount)]
pub enum Update {
    Pods(Change<Pod>),
    DaemonSets(Change<(String, fit::SharedShape)>),
    Budgets(Change<(String, Budget)>),
    Namespaces(Change<(fit::Symbol, fit::LabelSet)>),
    Claims(Change<(String, fit::Claim)>),
    Volumes(Change<(String, fit::Volume)>),
    Classes(Change<(String, fit::StorageClass)>),
}

pub type Updates = BoxStream<'static, Result<Update>>;

/// A change to what is on the nodes. Objects come with `namespace/name` or their name.
#[derive(Debug)]
#[non_exhaustive]
pub enum ContentChange {
    Pods(Change<BoundPod>),
    /// `None` is a volume that is not bound, or not tied to nodes.
    Volumes(Change<(String, Option<TiedVolume>)>),
    /// With whether a pod owns the claim.
    Claims(Change<(String, bool)>),
    Budgets(Change<(String, Budget)>),
}

pub type ContentChanges = BoxStream<'static, Result<ContentChange>>;

async fn listing<T>(mut changes: Changes<T>) -> Result<Vec<T>> {
    match changes.next().await.transpose()? {
        Some(Change::All(all)) => Ok(all),
        _ => Err(FailureCode::ClusterUnreachable.because("the watch gave no listing")),
    }
}

/// Every call can be repeated, and one on something that is gone succeeds.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Where the configuration points.
    fn location(&self) -> String;

    async fn describe(&self) -> Result<ClusterInfo>;

    /// Starts with `All`. After an error, the stream is no longer to be believed.
    fn watch_nodes(&self) -> Changes<Node>;

    /// As `watch_nodes`.
    fn watch_workloads(&self) -> Changes<Workload>;

    /// A watch for each kind, as `watch_nodes`. The default knows of pods alone.
    fn watch_contents(&self) -> Vec<ContentChanges> {
        vec![self.watch_workloads().map_ok(|change| ContentChange::Pods(change.map(Into::into))).boxed()]
    }

    /// From the API server itself, and not from a cache.
    async fn read_node(&self, name: &VmName) -> Result<Option<FreshNode>> {
        let node = listing(self.watch_nodes()).await?.into_iter().find(|node| node.name == *name);
        let pods = listing(self.watch_workloads()).await?.into_iter().filter(|pod| pod.node == *name);
        let pods = pods.map(|pod| BoundPod::from(pod).into()).collect();
        Ok(node.map(|node| FreshNode { node, pods, attached_volumes: Vec::new() }))
    }

    /// As `read_node`.
    async fn read_volumes(&self) -> Result<Arc<LocalVolumes>> {
        Ok(Arc::default())
    }

    /// Tells these pods of the node to go, and leaves an event that says `why` on them and on the Node.
    async fn evict(
        &self,
        node: &VmName,
        _pods: &[FreshPod],
        mode: DrainMode,
        _why: &str,
    ) -> Result<DrainProgress> {
        self.drain(node, mode).await
    }

    /// Each kind starts with `All`. After an error, the stream is no longer to be believed.
    fn watch_scheduling(&self) -> Updates;

    /// LimitRanges, RuntimeClasses and PriorityClasses, from the API server itself.
    async fn read_admission(&self) -> Result<fit::Admission> {
        Ok(fit::Admission::default())
    }

    /// Leaves a Kubernetes event on the pod.
    async fn tell_pod(&self, pod: &Pod, reason: &str, message: &str) -> Result<()>;

    async fn create_token(&self, vm: &VmName, token: &JoinToken, expires_at: Timestamp) -> Result<()>;

    async fn delete_token(&self, vm: &VmName, token: &JoinToken) -> Result<()>;

    /// Makes a Node for a kubelet that is yet to start.
    async fn create_node(&self, name: &VmName, registration: &Registration) -> Result<()>;

    async fn edit_node(&self, name: &VmName, edit: &NodeEdit) -> Result<()>;

    /// Cordons the Node and tells its pods to go, once. The reconciler picks the pods itself, and calls `evict`.
    async fn drain(&self, name: &VmName, mode: DrainMode) -> Result<DrainProgress>;

    async fn delete_node(&self, name: &VmName) -> Result<()>;
}
