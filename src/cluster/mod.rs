//! The Kubernetes cluster, real or simulated: watches, join tokens, cordon and drain.

pub mod kubernetes;
mod mounts;
pub mod pods;
mod template;
pub mod writers;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, stream::BoxStream};
use jiff::Timestamp;

use self::{
    pods::{Budget, Pod, PodTemplate},
    writers::{WriterSpec, Writers},
};
use crate::{
    fit,
    model::{
        Budgets, ClusterInfo, Controller, DrainMode, DrainProgress, Failure, FailureCode, FreshNode,
        FreshPod, JoinToken, Node, NodeEdit, NodePin, NodePod, Owner, OwnerState, Registration, Replicas,
        ResourceVersion, Storage, StorageKind, VmName, Volume,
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
    /// With whether the driver publishes its room.
    Drivers(Change<(String, bool)>),
    Capacities(Change<(String, fit::Capacity)>),
    AttachLimits(Change<(fit::Symbol, fit::AttachLimits)>),
    /// These two come with the [`Pod::workload`] of their pods.
    ReplicaSets(Change<(fit::Symbol, PodTemplate)>),
    StatefulSets(Change<(fit::Symbol, PodTemplate)>),
}

impl Update {
    pub(crate) fn is_listing(&self) -> bool {
        use {Change::All, Update::*};
        matches!(
            self,
            Pods(All(_))
                | DaemonSets(All(_))
                | Budgets(All(_))
                | Namespaces(All(_))
                | Claims(All(_))
                | Volumes(All(_))
                | Classes(All(_))
                | Drivers(All(_))
                | Capacities(All(_))
                | AttachLimits(All(_))
                | ReplicaSets(All(_))
                | StatefulSets(All(_))
        )
    }
}

pub type Updates = BoxStream<'static, Result<Update>>;

/// A change to what is on the nodes. Objects come with `namespace/name` or their name.
#[derive(Debug)]
pub enum ContentChange {
    Pods(Change<NodePod>),
    /// `None` is a volume that needs no certain node.
    Volumes(Change<(String, Option<Volume>)>),
    /// `None` is a resource that is on no node. An error says why a kind that the cluster has cannot be read.
    Storage(StorageKind, std::result::Result<Change<(String, Option<NodePin>)>, String>),
    /// With whether a pod owns the claim.
    Claims(Change<(String, bool)>),
    Budgets(Change<(String, Budget)>),
}

pub type ContentChanges = BoxStream<'static, Result<ContentChange>>;

impl ContentChange {
    /// Tells whether it is news of a volume, a claim or a storage system.
    pub(crate) fn apply_to(self, Storage { volumes, systems }: &mut Storage) -> bool {
        match self {
            Self::Volumes(Change::All(all)) => {
                volumes.put_all(all);
                true
            }
            Self::Volumes(Change::Put((name, volume))) => volumes.put(name, volume),
            Self::Volumes(Change::Gone((name, _))) => volumes.put(name, None),
            Self::Claims(Change::All(all)) => {
                volumes.ephemeral_claims =
                    all.into_iter().filter_map(|(name, is)| is.then_some(name)).collect();
                true
            }
            Self::Claims(Change::Put((name, true))) => volumes.ephemeral_claims.insert(name),
            Self::Claims(Change::Put((name, false)) | Change::Gone((name, _))) => {
                volumes.ephemeral_claims.remove(&name)
            }
            Self::Storage(kind, Ok(Change::All(all))) => systems.put_all(kind, all),
            Self::Storage(kind, Ok(Change::Put((name, pin)))) => systems.put(kind, name, pin),
            Self::Storage(kind, Ok(Change::Gone((name, _)))) => systems.put(kind, name, None),
            Self::Storage(kind, Err(why)) => systems.note_unread(kind, why),
            Self::Pods(_) | Self::Budgets(_) => false,
        }
    }
}

/// What has happened to the pods on nodes since some version.
#[derive(Debug, Default)]
pub struct PastPods {
    /// `None` if the cluster's versions are not numbers.
    pub until: Option<ResourceVersion>,
    /// Each state of each pod that mounts anything. `None` if the API server no longer knows them all.
    pub pods: Option<Vec<NodePod>>,
}

/// One of nodeherd's own ConfigMaps in `kube-system`. They keep what must outlast the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum OwnMap {
    #[strum(serialize = "nodeherd-installations")]
    Installations,
    #[strum(serialize = "nodeherd-data")]
    Data,
}

pub type Entries = BTreeMap<String, String>;
/// `None` removes the key.
pub type EntryChanges = BTreeMap<String, Option<String>>;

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

    /// A watch for each kind, as `watch_nodes`.
    fn watch_contents(&self) -> Vec<ContentChanges>;

    /// From the API server itself, and not from a cache.
    async fn read_node(&self, name: &VmName) -> Result<Option<FreshNode>>;

    /// As `read_node`.
    async fn read_replicas(&self, controller: &Controller) -> Result<Replicas>;

    /// As `read_node`.
    async fn read_storage(&self) -> Result<Arc<Storage>>;

    async fn read_owner(&self, owner: &Owner) -> Result<OwnerState>;

    /// `listed` is the version of the newest pod that is known to exist.
    async fn read_past_pods(
        &self,
        since: Option<ResourceVersion>,
        listed: ResourceVersion,
    ) -> Result<PastPods>;

    async fn read_writers(&self) -> Result<Writers>;

    /// One watch for each kind of workload.
    fn watch_writers(&self) -> Vec<Changes<WriterSpec>>;

    /// One that does not exist is empty.
    async fn read_map(&self, map: OwnMap) -> Result<Entries>;

    /// Leaves its other keys alone, and makes it if it does not exist.
    async fn patch_map(&self, map: OwnMap, changes: &EntryChanges) -> Result<()>;

    /// Tells these pods of the node to go, and leaves an event that says `why` on them and on the Node.
    async fn evict(
        &self,
        node: &VmName,
        pods: &[FreshPod],
        mode: DrainMode,
        why: &str,
    ) -> Result<DrainProgress>;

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

    async fn delete_node(&self, name: &VmName) -> Result<()>;
}
