//! Reads a Kubernetes manifest, in YAML or JSON: its workloads, and the objects that they depend on.

mod kinds;
mod typos;
mod workloads;

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1 as core;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use workloads::Workload;

use crate::{
    fit::{self, Admission, Claim, LabelSet, Surroundings},
    model::{DecodeError, FaultType::*, Faults, clip, decode, one_line, yaml},
};

const MAX_WORKLOADS: usize = 1000;
/// As many as Kubernetes supports in one cluster.
const MAX_PODS: u64 = 150_000;
/// The most values in one object that is read. A large Deployment has about 2,000.
const MAX_VALUES: usize = 20_000;
/// The most resource names and LimitRange items in all, and the most containers and claims of one pod.
/// Admission multiplies them.
const MAX_FACTOR: usize = 100;
const MAX_FAULTS: usize = 100;
const MAX_NAME_BYTES: usize = 253;

#[derive(Default)]
pub struct Manifests {
    pub workloads: Vec<Workload>,
    /// The claims that the workloads come with, by `namespace/name`.
    pub claims: Vec<(String, Claim)>,
    pub skipped: Vec<String>,
    /// As `Kind/name`: objects from which an operator may make pods.
    pub uncounted: Vec<String>,
    /// What the answer takes for granted.
    pub notes: Vec<String>,
    /// The file's namespaces, volumes and storage classes.
    pub surroundings: Surroundings,
    pub admission: Admission,
}

#[derive(Debug)]
pub enum ManifestError {
    /// The text is neither YAML nor JSON.
    Malformed(String),
    Invalid(Faults),
}

/// `namespace` is for the objects that name none.
pub fn read_manifests(body: &[u8], namespace: &str) -> Result<Manifests, ManifestError> {
    let mut reader = Reader { namespace: namespace.into(), ..Reader::default() };
    for document in documents(body).map_err(ManifestError::Malformed)? {
        reader.object(document, "");
    }
    // Past the limit, not all were read, so this is asked before any is dropped.
    let is_too_many = reader.manifests.workloads.len() > MAX_WORKLOADS;
    reader.drop_repeats();
    reader.apply_autoscalers();
    let Reader { manifests, mut faults, .. } = reader;
    if faults.0.is_empty() && manifests.workloads.is_empty() && manifests.uncounted.is_empty() {
        faults.add("kind", Required, "the manifest holds no Pod and no workload with a pod template");
    }
    if is_too_many {
        faults.add("items", Invalid, format!("the limit is {MAX_WORKLOADS} workloads"));
    }
    if manifests.workloads.iter().map(|workload| u64::from(workload.pods)).sum::<u64>() > MAX_PODS {
        faults.add("spec.replicas", Invalid, format!("the limit is {MAX_PODS} pods in all"));
    }
    faults.0.truncate(MAX_FAULTS);
    if faults.0.is_empty() { Ok(manifests) } else { Err(ManifestError::Invalid(faults)) }
}

fn documents(body: &[u8]) -> Result<Vec<Value>, String> {
    let text = std::str::from_utf8(body).map_err(|_| "the manifest is not UTF-8 text")?;
    let mut options = yaml::lenient();
    // A Secret may hold bytes, and none of them matters here.
    options.ignore_binary_tag_for_string = true;
    options.budget = serde_saphyr::budget! {
        max_documents: 10_000,
        max_nodes: 350_000,
        max_total_scalar_bytes: 16 << 20,
        enforce_alias_anchor_ratio: false,
    };
    let mut documents: Vec<Value> = yaml::documents(text, options)
        .and_then(|documents| yaml::check_spaces(text, &documents).map(|()| documents))
        .map_err(|cause| format!("the manifest cannot be read as YAML or JSON: {cause}"))?;
    // The last of a repeated key wins, which would drop a whole object.
    let mut has_kind = false;
    for (index, line) in text.lines().enumerate() {
        has_kind &= !(line.starts_with("---") || line.starts_with("..."));
        if line.starts_with("kind:") && std::mem::replace(&mut has_kind, true) {
            return Err(format!(
                "line {} has a second `kind` in one document (is a `---` missing?)",
                index + 1
            ));
        }
    }
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

#[derive(Default)]
struct Reader {
    manifests: Manifests,
    faults: Faults,
    /// The object being read.
    current: ObjectRef,
    namespace: String,
    /// Every object so far.
    seen: HashSet<ObjectRef>,
    /// The bounds of each HorizontalPodAutoscaler, by what it scales.
    bounds: HashMap<ObjectRef, (u32, u32)>,
    resource_names: HashSet<String>,
    limit_range_items: usize,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct ObjectRef {
    kind: String,
    namespace: String,
    name: String,
}

impl ObjectRef {
    fn of(reference: &Value, namespace: String) -> Option<Self> {
        Some(Self {
            kind: reference["kind"].as_str()?.into(),
            namespace,
            name: reference["name"].as_str()?.into(),
        })
    }
}

impl std::fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Turns a JSON pointer into the way in which Kubernetes names a field.
fn field_name(place: &str) -> String {
    let step = |key: &str| match key.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", key.replace("~1", "/")),
    };
    place.split('/').skip(1).map(step).collect::<String>().trim_start_matches('.').into()
}

impl Reader {
    fn fault(&mut self, place: &str, detail: impl std::fmt::Display) {
        self.faults.add(&field_name(place), Invalid, format!("in {}: {detail}", self.current));
    }

    /// The items of a typed list name no kind of their own.
    fn object(&mut self, mut object: Value, listed_kind: &str) {
        let kind = one_line(&clip(object["kind"].as_str().unwrap_or(listed_kind), 63));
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
        let text = |key: &str| object["metadata"][key].as_str().filter(|text| !text.is_empty());
        let name = text("name").or(text("generateName"));
        let namespace = text("namespace");
        let [name, namespace] = [name.unwrap_or("unnamed"), namespace.unwrap_or(&self.namespace)]
            .map(|it| one_line(&clip(it, MAX_NAME_BYTES)));
        self.current = ObjectRef { kind: kind.clone(), namespace, name };
        self.seen.insert(self.current.clone());
        match kinds::pods_of(&kind, &object) {
            kinds::Pods::Unknown => self.manifests.uncounted.push(self.current.to_string()),
            kinds::Pods::From(sources) => self.workloads(object, &sources),
            kinds::Pods::None => {
                self.setting(object);
                self.manifests
                    .skipped
                    .extend((kind != "PersistentVolumeClaim").then(|| self.current.to_string()));
            }
        }
    }

    /// Keeps an object that workloads depend on.
    fn setting(&mut self, object: Value) -> Option<()> {
        let ObjectRef { kind, namespace, name } = self.current.clone();
        match kind.as_str() {
            "PersistentVolumeClaim" => {
                let claim = Claim::of(self.whole(object)?).once_provisioned();
                self.manifests.claims.push((format!("{namespace}/{name}"), claim));
            }
            "PersistentVolume" => {
                let volume = fit::Volume::of(self.whole(object)?);
                self.manifests.surroundings.storage.volumes.insert(name, volume);
            }
            "StorageClass" => {
                let class = fit::StorageClass::of(self.whole(object)?);
                self.manifests.surroundings.storage.classes.insert(name, class);
            }
            "Namespace" => {
                let mut labels = self.whole::<core::Namespace>(object)?.metadata.labels.unwrap_or_default();
                labels.insert("kubernetes.io/metadata.name".into(), name.clone());
                self.manifests.surroundings.namespaces.insert(fit::symbol(&name), LabelSet::of([&labels]));
            }
            "LimitRange" => {
                let range: core::LimitRange = self.whole(object)?;
                self.limit_range_items += range.spec.as_ref().map_or(0, |spec| spec.limits.len());
                self.check_factor("/spec/limits", self.limit_range_items, "LimitRange items in all")?;
                self.manifests.admission.add_limit_range(range);
            }
            "RuntimeClass" => {
                let class = self.whole(object)?;
                self.manifests.admission.runtime_classes.insert(name, class);
            }
            "PriorityClass" => {
                let class = self.whole(object)?;
                self.manifests.admission.priority_classes.insert(name, class);
            }
            "HorizontalPodAutoscaler" => {
                let mut bound = |key: &str| {
                    self.typed::<Option<u32>>(&format!("/spec/{key}"), object["spec"][key].clone())
                };
                let bounds = (bound("minReplicas")?.unwrap_or(1), bound("maxReplicas")?.unwrap_or(u32::MAX));
                self.bounds.insert(ObjectRef::of(&object["spec"]["scaleTargetRef"], namespace)?, bounds);
            }
            _ => {}
        }
        Some(())
    }

    fn whole<T: DeserializeOwned>(&mut self, mut object: Value) -> Option<T> {
        self.check_size(&object)?;
        object.as_object_mut()?.retain(|key, _| !matches!(key.as_str(), "apiVersion" | "kind" | "status"));
        let metadata = &object["metadata"];
        object["metadata"] = json!({
            "name": self.current.name, "namespace": self.current.namespace,
            "labels": metadata["labels"], "annotations": metadata["annotations"],
        });
        self.tidy("", &mut object)?;
        self.typed("", object)
    }

    fn check_size(&mut self, object: &Value) -> Option<()> {
        let faults = self.faults.0.len();
        for key in ["name", "generateName", "namespace"] {
            if object["metadata"][key].as_str().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
                self.fault(
                    &format!("/metadata/{key}"),
                    format!("must be at most {MAX_NAME_BYTES} characters"),
                );
            }
        }
        if typos::count_values(object) > MAX_VALUES {
            self.fault("/spec", format!("the limit is {MAX_VALUES} values in one object"));
        }
        // After a hundred, the answer is a refusal whatever else is read.
        (self.faults.0.len() == faults && faults < MAX_FAULTS).then_some(())
    }

    fn check_factor(&mut self, place: &str, count: usize, what: &str) -> Option<()> {
        if count > MAX_FACTOR {
            self.fault(place, format!("the limit is {MAX_FACTOR} {what}"));
        }
        (count <= MAX_FACTOR).then_some(())
    }

    fn tidy(&mut self, place: &str, value: &mut Value) -> Option<()> {
        self.check_quantities(place, value, false);
        typos::settle_scalars(value, false);
        self.check_factor(
            &format!("{place}/spec"),
            self.resource_names.len(),
            "different resource names in all",
        )
    }

    fn typed<T: DeserializeOwned>(&mut self, place: &str, value: Value) -> Option<T> {
        let refuse = |error: DecodeError| {
            let field = format!("{}{}", field_name(place), error.path);
            let detail = format!("in {}: {error}", self.current);
            self.faults.add(field.trim_matches('.'), Invalid, detail);
        };
        decode(&value).map_err(refuse).ok()
    }
}
