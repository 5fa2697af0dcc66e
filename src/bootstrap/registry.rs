//! The list of join methods, and what each one's folder has to give to be on it.

use serde::Deserialize;

use super::request::JoinRequest;
use crate::model::JoinTarget;

/// All that differs between join methods.
pub(crate) struct Traits {
    /// The default of `bootstrap.packages_url`. `{minor}` stands for a release such as `1.34`.
    pub packages_url: &'static str,
    /// The default port of `cluster.endpoint`.
    pub port: u16,
    /// The API server's port, if VMs join at another one.
    pub api_server_port: Option<u16>,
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
    /// The name and the content of its file in a VM's `/etc/nodeherd`.
    pub(super) file: (&'static str, fn(&JoinRequest) -> String),
    /// The shell functions that `join.sh` calls.
    pub(super) steps: &'static str,
    /// What those get as `$release`.
    pub(super) release: fn(&JoinRequest) -> Option<String>,
}

macro_rules! join_methods {
    ($($(#[$attribute:meta])* $name:ident($traits:expr),)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
        #[cfg_attr(test, derive(serde::Serialize))]
        #[serde(rename_all = "lowercase")]
        #[strum(serialize_all = "lowercase")]
        pub enum JoinMethod {
            $($(#[$attribute])* $name,)*
        }

        /// What `cluster.join` takes. Talos runs no join script, so it has no [`Traits`].
        #[derive(Clone, Copy, Default, PartialEq, Deserialize)]
        #[cfg_attr(test, derive(serde::Serialize))]
        #[serde(rename_all = "lowercase")]
        pub(crate) enum JoinChoice {
            $($(#[$attribute])* $name,)*
            Talos,
        }

        impl JoinChoice {
            pub fn method(self) -> JoinMethod {
                match self {
                    $(Self::$name => JoinMethod::$name,)*
                    Self::Talos => JoinMethod::Script,
                }
            }
        }

        impl JoinMethod {
            pub(crate) fn traits(self) -> &'static Traits {
                match self { $(Self::$name => &$traits,)* }
            }
        }
    };
}

join_methods! {
    #[default]
    Kubeadm(super::kubeadm::KUBEADM),
    K3s(super::rancher::K3S),
    Rke2(super::rancher::RKE2),
    /// The user's own command.
    Script(super::script::SCRIPT),
}

impl JoinMethod {
    /// The group to which the cluster grants a joining node's rights.
    pub fn token_group(self) -> String {
        self.traits().token_group.into()
    }
}
