//! What is on the nodes: watched, and read afresh before a step that cannot be undone.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
use kube::{Api, ResourceExt, api::ListParams, runtime::watcher::Config};
use tokio::{sync::Mutex, time::Instant};

use super::{Kubernetes, UNFINISHED_PODS, convert, failure};
use crate::{
    cluster::{Changes, ContentChange, ContentChanges, Result, listing, pods},
    model::{BoundPod, Budget, FreshNode, FreshPod, LocalVolumes, TiedVolume, VmName},
    system::clock,
};

/// Past its grace period by this many seconds, a pod has been killed. Only a finalizer or a dead kubelet keeps it listed.
const KILLED_AFTER: i64 = 30;

/// The last listing of volumes, and when it began.
pub(super) type VolumeListing = Mutex<Option<(Instant, Arc<LocalVolumes>)>>;

fn fresh_pod(pod: &core::Pod) -> Option<FreshPod> {
    let grace_ends = pod.metadata.deletion_timestamp.as_ref();
    let is_killed = grace_ends.is_some_and(|end| clock::now().as_second() > end.0.as_second() + KILLED_AFTER);
    Some(FreshPod {
        uid: pod.uid()?,
        owner_uid: pods::controller(pod).map(|owner| owner.uid.clone()),
        ..convert::bound_pod(pod).filter(|_| !is_killed)?.into()
    })
}

impl Kubernetes {
    pub(super) fn watch_bound_pods(&self) -> Changes<BoundPod> {
        let bound = Config::default().fields(&format!("spec.nodeName!=,{UNFINISHED_PODS}"));
        self.watch(bound, |pod| convert::bound_pod(&pod))
    }

    /// It begins with a consistent listing, in pages.
    fn watch_volumes(&self) -> Changes<(String, Option<TiedVolume>)> {
        self.watch(Config::default(), |volume| Some(convert::volume(volume)))
    }

    fn watch_claims(&self) -> Changes<(String, bool)> {
        self.watch(Config::default(), |claim| Some(convert::claim(claim)))
    }

    pub(super) fn content_watches(&self) -> Vec<ContentChanges> {
        let budget = |budget: PodDisruptionBudget| Some((convert::key(&budget), Budget::of(&budget)));
        vec![
            self.watch_bound_pods().map_ok(ContentChange::Pods).boxed(),
            self.watch_volumes().map_ok(ContentChange::Volumes).boxed(),
            self.watch_claims().map_ok(ContentChange::Claims).boxed(),
            self.watch(Config::default(), budget).map_ok(ContentChange::Budgets).boxed(),
        ]
    }

    pub(super) async fn fresh_node(&self, name: &VmName) -> Result<Option<FreshNode>> {
        let Some(node) = self.nodes().get_opt(name.as_str()).await.map_err(failure)? else { return Ok(None) };
        let on_node = ListParams::default().fields(&format!("spec.nodeName={name},{UNFINISHED_PODS}"));
        let pods = Api::<core::Pod>::all(self.client.clone()).list(&on_node).await.map_err(failure)?;
        let attached = node.status.iter().flat_map(|status| status.volumes_attached.iter().flatten());
        Ok(Some(FreshNode {
            attached_volumes: attached.map(|volume| volume.name.clone()).collect(),
            pods: pods.iter().filter_map(fresh_pod).collect(),
            node: convert::node(node),
        }))
    }

    /// Nodes that leave together share a listing, if it began after they asked.
    pub(super) async fn fresh_volumes(&self) -> Result<Arc<LocalVolumes>> {
        let asked_at = Instant::now();
        let mut last = self.volume_listing.lock().await;
        if let Some((_, volumes)) = last.as_ref().filter(|(began_at, _)| *began_at > asked_at) {
            return Ok(volumes.clone());
        }
        let (began_at, mut volumes) = (Instant::now(), LocalVolumes::default());
        let (listed, claims) = tokio::try_join!(listing(self.watch_volumes()), listing(self.watch_claims()))?;
        volumes.put_all(listed);
        volumes.ephemeral_claims =
            claims.into_iter().filter_map(|(name, is_ephemeral)| is_ephemeral.then_some(name)).collect();
        Ok(last.insert((began_at, Arc::new(volumes))).1.clone())
    }
}
