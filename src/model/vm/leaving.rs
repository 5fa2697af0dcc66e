//! Given why a node leaves: what would be lost, and what holds it.
//!
//! Every removal asks [`Occupants::assess`], and every dry run shows the answer. `docs/removing-nodes.md` is the rule book.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    Budget, Budgets, Cause, ClusterState, DO_NOT_DISRUPT, Data, Definition, Disks, DrainMode, DrainRules,
    EmptyDirPolicy, Ending, EvictionWish, Hook, HookPoint, Kind, LocalVolumePolicy, MachineState, Node,
    PodHealth, PodTraits, Symbol, Taint, Together, Vm,
};

/// By then a system pod without a budget has done its part in starting the cluster.
const SYSTEM_POD_AGE: Duration = Duration::from_hours(1);
pub(crate) const KNOWN_CONTROLLERS: [&str; 4] = ["ReplicaSet", "ReplicationController", "StatefulSet", "Job"];

/// The rules by which one node is drained.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DrainPolicy<'a> {
    pub kind: Kind,
    pub ending: Ending,
    pub mode: DrainMode,
    pub rules: &'a DrainRules,
    /// A drain that ends in these taints leaves the pods that tolerate them.
    pub taints: &'a [Taint],
}

impl<'a> DrainPolicy<'a> {
    /// The policy of a departure that has yet to be recorded.
    pub fn of(cause: Cause, rules: &'a DrainRules) -> Self {
        let (kind, ending) = (cause.rules().kind, cause.rules().ending);
        Self { kind, ending, mode: DrainMode::LetPodsFinish, rules, taints: &[] }
    }

    pub fn of_taints(group: &'a Definition) -> Self {
        Self { taints: &group.taints, ..Self::of(Cause::Tainted, &group.drain) }
    }

    pub fn concerns(&self, pod: &PodTraits) -> bool {
        self.ending != Ending::Taint || self.taints.iter().any(|taint| pod.is_evicted_by(taint))
    }
}

/// What is known of a node's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Ready,
    /// The node's pods may still run.
    NotReady,
    Off,
    Gone,
}

/// Something that keeps a node from leaving now. Each says how to let it go.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub(crate) enum Hold {
    #[error("{0}")]
    Data(Data),
    #[error("pod {pod} is annotated not to be evicted ({annotation})")]
    PodPinned { pod: String, annotation: &'static str },
    #[error("pod {0} runs to completion, and is left to finish")]
    RunsToCompletion(String),
    #[error("pod {0} has no controller that would make it anew; {LET_GO}")]
    BarePod(String),
    #[error(
        "pod {pod} belongs to a {kind}, which may not make it anew; if it may go with its node, add \
         {{ownerKind: {kind}}} to drain.ignore"
    )]
    UnknownController { pod: String, kind: Symbol },
    #[error(
        "pod {0} has local storage in an emptyDir; if its files may be lost, set drain.emptyDirs to discard"
    )]
    LocalStorage(String),
    #[error("pod {0} is in kube-system, has no budget and is under an hour old")]
    SystemPod(String),
    #[error("budget {budget} does not allow the eviction of pod {pod} now")]
    Budget { pod: String, budget: String },
    #[error("pod {0} is under more than one budget, which Kubernetes refuses to evict")]
    SeveralBudgets(String),
    #[error("its Node has the annotation {}; whoever set it is to take it off", .0.annotation)]
    Hook(Hook),
    #[error(
        "its Node was deleted while it had the annotation {0}; once that work is done, delete the VM by force"
    )]
    HookOfDeletedNode(Box<str>),
}

const LET_GO: &str = "if it may go, list it in drain.ignore or annotate it safe-to-evict: \"true\"";

/// What a hold does to a departure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    /// The node goes on serving, and nothing on it is touched.
    Stays,
    /// The node is cordoned, and drained once the pod has ended.
    AwaitsPod,
    /// The drain begins, and the API server refuses this eviction.
    BlocksDrain,
    /// The node is cordoned, and goes no further than this point.
    AwaitsHook(HookPoint),
}

impl Hold {
    pub fn effect(&self) -> Effect {
        match self {
            Self::PodPinned { .. } | Self::RunsToCompletion(_) | Self::BarePod(_) => Effect::AwaitsPod,
            Self::Hook(hook) => Effect::AwaitsHook(hook.point),
            Self::HookOfDeletedNode(_) => Effect::AwaitsHook(HookPoint::PreDelete),
            Self::Budget { .. } | Self::SeveralBudgets(_) => Effect::BlocksDrain,
            _ => Effect::Stays,
        }
    }

    /// The word that programs match on.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Data(Data::Volume { .. } | Data::FormerVolume { .. }) => "LocalVolume",
            Self::Data(Data::HostPath { .. }) => "LocalStorage",
            Self::Data(Data::Storage { .. } | Data::UnreadStorage { .. }) => "StorageSystem",
            Self::Data(Data::ExtraDisks | Data::PossibleExtraDisks) => "DataDisks",
            Self::Data(Data::Protected) => "Protected",
            Self::HookOfDeletedNode(_) => "Hook",
            other => other.into(),
        }
    }

    pub fn pod(&self) -> Option<&str> {
        match self {
            Self::Data(_) | Self::Hook(_) | Self::HookOfDeletedNode(_) => None,
            Self::PodPinned { pod, .. } | Self::UnknownController { pod, .. } | Self::Budget { pod, .. } => {
                Some(pod)
            }
            Self::RunsToCompletion(pod)
            | Self::BarePod(pod)
            | Self::LocalStorage(pod)
            | Self::SystemPod(pod)
            | Self::SeveralBudgets(pod) => Some(pod),
        }
    }
}

/// A node and what is on it, without the pods of DaemonSets and static pods.
pub(crate) struct Occupants<'a> {
    pub life: Life,
    /// With `namespace/name`.
    pub pods: Vec<(&'a str, &'a PodTraits)>,
    pub data: Vec<Data>,
    pub hooks: Vec<Hold>,
    pub budgets: &'a Budgets,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Assessment<'a> {
    /// The strongest first.
    pub holds: Vec<Hold>,
    /// The pods that would be told to go.
    pub evicts: Vec<&'a str>,
    /// These evicted pods would have been left to finish, but for force or a deadline.
    pub interrupts: Vec<&'a str>,
    pub loses: Vec<Data>,
}

impl Assessment<'_> {
    pub fn has(&self, effect: Effect) -> bool {
        self.holds.iter().any(|hold| hold.effect() == effect)
    }

    /// The holds that have this effect, in words.
    pub fn reasons(&self, effect: Effect) -> Vec<String> {
        self.holds.iter().filter(|hold| hold.effect() == effect).map(Hold::to_string).collect()
    }
}

impl<'a> Occupants<'a> {
    pub fn assess(&self, policy: DrainPolicy, now: Timestamp) -> Assessment<'a> {
        let mut answer = Assessment::default();
        if policy.ending == Ending::Delete && self.life != Life::Gone {
            self.assess_data(policy, &mut answer);
        }
        self.assess_pods(policy, now, &mut answer);
        answer.holds.extend(self.hooks.iter().filter(|hook| self.heeds(hook, policy)).cloned());
        answer.holds.sort_by_key(Hold::effect);
        answer
    }

    fn may_run_pods(&self) -> bool {
        matches!(self.life, Life::Ready | Life::NotReady)
    }

    fn assess_data(&self, policy: DrainPolicy, answer: &mut Assessment) {
        let is_forced = policy.mode == DrainMode::Force;
        let discards = policy.rules.local_volumes == LocalVolumePolicy::Discard;
        // A scale-down has found each pod a place, and a dead node is no way to a volume.
        let minds_other_nodes = !(is_forced || matches!(policy.kind, Kind::ScaleDown | Kind::Repair));
        for data in self.data.iter().filter(|data| minds_other_nodes || !data.is_elsewhere()).cloned() {
            // The annotation is about this one node, so it outranks its group's rule.
            if !is_forced && (!discards || data == Data::Protected) {
                answer.holds.push(Hold::Data(data));
            } else if !data.is_elsewhere() {
                answer.loses.push(data);
            }
        }
    }

    fn assess_pods(&self, policy: DrainPolicy, now: Timestamp, answer: &mut Assessment<'a>) {
        let pods_count =
            policy.kind != Kind::Repair && policy.mode != DrainMode::Force && self.may_run_pods();
        let is_own_choice = policy.kind == Kind::ScaleDown;
        for (name, pod) in self.pods.iter().filter(|(_, pod)| !pod.is_terminating && policy.concerns(pod)) {
            let is_ignored = policy.rules.ignores(pod);
            let unfinished = unfinished(name, pod, now).filter(|_| !is_ignored);
            if unfinished.is_some() && pods_count && policy.mode == DrainMode::LetPodsFinish {
                answer.holds.extend(unfinished);
                continue;
            }
            answer.evicts.push(name);
            answer.interrupts.extend(unfinished.map(|_| *name));
            // A storage system's agent has a budget that is lifted once its node is drained.
            if !pods_count || (is_own_choice && policy.rules.lets_end_with_node(pod)) {
                continue;
            }
            let budgets: Vec<_> = self.budgets.covering(pod).collect();
            let is_doubted = is_own_choice && !is_ignored && !pod.is_expendable;
            let doubt =
                is_doubted.then(|| may_not_come_back(name, pod, policy.rules, budgets.is_empty(), now));
            answer.holds.extend(doubt.flatten().or_else(|| guarded(name, pod, &budgets)));
        }
    }

    fn heeds(&self, hook: &Hold, policy: DrainPolicy) -> bool {
        let applies = if hook.effect() == Effect::AwaitsHook(HookPoint::PreDrain) {
            self.may_run_pods()
        } else {
            // A scale-down can be called off until its drain is over, so it meets this hook afterwards.
            policy.ending == Ending::Delete && policy.kind != Kind::ScaleDown && self.life != Life::Gone
        };
        applies && policy.mode != DrainMode::Force
    }
}

/// Why evicting the pod would cut work short.
fn unfinished(name: &str, pod: &PodTraits, now: Timestamp) -> Option<Hold> {
    let pinned = |annotation| Some(Hold::PodPinned { pod: name.into(), annotation });
    match pod.wish {
        Some(EvictionWish::Safe) => None,
        Some(EvictionWish::Never { annotation }) => pinned(annotation),
        Some(EvictionWish::NotBefore(end)) if now < end => pinned(DO_NOT_DISRUPT),
        _ if pod.runs_to_completion => Some(Hold::RunsToCompletion(name.into())),
        _ => (pod.owner_kind.is_none() && !pod.is_expendable).then(|| Hold::BarePod(name.into())),
    }
}

/// Cluster Autoscaler's doubts about moving a pod that nobody has asked to move.
fn may_not_come_back(
    name: &str,
    pod: &PodTraits,
    rules: &DrainRules,
    has_no_budget: bool,
    now: Timestamp,
) -> Option<Hold> {
    let is_new_system_pod = pod.system_pod_since.is_some_and(|since| now < since + SYSTEM_POD_AGE);
    Some(match &pod.owner_kind {
        _ if pod.wish == Some(EvictionWish::Safe) => return None,
        Some(kind) if !KNOWN_CONTROLLERS.contains(&kind.as_str()) => {
            Hold::UnknownController { pod: name.into(), kind: kind.clone() }
        }
        _ if pod.has_local_files && rules.empty_dirs == EmptyDirPolicy::Keep => {
            Hold::LocalStorage(name.into())
        }
        _ if is_new_system_pod && has_no_budget => Hold::SystemPod(name.into()),
        _ => return None,
    })
}

/// Why the eviction API would refuse.
fn guarded(name: &str, pod: &PodTraits, budgets: &[(&String, &Budget)]) -> Option<Hold> {
    match budgets {
        _ if pod.health == PodHealth::Pending => None,
        [] => None,
        [(_, budget)] if budget.lets_go(pod) => None,
        [(budget, _)] => Some(Hold::Budget { pod: name.into(), budget: (*budget).clone() }),
        _ => Some(Hold::SeveralBudgets(name.into())),
    }
}

impl Life {
    pub fn of(node: Option<&Node>, machine: MachineState) -> Self {
        match (machine, node.is_some_and(|node| node.ready.is_true())) {
            (MachineState::Off, _) => Self::Off,
            // A Ready Node says that the machine runs, wherever it has gone.
            (_, true) => Self::Ready,
            (MachineState::Gone, false) => Self::Gone,
            (_, false) => Self::NotReady,
        }
    }
}

impl ClusterState {
    /// As the watches show them.
    pub(crate) fn occupants(
        &self,
        group: &Definition,
        vm: &Vm,
        machine: MachineState,
        together: &Together,
    ) -> Occupants<'_> {
        let evidence = self.evidence(&vm.name);
        Occupants {
            life: Life::of(evidence.node, machine),
            pods: self.pods_on(&vm.name).collect(),
            data: self.data_on(Disks::of(vm, group), &evidence, together),
            hooks: vm.hooks_on(evidence.node),
            budgets: &self.contents.budgets,
        }
    }
}

impl Vm {
    pub(crate) fn note_hooks(&mut self, node: &Node) {
        let hook = node.hooks.iter().find(|hook| hook.point == HookPoint::PreDelete);
        self.pre_delete_hook = hook.map(|hook| hook.annotation.as_str().into());
    }

    /// Deleting a Node does not end the work that its `pre-delete` hook stood for.
    pub(crate) fn hooks_on(&self, node: Option<&Node>) -> Vec<Hold> {
        match node {
            Some(node) => node.hooks.iter().cloned().map(Hold::Hook).collect(),
            None => self.pre_delete_hook.iter().cloned().map(Hold::HookOfDeletedNode).collect(),
        }
    }

    /// The policy of the VM's departure. One that has none is judged as surplus.
    pub(crate) fn drain_policy<'a>(
        &self,
        group: &'a Definition,
        life: Life,
        now: Timestamp,
    ) -> DrainPolicy<'a> {
        let kind = match self.cause() {
            // One that was given up and turns out to be alive is treated like any other.
            _ if self.failure.is_some() && life != Life::Ready => Kind::Repair,
            Some(cause) if !self.is_leaving() => cause.rules().kind,
            _ => Kind::Immediate,
        };
        let ending =
            if self.departure().is_some() || self.is_in_pool() { self.ending() } else { Ending::Delete };
        DrainPolicy {
            kind,
            ending,
            mode: self.drain_mode(&group.drain, now),
            ..DrainPolicy::of_taints(group)
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::{Effect::*, *};
    use crate::model::{PodPattern, symbol};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    /// Without a pod, the node has data.
    fn effect(pod: Option<&PodTraits>, life: Life, policy: DrainPolicy) -> Option<Effect> {
        let occupants = Occupants {
            life,
            data: Vec::from_iter(pod.is_none().then_some(Data::ExtraDisks)),
            pods: pod.iter().map(|pod| ("default/pod", *pod)).collect(),
            hooks: Vec::new(),
            budgets: &Budgets::default(),
        };
        occupants.assess(policy, NOW).holds.first().map(Hold::effect)
    }

    #[test]
    fn data_holds_every_deletion_but_a_forced_one_for_as_long_as_its_machine_exists() {
        let rules = DrainRules::default();
        for cause in Cause::iter() {
            let policy = DrainPolicy::of(cause, &rules);
            let keeps_disk = matches!(cause, Cause::Stopped | Cause::Restarted | Cause::Tainted);
            for life in [Life::Ready, Life::NotReady, Life::Off] {
                assert_eq!(effect(None, life, policy), (!keeps_disk).then_some(Stays), "{cause}");
                let overdue = DrainPolicy { mode: DrainMode::Evict, ..policy };
                assert_eq!(effect(None, life, overdue), (!keeps_disk).then_some(Stays), "{cause}");
                assert_eq!(effect(None, life, DrainPolicy { mode: DrainMode::Force, ..policy }), None);
            }
            assert_eq!(effect(None, Life::Gone, policy), None);
        }
    }

    #[test]
    fn work_is_awaited_for_every_cause_until_a_deadline() {
        let plain = PodTraits { owner_kind: Some(symbol("Job")), ..PodTraits::default() };
        let job = PodTraits { runs_to_completion: true, ..plain.clone() };
        let until = |second| PodTraits {
            wish: Some(EvictionWish::NotBefore(Timestamp::from_second(second).unwrap())),
            ..plain.clone()
        };
        let taints =
            vec![Taint { key: "a".into(), value: "".into(), effect: crate::model::TaintEffect::NoExecute }];
        let group = Definition { taints, ..Definition::default() };
        let ignore = vec![PodPattern { owner_kind: Some("Job".into()), ..PodPattern::default() }];
        let ignoring = DrainRules { ignore, ..DrainRules::default() };
        for cause in Cause::iter().filter(|cause| !cause.is(Kind::Repair)) {
            let policy = DrainPolicy { taints: &group.taints, ..DrainPolicy::of(cause, &group.drain) };
            for (pod, expected) in [
                (job.clone(), Some(AwaitsPod)),
                (PodTraits::default(), Some(AwaitsPod)),
                (until(1), Some(AwaitsPod)),
                (until(0), None),
                (PodTraits { wish: Some(EvictionWish::Safe), ..job.clone() }, None),
            ] {
                assert_eq!(effect(Some(&pod), Life::Ready, policy), expected, "{cause}: {pod:?}");
            }
            assert_eq!(
                effect(Some(&job), Life::Ready, DrainPolicy { mode: DrainMode::Evict, ..policy }),
                None
            );
            assert_eq!(effect(Some(&job), Life::Ready, DrainPolicy { rules: &ignoring, ..policy }), None);
        }
    }
}
