//! What is on the nodes: watched, and read afresh before a step that cannot be undone.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
use kube::{Api, ResourceExt, api::ListParams, runtime::watcher::Config};
use strum::IntoEnumIterator;
use tokio::{sync::Mutex, time::Instant};

use super::{Kubernetes, convert, failure, storage_systems};
use crate::{
    cluster::{
        Changes, ContentChange, ContentChanges, Result, listing,
        mounts::mounts,
        pods,
        writers::{Revision, Writer, Writers},
    },
    model::{Budget, Controller, FailureCode, FreshNode, FreshPod, NodePod, Storage, StorageKind, VmName},
    system::clock,
};

/// Past its grace period by this many seconds, a pod has been killed. Only a finalizer or a dead kubelet keeps it listed.
const KILLED_AFTER: i64 = 30;

/// The last listing of volumes and storage systems, and when it began.
pub(super) type StorageListing = Mutex<Option<(Instant, Arc<Storage>)>>;

fn fresh_pod(pod: &core::Pod) -> Option<FreshPod> {
    let grace_ends = pod.metadata.deletion_timestamp.as_ref();
    let is_killed = grace_ends.is_some_and(|end| clock::now().as_second() > end.0.as_second() + KILLED_AFTER);
    let NodePod { name, traits, .. } = convert::pod(pod).filter(|_| !is_killed)?;
    let controller = pods::controller(pod).map(|parent| Controller {
        uid: parent.uid.clone(),
        deployment: super::replicas::deployment_of(pod).map(Into::into),
        owner: pods::owner_from(parent, pod.namespace().unwrap_or_default()),
    });
    Some(FreshPod { name, uid: pod.uid()?, controller, traits: traits? })
}

impl Kubernetes {
    /// A pod that has ended still shows where it has written.
    pub(super) fn watch_node_pods(&self) -> Changes<NodePod> {
        self.watch(Config::default().fields("spec.nodeName!="), |pod| convert::pod(&pod))
    }

    /// Each begins with a consistent listing, in pages.
    fn storage_watches(&self) -> Vec<ContentChanges> {
        let volumes = self.watch(Config::default(), |volume| Some(convert::volume(volume)));
        let claims = self.watch(Config::default(), |claim| Some(convert::claim(claim)));
        let mut watches = vec![
            volumes.map_ok(ContentChange::Volumes).boxed(),
            claims.map_ok(ContentChange::Claims).boxed(),
        ];
        watches.extend(StorageKind::iter().map(|kind| storage_systems::watch(self.client.clone(), kind)));
        watches
    }

    pub(super) fn content_watches(&self) -> Vec<ContentChanges> {
        let budget = |budget: PodDisruptionBudget| Some((convert::key(&budget), Budget::of(&budget)));
        let mut watches = self.storage_watches();
        watches.push(self.watch_node_pods().map_ok(ContentChange::Pods).boxed());
        watches.push(self.watch(Config::default(), budget).map_ok(ContentChange::Budgets).boxed());
        watches
    }

    pub(super) async fn fresh_node(&self, name: &VmName) -> Result<Option<FreshNode>> {
        let Some(node) = self.nodes().get_opt(name.as_str()).await.map_err(failure)? else { return Ok(None) };
        let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
        let pods = Api::<core::Pod>::all(self.client.clone()).list(&on_node).await.map_err(failure)?;
        let attached = node.status.iter().flat_map(|status| status.volumes_attached.iter().flatten());
        Ok(Some(FreshNode {
            attached_volumes: attached.map(|volume| volume.name.clone()).collect(),
            pods: pods.iter().filter_map(fresh_pod).collect(),
            mounts: pods.iter().filter_map(mounts).collect(),
            node: convert::node(node),
        }))
    }

    pub(super) fn writer_watches(&self) -> [Changes<Writer>; 3] {
        [
            self.watch(Config::default(), Writer::of_deployment),
            self.watch(Config::default(), Writer::of_stateful_set),
            self.watch(Config::default(), Writer::of_cron_job),
        ]
    }

    pub(super) async fn writers(&self) -> Result<Writers> {
        let rare = [
            self.watch(Config::default(), Writer::of_job),
            self.watch(Config::default(), Writer::of_replica_set),
            self.watch(Config::default(), Writer::of_daemon_set),
        ];
        let workloads = self.writer_watches().into_iter().chain(rare);
        let revisions = [
            self.watch(Config::default(), Revision::of_replica_set),
            self.watch(Config::default(), Revision::of_controller_revision),
        ];
        let (workloads, revisions) =
            tokio::try_join!(try_join_all(workloads.map(listing)), try_join_all(revisions.map(listing)))?;
        Ok(Writers { workloads: workloads.concat(), revisions: revisions.concat() })
    }

    /// Nodes that leave together share a listing, if it began after they asked.
    pub(super) async fn fresh_storage(&self) -> Result<Arc<Storage>> {
        let asked_at = Instant::now();
        let mut last = self.storage_listing.lock().await;
        if let Some((_, storage)) = last.as_ref().filter(|(began_at, _)| *began_at > asked_at) {
            return Ok(storage.clone());
        }
        let (began_at, mut storage) = (Instant::now(), Storage::default());
        for listing in try_join_all(self.storage_watches().iter_mut().map(TryStreamExt::try_next)).await? {
            let listing = listing
                .ok_or_else(|| FailureCode::ClusterUnreachable.because("the watch gave no listing"))?;
            listing.apply_to(&mut storage);
        }
        Ok(last.insert((began_at, Arc::new(storage))).1.clone())
    }
}

#[test]
fn a_drain_does_not_wait_for_a_pod_that_a_hung_guest_never_reports_as_killed() {
    let is_awaited = |seconds_past_grace: i64| {
        let grace_ends = clock::now() - jiff::SignedDuration::from_secs(seconds_past_grace);
        let metadata =
            serde_json::json!({"name": "a", "namespace": "a", "uid": "a", "deletionTimestamp": grace_ends});
        let pod = serde_json::json!({"metadata": metadata, "spec": {"nodeName": "vm", "containers": []}});
        fresh_pod(&serde_json::from_value(pod).unwrap()).is_some()
    };
    assert_eq!([-600, 0, KILLED_AFTER + 2].map(is_awaited), [true, true, false]);
}
