//! What one round of a drain does, from a fresh look at the Node and its pods.

use jiff::Timestamp;

use crate::{
    model::{
        Budgets, Data, Definition, DrainMode, DrainPolicy, DrainProgress, Effect, Ending, FreshNode,
        FreshPod, HookPoint, Kind, Life, MachineState, MetPods, Node, NodeEdit, Occupants, Vm,
    },
    plan::Action,
};

#[derive(Debug, Default)]
pub(crate) struct Round {
    /// This edit cordons the Node, or annotates it with the cause.
    pub edit: Option<NodeEdit>,
    pub evicts: Vec<FreshPod>,
    /// This lacks what comes of the evictions.
    pub progress: DrainProgress,
    /// Nothing on the node speaks against ending its machine.
    pub is_clear: bool,
    /// The pods of a dead node hold nothing.
    pub is_dead: bool,
}

/// Whether the call cannot be undone, and so goes ahead only if a fresh look finds the node clear.
pub(crate) fn needs_last_look(vm: &Vm, action: &Action) -> bool {
    let is_forgotten = vm.is_leaving() && vm.was_launched() && vm.released_at.is_none();
    !vm.is_forced()
        && match action {
            Action::ShutDown | Action::PowerOff | Action::DeleteMachine => true,
            Action::DeleteNode => is_forgotten,
            _ => false,
        }
}

/// What the Node lacks of a cordon and of the annotation with the cause, if anything.
pub(super) fn cordon_edit(vm: &Vm, node: &Node) -> Option<NodeEdit> {
    let cause = vm.departure().filter(|it| !it.is_pending()).map(|it| it.cause.to_string());
    let edit = NodeEdit {
        cordon: (!node.cordoned).then_some(true),
        leaving: cause.filter(|cause| node.leaving.as_ref() != Some(cause)).map(Some),
        ..NodeEdit::default()
    };
    (edit != NodeEdit::default()).then_some(edit)
}

/// The planner has decided the `mode`, because only it knows how much time counts toward a deadline.
pub(crate) fn next_round(
    vm: &Vm,
    group: &Definition,
    mode: DrainMode,
    fresh: Option<&FreshNode>,
    data: Vec<Data>,
    machine: MachineState,
    now: Timestamp,
) -> Round {
    let node = fresh.map(|fresh| &fresh.node);
    let life = Life::of(node, machine);
    let mut round = Round::default();
    round.progress.has_node = node.is_some();
    round.progress.is_node_ready = life == Life::Ready;
    if life == Life::Ready && vm.may_recover() {
        return round;
    }
    let policy = DrainPolicy { mode, ..vm.drain_policy(group, life, now) };
    let pods: Vec<_> =
        fresh.iter().flat_map(|it| &it.pods).filter(|pod| policy.concerns(&pod.traits)).collect();
    if policy.ending == Ending::Taint {
        round.progress.taints = group.evicting_taints_beside(&[]).cloned().collect();
    }
    let occupants = Occupants {
        life,
        pods: pods.iter().map(|pod| (pod.name.as_str(), &*pod.traits)).collect(),
        data,
        hooks: vm.hooks_on(node),
        // The eviction API has the last word on them.
        budgets: &Budgets::default(),
    };
    let answer = occupants.assess(policy, now);
    round.progress.blocked = answer.reasons(Effect::Stays);
    if !round.progress.blocked.is_empty() {
        return round;
    }
    round.edit = node.and_then(|node| cordon_edit(vm, node));
    round.is_dead = policy.kind == Kind::Repair && vm.is_leaving() && mode != DrainMode::Force;
    round.progress.awaited = answer.reasons(Effect::AwaitsPod);
    round.progress.hooks = answer.reasons(Effect::AwaitsHook(HookPoint::PreDrain));
    if !(round.progress.awaited.is_empty() && round.progress.hooks.is_empty()) {
        return round;
    }
    let lacks_cordon = node.is_some_and(|node| !node.cordoned);
    if matches!(life, Life::Ready | Life::NotReady) {
        // Without the cordon, any pod may have come.
        let met = vm.met_pods.as_deref().filter(|_| !lacks_cordon).cloned().unwrap_or_default();
        round.pick_pods(pods, met, policy);
        let volumes =
            fresh.filter(|_| policy.ending != Ending::Taint).map(|fresh| fresh.attached_volumes.clone());
        round.progress.attached_volumes = volumes.unwrap_or_default();
    }
    if mode == DrainMode::Evict && !round.is_dead {
        round.progress.interrupted = answer.interrupts.iter().map(|name| (*name).to_owned()).collect();
    }
    round.progress.hooks = answer.reasons(Effect::AwaitsHook(HookPoint::PreDelete));
    let is_empty = round.progress.leaving.is_empty() && round.evicts.is_empty();
    let is_drained = round.is_dead || (is_empty && !(lacks_cordon && life == Life::Ready));
    round.is_clear = is_drained && round.progress.hooks.is_empty();
    round
}

impl Round {
    /// Takes in what has come of telling some of `evicts` to go.
    pub fn take(&mut self, evictions: DrainProgress) {
        self.progress.leaving.extend(evictions.leaving);
        self.progress.blocked.extend(evictions.blocked);
        self.progress.evicted.extend(evictions.evicted);
    }

    pub fn into_progress(self) -> DrainProgress {
        let mut progress = self.progress;
        progress.interrupted.retain(|pod| progress.evicted.contains(pod));
        if self.is_dead {
            progress.leaving.clear();
            progress.blocked.clear();
            progress.attached_volumes.clear();
        }
        progress
    }

    /// A pod that comes back despite the cordon would be evicted for ever, so it goes down with the node.
    fn pick_pods(&mut self, mut pods: Vec<&FreshPod>, mut met: MetPods, policy: DrainPolicy) {
        pods.retain(|pod| !met.has_come_back(pod));
        met.pods = pods.iter().map(|pod| pod.uid.clone()).collect();
        // The others may need an agent, such as that of their storage, to end cleanly.
        let goes_last = |pod: &&FreshPod| pod.traits.is_node_agent() || policy.rules.ignores(&pod.traits);
        if !pods.iter().all(goes_last) {
            pods.retain(|pod| !goes_last(pod));
        }
        met.owners.extend(pods.iter().filter_map(|pod| Some(pod.controller.as_ref()?.uid.clone())));
        let (leaving, running): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| pod.traits.is_terminating);
        self.progress.leaving = leaving.into_iter().map(|pod| pod.name.clone()).collect();
        self.evicts = running.into_iter().cloned().collect();
        self.progress.met = (met != MetPods::default()).then_some(met);
    }
}
