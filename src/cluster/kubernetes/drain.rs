//! One round of a drain.

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
    core::Status,
};
use serde_json::{Value, json};

use super::{UNFINISHED_PODS, convert, failure, if_found, status_code};
use crate::{clock, cluster::Result, model::*};

const EVICTIONS_AT_ONCE: usize = 8;
/// Past its grace period by this many seconds, a pod has been killed. Only a finalizer or a dead kubelet keeps it listed.
const KILLED_AFTER: i64 = 30;

enum Fate {
    Gone,
    Leaving,
    Blocked(String),
}

pub async fn round(client: &Client, name: &VmName, mode: DrainMode) -> Result<DrainProgress> {
    let cordoned = if_found(Api::<core::Node>::all(client.clone()).cordon(name.as_str()).await)?;
    let Some(node) = cordoned else { return Ok(DrainProgress::default()) };
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name},{UNFINISHED_PODS}"));
    let pods = Api::<core::Pod>::all(client.clone()).list(&on_node).await.map_err(failure)?;
    let removals: Vec<_> = pods
        .iter()
        .filter_map(|pod| Some((convert::workload(pod)?.name, pod)))
        .map(async |(name, pod)| remove(client, pod, mode).await.map(|fate| (name, fate)))
        .collect();
    let fates: Vec<_> = stream::iter(removals).buffered(EVICTIONS_AT_ONCE).try_collect().await?;

    let volumes = node.status.and_then(|status| status.volumes_attached).unwrap_or_default();
    let attached_volumes = volumes.into_iter().map(|volume| volume.name).collect();
    let mut progress = DrainProgress { attached_volumes, ..DrainProgress::default() };
    for (pod, fate) in fates {
        match fate {
            Fate::Gone => {}
            Fate::Leaving => progress.leaving.push(pod),
            Fate::Blocked(why) => progress.blocked.push(format!("pod {pod} cannot be evicted: {why}")),
        }
    }
    Ok(progress)
}

async fn remove(client: &Client, pod: &core::Pod, mode: DrainMode) -> Result<Fate> {
    if let Some(grace_ends) = &pod.metadata.deletion_timestamp {
        let is_killed = clock::now().as_second() > grace_ends.0.as_second() + KILLED_AFTER;
        return Ok(if is_killed { Fate::Gone } else { Fate::Leaving });
    }
    if mode == DrainMode::SparePinned && convert::workload(pod).is_some_and(|pod| pod.is_pinned) {
        return Ok(Fate::Blocked(format!("it {PINNED_BECAUSE}")));
    }
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let pods = Api::<core::Pod>::namespaced(client.clone(), &namespace);
    // A StatefulSet's pod may be back elsewhere under the same name by now.
    let this_pod = Preconditions { uid: pod.uid(), resource_version: None };
    let result = if mode == DrainMode::Force {
        pods.delete(&name, &DeleteParams::default().preconditions(this_pod)).await.map(drop)
    } else {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": this_pod},
        });
        pods.create_subresource::<_, Value>("eviction", &name, &PostParams::default(), &eviction)
            .await
            .map(drop)
    };
    match result {
        Ok(()) => Ok(Fate::Leaving),
        Err(error) if status_code(&error) == Some(404) => Ok(Fate::Gone),
        // The next round sees what has become of it.
        Err(error) if status_code(&error) == Some(409) => Ok(Fate::Leaving),
        Err(kube::Error::Api(status)) => Ok(Fate::Blocked(refusal(&status))),
        Err(error) => Err(failure(error)),
    }
}

/// The budget's name is in the causes, not in the message.
fn refusal(status: &Status) -> String {
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    cause.map_or(&status.message, |cause| &cause.message).clone()
}
