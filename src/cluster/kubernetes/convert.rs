//! From Kubernetes objects to the few facts that nodeherd keeps of them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use crate::{
    cluster::{
        mounts::mounts,
        pods::{PodRole, has_ended, role, timestamp, traits},
    },
    model::{
        Allocatable, ConditionReason, ConditionStatus, DATA_NODES, DO_NOT_DISRUPT, Hook, LEAVING_ANNOTATION,
        LabelSet, Node, NodePod, PARKED_ANNOTATION, Quiesced, ResourceVersion, SCALE_DOWN_DISABLED, Taint,
        Verdict, Volume, quantity,
        selector::{Requirement, Selector},
    },
};

pub fn node(node: core::Node) -> Node {
    let is_set = |key: &str| node.annotations().get(key).is_some_and(|value| value == "true");
    let is_protected = is_set(SCALE_DOWN_DISABLED) || is_set(DO_NOT_DISRUPT);
    let quiesced = node.annotations().get(PARKED_ANNOTATION).map(|ends| Quiesced {
        certificate_ends: ends.parse().ok().and_then(|second| jiff::Timestamp::from_second(second).ok()),
    });
    let leaving = node.annotations().get(LEAVING_ANNOTATION).cloned();
    let hooks = node.annotations().keys().filter_map(|key| Hook::of(key)).collect();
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
        uid: node.metadata.uid.unwrap_or_default(),
        provider_id: spec.provider_id.filter(|id| !id.is_empty()),
        ready: ready(status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready")),
        cordoned: spec.unschedulable.unwrap_or(false),
        is_protected,
        leaving,
        hooks,
        has_attached_volumes: status.volumes_attached.is_some_and(|volumes| !volumes.is_empty()),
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

pub fn pod(pod: &core::Pod) -> Option<NodePod> {
    let spec = pod.spec.as_ref()?;
    let traits = (role(pod) == PodRole::Workload && !has_ended(pod)).then(|| traits(pod, spec));
    let node = spec.node_name.as_deref()?.into();
    Some(NodePod {
        name: key(pod),
        node,
        traits: traits.map(Into::into),
        mounts: mounts(pod),
        version: version(pod),
    })
}

pub fn version(object: &impl ResourceExt) -> Option<ResourceVersion> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

pub fn data_nodes(object: &impl ResourceExt) -> BTreeSet<String> {
    let text = object.annotations().get(DATA_NODES).map_or("", String::as_str);
    let names = text.split(|it: char| it == ',' || it.is_whitespace());
    names.filter(|name| !name.is_empty()).map(Into::into).collect()
}

/// `namespace/name`, or the name of an object that has no namespace.
pub fn key(object: &impl ResourceExt) -> String {
    object.namespace().map_or(object.name_any(), |namespace| format!("{namespace}/{}", object.name_any()))
}

pub fn volume(volume: core::PersistentVolume) -> (String, Option<Volume>) {
    (key(&volume), volume_on_nodes(volume))
}

fn volume_on_nodes(volume: core::PersistentVolume) -> Option<Volume> {
    let has_provisioner = volume.annotations().contains_key("pv.kubernetes.io/provisioned-by");
    let data_nodes = data_nodes(&volume);
    let spec = volume.spec?;
    let core::PersistentVolumeStatus { phase, last_phase_transition_time, .. } =
        volume.status.unwrap_or_default();
    let is_retained = spec.persistent_volume_reclaim_policy.as_deref() != Some("Delete");
    // Its claim's deletion has asked for its own, which a provisioner cannot carry out while the node is down.
    // A volume that was made by hand has no provisioner, and its data stays.
    if phase.as_deref() == Some("Released") && !is_retained && has_provisioner {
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
    let is_on_node_disk = spec.local.is_some() || spec.host_path.is_some();
    let terms = match spec.node_affinity.and_then(|affinity| affinity.required) {
        Some(required) => required.node_selector_terms.iter().map(term).collect(),
        None if is_on_node_disk => vec![Selector::default()],
        None => return None,
    };
    // Without a UID, the volume is only set aside for a claim. A provisioner's has one before the phase follows.
    let claim = spec.claim_ref.filter(|claim| claim.uid.is_some());
    Some(Volume {
        is_bound: claim.is_some() && !matches!(phase.as_deref(), Some("Released" | "Failed")),
        claim: claim.and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?))),
        created_at: volume.metadata.creation_timestamp.as_ref().and_then(timestamp).unwrap_or_default(),
        phase_changed_at: last_phase_transition_time
            .as_ref()
            .and_then(timestamp)
            .unwrap_or(jiff::Timestamp::MAX),
        terms,
        data_nodes,
        is_on_node_disk,
        is_retained,
        has_provisioner,
        is_terminating: volume.metadata.deletion_timestamp.is_some(),
    })
}

/// With whether it is deleted with a pod, as the claim of a generic ephemeral volume is.
pub fn claim(claim: core::PersistentVolumeClaim) -> (String, bool) {
    (
        key(&claim),
        claim.owner_references().iter().any(|owner| owner.kind == "Pod" && owner.controller == Some(true)),
    )
}
