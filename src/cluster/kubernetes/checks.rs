//! What `nodeherd doctor` asks of a cluster.

use std::time::Duration;

use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    core::v1::ConfigMap,
};
use kube::{Api, api::PostParams};

use super::{Kubernetes, failure, tokens};
use crate::{
    cluster::Result,
    model::{FailureCode, Installation, InstallationId, VmName},
    system::clock,
};

const SIGNING_LIMIT: Duration = Duration::from_secs(10);

/// Verbs, resource with its API group, namespace and name.
type Right<'a> = (&'a [&'a str], &'a str, &'a str, &'a str);

/// As in `deploy/rbac.yaml`.
const RIGHTS: &[Right] = &[
    (&["get", "list", "watch", "create", "patch", "delete"], "nodes", "", ""),
    (&["list", "watch", "delete"], "pods", "", ""),
    (&["create"], "pods/eviction", "", ""),
    (&["create", "get", "delete"], "secrets", "kube-system", ""),
    (&["get"], "namespaces", "kube-system", "kube-system"),
    (&["get"], "configmaps", "kube-public", "cluster-info"),
    (&["get"], "configmaps", "kube-public", "kube-root-ca.crt"),
    (&["get", "create", "patch"], "configmaps", "kube-system", "nodeherd-installations"),
    (&["get", "create", "patch"], "configmaps", "kube-system", "nodeherd-data"),
    (&["get", "list", "watch"], "deployments.apps", "", ""),
    (&["get", "list", "watch"], "replicasets.apps", "", ""),
    (&["list"], "controllerrevisions.apps", "", ""),
    (&["get", "list", "watch"], "statefulsets.apps", "", ""),
    (&["get", "list"], "jobs.batch", "", ""),
    (&["get", "list", "watch"], "cronjobs.batch", "", ""),
    (&["list", "watch"], "replicas.longhorn.io", "", ""),
    (&["list", "watch"], "shards.longhorn.io", "", ""),
    (&["list", "watch"], "diskpools.openebs.io", "", ""),
    (&["list", "watch"], "linstorsatellites.piraeus.io", "", ""),
    (&["list", "watch"], "namespaces", "", ""),
    (&["list", "watch"], "persistentvolumeclaims", "", ""),
    (&["list", "watch"], "persistentvolumes", "", ""),
    (&["list", "watch"], "storageclasses.storage.k8s.io", "", ""),
    (&["list", "watch"], "csidrivers.storage.k8s.io", "", ""),
    (&["list", "watch"], "csinodes.storage.k8s.io", "", ""),
    (&["list", "watch"], "csistoragecapacities.storage.k8s.io", "", ""),
    (&["get", "list", "watch"], "daemonsets.apps", "", ""),
    (&["list", "watch"], "poddisruptionbudgets.policy", "", ""),
    (&["create"], "events", "", ""),
    (&["list"], "limitranges", "", ""),
    (&["list"], "runtimeclasses.node.k8s.io", "", ""),
    (&["list"], "priorityclasses.scheduling.k8s.io", "", ""),
];

impl Kubernetes {
    /// Each as `VERB RESOURCE`.
    pub async fn missing_rights(&self) -> Result<Vec<String>> {
        self.missing_of(RIGHTS).await
    }

    pub(crate) async fn missing_of(&self, rights: &[Right<'_>]) -> Result<Vec<String>> {
        let mut missing = Vec::new();
        for &(verbs, path, namespace, name) in rights {
            let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
            let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
            for verb in verbs {
                let attributes = ResourceAttributes {
                    verb: Some((*verb).into()),
                    resource: Some(resource.into()),
                    group: Some(group.into()),
                    subresource: Some(subresource.into()),
                    namespace: Some(namespace.into()),
                    name: Some(name.into()),
                    ..Default::default()
                };
                let spec = SelfSubjectAccessReviewSpec {
                    resource_attributes: Some(attributes),
                    ..Default::default()
                };
                let review = SelfSubjectAccessReview { spec, ..Default::default() };
                let answer = Api::all(self.client.clone())
                    .create(&PostParams::default(), &review)
                    .await
                    .map_err(failure)?;
                if !answer.status.is_some_and(|status| status.allowed) {
                    missing.push(format!("{verb} {path}"));
                }
            }
        }
        Ok(missing)
    }

    /// Makes a token that soon expires, waits for the cluster to sign with it, and deletes it.
    pub async fn check_token_signing(&self) -> Result<()> {
        let name = VmName::from("doctor");
        let token = Installation::new(InstallationId::default(), rand::random()).join_token(&name);
        tokens::create(&self.client, self.joining.method, &name, &token, clock::now() + SIGNING_LIMIT * 6)
            .await?;
        let public = Api::<ConfigMap>::namespaced(self.client.clone(), "kube-public");
        let signed = async {
            let signature = format!("jws-kubeconfig-{}", token.id);
            while !public
                .get("cluster-info")
                .await
                .map_err(failure)?
                .data
                .unwrap_or_default()
                .contains_key(&signature)
            {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(())
        };
        let unsigned = |_| {
            Err(FailureCode::TokenNotSigned.because("a new bootstrap token got no signature in cluster-info"))
        };
        let result = tokio::time::timeout(SIGNING_LIMIT, signed).await.unwrap_or_else(unsigned);
        tokens::delete(&self.client, &name, &token).await.and(result)
    }
}
