//! LabelsAndTaints the leader's pod for its Service. Readiness cannot do that: a Deployment with an unready standby never finishes a rollout.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::{Kubernetes, failure, if_found};
use crate::cluster::Result;

const LABEL: &str = "nodeherd.io/leader";
const CALL_LIMIT: Duration = Duration::from_secs(10);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// A call of the last leader may land late.
const LOOK_INTERVAL: Duration = Duration::from_secs(15);

impl Kubernetes {
    /// Runs until dropped.
    pub(crate) async fn keep_leader_label(self, pod: String) -> anyhow::Result<()> {
        loop {
            let marked = tokio::time::timeout(CALL_LIMIT, self.mark_leader(&pod)).await;
            if let Ok(Err(failure)) = &marked {
                tracing::warn!(%failure, "cannot label pod {pod} as the leader's");
            }
            tokio::time::sleep(if matches!(marked, Ok(Ok(()))) { LOOK_INTERVAL } else { AFTER_FAILURE })
                .await;
        }
    }

    async fn mark_leader(&self, own: &str) -> Result<()> {
        let (pods, params) = (Api::<Pod>::default_namespaced(self.client.clone()), PatchParams::default());
        let label = |value: Option<&str>| Patch::Merge(json!({"metadata": {"labels": {LABEL: value}}}));
        let marked = pods.list(&ListParams::default().labels(LABEL)).await.map_err(failure)?;
        let marked: Vec<_> = marked.into_iter().filter_map(|pod| pod.metadata.name).collect();
        if !marked.iter().any(|name| name == own) {
            pods.patch(own, &params, &label(Some("true"))).await.map_err(failure)?;
        }
        for former in marked.iter().filter(|name| *name != own) {
            if_found(pods.patch(former, &params, &label(None)).await)?;
        }
        Ok(())
    }
}
