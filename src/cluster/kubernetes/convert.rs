//! From Kubernetes objects to the few facts that nodeherd keeps of them.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use crate::{
    cluster::pods::{PodRole, role},
    model::*,
};

pub fn node(node: core::Node) -> Node {
    let is_protected = node.annotations().get(SCALE_DOWN_DISABLED).is_some_and(|value| value == "true");
    let quiesced = node.annotations().get(PARKED_ANNOTATION).map(|ends| Quiesced {
        certificate_ends: ends.parse().ok().and_then(|second| jiff::Timestamp::from_second(second).ok()),
    });
    let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let allocatable = Allocatable::by_name(|name| quantity(&status.allocatable.as_ref()?.get(name)?.0));
    let extended = status
        .allocatable
        .into_iter()
        .flatten()
        .filter(|(name, _)| name.contains('/') || name.starts_with("hugepages-"));
    let mut addresses = status.addresses.iter().flatten();
    Node {
        name: node.metadata.name.unwrap_or_default().into(),
        provider_id: spec.provider_id.filter(|id| !id.is_empty()),
        ready: ready(status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready")),
        cordoned: spec.unschedulable.unwrap_or(false),
        is_protected,
        allocatable,
        quiesced,
        boot_id: status.node_info.map(|info| info.boot_id).unwrap_or_default(),
        labels: LabelSet::of(&node.metadata.labels),
        taints: spec.taints.iter().flatten().filter_map(taint).collect(),
        resources: extended.filter_map(|(name, amount)| Some((name, quantity(&amount.0)? as u64))).collect(),
        address: addresses
            .find(|address| address.type_ == "InternalIP")
            .and_then(|ip| ip.address.parse().ok()),
    }
}

fn ready(condition: Option<core::NodeCondition>) -> Verdict {
    let Some(condition) = condition else {
        return Verdict::unknown("NoStatus", "the kubelet has not reported yet");
    };
    let status = match condition.status.as_str() {
        "True" => ConditionStatus::True,
        "False" => ConditionStatus::False,
        _ => ConditionStatus::Unknown,
    };
    Verdict {
        status,
        reason: condition.reason.unwrap_or_default().into(),
        message: condition.message.unwrap_or_default(),
    }
}

pub fn taint(taint: &core::Taint) -> Option<Taint> {
    Some(Taint {
        key: taint.key.clone(),
        value: taint.value.clone().unwrap_or_default(),
        effect: taint.effect.parse().ok()?,
    })
}

/// `None` for the pods that belong to the node itself: a DaemonSet's, and mirrors of static pods.
pub fn workload(pod: &core::Pod) -> Option<Workload> {
    if role(pod) != PodRole::Workload {
        return None;
    }
    let node = pod.spec.as_ref()?.node_name.as_deref()?.into();
    let is_pinned = pod.annotations().get(SAFE_TO_EVICT).is_some_and(|value| value == "false");
    Some(Workload { is_pinned, name: format!("{}/{}", pod.namespace()?, pod.name_any()), node })
}
