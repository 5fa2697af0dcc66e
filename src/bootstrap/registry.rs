//! The list of join methods, and what each one's folder has to give to be on it.

use super::request::JoinRequest;
use crate::model::{JoinMethod, JoinTarget};

/// All that differs between join methods.
pub(crate) struct Traits {
    /// The default port of `cluster.endpoint`.
    pub port: u16,
    /// The cluster does not announce its address, so `cluster.endpoint` is required.
    pub needs_endpoint: bool,
    /// It runs `cluster.join_script`.
    pub runs_own_script: bool,
    /// A VM trusts the cluster only once that has signed its token into `cluster-info`.
    pub needs_signed_tokens: bool,
    /// The group to which the cluster grants a joining node's rights.
    pub token_group: &'static str,
    /// The ConfigMap in `kube-public`, and its key, in which the cluster announces itself.
    pub announcement: (&'static str, &'static str),
    /// Reads that key, if it is there.
    pub read_announcement: fn(Option<&str>) -> Result<JoinTarget, String>,
    /// A method whose VMs have no shell has none.
    pub(super) shell: Option<ShellSteps>,
}

/// A join method's part of the join script.
#[derive(Clone, Copy)]
pub(super) struct ShellSteps {
    /// The default of `bootstrap.packages_url`. `{minor}` stands for a release such as `1.34`.
    pub packages_url: &'static str,
    /// The API server's port, if VMs join at another one.
    pub api_server_port: Option<u16>,
    /// The name and the content of its file in a VM's `/etc/nodeherd`.
    pub file: (&'static str, fn(&JoinRequest) -> String),
    /// The shell functions that `join.sh` calls.
    pub steps: &'static str,
    /// What those get as `$release`.
    pub release: fn(&JoinRequest) -> Option<String>,
}

impl JoinMethod {
    pub(crate) fn traits(self) -> &'static Traits {
        match self {
            Self::Kubeadm => &super::kubeadm::KUBEADM,
            Self::K3s => &super::rancher::K3S,
            Self::Rke2 => &super::rancher::RKE2,
            Self::Script => &super::script::SCRIPT,
            Self::Talos => &super::talos::TALOS,
        }
    }

    /// The group to which the cluster grants a joining node's rights.
    pub fn token_group(self) -> String {
        self.traits().token_group.into()
    }
}
