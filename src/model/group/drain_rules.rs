//! The part of a definition that says what may hold a node back when it is to leave.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::model::{
    FaultType, Faults, Fields, PodTraits, check_label_key, check_label_value, is_dns_label, read_duration,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainRules {
    /// How long a node that is leaving waits for its pods to finish. Without it, there is no limit.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, examples("6h"))]
    pub deadline: Option<Duration>,
    pub local_volumes: LocalVolumePolicy,
    #[serde(skip_serializing_if = "EmptyDirPolicy::is_default")]
    pub empty_dirs: EmptyDirPolicy,
    /// Pods that hold no node.
    pub ignore: Vec<PodPattern>,
}

/// Whether a node with data on its disks stays, or may leave and lose that data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum LocalVolumePolicy {
    #[default]
    Keep,
    Discard,
}

/// Whether a pod with an `emptyDir` on disk stops an automatic scale-down, or may be moved and lose those files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum EmptyDirPolicy {
    #[default]
    Keep,
    Discard,
}

impl EmptyDirPolicy {
    fn is_default(&self) -> bool {
        *self == Self::Keep
    }
}

/// Matches a pod that has all that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodPattern {
    /// The pod's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The kind of the pod's controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_kind: Option<String>,
    /// Labels that the pod has.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

impl DrainRules {
    /// An ignored pod needs no other node if it serves its own node alone, or if nothing would make it again.
    pub(crate) fn lets_end_with_node(&self, pod: &PodTraits) -> bool {
        (pod.is_node_agent() || pod.is_tied_to_node || pod.owner_kind.is_none()) && self.ignores(pod)
    }

    pub(crate) fn ignores(&self, pod: &PodTraits) -> bool {
        self.ignore.iter().any(|PodPattern { namespace, owner_kind, labels }| {
            namespace.as_ref().is_none_or(|namespace| *namespace == *pod.namespace)
                && owner_kind.as_ref().is_none_or(|kind| pod.owner_kind.as_deref() == Some(kind))
                && labels.iter().all(|(key, value)| pod.labels.value_of(key) == Some(value))
        })
    }
}

pub(crate) fn read_drain_rules(fields: &mut Fields) -> DrainRules {
    let read = |fields: &mut Fields| {
        Some(DrainRules {
            deadline: read_duration(fields, "deadline"),
            local_volumes: fields.optional("localVolumes").unwrap_or_default(),
            empty_dirs: fields.optional("emptyDirs").unwrap_or_default(),
            ignore: fields.list("ignore", read_pattern),
        })
    };
    fields.object("drain", read).unwrap_or_default()
}

fn read_pattern(faults: &mut Faults, path: &str, value: Value) -> Option<PodPattern> {
    let faults_before = faults.0.len();
    let pattern = faults.object(path, value, |fields| {
        let namespace = fields.optional::<String>("namespace");
        if namespace.as_ref().is_some_and(|name| name.len() > 63 || !is_dns_label(name)) {
            fields.fault("namespace", FaultType::Invalid, "must be the whole name of one namespace");
        }
        let owner_kind = fields.optional::<String>("ownerKind");
        if owner_kind.as_ref().is_some_and(|kind| !is_kind(kind)) {
            let rule = "must be a kind as Kubernetes writes it, such as InstanceManager";
            fields.fault("ownerKind", FaultType::Invalid, rule);
        }
        let direct = [("Deployment", "ReplicaSet"), ("CronJob", "Job")];
        if let Some((kind, direct)) = direct.iter().find(|(kind, _)| owner_kind.as_deref() == Some(kind)) {
            let rule =
                format!("would match nothing, as the pods of a {kind} belong to a {direct}; use labels");
            fields.fault("ownerKind", FaultType::Invalid, rule);
        }
        let labels = fields.string_map("labels", |faults, path, key, value| {
            faults.check(path, check_label_key(key));
            faults.check(path, check_label_value(value).map_err(|rule| format!("the value {rule}")));
        });
        Some(PodPattern { namespace, owner_kind, labels })
    })?;
    if pattern == PodPattern::default() && faults.0.len() == faults_before {
        faults.add(
            path,
            FaultType::Required,
            "needs a namespace, an ownerKind or labels, or it matches every pod",
        );
    }
    Some(pattern)
}

fn is_kind(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_uppercase())
        && text.chars().all(|c| c.is_ascii_alphanumeric())
}
