//! The answers to why a node is not removed.

use jiff::Timestamp;

use crate::{
    cluster::pods::{Pod, PodRole},
    display::counted,
    model::{Phase, SCALE_DOWN_DISABLED, VmName},
};

type Name = Box<str>;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum UnremovableReason {
    #[error("the group's scaleDown.when is never")]
    ScaleDownOff,
    #[error("{0}")]
    Paused(String),
    #[error("the VM is {0}")]
    NotInService(Phase),
    #[error("the Node is annotated {SCALE_DOWN_DISABLED}")]
    Protected,
    #[error("someone else has cordoned it")]
    Cordoned,
    #[error("its last scale-down was called off: {0}")]
    CalledOff(String),
    #[error("a pending pod is about to take it")]
    Awaited,
    #[error("it runs pods, and the group's scaleDown.when is empty")]
    NotEmpty,
    #[error("its pods request half of it or more")]
    InUse,
    #[error("pod {0} is annotated not to be evicted")]
    PodPinned(Name),
    #[error("pod {0} has no controller that would make it anew")]
    BarePod(Name),
    #[error("pod {0} has a kind of controller that may not make it anew")]
    UnknownController(Name),
    #[error("pod {0} has local storage")]
    LocalStorage(Name),
    #[error("pod {0} is in kube-system, has no budget and is under an hour old")]
    SystemPod(Name),
    #[error("budget {1} does not allow the eviction of pod {0} now")]
    Budget(Name, String),
    #[error("pod {0} is under more than one budget, which Kubernetes refuses to evict")]
    SeveralBudgets(Name),
    #[error("nodeherd cannot tell where pod {0} fits, because it does not simulate {1}")]
    CannotTell(Name, String),
    #[error(
        "a pod like {0} did not get the place that it seemed to have, so such pods are not moved before {1:.0}"
    )]
    MoveFailed(Name, Timestamp),
    /// The text names the minimum.
    #[error("{}the group is at {floor}", if *is_reached_by_others { "once the nodes that go first have gone, " } else { "" })]
    Minimum { floor: String, is_reached_by_others: bool },
    #[error("it would take the pods of a node that goes first")]
    TakesPods,
    #[error("pod {0} fits on no other node")]
    NoRoom(Name),
    #[error("pod {0} has room only on nodes that meet a preferred affinity or spread less well")]
    Preference(Name),
    #[error("pod {0} would find no room if the smaller pods were placed first")]
    TightFit(Name),
    #[error("it is unneeded, and goes at {0:.0} if it stays so")]
    Unneeded(Timestamp),
    #[error("it is unneeded, and the pause after the group's last scale-up ends at {0:.0}")]
    CoolingDown(Timestamp),
    #[error("it is unneeded, and waits for other nodes to go first")]
    Queued,
    #[error("it would be removed now, but autoscale.observe_only is set")]
    Observed,
    #[error("it is being removed")]
    Leaving,
    #[error("the group's headroom needs its free room")]
    HoldsHeadroom,
    /// The group's `disruption` lets no further node go. The text completes "it waits".
    #[error("it is unneeded, and it waits {0}")]
    DisruptionLimited(String),
    /// The node cannot simply go, and consolidation does not replace it either.
    #[error("{keep}; {why}")]
    NotReplaced { keep: Box<Self>, why: String },
    /// A cheaper VM could replace the node, together with so many `others`.
    #[error("its pods{} fit a VM that costs less, {outlook}", with_those_of(*others))]
    Replaceable { others: usize, outlook: Outlook },
    #[error("it has no room for pod {pod}, and needs a larger VM, {outlook}")]
    Outgrown { pod: Name, outlook: Outlook },
    /// Only its jobs hold the node.
    #[error("{}", if *is_oversized { "it is far larger than its pods need" } else { "the group could do without it once its jobs have ended" })]
    AwaitsJobs { is_oversized: bool },
    #[error("it is being replaced by {by}, which {}", if *has_come { "has come" } else { "is on its way" })]
    BeingReplaced { by: VmName, has_come: bool },
}

/// When a node that a cheaper VM could replace is replaced.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Outlook {
    #[error("but autoscale.observe_only is set")]
    Observed,
    #[error("which is being launched")]
    Launching,
    #[error("and it is replaced at {0:.0} if that stays so")]
    Due(Timestamp),
    #[error("but {0}")]
    Paused(String),
    #[error("and it waits for other nodes")]
    Queued,
}

fn with_those_of(others: usize) -> String {
    match others {
        0 => String::new(),
        _ => format!(", with those of {},", counted(others, "other node")),
    }
}

impl UnremovableReason {
    /// The `reason` that the API shows. Several variants share one, and differ only in their message.
    pub fn code(&self) -> &'static str {
        match self {
            Self::HoldsHeadroom | Self::AwaitsJobs { .. } => "InUse",
            Self::NotReplaced { keep, .. } => keep.code(),
            Self::Outgrown { outlook: Outlook::Due(_), .. } => "Outgrown",
            Self::Replaceable { outlook, .. } | Self::Outgrown { outlook, .. } => match outlook {
                Outlook::Observed => "Observed",
                Outlook::Due(_) => "Unneeded",
                Outlook::Launching => "Leaving",
                Outlook::Paused(_) | Outlook::Queued => "Queued",
            },
            Self::BeingReplaced { .. } => "Leaving",
            Self::DisruptionLimited(_) => "Queued",
            other => other.into(),
        }
    }

    /// The `reason` for a pod that keeps its node. Users never see a placeholder's name here.
    pub(crate) fn for_pod(pod: &Pod, reason: fn(Name) -> Self) -> Self {
        match pod.role {
            PodRole::Headroom => Self::HoldsHeadroom,
            _ => reason(pod.name.clone()),
        }
    }

    pub fn is_unneeded(&self) -> bool {
        matches!(
            self,
            Self::Unneeded(_)
                | Self::CoolingDown(_)
                | Self::Queued
                | Self::Observed
                | Self::Leaving
                | Self::DisruptionLimited(_)
                | Self::Replaceable { .. }
                | Self::Outgrown { .. }
                | Self::BeingReplaced { .. }
        )
    }
}
