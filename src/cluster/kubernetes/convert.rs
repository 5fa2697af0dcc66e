//! From Kubernetes objects to the few facts that nodeherd keeps of them.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use crate::{
    cluster::pods::{PodRole, role, traits},
    model::{
        Allocatable, BoundPod, ConditionReason, ConditionStatus, DO_NOT_DISRUPT, EvictionWish, LabelSet,
        Node, PARKED_ANNOTATION, Quiesced, SCALE_DOWN_DISABLED, Taint, TiedVolume, Verdict, Workload,
        quantity,
        selector::{Requirement, Selector},
    },
};

pub fn node(node: core::Node) -> Node {
    let is_set = |key: &str| node.annotations().get(key).is_some_and(|value| value == "true");
    let is_protected = is_set(SCALE_DOWN_DISABLED) || is_set(DO_NOT_DISRUPT);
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
        return ConditionReason::NoStatus.unknown("the kubelet has not reported yet");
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
pub fn bound_pod(pod: &core::Pod) -> Option<BoundPod> {
    let spec = pod.spec.as_ref().filter(|_| role(pod) == PodRole::Workload)?;
    let traits = traits(pod, spec);
    let workload = Workload {
        is_pinned: traits.wish.is_some_and(|wish| wish != EvictionWish::Safe),
        name: key(pod),
        node: spec.node_name.as_deref()?.into(),
    };
    Some(BoundPod { workload, traits: traits.into() })
}

/// `namespace/name`, or the name of an object that has no namespace.
pub fn key(object: &impl ResourceExt) -> String {
    object.namespace().map_or(object.name_any(), |namespace| format!("{namespace}/{}", object.name_any()))
}

pub fn volume(volume: core::PersistentVolume) -> (String, Option<TiedVolume>) {
    (key(&volume), tied_volume(volume))
}

fn tied_volume(volume: core::PersistentVolume) -> Option<TiedVolume> {
    let (spec, phase) = (volume.spec?, volume.status.and_then(|status| status.phase));
    // Without a UID, the volume is only set aside for a claim. A provisioner's has one before the phase follows.
    let claim = spec.claim_ref.filter(|claim| claim.uid.is_some())?;
    // `Retain` asks for the data to outlive its claim.
    let is_retained = spec.persistent_volume_reclaim_policy.as_deref() == Some("Retain");
    if matches!(phase.as_deref(), Some("Released" | "Failed")) && !is_retained {
        return None;
    }
    let term = |term: &core::NodeSelectorTerm| {
        let rules = term.match_expressions.iter().chain(&term.match_fields).flatten();
        Selector(
            rules
                .filter_map(|rule| Requirement::read(&rule.key, &rule.operator, rule.values.as_ref()).ok())
                .collect(),
        )
    };
    Some(TiedVolume {
        claim: format!("{}/{}", claim.namespace?, claim.name?),
        terms: spec.node_affinity?.required?.node_selector_terms.iter().map(term).collect(),
        is_on_node_disk: spec.local.is_some() || spec.host_path.is_some(),
    })
}

/// With whether it is deleted with a pod, as the claim of a generic ephemeral volume is.
pub fn claim(claim: core::PersistentVolumeClaim) -> (String, bool) {
    (
        key(&claim),
        claim.owner_references().iter().any(|owner| owner.kind == "Pod" && owner.controller == Some(true)),
    )
}
