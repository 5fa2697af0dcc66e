//! Reads all pods of one workload from the API server, because the workload's own status lags behind an eviction.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde_json::Value;

use super::{convert, failure, owners};
use crate::{
    cluster::{
        Result,
        pods::{condition, controller, has_ended, is_unschedulable, timestamp},
    },
    model::{Controller, FailureCode, Owner, Replica, ReplicaState, Replicas},
    system::clock,
};

/// A ReplicationController's selector is a plain map of labels.
fn selector(kind: &str, selector: &Value) -> Option<kube::core::Selector> {
    let selector = match kind {
        "ReplicationController" => serde_json::json!({"matchLabels": selector}),
        _ => selector.clone(),
    };
    serde_json::from_value::<LabelSelector>(selector).ok()?.try_into().ok()
}

fn replica(pod: &core::Pod, min_ready: Duration, now: Timestamp) -> Option<Replica> {
    let has_lasted = |ready: &core::PodCondition| {
        let since = ready.last_transition_time.as_ref().and_then(timestamp);
        min_ready.is_zero() || since.is_some_and(|since| since + min_ready <= now)
    };
    let state = if pod.metadata.deletion_timestamp.is_some() {
        ReplicaState::Terminating
    } else if condition(pod, "Ready").is_some_and(|ready| ready.status == "True" && has_lasted(ready)) {
        ReplicaState::Available
    } else if is_unschedulable(pod) {
        ReplicaState::Unschedulable
    } else {
        ReplicaState::Starting
    };
    let since = pod.metadata.deletion_timestamp.as_ref().or(pod.metadata.creation_timestamp.as_ref());
    Some(Replica { name: convert::key(pod), uid: pod.uid()?, state, since: timestamp(since?)? })
}

/// A Deployment names each of its ReplicaSets after itself and the hash that it labels their pods with.
pub(super) fn deployment_of(pod: &core::Pod) -> Option<&str> {
    let replica_set = controller(pod).filter(|owner| owner.kind == "ReplicaSet")?;
    replica_set.name.strip_suffix(pod.labels().get("pod-template-hash")?)?.strip_suffix('-')
}

/// The pod's Deployment, or else its controller, unless that is gone or is being deleted.
async fn find(client: &Client, parent: &Controller) -> Result<Option<(Owner, DynamicObject)>> {
    // A kind of the same name from another group has other fields.
    if !["v1", "apps/v1"].contains(&parent.owner.api_version.as_str()) {
        return Ok(None);
    }
    let is_live = |object: &DynamicObject| object.metadata.deletion_timestamp.is_none();
    if parent.deployment.is_some()
        && let Some(deployment) = owners::get(client, &parent.workload()).await?.filter(is_live)
    {
        return Ok(Some((parent.workload(), deployment)));
    }
    let found = owners::get(client, &parent.owner).await?;
    Ok(found
        .filter(|it| is_live(it) && it.uid().as_ref() == Some(&parent.uid))
        .map(|it| (parent.owner.clone(), it)))
}

pub(super) async fn read(client: &Client, parent: &Controller) -> Result<Replicas> {
    let Some((owner, workload)) = find(client, parent).await? else { return Ok(Replicas::default()) };
    let (spec, status) = (&workload.data["spec"], &workload.data["status"]);
    let wanted = spec["replicas"].as_u64().unwrap_or(1) as u32;
    if wanted <= 1 {
        return Ok(Replicas { wanted, ..Replicas::default() });
    }
    let unreadable = || format!("the selector of {} {} cannot be read", owner.kind, owner.name);
    let selector = selector(&owner.kind, &spec["selector"]);
    let selector = selector.ok_or_else(|| FailureCode::ClusterCallFailed.because(unreadable()))?;
    let api = Api::<core::Pod>::namespaced(client.clone(), &owner.namespace);
    let pods = api.list(&ListParams::default().labels_from(&selector)).await.map_err(failure)?;
    let is_its = |pod: &&core::Pod| {
        let is_owned = match owner.kind.as_str() {
            "Deployment" => deployment_of(pod) == Some(&owner.name),
            _ => controller(pod).is_some_and(|it| it.uid == parent.uid),
        };
        is_owned && !has_ended(pod)
    };
    let pods: Vec<_> = pods.iter().filter(is_its).collect();
    let has_one_template = pods.iter().all(|pod| controller(pod).is_some_and(|it| it.uid == parent.uid));
    let min_ready = Duration::from_secs(spec["minReadySeconds"].as_u64().unwrap_or(0));
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    Ok(Replicas {
        wanted,
        pods: pods.iter().filter_map(|pod| replica(pod, min_ready, clock::now())).collect(),
        are_alike: has_one_template && owner.kind != "StatefulSet",
        cannot_be_made: conditions.any(|it| it["type"] == "ReplicaFailure" && it["status"] == "True"),
    })
}
