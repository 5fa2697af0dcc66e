//! The file for `kubeadm join --config`.

use serde_json::{Value, json};

use super::request::JoinRequest;

const FIRST_MINOR_WITH_V1BETA4: u16 = 31;
/// kubeadm's own five minutes would hide an unreachable endpoint for that long.
const DISCOVERY_TIMEOUT: &str = "1m0s";

pub fn join_configuration(request: &JoinRequest) -> String {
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
