//! Acts as the kubelet of simulated machines towards a real API server.

use std::{collections::HashSet, pin::pin};

use async_trait::async_trait;
use futures_util::StreamExt;
use k8s_openapi::api::{coordination::v1::Lease, core::v1 as core};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    cluster::{
        Result,
        kubernetes::{
            Kubernetes, UNFINISHED_PODS, failure, if_found, ready_condition, status_code, watch_failure,
        },
    },
    model::{Failure, MachineType, Node, PARKED_ANNOTATION, Verdict, VmName},
    system::clock,
};

const PODS_AT_ONCE: usize = 16;

/// What the kubelet of a simulated machine does to the cluster.
#[async_trait]
pub trait SimKubelet: Send + Sync {
    async fn register(&self, node: &Node, machine: &MachineType) -> Result<()>;

    async fn report_ready(&self, name: &VmName, ready: &Verdict, boot_id: &str) -> Result<()>;

    async fn report_quiesced(&self, name: &VmName) -> Result<()>;

    async fn renew_lease(&self, name: &VmName) -> Result<()>;

    fn lease_interval(&self) -> std::time::Duration {
        std::time::Duration::from_secs(10)
    }

    /// Starts and ends, in name only, the pods bound to `nodes`. Returns only on an error.
    async fn run_pods(&self, nodes: watch::Receiver<HashSet<VmName>>) -> Failure;
}

#[async_trait]
impl SimKubelet for Kubernetes {
    async fn register(&self, node: &Node, machine: &MachineType) -> Result<()> {
        let mut capacity = json!({
            "cpu": machine.cpus.to_string(), "memory": machine.memory, "ephemeral-storage": machine.disk, "pods": "110",
        });
        node.resources.iter().for_each(|(name, amount)| capacity[name] = amount.to_string().into());
        let mut allocatable = capacity.clone();
        node.allocatable
            .memory
            .into_iter()
            .for_each(|bytes| allocatable["memory"] = format!("{bytes:.0}").into());
        let object = json!({
            "metadata": {"name": node.name, "labels": node.labels.to_labels()},
            "spec": {"providerID": node.provider_id, "taints": node.taints},
            "status": {
                "capacity": capacity,
                "allocatable": allocatable,
                "conditions": [ready_condition(&node.ready)],
                "nodeInfo": {"bootID": node.boot_id},
                "addresses": [{"type": "InternalIP", "address": node.address}],
            },
        });
        let status = Patch::Strategic(json!({"status": object["status"]}));
        if !self.post_node(object).await? {
            if_found(self.nodes().patch_status(node.name.as_str(), &PatchParams::default(), &status).await)?;
        }
        Ok(())
    }

    async fn report_quiesced(&self, name: &VmName) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {PARKED_ANNOTATION: ""}}}));
        if_found(self.nodes().patch(name.as_str(), &PatchParams::default(), &patch).await).map(drop)
    }

    async fn report_ready(&self, name: &VmName, ready: &Verdict, boot_id: &str) -> Result<()> {
        let patch = Patch::Strategic(
            json!({"status": {"conditions": [ready_condition(ready)], "nodeInfo": {"bootID": boot_id}}}),
        );
        if_found(self.nodes().patch_status(name.as_str(), &PatchParams::default(), &patch).await).map(drop)
    }

    async fn renew_lease(&self, name: &VmName) -> Result<()> {
        let Some(node) = self.nodes().get_metadata_opt(name.as_str()).await.map_err(failure)? else {
            return Ok(());
        };
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid()}]},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": format!("{:.6}", clock::now())},
        }));
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        leases
            .patch(name.as_str(), &PatchParams::apply("nodeherd").force(), &lease)
            .await
            .map(drop)
            .map_err(failure)
    }

    async fn run_pods(&self, mut nodes: watch::Receiver<HashSet<VmName>>) -> Failure {
        let all_pods = Api::<core::Pod>::all(self.client.clone());
        let mut running = nodes.borrow_and_update().clone();
        let listed = nodes.clone();
        let is_ours = |pod: &core::Pod| {
            pod.spec
                .as_ref()
                .and_then(|spec| spec.node_name.as_deref())
                .is_some_and(|node| listed.borrow().contains(&node.into()))
        };
        let bound = watcher::Config::default().fields(&format!("spec.nodeName!=,{UNFINISHED_PODS}"));
        let changes = watcher(all_pods.clone(), bound).applied_objects().map(async |pod| match pod {
            Ok(pod) if is_ours(&pod) => self.run_pod(&pod).await,
            Err(watcher::Error::WatchError(status)) if status.code == 410 => Ok(()),
            other => other.map(drop).map_err(watch_failure),
        });
        let mut changes = pin!(changes.buffer_unordered(PODS_AT_ONCE));
        loop {
            let result = tokio::select! {
                Some(result) = changes.next() => result,
                Ok(()) = nodes.changed() => {
                    let before = std::mem::replace(&mut running, nodes.borrow_and_update().clone());
                    self.catch_up(&all_pods, running.difference(&before).cloned().collect()).await
                }
            };
            if let Err(failure) = result {
                return failure;
            }
        }
    }
}

impl Kubernetes {
    /// Pods may have been bound or deleted while their machine was not running.
    async fn catch_up(&self, all_pods: &Api<core::Pod>, started: Vec<VmName>) -> Result<()> {
        for node in started {
            let on_node = ListParams::default().fields(&format!("spec.nodeName={node},{UNFINISHED_PODS}"));
            for pod in all_pods.list(&on_node).await.map_err(failure)?.items {
                self.run_pod(&pod).await?;
            }
        }
        Ok(())
    }

    async fn run_pod(&self, pod: &core::Pod) -> Result<()> {
        let pods = Api::<core::Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let result = if pod.metadata.deletion_timestamp.is_some() {
            let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
            pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(this_pod))
                .await
                .map(drop)
        } else if conditions.any(|condition| condition.type_ == "Ready" && condition.status == readiness(pod))
        {
            Ok(())
        } else {
            pods.patch_status(
                &pod.name_any(),
                &PatchParams::default(),
                &Patch::Strategic(running_status(pod)),
            )
            .await
            .map(drop)
        };
        match result {
            Err(error) if !matches!(status_code(&error), Some(404 | 409)) => Err(failure(error)),
            _ => Ok(()),
        }
    }
}

/// Nothing here opens a readiness gate.
fn readiness(pod: &core::Pod) -> &'static str {
    if pod.spec.as_ref().is_some_and(|spec| spec.readiness_gates.is_some()) { "False" } else { "True" }
}

fn running_status(pod: &core::Pod) -> Value {
    let now = format!("{:.0}", clock::now());
    let conditions = [("Initialized", "True"), ("ContainersReady", "True"), ("Ready", readiness(pod))]
        .map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now}));
    let running = |container: &core::Container| {
        json!({"name": container.name, "image": container.image, "imageID": "", "ready": true, "started": true,
               "restartCount": 0, "state": {"running": {"startedAt": now}}})
    };
    let containers: Value = pod.spec.iter().flat_map(|spec| &spec.containers).map(running).collect();
    json!({"status": {"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": containers}})
}
