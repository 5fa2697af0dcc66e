//! Which objects make pods, from which templates, and how many.

use serde_json::Value;

const BUILT_IN: [&str; 9] = [
    "Pod",
    "PodTemplate",
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
];
/// Custom resources that many charts bring, and that make no pod.
const WITHOUT_PODS: [&str; 14] = [
    "ServiceMonitor",
    "PodMonitor",
    "PrometheusRule",
    "Probe",
    "Certificate",
    "Issuer",
    "ClusterIssuer",
    "ExternalSecret",
    "SealedSecret",
    "IngressRoute",
    "Middleware",
    "VirtualService",
    "DestinationRule",
    "Route",
];

pub(super) enum Pods {
    None,
    /// An operator may make some, and the object does not say which.
    Unknown,
    From(Vec<Source>),
}

/// One pod template. Places are JSON pointers.
pub(super) struct Source {
    pub template: String,
    /// The factors of the number of pods. Each is the least of those of its places that are set, the first by default 1.
    pub counts: Vec<Vec<String>>,
    /// Added to the object's name.
    pub suffix: String,
}

pub(super) fn is_built_in(kind: &str, object: &Value) -> bool {
    BUILT_IN.contains(&kind) && !is_custom(object)
}

pub(super) fn is_custom(object: &Value) -> bool {
    let group =
        object["apiVersion"].as_str().and_then(|version| version.split_once('/')).unwrap_or_default().0;
    group.contains('.') && !group.ends_with(".k8s.io")
}

pub(super) fn pods_of(kind: &str, object: &Value) -> Pods {
    let source = |template: &str, counts| Source { template: template.into(), counts, suffix: String::new() };
    let one = |place: &str| vec![place.to_owned()];
    let job = |spec: &str| ["parallelism", "completions"].map(|key| format!("{spec}/{key}")).to_vec();
    let has_template = object["spec"]["template"]["spec"]["containers"].is_array();
    let only = match kind {
        "JobSet" => {
            let part = |(index, job_spec): (usize, &Value)| {
                let at = format!("/spec/replicatedJobs/{index}");
                Source {
                    template: format!("{at}/template/spec/template"),
                    counts: vec![one(&format!("{at}/replicas")), job(&format!("{at}/template/spec"))],
                    suffix: format!("-{}", job_spec["name"].as_str().unwrap_or_default()),
                }
            };
            let jobs = object["spec"]["replicatedJobs"].as_array();
            return jobs
                .map_or(Pods::Unknown, |jobs| Pods::From(jobs.iter().enumerate().map(part).collect()));
        }
        "AutoscalingRunnerSet" if has_template => source("/spec/template", vec![one("/spec/minRunners")]),
        _ if !is_built_in(kind, object) && !has_template => {
            return if is_custom(object) && !WITHOUT_PODS.contains(&kind) {
                Pods::Unknown
            } else {
                Pods::None
            };
        }
        "Pod" => source("", Vec::new()),
        "PodTemplate" => source("/template", Vec::new()),
        "DaemonSet" => source("/spec/template", Vec::new()),
        "Job" => source("/spec/template", vec![job("/spec")]),
        "CronJob" => source("/spec/jobTemplate/spec/template", vec![job("/spec/jobTemplate/spec")]),
        _ => source("/spec/template", vec![one("/spec/replicas")]),
    };
    Pods::From(vec![only])
}
