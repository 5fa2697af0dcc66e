//! Joining with the user's own script, which is told what it needs in environment variables.

use super::{
    assignments,
    kubeadm::{self, KUBEADM, KUBEADM_STEPS},
    registry::{ShellSteps, Traits},
    request::{JoinRequest, pairs},
};

pub(super) const SCRIPT: Traits = Traits {
    runs_own_script: true,
    needs_signed_tokens: false,
    read_announcement: kubeadm::read_optional_announcement,
    shell: Some(ShellSteps {
        file: ("join.env", |request| assignments(variables(request))),
        steps: include_str!("script.sh"),
        ..KUBEADM_STEPS
    }),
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
