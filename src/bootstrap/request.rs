//! What a VM needs to know to join, whatever the method.

use std::collections::BTreeMap;

use crate::model::{JoinTarget, KubernetesVersion, Registration, Taint, VmName};

pub struct JoinRequest<'a> {
    pub name: &'a VmName,
    pub version: KubernetesVersion,
    pub registration: Registration,
    /// These include the provider ID.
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
}

pub fn pairs(map: &BTreeMap<String, String>) -> Vec<String> {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect()
}
