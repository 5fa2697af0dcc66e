//! Finds the kubeconfig, and tells from the cluster's Nodes how it was made.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use crate::cluster::kubernetes::{Access, Kubernetes};

/// How long the cluster, or a program on this host, may take to answer.
pub const LOOK_LIMIT: Duration = Duration::from_secs(15);

pub struct Found {
    pub kubeconfigs: Vec<PathBuf>,
    pub context: Option<String>,
    /// The error is why the cluster could not be asked.
    pub kind: Result<Kind, String>,
}

pub enum Kind {
    Kubeadm,
    /// k3s or RKE2, with the address of a server.
    Rancher {
        method: &'static str,
        server: Option<String>,
    },
    Talos {
        version: String,
        worker_config: PathBuf,
    },
}

pub async fn look(home: &Path, worker_config: &Path) -> anyhow::Result<Option<Found>> {
    let usual = ["/etc/kubernetes/admin.conf", "/etc/rancher/k3s/k3s.yaml", "/etc/rancher/rke2/rke2.yaml"];
    let access =
        Access::of_environment(&[vec![home.join(".kube/config")], usual.map(PathBuf::from).into()].concat());
    if access.files.is_empty() {
        return Ok(None);
    }
    let ask = async {
        let nodes = Kubernetes::connect(&access)?.nodes();
        let nodes = tokio::time::timeout(LOOK_LIMIT, nodes.list(&Default::default()))
            .await
            .context("no answer")??;
        anyhow::Ok(kind_of(&nodes.items, std::path::absolute(worker_config)?))
    };
    let kind = ask.await.map_err(|error| error.root_cause().to_string());
    ensure!(
        !matches!(kind, Ok(Kind::Talos { .. })) || worker_config.is_file(),
        "this is a Talos cluster, so nodeherd needs its worker config, and there is no {0}. Use the worker.yaml of \
         `talosctl gen config`, or run:\n  talosctl -n WORKER get machineconfig v1alpha1 -o yaml > {0}",
        worker_config.display()
    );
    Ok(Some(Found {
        kubeconfigs: access.files.iter().filter_map(|path| std::path::absolute(path).ok()).collect(),
        context: access.current_context(),
        kind,
    }))
}

fn kind_of(nodes: &[Node], worker_config: PathBuf) -> Kind {
    let is_server = |node: &&Node| node.labels().contains_key("node-role.kubernetes.io/control-plane");
    let server = nodes.iter().find(is_server).and_then(|node| node.status.as_ref());
    let Some(info) =
        server.or_else(|| nodes.first()?.status.as_ref()).and_then(|status| status.node_info.as_ref())
    else {
        return Kind::Kubeadm;
    };
    // Such as `Talos (v1.12.6)`.
    if let Some(version) =
        info.os_image.strip_prefix("Talos (v").and_then(|rest| rest.split([')', '-']).next())
    {
        return Kind::Talos { version: version.into(), worker_config };
    }
    let mut addresses = server.into_iter().flat_map(|status| status.addresses.iter().flatten());
    let server = addresses.find(|address| address.type_ == "InternalIP").map(|found| {
        if found.address.contains(':') { format!("[{}]", found.address) } else { found.address.clone() }
    });
    let method =
        ["k3s", "rke2"].into_iter().find(|method| info.kubelet_version.contains(&format!("+{method}")));
    method.map_or(Kind::Kubeadm, |method| Kind::Rancher { method, server })
}
