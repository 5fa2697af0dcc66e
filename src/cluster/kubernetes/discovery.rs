//! Finds the cluster's identity, version, endpoint and CA pins from the kubeconfig alone.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, Client, config::Kubeconfig};
use sha2::{Digest, Sha256};
use url::Url;
use x509_cert::{Certificate, der::Encode};

use super::failure;
use crate::{
    cluster::Result,
    model::{ClusterInfo, FailureCode, JoinMethod, JoinTarget, Joining},
};

pub async fn describe(client: &Client, joining: &Joining) -> Result<ClusterInfo> {
    let (namespaces, public) =
        (Api::<Namespace>::all(client.clone()), Api::<ConfigMap>::namespaced(client.clone(), "kube-public"));
    let (source, key) = if joining.method.is_rancher() {
        ("kube-root-ca.crt", "ca.crt")
    } else {
        ("cluster-info", "kubeconfig")
    };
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

fn join_target(joining: &Joining, announced: Option<&str>) -> std::result::Result<JoinTarget, String> {
    let target = match (joining.method, announced) {
        (JoinMethod::K3s | JoinMethod::Rke2, pem) => {
            let hash =
                pem.and_then(rancher_ca_hash).ok_or("kube-public/kube-root-ca.crt has no readable CA")?;
            JoinTarget { ca_pins: vec![hash], ..JoinTarget::default() }
        }
        (_, Some(kubeconfig)) => {
            from_cluster_info(kubeconfig).ok_or("kube-public/cluster-info has no readable server and CA")?
        }
        (JoinMethod::Script, None) => JoinTarget::default(),
        (JoinMethod::Kubeadm, None) => {
            let cure = "for a cluster that kubeadm did not make, set `cluster.join`";
            return Err(format!("there is no ConfigMap kube-public/cluster-info; {cure}"));
        }
    };
    Ok(JoinTarget { endpoint: joining.endpoint.clone().unwrap_or(target.endpoint), ..target })
}

/// k3s and RKE2 hash a lone certificate as it is written, and of a chain only the root.
fn rancher_ca_hash(pem: &str) -> Option<String> {
    let chain =
        Certificate::load_pem_chain(Some(pem).filter(|pem| !pem.trim().is_empty())?.as_bytes()).ok()?;
    let is_root = |certificate: &&Certificate| {
        certificate.tbs_certificate().subject() == certificate.tbs_certificate().issuer()
    };
    let hashed = if chain.len() == 1 { pem.into() } else { chain.iter().find(is_root)?.to_der().ok()? };
    Some(hex::encode(Sha256::digest(hashed)))
}

/// VMs use the server that `cluster-info` names, whatever address nodeherd itself uses.
fn from_cluster_info(kubeconfig: &str) -> Option<JoinTarget> {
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
        release: String::new(),
    })
}
