//! Reads all pods of one workload from the API server, because the workload's own status lags behind an eviction.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::Value;

use super::{convert, failure, owners};
use crate::{
    cluster::{
        Result,
        pods::{controller, has_ended, timestamp},
    },
    model::{Controller, FailureCode, Replica, ReplicaState, Replicas},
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
    let condition = |kind: &str| {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.find(|condition| condition.type_ == kind)
    };
    let has_lasted = |ready: &core::PodCondition| {
        let since = ready.last_transition_time.as_ref().and_then(timestamp);
        min_ready.is_zero() || since.is_some_and(|since| since + min_ready <= now)
    };
    let state = if pod.metadata.deletion_timestamp.is_some() {
        ReplicaState::Terminating
    } else if condition("Ready").is_some_and(|ready| ready.status == "True" && has_lasted(ready)) {
        ReplicaState::Available
    } else if condition("PodScheduled").is_some_and(|scheduled| scheduled.status == "False") {
        ReplicaState::Unschedulable
    } else {
        ReplicaState::Starting
    };
    let since = pod.metadata.deletion_timestamp.as_ref().or(pod.metadata.creation_timestamp.as_ref());
    Some(Replica { name: convert::key(pod), uid: pod.uid()?, state, since: timestamp(since?)? })
}

pub(super) async fn read(client: &Client, Controller { uid, owner }: &Controller) -> Result<Replicas> {
    // A kind of the same name from another group has other fields.
    let is_built_in = ["v1", "apps/v1"].contains(&owner.api_version.as_str());
    let found = if is_built_in { owners::get(client, owner).await? } else { None };
    let Some(workload) =
        found.filter(|it| it.uid().as_ref() == Some(uid) && it.metadata.deletion_timestamp.is_none())
    else {
        return Ok(Replicas::default());
    };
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
    let is_its = |pod: &&core::Pod| !has_ended(pod) && controller(pod).is_some_and(|it| it.uid == *uid);
    let min_ready = Duration::from_secs(spec["minReadySeconds"].as_u64().unwrap_or(0));
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    Ok(Replicas {
        wanted,
        pods: pods.iter().filter(is_its).filter_map(|pod| replica(pod, min_ready, clock::now())).collect(),
        cannot_be_made: conditions.any(|it| it["type"] == "ReplicaFailure" && it["status"] == "True"),
    })
}
