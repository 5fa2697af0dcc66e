//! Node labels and taints, by Kubernetes' rules.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::is_dns_label;

pub type Labels = BTreeMap<String, String>;

pub const GROUP_LABEL: &str = "nodeherd.io/group";
pub(crate) const SIZE_LABEL: &str = "nodeherd.io/size";
pub(crate) const PEERS_TAINT: &str = "nodeherd.io/awaiting-peers";
pub(crate) const SPARE_TAINT: &str = "nodeherd.io/spare";
pub(crate) const HOST_LABEL: &str = "nodeherd.io/host";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
/// Its value is the machine type.
pub const GPU_LABEL: &str = "nodeherd.io/gpu";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    /// The taint's key.
    pub key: String,
    /// The taint's value, if it has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// What it does to pods that do not tolerate it.
    pub effect: TaintEffect,
}

impl Taint {
    /// A Node holds at most one taint with a given key and effect.
    pub fn same_slot(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{separator}{}:{}", self.key, self.value, self.effect)
    }
}

pub fn check_label_key(key: &str) -> Result<(), String> {
    let name = match key.split_once('/') {
        Some((prefix, name)) if prefix.len() <= 253 && prefix.split('.').all(is_dns_label) => name,
        Some(_) => return Err("the part of the key before `/` must be a lower-case DNS name".into()),
        None => key,
    };
    if name.is_empty() {
        return Err("the key's name must not be empty".into());
    }
    check_label_value(name).map_err(|rule| format!("the key's name {rule}"))
}

pub fn check_label_value(value: &str) -> Result<(), String> {
    let is_mark = |c: char| "-_.".contains(c);
    if value.len() > 63 {
        return Err("must be at most 63 characters".into());
    }
    if value.trim_matches(is_mark) != value || !value.chars().all(|c| c.is_ascii_alphanumeric() || is_mark(c))
    {
        return Err(
            "must be letters, digits, `-`, `_` and `.`, and start and end with a letter or digit".into()
        );
    }
    Ok(())
}

/// Whether a kubelet may register with this label. It exits when given any other in Kubernetes' namespaces.
pub fn kubelet_may_set(key: &str) -> bool {
    const ALLOWED: [&str; 5] = [
        HOSTNAME_LABEL,
        ZONE_LABEL,
        "topology.kubernetes.io/region",
        "kubernetes.io/arch",
        "kubernetes.io/os",
    ];
    let Some((namespace, _)) = key.split_once('/') else { return true };
    let within =
        |domain: &str| namespace.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    !(within("kubernetes.io") || within("k8s.io"))
        || within("kubelet.kubernetes.io")
        || within("node.kubernetes.io")
        || ALLOWED.contains(&key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_keys_follow_kubernetes() {
        for key in ["a", "A_b.c-1", "example.com/Tier", &"x".repeat(63)] {
            assert_eq!(check_label_key(key), Ok(()), "{key}");
        }
        for key in ["", "/a", "a/", "a/b/c", "Example.com/a", "-a", "a b", "a..b/c", "é", &"x".repeat(64)] {
            assert!(check_label_key(key).is_err(), "{key}");
        }
    }

    #[test]
    fn a_kubelet_may_not_set_roles() {
        for key in ["tier", GROUP_LABEL, ZONE_LABEL, INSTANCE_TYPE_LABEL, "notkubernetes.io/a"] {
            assert!(kubelet_may_set(key), "{key}");
        }
        for key in ["node-role.kubernetes.io/worker", "node-restriction.kubernetes.io/a", "k8s.io/a"] {
            assert!(!kubelet_may_set(key), "{key}");
        }
    }
}
