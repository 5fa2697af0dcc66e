//! The few facts about pods and budgets that autoscaling and drains need.

use std::time::Duration;

use internment::ArcIntern;
use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1 as core, policy::v1::PodDisruptionBudget},
    apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, OwnerReference, Time},
};
use kube::ResourceExt;

pub use crate::model::Budget;
use crate::{
    fit::{Resources, Selector, SharedShape, Symbol, shape_of, symbol},
    model::{
        DO_NOT_DISRUPT, EvictionWish, HOSTNAME_LABEL, LabelSet, Owner, PodHealth, PodTraits, SAFE_TO_EVICT,
        TaintPattern, parse_duration,
    },
};

const MIRROR: &str = "kubernetes.io/config.mirror";
const DAEMON: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// Cluster Autoscaler's default.
pub const LOWEST_PRIORITY: i32 = -10;
/// The eviction API refuses while a budget lists more evictions that its controller has yet to confirm.
const MOST_DISRUPTED_PODS: usize = 2000;
const LONGEST_DELAY: Duration = Duration::from_hours(366 * 24);

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// `namespace/name`.
    pub name: Box<str>,
    pub uid: Box<str>,
    pub shape: SharedShape,
    pub state: PodState,
    pub role: PodRole,
    pub created_at: Timestamp,
    /// Its priority is too low to add a node or to keep one.
    pub is_expendable: bool,
    pub traits: ArcIntern<PodTraits>,
    /// The name of the DaemonSet that it belongs to.
    pub daemon_set: Option<Symbol>,
    /// Its controller, or else the pod itself, as `KIND namespace/name`.
    pub workload: Symbol,
    pub origin: Origin,
    /// A DaemonSet's pod that waits has its node here.
    pub meant_for: Option<Symbol>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Bound(Symbol),
    /// The scheduler is making room for it there.
    Nominated(Symbol),
    Gated,
    /// It may add a node from that time on.
    Waiting {
        is_unschedulable: bool,
        from: Timestamp,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodRole {
    Workload,
    /// A DaemonSet's.
    Daemon,
    /// Annotated to count as a DaemonSet's.
    LikeDaemon,
    /// The mirror of a static pod.
    Mirror,
    /// A placeholder for a group's headroom, which exists only within a decision.
    Headroom,
}

/// How a pod stands to the template from which its controller would make the next one.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Template,
    /// A StatefulSet made it from this revision, and may have a newer one by now.
    Revision(Symbol),
    /// Its requests were changed in place.
    Resized,
}

/// What a workload's next pod would request.
#[derive(Clone, Debug, PartialEq)]
pub struct PodTemplate {
    pub requests: Resources,
    /// Only a StatefulSet's template has a revision.
    pub revision: Option<Symbol>,
}

fn annotation<'a>(pod: &'a core::Pod, key: &str) -> Option<&'a str> {
    pod.annotations().get(key).map(String::as_str)
}

pub(super) fn controller(pod: &core::Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

pub fn role(pod: &core::Pod) -> PodRole {
    match controller(pod).map(|owner| owner.kind.as_str()) {
        _ if annotation(pod, MIRROR).is_some() => PodRole::Mirror,
        Some("DaemonSet") => PodRole::Daemon,
        _ if annotation(pod, DAEMON) == Some("true") => PodRole::LikeDaemon,
        _ => PodRole::Workload,
    }
}

fn wish(pod: &core::Pod) -> Option<EvictionWish> {
    let started_at = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).and_then(timestamp);
    let period = annotation(pod, DO_NOT_DISRUPT).and_then(|period| parse_duration(period).ok());
    match (annotation(pod, SAFE_TO_EVICT), annotation(pod, DO_NOT_DISRUPT), period, started_at) {
        (Some("false" | "on-completion"), ..) => Some(EvictionWish::Never { annotation: SAFE_TO_EVICT }),
        (.., Some(period), Some(start)) => Some(EvictionWish::NotBefore(start + period.min(LONGEST_DELAY))),
        (_, Some("true"), ..) | (.., Some(_), None) => {
            Some(EvictionWish::Never { annotation: DO_NOT_DISRUPT })
        }
        (Some("true"), ..) => Some(EvictionWish::Safe),
        _ => None,
    }
}

pub(super) fn timestamp(time: &Time) -> Option<Timestamp> {
    Timestamp::from_second(time.0.as_second()).ok()
}

pub(super) fn is_disposable(pod: &core::Pod, volume: &str) -> bool {
    annotation(pod, DISPOSABLE_VOLUMES)
        .is_some_and(|names| names.split(',').any(|name| name.trim() == volume))
}

pub(super) fn has_ended(pod: &core::Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub(super) fn traits(pod: &core::Pod, spec: &core::PodSpec) -> PodTraits {
    let is_local = |volume: &core::Volume| {
        let on_disk = volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref() != Some("Memory"));
        on_disk && !is_disposable(pod, &volume.name)
    };
    let namespace = pod.metadata.namespace.as_deref().unwrap_or("default");
    let created_at = pod.metadata.creation_timestamp.as_ref().and_then(timestamp);
    let mut traits = PodTraits {
        namespace: symbol(namespace),
        labels: LabelSet::of(&pod.metadata.labels),
        owner_kind: controller(pod).map(|owner| symbol(&owner.kind)),
        wish: wish(pod),
        runs_to_completion: spec.restart_policy.as_deref().is_some_and(|policy| policy != "Always"),
        has_local_files: spec.volumes.iter().flatten().any(is_local),
        is_tied_to_node: is_made_with_node(pod) || named_node(pod, spec).is_some(),
        health: health(pod),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        is_expendable: spec.priority.is_some_and(|priority| priority < LOWEST_PRIORITY),
        priority: spec.priority.unwrap_or(0),
        system_pod_since: created_at.filter(|_| namespace == "kube-system"),
        tolerates: spec.tolerations.iter().flatten().filter_map(lasting_toleration).collect(),
    };
    traits.runs_to_completion &= !traits.is_node_agent();
    traits
}

/// A toleration with `tolerationSeconds` only puts off the pod's end.
fn lasting_toleration(toleration: &core::Toleration) -> Option<TaintPattern> {
    let is_for_evictions = matches!(toleration.effect.as_deref(), None | Some("" | "NoExecute"));
    let value = match toleration.operator.as_deref() {
        Some("Exists") => None,
        None | Some("" | "Equal") => Some(symbol(toleration.value.as_deref().unwrap_or_default())),
        Some(_) => return None,
    };
    let key = toleration.key.as_deref().filter(|key| !key.is_empty()).map(symbol);
    (is_for_evictions && toleration.toleration_seconds.is_none()).then_some(TaintPattern { key, value })
}

fn health(pod: &core::Pod) -> PodHealth {
    match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Pending") => PodHealth::Pending,
        Some(_) if condition(pod, "Ready").is_none_or(|ready| ready.status != "True") => PodHealth::NotReady,
        _ => PodHealth::Ready,
    }
}

fn field_owners(pod: &core::Pod) -> impl Iterator<Item = &ManagedFieldsEntry> {
    pod.metadata.managed_fields.iter().flatten()
}

/// The one node that the pod's own rules allow, if they name it.
fn named_node(pod: &core::Pod, spec: &core::PodSpec) -> Option<Symbol> {
    let has_node_affinity = spec.affinity.as_ref().is_some_and(|affinity| affinity.node_affinity.is_some());
    let may_name_one =
        has_node_affinity || spec.node_selector.as_ref().is_some_and(|it| it.contains_key(HOSTNAME_LABEL));
    let nodes = may_name_one.then(|| shape_of(pod).node_rules.named_nodes())??;
    nodes.first().filter(|_| nodes.len() == 1).map(|node| symbol(node))
}

/// The scheduler's binding leaves no owner on `nodeName`, so a pod that has one there was made with it.
fn is_made_with_node(pod: &core::Pod) -> bool {
    let mut fields = field_owners(pod).filter_map(|entry| entry.fields_v1.as_ref());
    fields.any(|fields| fields.0["f:spec"].get("f:nodeName").is_some())
}

fn origin(pod: &core::Pod) -> Origin {
    let is_of_stateful_set = controller(pod).is_some_and(|owner| owner.kind == "StatefulSet");
    match pod.labels().get("controller-revision-hash").filter(|_| is_of_stateful_set) {
        _ if field_owners(pod).any(|entry| entry.subresource.as_deref() == Some("resize")) => Origin::Resized,
        Some(revision) => Origin::Revision(symbol(revision)),
        None => Origin::Template,
    }
}

pub(crate) fn workload_name(namespace: &str, kind: &str, name: &str) -> Symbol {
    symbol(&format!("{kind} {namespace}/{name}"))
}

fn workload(pod: &core::Pod, namespace: &str) -> Symbol {
    match controller(pod) {
        Some(owner) => workload_name(namespace, &owner.kind, &owner.name),
        None => workload_name(namespace, "Pod", &pod.name_any()),
    }
}

fn state(pod: &core::Pod, spec: &core::PodSpec, created_at: Timestamp) -> PodState {
    let node = |name: Option<&String>| name.filter(|name| !name.is_empty()).map(|name| symbol(name));
    let status = pod.status.as_ref();
    if let Some(node) = node(spec.node_name.as_ref()) {
        return PodState::Bound(node);
    }
    if let Some(node) = node(status.and_then(|status| status.nominated_node_name.as_ref())) {
        return PodState::Nominated(node);
    }
    if spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()) {
        return PodState::Gated;
    }
    // Without a delay, the API server's clock must not matter.
    let delay = annotation(pod, SCALE_UP_DELAY).and_then(|delay| parse_duration(delay).ok());
    let from = delay.map_or(Timestamp::UNIX_EPOCH, |delay| created_at + delay.min(LONGEST_DELAY));
    PodState::Waiting { is_unschedulable: is_unschedulable(pod), from }
}

pub(super) fn condition<'p>(pod: &'p core::Pod, kind: &str) -> Option<&'p core::PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

/// A pod that is gated, or for which others are being preempted, may yet be scheduled.
pub(super) fn is_unschedulable(pod: &core::Pod) -> bool {
    let nominated = pod.status.as_ref().and_then(|status| status.nominated_node_name.as_deref());
    let is_refused = |scheduled: &core::PodCondition| {
        scheduled.status == "False" && scheduled.reason.as_deref() == Some("Unschedulable")
    };
    nominated.is_none_or(str::is_empty) && condition(pod, "PodScheduled").is_some_and(is_refused)
}

/// An owner is in the namespace of what it owns.
pub(super) fn owner_from(reference: &OwnerReference, namespace: String) -> Owner {
    Owner {
        api_version: reference.api_version.clone(),
        kind: reference.kind.clone(),
        namespace,
        name: reference.name.clone(),
    }
}

impl Pod {
    pub fn of(pod: &core::Pod) -> Option<Self> {
        let (spec, role, mut shape) = (pod.spec.as_ref()?, role(pod), shape_of(pod));
        if role != PodRole::Workload {
            shape.node_rules.forget_names();
        }
        let created_at = pod.metadata.creation_timestamp.as_ref().and_then(timestamp).unwrap_or_default();
        let traits = traits(pod, spec);
        Some(Self {
            name: format!("{}/{}", shape.namespace, pod.metadata.name.as_ref()?).into(),
            uid: pod.metadata.uid.as_deref().unwrap_or_default().into(),
            workload: workload(pod, &shape.namespace),
            origin: origin(pod),
            meant_for: (role == PodRole::Daemon && spec.node_name.is_none())
                .then(|| named_node(pod, spec))
                .flatten(),
            shape: shape.into(),
            state: state(pod, spec, created_at),
            role,
            created_at,
            is_expendable: traits.is_expendable,
            traits: traits.into(),
            daemon_set: controller(pod).filter(|_| role == PodRole::Daemon).map(|owner| symbol(&owner.name)),
        })
    }
}

impl Budget {
    pub fn of(budget: &PodDisruptionBudget) -> Self {
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        let status = budget.status.clone().unwrap_or_default();
        let is_current = status.observed_generation >= budget.metadata.generation;
        let is_overloaded = status.disrupted_pods.is_some_and(|pods| pods.len() > MOST_DISRUPTED_PODS);
        let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
        let is_healthy = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        Self {
            namespace: symbol(budget.metadata.namespace.as_deref().unwrap_or_default()),
            selector: selector.and_then(|selector| Selector::read(selector).ok()),
            allowed: if is_current && !is_overloaded { status.disruptions_allowed } else { 0 },
            lets_unready_go: policy == Some("AlwaysAllow") || is_healthy,
        }
    }
}
