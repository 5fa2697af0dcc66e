//! How a VM joins the cluster.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JoinMethod {
    #[default]
    Kubeadm,
    K3s,
    Rke2,
    /// The user's own command.
    Script,
}

impl JoinMethod {
    pub fn is_rancher(self) -> bool {
        matches!(self, Self::K3s | Self::Rke2)
    }

    /// The group to which the cluster grants a joining node's rights.
    pub fn token_group(self) -> String {
        let program = if self.is_rancher() { self } else { Self::Kubeadm };
        format!("system:bootstrappers:{program}:default-node-token")
    }
}

/// What the configuration says about joining.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Joining {
    pub method: JoinMethod,
    /// `host:port`, in place of the one that the cluster announces.
    pub endpoint: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JoinTarget {
    /// `host:port`.
    pub endpoint: String,
    /// In the form that the join method checks.
    pub ca_pins: Vec<String>,
    /// The API server's version with its distribution's suffix, such as `v1.34.3+k3s1`.
    pub release: String,
}
