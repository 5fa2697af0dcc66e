//! The file for `kubeadm join --config`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::{JoinTarget, JoinToken, KubernetesVersion, Vm};

const FIRST_MINOR_WITH_V1BETA4: u16 = 31;
/// kubeadm's own five minutes would hide an unreachable endpoint for that long.
const DISCOVERY_TIMEOUT: &str = "1m0s";

pub fn join_configuration(
    vm: &Vm,
    version: KubernetesVersion,
    kubelet_args: &BTreeMap<String, String>,
    target: &JoinTarget,
    token: &JoinToken,
) -> String {
    let registration = vm.registration();
    let labels: Vec<_> = registration.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let mut args = kubelet_args.clone();
    args.insert("provider-id".into(), registration.provider_id);
    args.insert("node-labels".into(), labels.join(","));

    let mut config = json!({
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": target.endpoint,
            "token": format!("{}.{}", token.id, token.secret),
            "caCertHashes": target.ca_pins,
        }},
        "nodeRegistration": {
            "name": vm.name,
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
