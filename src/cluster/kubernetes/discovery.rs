//! Finds the cluster's identity, version, endpoint and CA pins from the kubeconfig alone.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, Client, config::Kubeconfig};
use sha2::{Digest, Sha256};
use url::Url;
use x509_cert::{Certificate, der::Encode};

use super::failure;
use crate::{cluster::Result, model::*};

pub async fn describe(client: &Client) -> Result<ClusterInfo> {
    let (namespaces, public) =
        (Api::<Namespace>::all(client.clone()), Api::<ConfigMap>::namespaced(client.clone(), "kube-public"));
    let (system, version, cluster_info) = tokio::try_join!(
        namespaces.get("kube-system"),
        client.apiserver_version(),
        public.get_opt("cluster-info")
    )
    .map_err(failure)?;
    // Distributions add a suffix, as in v1.34.3+k3s1.
    let release = version.git_version.split(['+', '-']).next().unwrap_or_default().parse();
    let unreadable =
        |_| FailureCode::ClusterCallFailed.because(format!("unknown version {}", version.git_version));
    let kubeconfig = cluster_info.and_then(|map| map.data?.remove("kubeconfig"));
    Ok(ClusterInfo {
        identity: system.metadata.uid.unwrap_or_default(),
        version: release.map_err(unreadable)?,
        join: match kubeconfig {
            Some(text) => {
                join_target(&text).ok_or("kube-public/cluster-info has no readable server and CA".into())
            }
            None => Err(
                "there is no ConfigMap kube-public/cluster-info; kubeadm joins only clusters that it made"
                    .into(),
            ),
        },
    })
}

/// VMs use the server that `cluster-info` names, whatever address nodeherd itself uses.
fn join_target(kubeconfig: &str) -> Option<JoinTarget> {
    let cluster = Kubeconfig::from_yaml(kubeconfig).ok()?.clusters.into_iter().next()?.cluster?;
    let server = Url::parse(&cluster.server?).ok()?;
    let pem = STANDARD
        .decode(cluster.certificate_authority_data?)
        .ok()
        .filter(|pem| !pem.trim_ascii().is_empty())?;
    let pin = |certificate: &Certificate| {
        let public_key = certificate.tbs_certificate().subject_public_key_info().to_der().ok()?;
        Some(format!("sha256:{}", hex::encode(Sha256::digest(public_key))))
    };
    Some(JoinTarget {
        endpoint: format!("{}:{}", server.host_str()?, server.port_or_known_default()?),
        ca_pins: Certificate::load_pem_chain(&pem).ok()?.iter().map(pin).collect::<Option<_>>()?,
    })
}
