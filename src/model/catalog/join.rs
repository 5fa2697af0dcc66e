//! How a VM joins the cluster.

/// The values of `cluster.join`. `bootstrap/registry.rs` says how each is carried out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, strum::Display)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JoinMethod {
    #[default]
    Kubeadm,
    K3s,
    Rke2,
    /// The user's own command.
    Script,
    Talos,
}

impl JoinMethod {
    /// Whether each VM needs a bootstrap token of its own. A Talos worker config has the cluster's token in it.
    pub fn needs_token(self) -> bool {
        match self {
            Self::Kubeadm | Self::K3s | Self::Rke2 | Self::Script => true,
            Self::Talos => false,
        }
    }

    /// Whether VMs have cloud-init and a shell.
    pub fn has_shell(self) -> bool {
        match self {
            Self::Kubeadm | Self::K3s | Self::Rke2 | Self::Script => true,
            Self::Talos => false,
        }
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
