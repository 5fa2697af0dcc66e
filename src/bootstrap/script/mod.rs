//! Joining with the user's own script, which is told what it needs in environment variables.

use super::{
    assignments,
    kubeadm::{self, KUBEADM},
    registry::Traits,
    request::{JoinRequest, pairs},
};
use crate::model::JoinTarget;

pub(super) const SCRIPT: Traits = Traits {
    runs_own_script: true,
    needs_signed_tokens: false,
    read_announcement: |kubeconfig| match kubeconfig {
        Some(_) => kubeadm::read_announcement(kubeconfig),
        None => Ok(JoinTarget::default()),
    },
    file: ("join.env", |request| assignments(variables(request))),
    steps: include_str!("script.sh"),
    ..KUBEADM
};

fn variables(request: &JoinRequest) -> [(&'static str, String); 9] {
    let flags: Vec<_> = pairs(&request.kubelet_args).iter().map(|pair| format!("--{pair}")).collect();
    [
        ("NODEHERD_NAME", request.name.to_string()),
        ("NODEHERD_PROVIDER_ID", request.registration.provider_id.clone()),
        ("NODEHERD_LABELS", request.labels().join(",")),
        ("NODEHERD_TAINTS", request.taints().join(",")),
        ("NODEHERD_KUBELET_ARGS", flags.join(" ")),
        ("NODEHERD_VERSION", request.version.to_string()),
        ("NODEHERD_ENDPOINT", request.target.endpoint.clone()),
        ("NODEHERD_JOIN_TOKEN", request.token.clone()),
        ("NODEHERD_CA_PINS", request.target.ca_pins.join(",")),
    ]
}
