//! Talos: each VM gets the cluster's worker config, with its own name, labels, taints and provider ID.
//!
//! Talos has no cloud-init and no shell, so nothing of the join script runs there.

mod progress;

use std::net::IpAddr;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use url::Url;

use super::{
    Bootstrap, Settings, ZoneSettings,
    guest_os::{FirstBoot, GuestOs},
    kubeadm::{self, KUBEADM},
    registry::Traits,
    request::JoinRequest,
};
use crate::model::{GuestReport, StepName, fingerprint, yaml};

pub(super) const TALOS: Traits = Traits {
    needs_signed_tokens: false,
    read_announcement: kubeadm::read_optional_announcement,
    shell: None,
    ..KUBEADM
};

/// Its documents, of which the first is the main one. It holds the cluster's secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct WorkerConfig(Vec<Value>);

impl WorkerConfig {
    /// The error ends a sentence about the file.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut options = yaml::lenient();
        // Talos reads `off` as a word.
        options.strict_booleans = true;
        let mut documents: Vec<Value> =
            yaml::documents(text, options).map_err(|why| format!("is not YAML: {why}"))?;
        documents.retain(|document| !document.is_null());
        yaml::check_spaces(text, &documents)?;
        // As `talosctl get machineconfig -o yaml` prints it.
        if let Some(spec) = documents
            .first()
            .and_then(|first| first["spec"].as_str().filter(|_| first["metadata"].is_object()))
        {
            return Self::parse(spec);
        }
        documents.sort_by_key(|document| !document["machine"].is_object());
        let config = Self(documents);
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<(), String> {
        let main =
            self.0.first().filter(|main| main["machine"].is_object() && self.0.iter().all(Value::is_object));
        let machine = &main
            .ok_or("is not a Talos machine config; it needs the worker.yaml of `talosctl gen config`")?["machine"];
        if machine["type"] != "worker" {
            return Err("is not a worker's: `machine.type` must be `worker`. A control plane's keys must not reach the VMs".into());
        }
        let is_set = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
        let cards = machine["network"]["interfaces"].as_array().into_iter().flatten();
        let links = self.0.iter().filter(|document| document["kind"] != "DummyLinkConfig");
        if cards.chain(links).any(|link| is_set(&link["addresses"])) {
            return Err(
                "has a static address, which all VMs would share; remove it, and set the zone's `addresses`"
                    .into(),
            );
        }
        Ok(())
    }

    fn position(&self, kind: &str) -> Option<usize> {
        self.0.iter().position(|document| document["kind"] == kind)
    }

    /// `host:port`.
    pub(crate) fn endpoint(&self) -> Option<String> {
        let mut written =
            self.0.iter().flat_map(|it| [&it["cluster"]["controlPlane"]["endpoint"], &it["endpoint"]]);
        let url = written.find_map(|url| Url::parse(url.as_str()?).ok())?;
        Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
    }

    /// A setting has an old place and a new one, and Talos refuses a config that uses both. So the one in use is edited.
    fn for_vm(&self, request: &JoinRequest) -> String {
        let mut documents = self.0.clone();
        match self.position("HostnameConfig") {
            Some(index) => merge(&mut documents[index], json!({"auto": "off", "hostname": request.name})),
            None => merge(&mut documents[0], json!({"machine": {"network": {"hostname": request.name}}})),
        }
        let (kubelet, config_key) = match self.position("KubeletConfig") {
            Some(index) => (&mut documents[index], "config"),
            None => (&mut documents[0]["machine"]["kubelet"], "extraConfig"),
        };
        edit_kubelet(kubelet, config_key, request);
        // Talos would keep putting its own value back.
        let node = self.position("KubeNodeConfig");
        for (index, path) in
            [(0, "/machine/nodeLabels")].into_iter().chain(node.map(|index| (index, "/labels")))
        {
            if let Some(labels) = documents[index].pointer_mut(path).and_then(Value::as_object_mut) {
                labels.retain(|key, _| !request.registration.labels.contains_key(key));
            }
        }
        documents.iter().map(|document| format!("{document:#}\n")).collect::<Vec<_>>().join("---\n")
    }
}

#[async_trait]
impl GuestOs for WorkerConfig {
    fn user_data(&self, _: &Bootstrap, boot: &FirstBoot) -> Result<String, String> {
        Ok(self.for_vm(&boot.request))
    }

    fn fingerprint(&self, _: &Settings, _: &ZoneSettings) -> String {
        fingerprint(&json!(self.0))
    }

    fn read_progress(&self, log: &str, secrets: &[&str]) -> GuestReport {
        progress::read_console(super::progress::read(log, secrets).log)
    }

    async fn probe_progress(&self, address: IpAddr) -> Vec<StepName> {
        progress::steps_by_ports(address).await
    }

    fn secrets(&self) -> Vec<&str> {
        ["/machine/token", "/cluster/token", "/cluster/secret"]
            .into_iter()
            .filter_map(|path| self.0[0].pointer(path)?.as_str())
            .collect()
    }

    fn configured_authority(&self) -> Option<String> {
        let pem = STANDARD.decode(self.0[0]["cluster"]["ca"]["crt"].as_str()?).ok()?;
        Some(String::from_utf8_lossy(&pem).trim().into())
    }
}

fn merge(target: &mut Value, patch: Value) {
    json_patch::merge(target, &patch);
}

/// Labels and taints go to the kubelet, so that the Node has them from the start and nodeherd can change them later.
fn edit_kubelet(kubelet: &mut Value, config_key: &str, request: &JoinRequest) {
    let mut args = request.kubelet_args.clone();
    let own = |flag: &str| kubelet["extraArgs"][flag].as_str().map(String::from);
    args.insert(
        "node-labels".into(),
        own("node-labels").into_iter().chain(request.labels()).collect::<Vec<_>>().join(","),
    );
    let taints = &request.registration.taints;
    let mut patch = json!({});
    if let Some(own) = own("register-with-taints") {
        args.insert("register-with-taints".into(), [vec![own], request.taints()].concat().join(","));
    } else if !taints.is_empty() {
        let own = kubelet[config_key]["registerWithTaints"].as_array().into_iter().flatten().cloned();
        patch[config_key] =
            json!({"registerWithTaints": own.chain(taints.iter().map(|it| json!(it))).collect::<Value>()});
    }
    patch["extraArgs"] = json!(args);
    patch["image"] =
        kubelet_image(kubelet["image"].as_str().unwrap_or("ghcr.io/siderolabs/kubelet"), request).into();
    merge(kubelet, patch);
}

/// The file keeps the version that the cluster was made with, however often that has been upgraded.
fn kubelet_image(written: &str, request: &JoinRequest) -> String {
    let untagged = written.split('@').next().unwrap_or_default();
    let (repository, tag) =
        untagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((untagged, ""));
    let (version, variant) = tag.split_at(tag.find('-').unwrap_or(tag.len()));
    let wanted = format!("v{}", request.version);
    let server = request.target.release.as_str();
    let is_wanted = |release: &&str| format!("{release}.").starts_with(&format!("{wanted}."));
    match [server, version].into_iter().find(is_wanted) {
        Some(release) if release == version => written.into(),
        Some(release) => format!("{repository}:{release}{variant}"),
        None => format!(
            "{repository}:v1.{}.{}{variant}",
            request.version.minor,
            request.version.patch.unwrap_or(0)
        ),
    }
}
