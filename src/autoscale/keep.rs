//! Why a node stays, as far as that can be told without moving pods.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Facts, scene::Member, view::NodeFacts};
use crate::{
    cluster::pods::{Eviction, Pod, PodRole},
    fit::{Resources, SharedShape},
    model::*,
};

const UNDERUSED_BELOW: f64 = 0.5;
/// By then a system pod without a budget has done its part in starting the cluster.
const SYSTEM_POD_AGE: Duration = Duration::from_hours(1);

type Name = Box<str>;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Keep {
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
    #[error("budget {1} lets pod {0} not go now")]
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
}

impl Keep {
    pub fn is_unneeded(&self) -> bool {
        matches!(
            self,
            Self::Unneeded(_) | Self::CoolingDown(_) | Self::Queued | Self::Observed | Self::Leaving
        )
    }
}

/// Those that need another node if theirs goes.
pub(super) fn must_move(pod: &Pod) -> bool {
    pod.role == PodRole::Workload
        && !pod.shape.is_terminating
        && (!pod.is_expendable || pod.eviction == Eviction::Pinned)
}

/// A GPU node goes by its GPUs alone.
pub(super) fn utilization(node: &NodeFacts, pods: &[Arc<Pod>]) -> f64 {
    let (mut room, mut used) = (node.host.allocatable.clone(), Resources::default());
    for pod in pods {
        match pod.role {
            PodRole::Workload if must_move(pod) => used.add(&pod.shape.requests, 1),
            PodRole::Workload => {}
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

pub(super) struct Rules<'a> {
    facts: Facts<'a>,
    pause: Option<String>,
    /// The budgets that cover each shape, and how many pods they let go.
    budgets: HashMap<&'a SharedShape, Vec<(&'a String, i32)>>,
}

impl<'a> Rules<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let pause = facts.catalog.policy.repair_pause(facts.standing.fleet.health);
        Self {
            facts,
            pause: pause.map(|why| why.replace("repair", "scale-down")),
            budgets: HashMap::default(),
        }
    }

    pub fn check(
        &mut self,
        member: &Member<'a>,
        node: &NodeFacts,
        group: &Group,
        vm: &Vm,
        utilization: f64,
    ) -> Result<(), Keep> {
        let is_draining = vm.drain_mode().is_some();
        let has_pods = member.pods.iter().any(|pod| must_move(pod));
        let reprieve = vm.reprieve.as_ref().filter(|reprieve| reprieve.until > self.facts.now);
        let zone_answers = self.facts.zones.get(&vm.zone).is_some_and(|zone| zone.reach.is_up());
        let keep = match (group.definition.scale_down.when, &self.pause, reprieve) {
            (ScaleDownWhen::Never, ..) => Keep::ScaleDownOff,
            _ if vm.phase != Phase::Ready && vm.reclaim.is_none() => Keep::NotInService(vm.phase),
            _ if group.paused => Keep::Paused("the group is paused".into()),
            (_, Some(pause), _) => Keep::Paused(pause.clone()),
            _ if !zone_answers => Keep::Paused(format!("zone {} does not answer", vm.zone)),
            _ if vm.replace.is_some() && vm.reclaim.is_none() => {
                Keep::Paused("it is about to be replaced".into())
            }
            _ if node.is_protected => Keep::Protected,
            (.., Some(reprieve)) => Keep::CalledOff(reprieve.why.clone()),
            _ if node.host.is_cordoned && !vm.cordoned_by_stop => Keep::Cordoned,
            (ScaleDownWhen::Empty, ..) if has_pods => Keep::NotEmpty,
            _ if utilization >= UNDERUSED_BELOW && !is_draining => Keep::InUse,
            _ => {
                return member
                    .pods
                    .iter()
                    .filter(|pod| must_move(pod))
                    .try_for_each(|pod| self.check_pod(pod, is_draining));
            }
        };
        Err(keep)
    }

    /// A drain uses budgets up as it goes, and the eviction API has the last word on them.
    fn check_pod(&mut self, pod: &'a Pod, is_draining: bool) -> Result<(), Keep> {
        let (Facts { view, now, .. }, name) = (self.facts, || pod.name.clone());
        let budgets = self.budgets.entry(&pod.shape).or_insert_with(|| {
            let covering = view.budgets.iter().filter(|(_, budget)| budget.covers(&pod.shape));
            covering.map(|(name, budget)| (name, budget.allowed)).collect()
        });
        let is_new_system_pod =
            || pod.shape.namespace.as_str() == "kube-system" && now < pod.created_at + SYSTEM_POD_AGE;
        Err(match (pod.eviction, budgets.as_slice(), &pod.shape.unmodelled) {
            (Eviction::Pinned, ..) => Keep::PodPinned(name()),
            (Eviction::Bare, ..) => Keep::BarePod(name()),
            (Eviction::ForeignController, ..) => Keep::UnknownController(name()),
            (Eviction::LocalStorage, ..) => Keep::LocalStorage(name()),
            (Eviction::Allowed, [], _) if is_new_system_pod() => Keep::SystemPod(name()),
            (_, [_, _, ..], _) => Keep::SeveralBudgets(name()),
            (_, [(budget, ..=0)], _) if !is_draining => Keep::Budget(name(), (*budget).clone()),
            (.., Some(what)) => Keep::CannotTell(name(), what.clone()),
            _ => return Ok(()),
        })
    }
}
