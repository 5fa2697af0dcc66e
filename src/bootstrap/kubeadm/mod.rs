//! Joining with kubeadm: how a VM finds the cluster, and the file for `kubeadm join --config`.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;
use x509_cert::{Certificate, der::Encode};

use super::{
    registry::{ShellSteps, Traits},
    request::JoinRequest,
};
use crate::model::JoinTarget;

const FIRST_MINOR_WITH_V1BETA4: u16 = 31;
/// kubeadm's own five minutes would hide an unreachable endpoint for that long.
const DISCOVERY_TIMEOUT: &str = "1m0s";

pub(super) const KUBEADM: Traits = Traits {
    port: 6443,
    needs_endpoint: false,
    runs_own_script: false,
    needs_signed_tokens: true,
    token_group: "system:bootstrappers:kubeadm:default-node-token",
    announcement: ("cluster-info", "kubeconfig"),
    read_announcement,
    shell: Some(KUBEADM_STEPS),
};

pub(super) const KUBEADM_STEPS: ShellSteps = ShellSteps {
    packages_url: "https://pkgs.k8s.io/core:/stable:/v{minor}/deb/",
    api_server_port: None,
    file: ("join.yaml", join_configuration),
    steps: concat!(include_str!("../packages.sh"), include_str!("install.sh"), include_str!("kubeadm.sh")),
    release: |_| None,
};

/// For the methods whose VMs can join a cluster that has no `cluster-info`.
pub(super) fn read_optional_announcement(kubeconfig: Option<&str>) -> Result<JoinTarget, String> {
    match kubeconfig {
        Some(_) => read_announcement(kubeconfig),
        None => Ok(JoinTarget::default()),
    }
}

fn read_announcement(kubeconfig: Option<&str>) -> Result<JoinTarget, String> {
    let cure = "for a cluster that kubeadm did not make, set `cluster.join`";
    let kubeconfig = kubeconfig.ok_or(format!("there is no ConfigMap kube-public/cluster-info; {cure}"))?;
    from_cluster_info(kubeconfig).ok_or("kube-public/cluster-info has no readable server and CA".into())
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

fn join_configuration(request: &JoinRequest) -> String {
    let JoinRequest { name, version, registration, target, token, .. } = request;
    let mut args = request.kubelet_args.clone();
    args.insert("node-labels".into(), request.labels().join(","));

    let mut config = json!({
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": target.endpoint,
            "token": token,
            "caCertHashes": target.ca_pins,
        }},
        "nodeRegistration": {
            "name": name,
            "criSocket": "unix:///run/containerd/containerd.sock",
            "taints": registration.taints,
        },
    });
    if version.minor >= FIRST_MINOR_WITH_V1BETA4 {
        let args: Value = args.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        config["apiVersion"] = "kubeadm.k8s.io/v1beta4".into();
        config["nodeRegistration"]["kubeletExtraArgs"] = args;
        config["timeouts"] = json!({"discovery": DISCOVERY_TIMEOUT});
    } else {
        config["apiVersion"] = "kubeadm.k8s.io/v1beta3".into();
        config["nodeRegistration"]["kubeletExtraArgs"] = json!(args);
        config["discovery"]["timeout"] = DISCOVERY_TIMEOUT.into();
    }
    format!("{config:#}\n")
}
