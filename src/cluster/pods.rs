//! The few facts about pods and budgets that autoscaling needs.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;

use crate::{
    fit::{Selector, Shape, SharedShape, Symbol, shape_of, symbol},
    model::{SAFE_TO_EVICT, parse_duration},
};

const MIRROR: &str = "kubernetes.io/config.mirror";
const DAEMON: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// Cluster Autoscaler's default.
pub const LOWEST_PRIORITY: i32 = -10;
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
    pub eviction: Eviction,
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
}

/// Whether a scale-down may evict a pod, budgets aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Allowed,
    /// Annotated so, which overrides every rule but a budget.
    Safe,
    Pinned,
    Bare,
    ForeignController,
    LocalStorage,
}

fn annotation<'a>(pod: &'a core::Pod, key: &str) -> Option<&'a str> {
    pod.annotations().get(key).map(String::as_str)
}

fn controller_kind(pod: &core::Pod) -> Option<&str> {
    Some(&pod.owner_references().iter().find(|owner| owner.controller == Some(true))?.kind)
}

pub fn role(pod: &core::Pod) -> PodRole {
    match controller_kind(pod) {
        _ if annotation(pod, MIRROR).is_some() => PodRole::Mirror,
        Some("DaemonSet") => PodRole::Daemon,
        _ if annotation(pod, DAEMON) == Some("true") => PodRole::LikeDaemon,
        _ => PodRole::Workload,
    }
}

fn eviction(pod: &core::Pod, spec: &core::PodSpec) -> Eviction {
    let disposable = annotation(pod, DISPOSABLE_VOLUMES).unwrap_or_default();
    let is_local = |volume: &core::Volume| {
        let on_disk = volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref() != Some("Memory"));
        (on_disk || volume.host_path.is_some())
            && !disposable.split(',').any(|name| name.trim() == volume.name)
    };
    match (annotation(pod, SAFE_TO_EVICT), controller_kind(pod)) {
        (Some("true"), _) => Eviction::Safe,
        (Some("false" | "on-completion"), _) => Eviction::Pinned,
        (_, None) => Eviction::Bare,
        _ if spec.volumes.iter().flatten().any(is_local) => Eviction::LocalStorage,
        (_, Some("ReplicaSet" | "ReplicationController" | "StatefulSet" | "Job")) => Eviction::Allowed,
        (_, Some(_)) => Eviction::ForeignController,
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
    let is_unschedulable =
        status.iter().flat_map(|status| status.conditions.iter().flatten()).any(|condition| {
            (condition.type_ == "PodScheduled" && condition.status == "False")
                && condition.reason.as_deref() == Some("Unschedulable")
        });
    // Without a delay, the API server's clock must not matter.
    let delay = annotation(pod, SCALE_UP_DELAY).and_then(|delay| parse_duration(delay).ok());
    let from = delay.map_or(Timestamp::UNIX_EPOCH, |delay| created_at + delay.min(LONGEST_DELAY));
    PodState::Waiting { is_unschedulable, from }
}

impl Pod {
    pub fn of(pod: &core::Pod) -> Option<Self> {
        let (spec, role, mut shape) = (pod.spec.as_ref()?, role(pod), shape_of(pod));
        if role != PodRole::Workload {
            shape.node_rules.forget_names();
        }
        let created_at = pod
            .creation_timestamp()
            .and_then(|time| Timestamp::from_second(time.0.as_second()).ok())
            .unwrap_or_default();
        Some(Self {
            name: format!("{}/{}", shape.namespace, pod.metadata.name.as_ref()?).into(),
            uid: pod.metadata.uid.as_deref().unwrap_or_default().into(),
            shape: shape.into(),
            state: state(pod, spec, created_at),
            role,
            created_at,
            is_expendable: spec.priority.is_some_and(|priority| priority < LOWEST_PRIORITY),
            eviction: eviction(pod, spec),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    namespace: Symbol,
    selector: Option<Selector>,
    /// How many pods may go now.
    pub allowed: i32,
}

impl Budget {
    pub fn of(budget: &PodDisruptionBudget) -> Self {
        let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        Self {
            namespace: symbol(budget.metadata.namespace.as_deref().unwrap_or_default()),
            selector: selector.and_then(|selector| Selector::read(selector).ok()),
            allowed: budget.status.as_ref().map_or(0, |status| status.disruptions_allowed),
        }
    }

    pub fn covers(&self, pod: &Shape) -> bool {
        self.namespace == pod.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}
