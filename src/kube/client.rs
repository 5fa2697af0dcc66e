//! The calls that the controller makes to the API server.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use k8s_openapi::{
    api::core::v1::Secret, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api,
    api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams},
    runtime::watcher,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    objects::{FIELD_MANAGER, FINALIZER, Listing, NodeGroup, SECRET_LABEL, UserData, Watched},
    status::Status,
};
use crate::{
    cluster::{
        Change, Changes, Result,
        kubernetes::{self, Kubernetes, failure, if_found, status_code},
    },
    config::Config,
};

pub(crate) const CRD_NAME: &str = "nodegroups.nodeherd.io";
pub(super) const NO_CRD: &str = "the CustomResourceDefinition nodegroups.nodeherd.io is not installed";
const RELIST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Resources {
    pub(super) cluster: Kubernetes,
    pub(super) secrets_namespace: String,
}

impl Resources {
    pub fn connect(config: &Config) -> anyhow::Result<Self> {
        let cluster = Kubernetes::connect(config.cluster.access().context("the cluster is simulated")?)?;
        let own = || cluster.client.default_namespace().into();
        Ok(Self { secrets_namespace: config.kube.secrets_namespace.clone().unwrap_or_else(own), cluster })
    }

    /// For `nodeherd doctor`. The rights are those of `deploy/rbac-node-groups.yaml`.
    pub async fn check(&self) -> anyhow::Result<()> {
        let rights: [(&[&str], _, _, _); 5] = [
            (&["list", "watch", "patch"], CRD_NAME, "", ""),
            (&["patch"], "nodegroups.nodeherd.io/status", "", ""),
            (&["patch"], "nodegroups.nodeherd.io/scale", "", ""),
            (&["get"], "customresourcedefinitions.apiextensions.k8s.io", "", CRD_NAME),
            (&["list", "watch"], "secrets", self.secrets_namespace.as_str(), ""),
        ];
        let missing = self.cluster.missing_of(&rights).await?;
        ensure!(missing.is_empty(), "it may not {}", missing.join(", "));
        self.definition().await?.map(drop).context(NO_CRD)
    }

    fn api(&self) -> Api<NodeGroup> {
        Api::all(self.cluster.client.clone())
    }

    /// The CustomResourceDefinition, read afresh.
    pub(super) async fn definition(&self) -> Result<Option<ObjectMeta>> {
        let api = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(self.cluster.client.clone());
        Ok(if_found(api.get(CRD_NAME).await)?.map(|found| found.metadata))
    }

    pub(super) async fn watch_groups(&self, listing: watch::Sender<Listing<NodeGroup>>) {
        keep_listed(listing, || kubernetes::watch(self.api(), watcher::Config::default(), Some)).await
    }

    pub(super) async fn watch_secrets(&self, listing: watch::Sender<Listing<UserData>>) {
        let api = Api::<Secret>::namespaced(self.cluster.client.clone(), &self.secrets_namespace);
        let labelled = watcher::Config::default().labels(SECRET_LABEL);
        keep_listed(listing, || kubernetes::watch(api.clone(), labelled.clone(), |it| Some(it.into()))).await
    }

    /// Like each write here, it gives the new version, or none if `resource` is not the latest.
    pub(super) async fn set_finalizer(
        &self,
        resource: &NodeGroup,
        is_set: bool,
    ) -> Result<Option<NodeGroup>> {
        let others = resource.finalizers().filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(is_set.then_some(FINALIZER)).collect();
        let patch = patch_of(resource, json!({"metadata": {"finalizers": finalizers}}));
        unless_stale(self.api().patch(resource.name().as_str(), &as_nodeherd(), &patch).await)
    }

    pub(super) async fn set_status(
        &self,
        resource: &NodeGroup,
        status: &Status,
    ) -> Result<Option<NodeGroup>> {
        let patch = patch_of(resource, json!({"status": status}));
        unless_stale(self.api().patch_status(resource.name().as_str(), &as_nodeherd(), &patch).await)
    }

    pub(super) async fn set_replicas(&self, resource: &NodeGroup, replicas: u32) -> Result<()> {
        let patch = patch_of(resource, json!({"spec": {"replicas": replicas}}));
        unless_stale(self.api().patch_scale(resource.name().as_str(), &as_nodeherd(), &patch).await).map(drop)
    }
}

fn as_nodeherd() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

fn patch_of(resource: &NodeGroup, mut patch: Value) -> Patch<Value> {
    patch["metadata"]["resourceVersion"] = resource.version().into();
    Patch::Merge(patch)
}

fn unless_stale<T>(result: kube::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(status_code(&error), Some(404 | 409)) => Ok(None),
        result => result.map(Some).map_err(failure),
    }
}

/// After a failure it lists anew, because a restored cluster does not know the version at which the watch stopped.
async fn keep_listed<T: Watched>(listing: watch::Sender<Listing<T>>, open: impl Fn() -> Changes<T>) {
    loop {
        let mut changes = open();
        while let Some(change) = changes.next().await {
            let has_failed = change.is_err();
            listing.send_modify(|listing| take_in(listing, change));
            if has_failed {
                break;
            }
        }
        drop(changes);
        tokio::time::sleep(RELIST_PAUSE).await;
    }
}

fn take_in<T: Watched>(listing: &mut Listing<T>, change: Result<Change<T>>) {
    match (change, &mut *listing) {
        (Err(failure), _) => *listing = Listing::Failed(failure),
        (Ok(Change::All(all)), _) => {
            *listing = Listing::Whole(all.into_iter().map(|it| (it.key(), Arc::new(it))).collect())
        }
        (Ok(Change::Put(mut object)), Listing::Whole(all)) => {
            if let Some(earlier) = all.get(&object.key()) {
                object.succeed(earlier);
            }
            all.insert(object.key(), Arc::new(object));
        }
        (Ok(Change::Gone(object)), Listing::Whole(all)) => _ = all.remove(&object.key()),
        _ => {}
    }
}
