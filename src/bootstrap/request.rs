//! What a VM needs to know to join, whatever the method.

use std::collections::BTreeMap;

use crate::model::{JoinTarget, KubernetesVersion, Registration, Taint, VmName};

pub struct JoinRequest<'a> {
    pub name: &'a VmName,
    pub version: KubernetesVersion,
    pub registration: Registration,
    /// With the provider ID.
    pub kubelet_args: BTreeMap<String, String>,
    pub target: &'a JoinTarget,
    /// `ID.SECRET`.
    pub token: String,
}

impl JoinRequest<'_> {
    pub fn labels(&self) -> Vec<String> {
        pairs(&self.registration.labels)
    }

    pub fn taints(&self) -> Vec<String> {
        self.registration.taints.iter().map(Taint::to_string).collect()
    }

    /// For the user's own join script.
    pub fn variables(&self) -> [(&'static str, String); 9] {
        let flags: Vec<_> = pairs(&self.kubelet_args).iter().map(|pair| format!("--{pair}")).collect();
        [
            ("NODEHERD_NAME", self.name.to_string()),
            ("NODEHERD_PROVIDER_ID", self.registration.provider_id.clone()),
            ("NODEHERD_LABELS", self.labels().join(",")),
            ("NODEHERD_TAINTS", self.taints().join(",")),
            ("NODEHERD_KUBELET_ARGS", flags.join(" ")),
            ("NODEHERD_VERSION", self.version.to_string()),
            ("NODEHERD_ENDPOINT", self.target.endpoint.clone()),
            ("NODEHERD_JOIN_TOKEN", self.token.clone()),
            ("NODEHERD_CA_PINS", self.target.ca_pins.join(",")),
        ]
    }
}

pub fn pairs(map: &BTreeMap<String, String>) -> Vec<String> {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect()
}
