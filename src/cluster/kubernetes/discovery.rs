//! Finds the cluster's identity, version, endpoint and CA pins from the kubeconfig alone.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, Client};

use super::failure;
use crate::{
    cluster::Result,
    model::{ClusterInfo, FailureCode, JoinTarget, Joining},
};

pub async fn describe(client: &Client, joining: &Joining) -> Result<ClusterInfo> {
    let (namespaces, public) =
        (Api::<Namespace>::all(client.clone()), Api::<ConfigMap>::namespaced(client.clone(), "kube-public"));
    let (source, key) = joining.method.traits().announcement;
    let (system, version, announced) =
        tokio::try_join!(namespaces.get("kube-system"), client.apiserver_version(), public.get_opt(source))
            .map_err(failure)?;
    // Distributions add a suffix, as in v1.34.3+k3s1.
    let release = version.git_version.split(['+', '-']).next().unwrap_or_default().parse();
    let unreadable =
        |_| FailureCode::ClusterCallFailed.because(format!("unknown version {}", version.git_version));
    let announced = announced.and_then(|map| map.data?.remove(key));
    Ok(ClusterInfo {
        identity: system.metadata.uid.unwrap_or_default(),
        version: release.map_err(unreadable)?,
        join: join_target(joining, announced.as_deref())
            .map(|target| JoinTarget { release: version.git_version.clone(), ..target }),
    })
}

impl super::Kubernetes {
    /// In PEM.
    pub(crate) async fn authorities(&self) -> Result<Option<String>> {
        let public = Api::<ConfigMap>::namespaced(self.client.clone(), "kube-public");
        let map = public.get_opt("kube-root-ca.crt").await.map_err(failure)?;
        Ok(map.and_then(|map| map.data?.remove("ca.crt")))
    }
}

fn join_target(joining: &Joining, announced: Option<&str>) -> std::result::Result<JoinTarget, String> {
    let target = (joining.method.traits().read_announcement)(announced)?;
    Ok(JoinTarget { endpoint: joining.endpoint.clone().unwrap_or(target.endpoint), ..target })
}

/// `None` if the cluster does not serve the group.
pub(super) async fn api_group(
    client: &Client,
    group: &str,
) -> kube::Result<Option<kube::discovery::ApiGroup>> {
    match kube::discovery::group(client, group).await {
        Err(kube::Error::Discovery(kube::error::DiscoveryError::MissingApiGroup(_))) => Ok(None),
        found => found.map(Some),
    }
}
