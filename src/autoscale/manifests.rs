//! Reads the workloads of a Kubernetes manifest, in YAML or JSON.

use k8s_openapi::api::core::v1 as core;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    fit::{self, Claim, SharedShape},
    model::{FaultType::*, Faults, did_you_mean, in_plain_words, quantity},
    service::{Error, Result},
};

const MAX_WORKLOADS: usize = 1000;
/// As many as Kubernetes supports in one cluster.
const MAX_PODS: u64 = 150_000;

#[derive(Default)]
pub struct Manifests {
    pub workloads: Vec<Workload>,
    /// By `namespace/name`: those that the workloads come with.
    pub claims: Vec<(String, Claim)>,
    pub skipped: Vec<String>,
}

pub struct Workload {
    pub name: String,
    pub kind: String,
    pub pods: u32,
    pub shape: SharedShape,
}

pub fn read_manifests(body: &[u8]) -> Result<Manifests> {
    let text =
        std::str::from_utf8(body).map_err(|_| Error::Malformed("the manifest is not UTF-8 text".into()))?;
    // A snippet in an error could show a Secret.
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Value> =
        serde_saphyr::from_str_multiple_with_options(text.trim_start_matches('\u{feff}'), options).map_err(
            |error| {
                let cause = error
                    .to_string()
                    .replace(", set DuplicateKeyPolicy in Options if acceptable", " (is a `---` missing?)");
                Error::Malformed(format!("the manifest is neither YAML nor JSON: {cause}"))
            },
        )?;
    let mut reader = Reader::default();
    documents
        .into_iter()
        .filter(|document| !document.is_null())
        .for_each(|document| reader.object(document, ""));
    let Reader { manifests, mut faults, .. } = reader;
    if faults.0.is_empty() && manifests.workloads.is_empty() {
        faults.add("kind", Required, "the manifest holds no Pod and no workload with a pod template");
    }
    if manifests.workloads.len() > MAX_WORKLOADS {
        faults.add("items", Invalid, format!("the limit is {MAX_WORKLOADS} workloads"));
    }
    if manifests.workloads.iter().map(|workload| u64::from(workload.pods)).sum::<u64>() > MAX_PODS {
        faults.add("spec.replicas", Invalid, format!("the limit is {MAX_PODS} pods in all"));
    }
    faults.0.truncate(100);
    if faults.0.is_empty() { Ok(manifests) } else { Err(faults.into()) }
}

#[derive(Default)]
struct Reader {
    manifests: Manifests,
    faults: Faults,
    /// The object being read, as `Kind/name`.
    subject: String,
}

impl Reader {
    fn fault(&mut self, field: &str, detail: impl std::fmt::Display) {
        self.faults.add(field, Invalid, format!("in {}: {detail}", self.subject));
    }

    /// The items of a typed list name no kind of their own.
    fn object(&mut self, mut object: Value, listed_kind: &str) {
        let kind = object["kind"].as_str().unwrap_or(listed_kind).to_owned();
        let items = if object.is_array() {
            Some(&mut object)
        } else {
            object.get_mut("items").filter(|_| kind.ends_with("List"))
        };
        if let Some(Value::Array(items)) = items.map(Value::take) {
            return items.into_iter().for_each(|item| self.object(item, kind.trim_end_matches("List")));
        }
        if kind.is_empty() || !object.is_object() {
            return self.faults.add(
                "kind",
                Required,
                "each document must be a Kubernetes object, such as a Deployment",
            );
        }
        let metadata = &object["metadata"];
        let name =
            metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or("unnamed").to_owned();
        let namespace =
            metadata["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default").to_owned();
        self.subject = format!("{kind}/{name}");
        let (spec_path, spec) = match kind.as_str() {
            "CronJob" => ("spec.jobTemplate.spec", &object["spec"]["jobTemplate"]["spec"]),
            _ => ("spec", &object["spec"]),
        };
        let is_known = [
            "Deployment",
            "ReplicaSet",
            "ReplicationController",
            "StatefulSet",
            "DaemonSet",
            "Job",
            "CronJob",
        ];
        let (path, template) = match kind.as_str() {
            "Pod" => (String::new(), &object),
            "PodTemplate" => ("template.".into(), &object["template"]),
            "PersistentVolumeClaim" => return self.claim(&namespace, &name, "", &object),
            known if is_known.contains(&known) || spec["template"]["spec"]["containers"].is_array() => {
                (format!("{spec_path}.template."), &spec["template"])
            }
            _ => return self.manifests.skipped.push(self.subject.clone()),
        };
        let Some(mut pod) = self.pod(&path, template) else { return };
        let Some(pods) = self.replicas(&kind, spec_path, spec) else { return };
        (pod.metadata.namespace, pod.metadata.name) = (Some(namespace.clone()), Some(name.clone()));
        self.add_own_claims(&mut pod, spec, &namespace, &name);
        let shape = match kind.as_str() {
            "DaemonSet" => fit::daemon_shape(pod),
            _ => fit::shape_of(&pod),
        };
        self.manifests.workloads.push(Workload { name, kind, pods, shape: shape.into() });
    }

    fn replicas(&mut self, kind: &str, path: &str, spec: &Value) -> Option<u32> {
        let is_misspelt = |key: &&String| {
            key.len() < 16 && *key != "replicas" && strsim::osa_distance(&key.to_lowercase(), "replicas") <= 2
        };
        if let Some(key) = spec.as_object().and_then(|spec| spec.keys().find(is_misspelt)) {
            self.fault(&format!("{path}.{key}"), "unknown field; did you mean `replicas`?");
        }
        let mut count = |key: &str, default: u32| match &spec[key] {
            Value::Null => Some(default),
            value => self.typed(&format!("{path}.{key}"), value.clone()),
        };
        match kind {
            // It adds no node.
            "DaemonSet" => Some(0),
            "Job" | "CronJob" => Some(count("parallelism", 1)?.min(count("completions", u32::MAX)?)),
            _ => count("replicas", 1),
        }
    }

    fn typed<T: DeserializeOwned>(&mut self, path: &str, value: Value) -> Option<T> {
        let refuse = |error: serde_path_to_error::Error<serde_json::Error>| {
            let field = format!("{path}{}", error.path());
            self.fault(field.trim_end_matches('.'), in_plain_words(&error.inner().to_string()));
        };
        serde_path_to_error::deserialize(value).map_err(refuse).ok()
    }

    fn pod(&mut self, path: &str, template: &Value) -> Option<core::Pod> {
        let mut written = json!({"metadata": template["metadata"], "spec": template["spec"]});
        if written["spec"]["containers"].as_array().is_none_or(Vec::is_empty) {
            self.faults.add(
                &format!("{path}spec.containers"),
                Required,
                format!("in {}: is required", self.subject),
            );
            return None;
        }
        self.check_quantities(&format!("{path}spec"), &mut written["spec"], false);
        let read: core::PodTemplateSpec = self.typed(path, written.clone())?;
        let mut spec = read.spec?;
        self.check_known(&format!("{path}spec"), &written["spec"], &json!(spec));
        fit::admit_template(&mut spec);
        let labels = read.metadata.and_then(|metadata| metadata.labels);
        Some(core::Pod {
            metadata: kube::api::ObjectMeta { labels, ..Default::default() },
            spec: Some(spec),
            status: None,
        })
    }

    /// Also makes them text, as `cpu: 2` is not.
    fn check_quantities(&mut self, path: &str, value: &mut Value, are_amounts: bool) {
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.check_quantities(&format!("{path}[{index}]"), item, false);
                }
            }
            Value::Object(fields) => {
                for (key, value) in fields {
                    let path = format!("{path}.{key}");
                    if !(are_amounts || matches!(key.as_str(), "sizeLimit" | "divisor") && value.is_number())
                    {
                        self.check_quantities(
                            &path,
                            value,
                            matches!(key.as_str(), "requests" | "limits" | "overhead"),
                        );
                        continue;
                    }
                    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
                    if quantity(&text).is_none() {
                        self.fault(
                            &path,
                            format!("`{text}` is not a Kubernetes quantity, such as 500m or 4Gi"),
                        );
                    }
                    *value = text.into();
                }
            }
            _ => {}
        }
    }

    /// A misspelt `nodeselector` would otherwise change the answer in silence.
    fn check_known(&mut self, path: &str, written: &Value, read: &Value) {
        const WEIGHED: [&str; 12] = [
            "affinity",
            "nodeSelector",
            "tolerations",
            "topologySpreadConstraints",
            "initContainers",
            "resources",
            "requests",
            "limits",
            "hostPort",
            "nodeAffinity",
            "podAffinity",
            "podAntiAffinity",
        ];
        match written {
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.check_known(&format!("{path}[{index}]"), item, &read[index]);
                }
            }
            Value::Object(fields) => {
                for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                    let (field, suggestion) = (format!("{path}.{key}"), || did_you_mean(key, WEIGHED));
                    // Elsewhere, it may be a field of a newer Kubernetes.
                    let is_weighed =
                        || WEIGHED.iter().any(|part| *part != "initContainers" && path.contains(part));
                    let is_near =
                        |known: &&str| strsim::osa_distance(&known.to_lowercase(), &key.to_lowercase()) <= 2;
                    match read.get(key) {
                        Some(read) => self.check_known(&field, value, read),
                        None if WEIGHED.contains(&key.as_str()) => {
                            self.fault(&field, "does not belong here; check its indentation")
                        }
                        None if is_weighed() || (key.len() < 64 && WEIGHED.iter().any(is_near)) => {
                            self.fault(&field, format!("unknown field{}", suggestion()))
                        }
                        None => {}
                    }
                }
            }
            _ => {}
        }
    }

    fn claim(&mut self, namespace: &str, name: &str, path: &str, object: &Value) {
        let mut spec = object["spec"].clone();
        self.check_quantities(&format!("{path}spec"), &mut spec, false);
        if let Some(claim) = self.typed(path, json!({"spec": spec})) {
            self.manifests.claims.push((format!("{namespace}/{name}"), Claim::of(claim).once_provisioned()));
        }
    }

    /// Those that a controller would make for the pod.
    fn add_own_claims(&mut self, pod: &mut core::Pod, spec: &Value, namespace: &str, name: &str) {
        let volumes = pod.spec.get_or_insert_default().volumes.get_or_insert_default();
        for volume in volumes.iter() {
            if let Some(ephemeral) = &volume.ephemeral {
                self.claim(
                    namespace,
                    &format!("{name}-{}", volume.name),
                    "",
                    &json!(ephemeral.volume_claim_template),
                );
            }
        }
        for (index, template) in spec["volumeClaimTemplates"].as_array().into_iter().flatten().enumerate() {
            let claim_name = format!("{}-{name}", template["metadata"]["name"].as_str().unwrap_or_default());
            self.claim(namespace, &claim_name, &format!("spec.volumeClaimTemplates[{index}]."), template);
            let claim = core::PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
            volumes.push(core::Volume { persistent_volume_claim: Some(claim), ..Default::default() });
        }
    }
}
