//! The `[cluster]` table.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::{Reader, file::KubeTable};
use crate::{
    bootstrap::talos::WorkerConfig,
    cluster::kubernetes::Access,
    model::{DEFAULT_INSTALLATION, FaultType::*, JoinMethod, Joining, check_name, is_dns_label},
};

#[derive(Clone, Debug, PartialEq)]
pub enum ClusterSource {
    Simulated,
    Kubernetes(Access, Joining),
}

impl ClusterSource {
    pub(crate) fn access(&self) -> Option<&Access> {
        match self {
            Self::Simulated => None,
            Self::Kubernetes(access, _) => Some(access),
        }
    }
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub struct ClusterTable {
    /// A kubeconfig file, or a list of files that are merged as kubectl merges them. It needs [these
    /// rights](your-cluster.md#the-kubeconfig). Default: the pod's service account, then `KUBECONFIG`, then
    /// `~/.kube/config`
    kubeconfig: Option<Files>,
    /// The kubeconfig's context. `init` writes it down, so that `kubectl config use-context` does not move nodeherd to
    /// another cluster. Default: the current one
    context: Option<String>,
    /// The kubeconfig with which `sim` machines act as kubelets. They need an admin's rights. Default: `kubeconfig`
    pub sim_kubeconfig: Option<PathBuf>,
    /// A name for this nodeherd, needed only if [several run on one cluster](operating.md#two-installations-on-one-cluster).
    /// Default: `default`
    installation: Option<String>,
    /// Use a cluster in memory. Only `sim` zones can join it.
    simulated: bool,
    /// How VMs join: `kubeadm`, [`k3s` or `rke2`](providers.md#k3s-and-rke2), [`talos`](talos.md), or
    /// [`script`](providers.md#your-own-script).
    pub(crate) join: JoinMethod,
    /// The host and port at which VMs join. k3s and RKE2 need it. Default: the server in `kube-public/cluster-info`
    endpoint: Option<String>,
    /// The commands that join a VM, for `join = "script"`.
    pub join_script: Option<String>,
    /// The file with the cluster's worker config, for `join = "talos"`.
    talos_config: Option<PathBuf>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(untagged, expecting = "expected a path, or a list of paths")]
enum Files {
    One(PathBuf),
    Many(Vec<PathBuf>),
}

impl Reader {
    fn access(&self, table: &ClusterTable) -> Access {
        let files = match &table.kubeconfig {
            Some(Files::One(path)) => std::slice::from_ref(path),
            Some(Files::Many(paths)) => paths,
            None => &[],
        };
        Access {
            files: files.iter().map(|path| self.path(path.clone())).collect(),
            context: table.context.clone(),
        }
    }

    pub(super) fn installation_name(&mut self, table: &ClusterTable) -> String {
        let name = table.installation.as_deref().unwrap_or(DEFAULT_INSTALLATION);
        self.faults.check("cluster.installation", check_name(name));
        name.into()
    }

    pub(super) fn check_kube(&mut self, table: &KubeTable, cluster: &ClusterSource) {
        if table.node_groups && *cluster == ClusterSource::Simulated {
            self.faults.add("kube.node_groups", Forbidden, "a simulated cluster has no custom resources");
        }
        if table.secrets_namespace.as_deref().is_some_and(|name| !is_dns_label(name)) {
            self.faults.add("kube.secrets_namespace", Invalid, "must be the name of a namespace");
        }
    }

    pub(super) fn worker_config(&mut self, table: &ClusterTable) -> Option<WorkerConfig> {
        let config = match (table.join == JoinMethod::Talos, &table.talos_config) {
            (false, None) => return None,
            (false, Some(_)) => Err("needs `join = \"talos\"`".into()),
            (true, None) => Err("is missing; give the path of the cluster's worker.yaml".into()),
            (true, Some(path)) => self.read_file(path.clone(), WorkerConfig::parse),
        };
        if table.join == JoinMethod::Talos && table.endpoint.is_some() {
            self.faults.add("cluster.endpoint", Forbidden, "with Talos, the worker config has the endpoint");
        }
        self.faults.check("cluster.talos_config", config)
    }

    pub(super) fn cluster(&mut self, table: &ClusterTable, talos: Option<&WorkerConfig>) -> ClusterSource {
        let method = table.join;
        for (key, is_set) in
            [("kubeconfig", table.kubeconfig.is_some()), ("context", table.context.is_some())]
        {
            if table.simulated && is_set {
                let rule = "a simulated cluster has none; remove one of the two keys";
                self.faults.add(&format!("cluster.{key}"), Forbidden, rule);
            }
        }
        if matches!(&table.kubeconfig, Some(Files::Many(paths)) if paths.is_empty()) {
            self.faults.add("cluster.kubeconfig", Required, "needs at least one path");
        }
        match (
            method.traits().runs_own_script,
            table.join_script.as_ref().filter(|script| !script.trim().is_empty()),
        ) {
            (true, None) => self.faults.add(
                "cluster.join_script",
                Required,
                "is missing; give the command that joins a VM",
            ),
            (false, Some(_)) => {
                self.faults.add("cluster.join_script", Forbidden, "needs `join = \"script\"`")
            }
            _ => {}
        }
        if method.traits().needs_endpoint && table.endpoint.is_none() {
            self.faults.add(
                "cluster.endpoint",
                Required,
                format!("is missing; give the address at which VMs reach a {method} server"),
            );
        }
        let endpoint = table
            .endpoint
            .as_ref()
            .and_then(|text| self.faults.check("cluster.endpoint", endpoint(text, method)))
            .or_else(|| talos?.endpoint());
        if table.simulated {
            ClusterSource::Simulated
        } else {
            ClusterSource::Kubernetes(self.access(table), Joining { method, endpoint })
        }
    }
}

/// `host:port`, from that, a bare host or an https URL.
fn endpoint(text: &str, method: JoinMethod) -> Result<String, String> {
    // A scheme without a default port, so that a written 443 is kept.
    let url = Url::parse(&format!("join://{}", text.trim().trim_start_matches("https://"))).ok();
    let url = url.filter(|url| url.username().is_empty() && matches!(url.path(), "" | "/"));
    let default_port = method.traits().port;
    url.and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(default_port))))
        .ok_or("must be a host with an optional port, such as \"10.0.0.10:6443\"".into())
}
