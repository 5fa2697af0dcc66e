//! How a VM joins the cluster.

use crate::model::JoinMethod;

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
