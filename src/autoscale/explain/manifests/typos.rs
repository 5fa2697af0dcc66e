//! Finds the typos that would change an answer in silence: a misspelt key, a key at the wrong depth, a bad quantity.

use serde_json::Value;

use super::{Reader, kinds::Source};
use crate::model::{clip, did_you_mean, quantity};

/// The keys that the answer depends on. Under them, every key must be known.
const WEIGHED: [&str; 11] = [
    "affinity",
    "nodeSelector",
    "tolerations",
    "topologySpreadConstraints",
    "resources",
    "requests",
    "limits",
    "hostPort",
    "nodeAffinity",
    "podAffinity",
    "podAntiAffinity",
];
/// An answer depends on these keys too.
const PLACED: [&str; 12] = [
    "containers",
    "initContainers",
    "volumes",
    "nodeName",
    "hostNetwork",
    "schedulerName",
    "runtimeClassName",
    "priorityClassName",
    "replicas",
    "parallelism",
    "completions",
    "volumeClaimTemplates",
];
/// Their keys are the user's own, or are checked elsewhere.
const OPAQUE: [&str; 5] = ["labels", "annotations", "matchLabels", "status", "managedFields"];
const MISPLACED: &str = "does not belong here; check its indentation";

fn known_keys() -> impl Iterator<Item = &'static str> + Clone {
    WEIGHED.into_iter().chain(PLACED)
}

fn is_near(key: &str, known: &str) -> bool {
    key.len() < 32 && strsim::osa_distance(&known.to_lowercase(), &key.to_lowercase()) <= 2
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|it| it.is_empty())
}

/// The key's place as a JSON pointer, which is only shown or compared.
fn below(place: &str, key: &str) -> String {
    format!("{place}/{}", clip(key, 64).replace('/', "~1"))
}

impl Reader {
    /// Checks the part of a workload that lies around its pod's spec.
    pub(super) fn check_depths(&mut self, place: &str, value: &Value, source: &Source, kind: &str) {
        for (key, value) in value.as_object().into_iter().flatten().filter(|(_, value)| !is_empty(value)) {
            let here = below(place, key);
            let is_right = here.strip_suffix("/spec") == Some(&source.template)
                || source.counts.iter().flatten().any(|count| *count == here)
                || matches!(
                    (kind, here.as_str()),
                    ("StatefulSet", "/spec/volumeClaimTemplates") | ("DaemonSet", "/spec/replicas")
                );
            let is_label = place.ends_with("/selector") && value.is_string();
            if is_right || is_label || OPAQUE.contains(&key.as_str()) {
                continue;
            }
            if key == "replicas" && place.ends_with("/spec") && kind.contains("Job") {
                self.fault(&here, "a Job has none; did you mean `parallelism`?");
            } else if known_keys().any(|known| known == key) {
                self.fault(&here, MISPLACED);
            } else if let Some(known) = known_keys().find(|known| is_near(key, known)) {
                self.fault(&here, format!("unknown field; did you mean `{known}`?"));
            } else {
                self.check_depths(&here, value, source, kind);
            }
        }
    }

    /// Its operator may put these on the pod, or they may be typos.
    pub(super) fn note_rules_outside_template(&mut self, object: &Value) {
        for place in ["/spec", "/spec/template"] {
            let is_set =
                |key: &&str| object.pointer(&below(place, key)).is_some_and(|value| !is_empty(value));
            for key in WEIGHED.into_iter().filter(is_set) {
                let field = super::field_name(&below(place, key));
                self.manifests.notes.push(format!(
                    "{field} of {} is outside its pod's spec, and is not counted",
                    self.current
                ));
            }
        }
    }

    /// `read` is what is left of `written` once it has been through Kubernetes' types.
    pub(super) fn check_known(&mut self, place: &str, written: &Value, read: &Value, is_weighed: bool) {
        for (index, item) in written.as_array().into_iter().flatten().enumerate() {
            self.check_known(&format!("{place}/{index}"), item, &read[index], is_weighed);
        }
        for (key, value) in written.as_object().into_iter().flatten() {
            let here = below(place, key);
            match read.get(key) {
                Some(read) => {
                    self.check_known(&here, value, read, is_weighed || WEIGHED.contains(&key.as_str()))
                }
                None if known_keys().any(|known| known == key) => self.fault(&here, MISPLACED),
                // Elsewhere, it may be a field of a newer Kubernetes.
                None if is_weighed || known_keys().any(|known| is_near(key, known)) => {
                    self.fault(&here, format!("unknown field{}", did_you_mean(key, known_keys())))
                }
                None => {}
            }
        }
    }

    /// Also makes them text, as `cpu: 2` is not.
    pub(super) fn check_quantities(&mut self, place: &str, value: &mut Value, are_amounts: bool) {
        const OF_AMOUNTS: [&str; 10] = [
            "requests",
            "limits",
            "overhead",
            "podFixed",
            "capacity",
            "default",
            "defaultRequest",
            "min",
            "max",
            "maxLimitRequestRatio",
        ];
        for (index, item) in value.as_array_mut().into_iter().flatten().enumerate() {
            self.check_quantities(&format!("{place}/{index}"), item, false);
        }
        for (key, value) in value.as_object_mut().into_iter().flatten() {
            let here = below(place, key);
            let is_amount = (are_amounts && key != "podFixed")
                || (matches!(key.as_str(), "sizeLimit" | "divisor") && value.is_number());
            if !is_amount {
                self.check_quantities(&here, value, OF_AMOUNTS.contains(&key.as_str()));
                continue;
            }
            self.resource_names.insert(key.clone());
            let text = match &*value {
                // Kubernetes keeps the resource, with none of it.
                Value::Null => "0".into(),
                Value::String(text) => text.trim().into(),
                other => other.to_string(),
            };
            if quantity(&text).is_none() {
                self.fault(
                    &here,
                    format!("`{}` is not a Kubernetes quantity, such as 500m or 4Gi", clip(&text, 64)),
                );
            }
            *value = text.into();
        }
    }
}

/// To Kubernetes, a null field is not set, a null label is empty, and Helm's `1e+06` is a whole number.
pub(super) fn settle_scalars(value: &mut Value, holds_text: bool) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(|item| settle_scalars(item, false));
        }
        Value::Object(fields) => fields.retain(|key, value| {
            if holds_text && value.is_null() {
                *value = "".into();
            }
            settle_scalars(value, matches!(key.as_str(), "labels" | "matchLabels" | "nodeSelector"));
            !value.is_null()
        }),
        Value::Number(number) => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15);
            if let Some(whole) = whole {
                *value = (whole as i64).into();
            }
        }
        _ => {}
    }
}

pub(super) fn count_values(value: &Value) -> usize {
    let items = value.as_array().into_iter().flatten();
    1 + items
        .chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
        .map(count_values)
        .sum::<usize>()
}
