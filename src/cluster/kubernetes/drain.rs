//! Evictions.

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client,
    api::{DeleteParams, PostParams, Preconditions},
    core::Status,
};
use serde_json::{Value, json};

use super::{Kubernetes, events::Regarding, failure, status_code};
use crate::{
    cluster::Result,
    model::{DrainMode, DrainProgress, FreshPod, VmName},
};

const EVICTIONS_AT_ONCE: usize = 8;

enum Fate {
    Gone,
    Evicted,
    /// Another pod has its name by now. The next round sees what has become of it.
    Changed,
    Blocked(String),
}

impl Kubernetes {
    pub(super) async fn evict_pods(
        &self,
        node: &VmName,
        pods: &[FreshPod],
        mode: DrainMode,
        why: &str,
    ) -> Result<DrainProgress> {
        let verb = if mode == DrainMode::Force { "deleted" } else { "evicted" };
        let evict = async |pod: &FreshPod| {
            let fate = remove(&self.client, pod, mode).await;
            if matches!(fate, Ok(Fate::Evicted)) {
                let subject = Regarding::Pod { name: &pod.name, uid: &pod.uid };
                self.try_event(subject, "Evicted", &format!("nodeherd {verb} it from node {node}: {why}"))
                    .await;
            }
            fate
        };
        let evictions: Vec<_> = pods.iter().map(evict).collect();
        let fates: Vec<_> = stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).collect().await;
        let mut progress = DrainProgress::default();
        for (FreshPod { name, .. }, fate) in pods.iter().zip(fates) {
            match fate? {
                Fate::Gone => {}
                Fate::Evicted => {
                    progress.evicted.push(name.clone());
                    progress.leaving.push(name.clone());
                }
                Fate::Changed => progress.leaving.push(name.clone()),
                Fate::Blocked(why) => progress.blocked.push(format!("pod {name} cannot be evicted: {why}")),
            }
        }
        if !progress.evicted.is_empty() {
            let message = format!("nodeherd {verb} {}: {why}", progress.evicted.join(", "));
            self.try_event(Regarding::Node(node), "EvictedPods", &message).await;
        }
        Ok(progress)
    }
}

async fn remove(client: &Client, pod: &FreshPod, mode: DrainMode) -> Result<Fate> {
    let (namespace, name) = pod.name.split_once('/').unwrap_or_default();
    let pods = Api::<core::Pod>::namespaced(client.clone(), namespace);
    // A StatefulSet's pod may be back elsewhere under the same name by now.
    let this_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
    let result = if mode == DrainMode::Force {
        pods.delete(name, &DeleteParams::default().preconditions(this_pod)).await.map(drop)
    } else {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": this_pod},
        });
        pods.create_subresource::<_, Value>("eviction", name, &PostParams::default(), &eviction)
            .await
            .map(drop)
    };
    match result {
        Ok(()) => Ok(Fate::Evicted),
        Err(error) if status_code(&error) == Some(404) => Ok(Fate::Gone),
        Err(error) if status_code(&error) == Some(409) => Ok(Fate::Changed),
        Err(kube::Error::Api(status)) => Ok(Fate::Blocked(refusal(&status))),
        Err(error) => Err(failure(error)),
    }
}

/// The budget's name is in the causes, not in the message.
fn refusal(status: &Status) -> String {
    let cause = status.details.as_ref().and_then(|details| details.causes.first());
    cause.map_or(status.message.clone(), |cause| {
        format!("{}; give its pods room elsewhere, relax the budget, or force the removal", cause.message)
    })
}
