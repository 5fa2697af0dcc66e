//! Why a node stays, as far as that can be told without moving pods.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Facts, snapshot::Member, view::NodeFacts};
use crate::{
    cluster::pods::{Eviction, Pod, PodRole},
    display::counted,
    fit::Resources,
    model::{
        Data, Departure, DrainRules, Group, Hold, Life, Occupants, Phase, SCALE_DOWN_DISABLED, ScaleDownWhen,
        Vm, VmName,
    },
};

const UNDERUSED_BELOW: f64 = 0.5;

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
    #[error("when a pod like {0} was last moved, a new node had to be added for it")]
    MoveRegretted(Name),
    #[error("the group is at its minSize")]
    Minimum,
    #[error("it would take the pods of a node that goes first")]
    TakesPods,
    #[error("pod {0} fits on no other node")]
    NoRoom(Name),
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
            Self::HoldsHeadroom => "InUse",
            Self::NotReplaced { keep, .. } => keep.code(),
            Self::Replaceable { outlook: Outlook::Observed, .. } => "Observed",
            Self::Replaceable { outlook: Outlook::Due(_), .. } => "Unneeded",
            Self::Replaceable { outlook: Outlook::Launching, .. } | Self::BeingReplaced { .. } => "Leaving",
            Self::Replaceable { outlook: Outlook::Paused(_) | Outlook::Queued, .. }
            | Self::DisruptionLimited(_) => "Queued",
            other => other.into(),
        }
    }

    /// The `reason` for a pod that keeps its node. Users never see a placeholder's name here.
    pub(super) fn for_pod(pod: &Pod, reason: fn(Name) -> Self) -> Self {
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
                | Self::BeingReplaced { .. }
        )
    }
}

/// Why a node stays, with all that holds it if that is the reason.
#[derive(Clone)]
pub(super) struct Reason {
    pub keep: UnremovableReason,
    pub holds: Vec<Hold>,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.holds.first() {
            Some(hold) => hold.fmt(f),
            None => self.keep.fmt(f),
        }
    }
}

impl From<UnremovableReason> for Reason {
    fn from(keep: UnremovableReason) -> Self {
        Self { keep, holds: Vec::new() }
    }
}

impl Reason {
    fn unless_free(holds: Vec<Hold>) -> Result<(), Self> {
        let keep = match holds.first().cloned() {
            None => return Ok(()),
            Some(Hold::Data(Data::Protected)) => UnremovableReason::Protected,
            Some(Hold::PodPinned { pod, .. }) => UnremovableReason::PodPinned(pod.into()),
            Some(Hold::BarePod(pod)) => UnremovableReason::BarePod(pod.into()),
            Some(Hold::UnknownController { pod, .. }) => UnremovableReason::UnknownController(pod.into()),
            Some(Hold::LocalStorage(pod)) => UnremovableReason::LocalStorage(pod.into()),
            Some(Hold::SystemPod(pod)) => UnremovableReason::SystemPod(pod.into()),
            Some(Hold::Budget { pod, budget }) => UnremovableReason::Budget(pod.into(), budget),
            Some(Hold::SeveralBudgets(pod)) => UnremovableReason::SeveralBudgets(pod.into()),
            Some(hold @ (Hold::Data(_) | Hold::RunsToCompletion(_))) => {
                UnremovableReason::Paused(hold.to_string())
            }
        };
        Err(Self { keep, holds })
    }
}

/// Those that need another node if theirs goes.
pub(super) fn must_move(pod: &Pod, rules: &DrainRules) -> bool {
    pod.role == PodRole::Workload
        && !pod.shape.is_terminating
        && (!pod.is_expendable || pod.eviction == Eviction::Pinned)
        && !rules.ignores(&pod.traits)
}

/// A GPU node goes by its GPUs alone.
pub(super) fn utilization(node: &NodeFacts, pods: &[Arc<Pod>], rules: &DrainRules) -> f64 {
    let (mut room, mut used) = (node.host.allocatable.clone(), Resources::default());
    for pod in pods {
        match pod.role {
            PodRole::Workload if must_move(pod, rules) => used.add(&pod.shape.requests, 1),
            PodRole::Workload if !rules.ignores(&pod.traits) => {}
            _ => room.add(&pod.shape.requests, -1),
        }
    }
    let share = |of: fn(&Resources) -> i64| of(&used) as f64 / of(&room).max(1) as f64;
    if room.gpus() > 0 {
        share(Resources::gpus)
    } else {
        share(Resources::millicores).max(share(Resources::memory))
    }
}

pub(super) fn is_in_use(group: &Group, vm: &Vm, utilization: f64) -> bool {
    utilization >= UNDERUSED_BELOW
        && vm.drain_mode().is_none()
        && !(vm.reclaim.is_some() && group.definition.consolidates())
        && group.definition.scale_down.when != ScaleDownWhen::Empty
}

pub(super) struct Rules<'a> {
    facts: Facts<'a>,
    pause: Option<String>,
}

impl<'a> Rules<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let pause = facts.catalog.policy.repair_pause(facts.records.fleet.health);
        Self { facts, pause: pause.map(|why| why.replace("repair", "scale-down")) }
    }

    pub fn check(
        &self,
        member: &Member<'a>,
        node: &NodeFacts,
        group: &Group,
        vm: &Vm,
        utilization: f64,
    ) -> Result<(), Reason> {
        let (rules, is_draining) = (&group.definition.drain, vm.drain_mode().is_some());
        let mut moving = member.pods.iter().filter(|pod| must_move(pod, rules));
        let reprieve = vm.reprieve.as_ref().filter(|reprieve| reprieve.until > self.facts.now);
        let zone_answers = self.facts.zones.get(&vm.zone).is_some_and(|zone| zone.reach.is_up());
        // What holds the node whatever runs on it is worth more to know than how busy it is.
        let lasting_holds = self.holds(node, vm, &[], rules);
        let keep = match (group.definition.scale_down.when, &self.pause, reprieve) {
            (ScaleDownWhen::Never, ..) => UnremovableReason::ScaleDownOff,
            _ if vm.phase != Phase::Ready && vm.reclaim.is_none() => {
                UnremovableReason::NotInService(vm.phase)
            }
            _ if group.paused => UnremovableReason::Paused("the group is paused".into()),
            (_, Some(pause), _) => UnremovableReason::Paused(pause.clone()),
            _ if !zone_answers => UnremovableReason::Paused(format!("zone {} does not answer", vm.zone)),
            _ if !vm.is_unreplaced() && vm.reclaim.is_none() => {
                UnremovableReason::Paused("it is about to be replaced".into())
            }
            _ if !lasting_holds.is_empty() => return Reason::unless_free(lasting_holds),
            (.., Some(reprieve)) => UnremovableReason::CalledOff(reprieve.why.clone()),
            _ if node.host.is_cordoned && !vm.cordoned_by_stop => UnremovableReason::Cordoned,
            _ if is_in_use(group, vm, utilization) => UnremovableReason::InUse,
            (when, ..) => {
                let mut holds = self.holds(node, vm, member.pods, rules);
                // A drain uses budgets up as it goes, and the eviction API has the last word on them.
                holds.retain(|hold| !(is_draining && matches!(hold, Hold::Budget { .. })));
                if when == ScaleDownWhen::Empty && moving.clone().next().is_some() {
                    holds.retain(|hold| matches!(hold, Hold::UnknownController { .. }));
                    return Reason::unless_free(holds).and(Err(UnremovableReason::NotEmpty.into()));
                }
                Reason::unless_free(holds)?;
                let unmodelled = moving.find_map(|pod| {
                    Some(UnremovableReason::CannotTell(pod.name.clone(), pod.shape.unmodelled.clone()?))
                });
                return unmodelled.map_or(Ok(()), |keep| Err(keep.into()));
            }
        };
        Err(keep.into())
    }

    fn holds(&self, node: &NodeFacts, vm: &Vm, pods: &[Arc<Pod>], rules: &DrainRules) -> Vec<Hold> {
        let workloads = pods.iter().filter(|pod| pod.role == PodRole::Workload);
        let occupants = Occupants {
            life: Life::Ready,
            pods: workloads.map(|pod| (&*pod.name, &*pod.traits)).collect(),
            data: node.data.iter().cloned().chain(vm.has_data_disks().then_some(Data::ExtraDisks)).collect(),
            budgets: &self.facts.view.budgets,
        };
        occupants.assess(Departure::ScaleDown, rules, self.facts.now).holds
    }
}
