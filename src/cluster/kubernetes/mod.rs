//! A real cluster, through its API server.

mod access;
mod checks;
mod contents;
pub(crate) mod convert;
mod discovery;
mod drain;
pub(crate) mod events;
mod leader_label;
mod own_maps;
mod owners;
mod past_pods;
mod replicas;
mod scheduling;
pub(crate) mod storage_systems;
mod tokens;

use std::{fmt::Debug, path::Path, sync::Arc, time::Duration};

pub use access::Access;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, future};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams},
    runtime::watcher,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{
    Change, Changes, Cluster, ContentChanges, Entries, EntryChanges, OwnMap, PastPods, Result, Updates,
    pods::Pod,
    writers::{Writer, WriterSpec, Writers},
};
use crate::{
    model::{
        ClusterInfo, ConditionReason, Controller, DrainMode, DrainProgress, Failure, FailureCode, FreshNode,
        FreshPod, JoinToken, Joining, LEAVING_ANNOTATION, Node, NodeEdit, Owner, OwnerState, PEERS_TAINT,
        Registration, Replicas, ResourceVersion, SCALE_DOWN_DISABLED, Storage, Verdict, VmName,
    },
    system::clock,
};

const RESUME_PAUSE: Duration = Duration::from_millis(100);
/// A new Node is written to by several controllers at once.
const EDIT_TRIES: usize = 5;
pub(crate) const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

pub struct Kubernetes {
    pub(crate) client: Client,
    server: String,
    joining: Joining,
    storage_listing: contents::StorageListing,
    /// Shared by the reads that `read_with_peers` has in flight.
    peer_reads: tokio::sync::RwLock<()>,
}

impl Kubernetes {
    /// Without a file: the pod's service account, then `KUBECONFIG`, then `~/.kube/config`.
    pub async fn open(kubeconfig: Option<&Path>) -> anyhow::Result<Self> {
        Self::connect(&Access { files: kubeconfig.into_iter().map(Into::into).collect(), context: None })
    }

    pub(crate) fn connect(access: &Access) -> anyhow::Result<Self> {
        let (server, client) = access.client()?;
        Ok(Self {
            server,
            client,
            joining: Joining::default(),
            storage_listing: Default::default(),
            peer_reads: Default::default(),
        })
    }

    pub fn joined_by(self, joining: Joining) -> Self {
        Self { joining, ..self }
    }

    pub(crate) fn nodes(&self) -> Api<core::Node> {
        Api::all(self.client.clone())
    }

    fn watch<K, T>(&self, config: watcher::Config, convert: fn(K) -> Option<T>) -> Changes<T>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
        T: Send + 'static,
    {
        watch(Api::all(self.client.clone()), config, convert)
    }

    /// Tells whether it is new.
    pub(crate) async fn post_node(&self, node: serde_json::Value) -> Result<bool> {
        let node =
            serde_json::from_value(node).map_err(|error| FailureCode::Internal.because(error.to_string()))?;
        match self.nodes().create(&Default::default(), &node).await {
            Err(error) if status_code(&error) == Some(409) => Ok(false),
            created => created.map(|_| true).map_err(failure),
        }
    }

    /// Ends when the other reads have. The Nodes of a burst must lose their taint at one moment, because the scheduler
    /// places a pod in each millisecond between them, and a read that opens a connection takes longer than others.
    async fn read_with_peers(&self, name: &VmName) -> kube::Result<core::Node> {
        let reading = self.peer_reads.read().await;
        let node = self.nodes().get(name.as_str()).await;
        drop(reading);
        drop(self.peer_reads.write().await);
        node
    }

    async fn try_edit_node(&self, name: &VmName, edit: &NodeEdit) -> kube::Result<()> {
        let mut patch = json!({"metadata": {"labels": edit.labels}, "spec": {}});
        if let Some(cordon) = edit.cordon {
            patch["spec"]["unschedulable"] = cordon.into();
        }
        if edit.protect {
            patch["metadata"]["annotations"][SCALE_DOWN_DISABLED] = "true".into();
        }
        if let Some(cause) = &edit.leaving {
            patch["metadata"]["annotations"][LEAVING_ANNOTATION] = json!(cause);
        }
        if !(edit.add_taints.is_empty() && edit.remove_taints.is_empty()) {
            // Taints are one list, so the patch must fail if someone else has changed it meanwhile.
            let node = if edit.remove_taints.iter().any(|taint| taint.key == PEERS_TAINT) {
                self.read_with_peers(name).await?
            } else {
                self.nodes().get(name.as_str()).await?
            };
            let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
            let kept = taints
                .iter()
                .filter(|taint| convert::taint(taint).is_none_or(|taint| !edit.displaces(&taint)));
            let added = edit.add_taints.iter().map(|taint| json!(taint));
            patch["spec"]["taints"] = kept.map(|taint| json!(taint)).chain(added).collect();
            patch["metadata"]["resourceVersion"] = json!(node.metadata.resource_version);
        }
        self.nodes().patch(name.as_str(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }
}

#[async_trait]
impl Cluster for Kubernetes {
    fn location(&self) -> String {
        self.server.clone()
    }

    async fn describe(&self) -> Result<ClusterInfo> {
        discovery::describe(&self.client, &self.joining).await
    }

    fn watch_nodes(&self) -> Changes<Node> {
        self.watch(watcher::Config::default(), |node| Some(convert::node(node)))
    }

    fn watch_contents(&self) -> Vec<ContentChanges> {
        self.content_watches()
    }

    async fn read_node(&self, name: &VmName) -> Result<Option<FreshNode>> {
        self.fresh_node(name).await
    }

    async fn read_storage(&self) -> Result<Arc<Storage>> {
        self.fresh_storage().await
    }

    async fn read_owner(&self, owner: &Owner) -> Result<OwnerState> {
        owners::read(&self.client, owner).await
    }

    async fn read_replicas(&self, controller: &Controller) -> Result<Replicas> {
        replicas::read(&self.client, controller).await
    }

    fn watch_writers(&self) -> Vec<Changes<WriterSpec>> {
        let specs = |watch: Changes<Writer>| watch.map_ok(|change| change.map(Writer::into_spec)).boxed();
        self.writer_watches().map(specs).into()
    }

    async fn read_past_pods(
        &self,
        since: Option<ResourceVersion>,
        listed: ResourceVersion,
    ) -> Result<PastPods> {
        past_pods::read(Api::all(self.client.clone()), since, listed).await
    }

    async fn read_writers(&self) -> Result<Writers> {
        self.writers().await
    }

    async fn read_map(&self, map: OwnMap) -> Result<Entries> {
        own_maps::read(&self.client, map).await
    }

    async fn patch_map(&self, map: OwnMap, changes: &EntryChanges) -> Result<()> {
        own_maps::patch(&self.client, map, changes).await
    }

    async fn evict(
        &self,
        node: &VmName,
        pods: &[FreshPod],
        mode: DrainMode,
        why: &str,
    ) -> Result<DrainProgress> {
        self.evict_pods(node, pods, mode, why).await
    }

    fn watch_scheduling(&self) -> Updates {
        self.scheduling_updates()
    }

    async fn read_admission(&self) -> Result<crate::fit::Admission> {
        self.list_admission().await
    }

    async fn tell_pod(&self, pod: &Pod, reason: &str, message: &str) -> Result<()> {
        self.post_event(events::Regarding::Pod { name: &pod.name, uid: &pod.uid }, reason, message).await
    }

    async fn create_token(&self, vm: &VmName, token: &JoinToken, expires_at: Timestamp) -> Result<()> {
        tokens::create(&self.client, self.joining.method, vm, token, expires_at).await
    }

    async fn delete_token(&self, vm: &VmName, token: &JoinToken) -> Result<()> {
        tokens::delete(&self.client, vm, token).await
    }

    async fn create_node(&self, name: &VmName, registration: &Registration) -> Result<()> {
        let Registration { provider_id, labels, taints } = registration;
        // A kubelet reports Ready at once only on a Node that has the condition; else at its next period.
        let ready = ready_condition(&ConditionReason::Resuming.fails("the kubelet has not reported yet"));
        let node = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": provider_id, "taints": taints},
            "status": {"conditions": [ready]},
        });
        self.post_node(node).await.map(drop)
    }

    async fn edit_node(&self, name: &VmName, edit: &NodeEdit) -> Result<()> {
        let mut result = self.try_edit_node(name, edit).await;
        for _ in 1..EDIT_TRIES {
            if result.as_ref().err().and_then(status_code) == Some(409) {
                result = self.try_edit_node(name, edit).await;
            }
        }
        if_found(result).map(drop)
    }

    async fn delete_node(&self, name: &VmName) -> Result<()> {
        if_found(self.nodes().delete(name.as_str(), &DeleteParams::default()).await).map(drop)
    }
}

pub(crate) fn watch<K, T>(
    api: Api<K>,
    config: watcher::Config,
    convert: impl Fn(K) -> Option<T> + Send + 'static,
) -> Changes<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + 'static,
{
    let mut listed = Vec::new();
    let mut translate = move |event| match event {
        Ok(watcher::Event::Init) => {
            listed.clear();
            None
        }
        Ok(watcher::Event::InitApply(object)) => {
            listed.extend(convert(object));
            None
        }
        Ok(watcher::Event::InitDone) => Some(Ok(Change::All(std::mem::take(&mut listed)))),
        Ok(watcher::Event::Apply(object)) => convert(object).map(Change::Put).map(Ok),
        Ok(watcher::Event::Delete(object)) => convert(object).map(Change::Gone).map(Ok),
        // The watch has expired, and the watcher lists again by itself.
        Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
        Err(error) => Some(Err(watch_failure(error))),
    };
    watcher(api, config)
        .filter(|event| {
            // The watcher goes on from the last version that it saw, or says that it cannot.
            let is_cut = matches!(event, Err(watcher::Error::WatchFailed(kube::Error::ReadEvents(_))));
            async move {
                if is_cut {
                    tokio::time::sleep(RESUME_PAUSE).await;
                }
                !is_cut
            }
        })
        .filter_map(move |event| future::ready(translate(event)))
        .boxed()
}

pub(crate) fn ready_condition(ready: &Verdict) -> serde_json::Value {
    let now = format!("{:.0}", clock::now());
    json!({"type": "Ready", "status": ready.status, "reason": ready.reason, "message": ready.message,
           "lastHeartbeatTime": now, "lastTransitionTime": now})
}

pub(crate) fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

pub(crate) fn if_found<T>(result: kube::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if status_code(&error) == Some(404) => Ok(None),
        result => result.map(Some).map_err(failure),
    }
}

pub(crate) fn failure(error: kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) if status.code == 403 => {
            FailureCode::ClusterForbidden.because(status.message)
        }
        kube::Error::Api(status) if status.code == 401 => FailureCode::ClusterUnreachable
            .because("the API server does not accept the kubeconfig's credentials"),
        kube::Error::Api(status) => FailureCode::ClusterCallFailed.because(status.message),
        kube::Error::Auth(error) => {
            FailureCode::ClusterUnreachable.because(access::credentials_fault(&error))
        }
        error => {
            let cause = anyhow::Error::new(error);
            FailureCode::ClusterUnreachable
                .because(format!("cannot reach the API server: {}", cause.root_cause()))
        }
    }
}

pub(crate) fn watch_failure(error: watcher::Error) -> Failure {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => failure(error),
        WatchError(status) => failure(kube::Error::Api(status)),
        error => FailureCode::ClusterCallFailed.because(error.to_string()),
    }
}
