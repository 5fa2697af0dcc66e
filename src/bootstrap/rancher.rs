//! The configuration of a k3s or RKE2 agent.

use serde_json::json;

use super::{
    NODE_IP_PLACEHOLDER,
    request::{JoinRequest, pairs},
};
use crate::model::JoinMethod;

pub fn agent_configuration(method: JoinMethod, request: &JoinRequest) -> String {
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
pub fn release(method: JoinMethod, request: &JoinRequest) -> Option<String> {
    let (wanted, server) = (request.version, &request.target.release);
    let is_servers =
        server.strip_prefix(&format!("v{wanted}")).is_some_and(|rest| rest.starts_with(['.', '+']));
    let first_build = if method == JoinMethod::K3s { "k3s1" } else { "rke2r1" };
    match is_servers && server.contains(&format!("+{method}")) {
        true => Some(server.clone()),
        false => (wanted != wanted.without_patch()).then(|| format!("v{wanted}+{first_build}")),
    }
}
