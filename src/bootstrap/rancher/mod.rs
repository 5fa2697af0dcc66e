//! Joining as a k3s or RKE2 agent. The two differ in little but their names.

use serde_json::json;
use sha2::{Digest, Sha256};
use x509_cert::{Certificate, der::Encode};

use super::{
    NODE_IP_PLACEHOLDER,
    registry::{ShellSteps, Traits},
    request::{JoinRequest, pairs},
};
use crate::model::{JoinMethod, JoinTarget};

pub(super) const K3S: Traits = Traits {
    port: 6443,
    needs_endpoint: true,
    runs_own_script: false,
    needs_signed_tokens: false,
    token_group: "system:bootstrappers:k3s:default-node-token",
    announcement: ("kube-root-ca.crt", "ca.crt"),
    read_announcement,
    shell: Some(K3S_STEPS),
};

const K3S_STEPS: ShellSteps = ShellSteps {
    packages_url: "https://get.k3s.io",
    api_server_port: None,
    file: ("join.yaml", |request| agent_configuration(JoinMethod::K3s, request)),
    steps: concat!(include_str!("../packages.sh"), include_str!("rancher.sh")),
    release: |request| release(JoinMethod::K3s, request),
};

pub(super) const RKE2: Traits = Traits {
    port: 9345,
    token_group: "system:bootstrappers:rke2:default-node-token",
    shell: Some(ShellSteps {
        packages_url: "https://get.rke2.io",
        api_server_port: Some(6443),
        file: ("join.yaml", |request| agent_configuration(JoinMethod::Rke2, request)),
        release: |request| release(JoinMethod::Rke2, request),
        ..K3S_STEPS
    }),
    ..K3S
};

fn read_announcement(pem: Option<&str>) -> Result<JoinTarget, String> {
    let hash = pem.and_then(ca_hash).ok_or("kube-public/kube-root-ca.crt has no readable CA")?;
    Ok(JoinTarget { ca_pins: vec![hash], ..JoinTarget::default() })
}

/// k3s and RKE2 hash a lone certificate as it is written, and of a chain only the root.
fn ca_hash(pem: &str) -> Option<String> {
    let chain =
        Certificate::load_pem_chain(Some(pem).filter(|pem| !pem.trim().is_empty())?.as_bytes()).ok()?;
    let is_root = |certificate: &&Certificate| {
        certificate.tbs_certificate().subject() == certificate.tbs_certificate().issuer()
    };
    let hashed = if chain.len() == 1 { pem.into() } else { chain.iter().find(is_root)?.to_der().ok()? };
    Some(hex::encode(Sha256::digest(hashed)))
}

fn agent_configuration(method: JoinMethod, request: &JoinRequest) -> String {
    let mut args = request.kubelet_args.clone();
    let node_ip = args.remove("node-ip");
    // A key that ends in `+` adds to the list in the image's own configuration.
    let mut config = json!({
        "server": format!("https://{}", request.target.endpoint),
        "token": format!("K10{}::{}", request.target.ca_pins.concat(), request.token),
        "node-name": request.name,
        "node-label+": request.labels(),
        "node-taint+": request.taints(),
        "kubelet-arg+": pairs(&args),
    });
    if let Some(address) = node_ip {
        if method == JoinMethod::K3s && address == NODE_IP_PLACEHOLDER {
            config["flannel-iface"] = "@NODE_CARD@".into();
        }
        config["node-ip"] = address.into();
    }
    format!("{config:#}\n")
}

/// The release to install: the server's own where that is wanted. Without one, the newest of the minor version.
fn release(method: JoinMethod, request: &JoinRequest) -> Option<String> {
    let wanted = request.version;
    let server = &request.target.release;
    let is_servers =
        server.strip_prefix(&format!("v{wanted}")).is_some_and(|rest| rest.starts_with(['.', '+']));
    let first_build = if method == JoinMethod::K3s { "k3s1" } else { "rke2r1" };
    if is_servers && server.contains(&format!("+{method}")) {
        Some(server.clone())
    } else {
        (wanted != wanted.without_patch()).then(|| format!("v{wanted}+{first_build}"))
    }
}
