//! Why a node stays, as far as that can be told without moving pods.

use std::sync::Arc;

use crate::{
    autoscale::{
        decision::unremovable::UnremovableReason,
        facts::{Facts, view::NodeFacts, workloads::must_move},
        snapshot::Member,
    },
    cluster::pods::{Origin, Pod, PodRole},
    model::{
        Cause, Data, DrainPolicy, DrainRules, Group, Hold, Life, Occupants, Phase, Reach, ScaleDownWhen,
        ScaledBy, Vm,
    },
};

pub(super) const UNDERUSED_BELOW: f64 = 0.5;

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
            Some(
                hold @ (Hold::Data(_)
                | Hold::RunsToCompletion(_)
                | Hold::Hook(_)
                | Hold::HookOfDeletedNode(_)),
            ) => UnremovableReason::Paused(hold.to_string()),
        };
        Err(Self { keep, holds })
    }
}

pub(super) fn is_in_use(group: &Group, vm: &Vm, utilization: f64) -> bool {
    utilization >= UNDERUSED_BELOW
        && !vm.is_draining()
        && !(vm.is_scaling_down() && group.definition.consolidates())
        && group.definition.scale_down.when != ScaleDownWhen::Empty
}

pub(crate) struct Rules<'a> {
    facts: Facts<'a>,
    pause: Option<String>,
}

impl<'a> Rules<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let pause = facts.catalog.policy.repair_pause(facts.records.fleet.health);
        Self { facts, pause: pause.map(|why| why.replace("repair", "scale-down")) }
    }

    /// Whether the node could go at once, without an eviction.
    pub fn is_idle(&self, member: &Member) -> bool {
        let (Some(node), Some((group, vm))) = (member.node, member.vm) else { return false };
        group.definition.scaled_by == ScaledBy::PendingPods
            && vm.is_active()
            && !vm.is_being_consolidated()
            && !member.pods.iter().any(|pod| must_move(pod, &group.definition.drain))
            && self.check(member.pods, node, group, vm, 0.0).is_ok()
    }

    pub(super) fn check(
        &self,
        pods: &[Arc<Pod>],
        node: &NodeFacts,
        group: &Group,
        vm: &Vm,
        utilization: f64,
    ) -> Result<(), Reason> {
        let rules = &group.definition.drain;
        let is_draining = vm.is_draining();
        let mut moving = pods.iter().filter(|pod| must_move(pod, rules));
        let called_off = vm.scale_down_pause(self.facts.now);
        // After a restart, a zone that has yet to be asked must not call off what has begun.
        let has_begun = vm.is_scaling_down() || vm.is_being_consolidated();
        let zone_answers = self
            .facts
            .zones
            .get(&vm.zone)
            .is_some_and(|zone| zone.reach.is_up() || (has_begun && zone.reach == Reach::Unknown));
        // What holds the node whatever runs on it is worth more to know than how busy it is.
        let lasting_holds = self.holds(node, vm, &[], rules);
        let keep = match (group.definition.scale_down.when, &self.pause, called_off) {
            (ScaleDownWhen::Never, ..) => UnremovableReason::ScaleDownOff,
            _ if vm.phase() != Phase::Ready && !vm.is_scaling_down() => {
                UnremovableReason::NotInService(vm.phase())
            }
            _ if group.paused => UnremovableReason::Paused("the group is paused".into()),
            (_, Some(pause), _) => UnremovableReason::Paused(pause.clone()),
            _ if !zone_answers => UnremovableReason::Paused(format!("zone {} does not answer", vm.zone)),
            _ if vm.is_in_rollout() && !vm.is_scaling_down() => {
                UnremovableReason::Paused("it is about to be replaced".into())
            }
            _ if !lasting_holds.is_empty() => return Reason::unless_free(lasting_holds),
            (.., Some(pause)) => UnremovableReason::CalledOff(pause.why.clone()),
            _ if node.host.is_cordoned && !vm.owns_cordon => UnremovableReason::Cordoned,
            _ if is_in_use(group, vm, utilization) => UnremovableReason::InUse,
            (when, ..) => {
                let mut holds = self.holds(node, vm, pods, rules);
                // A drain uses budgets up as it goes, and the eviction API has the last word on them.
                holds.retain(|hold| !(is_draining && matches!(hold, Hold::Budget { .. })));
                if when == ScaleDownWhen::Empty && moving.clone().any(|pod| !rules.ignores(&pod.traits)) {
                    holds.retain(|hold| matches!(hold, Hold::UnknownController { .. }));
                    return Reason::unless_free(holds).and(Err(UnremovableReason::NotEmpty.into()));
                }
                Reason::unless_free(holds)?;
                let unmodelled = moving.find_map(|pod| {
                    let resized = (pod.origin == Origin::Resized).then(|| self.facts.view.successor(pod));
                    let what = resized.as_ref().unwrap_or(&pod.shape).unmodelled.clone()?;
                    Some(UnremovableReason::CannotTell(pod.name.clone(), what))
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
            hooks: Vec::new(),
            budgets: &self.facts.view.budgets,
        };
        occupants.assess(DrainPolicy::of(Cause::Unneeded, rules), self.facts.now).holds
    }
}
