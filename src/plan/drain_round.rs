//! What one round of a drain does, from a fresh look at the Node and its pods.

use jiff::Timestamp;

use super::Action;
use crate::model::{
    Budgets, Data, Departure, DrainProgress, DrainRules, Effect, FreshNode, FreshPod, Life, MetPods,
    Occupants, Sighting, Vm,
};

#[derive(Debug, Default)]
pub(crate) struct Round {
    pub cordons: bool,
    pub evicts: Vec<FreshPod>,
    /// Without what comes of the evictions.
    pub progress: DrainProgress,
    /// Nothing on the node speaks against ending its machine.
    pub is_clear: bool,
    /// The pods of a dead node hold nothing.
    is_dead: bool,
}

/// Whether the call cannot be undone, and so goes ahead only if a fresh look finds the node clear.
pub(crate) fn needs_last_look(vm: &Vm, action: &Action) -> bool {
    let is_forced = matches!(vm.departure(Life::Ready), Departure::Forced | Departure::ForcedStop);
    let is_forgotten = vm.is_leaving() && vm.was_launched() && vm.released_at.is_none();
    !is_forced
        && match action {
            Action::ShutDown | Action::PowerOff | Action::DeleteMachine => true,
            Action::DeleteNode => is_forgotten,
            _ => false,
        }
}

pub(crate) fn next_round(
    vm: &Vm,
    rules: &DrainRules,
    fresh: Option<&FreshNode>,
    data: Vec<Data>,
    machine: Sighting,
    now: Timestamp,
) -> Round {
    let (node, pods) = (fresh.map(|fresh| &fresh.node), fresh.map_or(&[][..], |fresh| &fresh.pods));
    let life = Life::of(node, machine);
    let mut round = Round::default();
    (round.progress.has_node, round.progress.is_node_ready) = (node.is_some(), life == Life::Ready);
    if life == Life::Ready && vm.may_recover() {
        return round;
    }
    let why = vm.departure(life);
    let occupants = Occupants {
        life,
        pods: pods.iter().map(|pod| (pod.name.as_str(), &*pod.traits)).collect(),
        data,
        // The eviction API has the last word on them.
        budgets: &Budgets::default(),
    };
    let answer = occupants.assess(why, rules, now);
    round.progress.blocked = answer.reasons(Effect::Stays);
    if !round.progress.blocked.is_empty() {
        return round;
    }
    round.cordons = node.is_some_and(|node| !node.cordoned);
    round.progress.awaited = answer.reasons(Effect::AwaitsPod);
    if round.progress.awaited.is_empty() && matches!(life, Life::Ready | Life::NotReady) {
        // Without the cordon, any pod may have come.
        let met = vm.met_pods.as_deref().filter(|_| !round.cordons).cloned().unwrap_or_default();
        round.pick_pods(pods, met, rules);
        round.progress.attached_volumes =
            fresh.map(|fresh| fresh.attached_volumes.clone()).unwrap_or_default();
    }
    let DrainProgress { awaited, leaving, .. } = &round.progress;
    let is_empty = awaited.is_empty() && leaving.is_empty() && round.evicts.is_empty();
    round.is_dead = why == Departure::Repair;
    round.is_clear = round.is_dead || (is_empty && !(round.cordons && life == Life::Ready));
    round
}

impl Round {
    /// Takes in what has come of telling `evicts` to go.
    pub fn take(&mut self, evictions: DrainProgress) {
        self.progress.leaving.extend(evictions.leaving);
        (self.progress.blocked, self.progress.evicted) = (evictions.blocked, evictions.evicted);
    }

    pub fn into_progress(mut self) -> DrainProgress {
        if self.is_dead {
            let DrainProgress { leaving, blocked, attached_volumes, .. } = &mut self.progress;
            (*leaving, *blocked, *attached_volumes) = Default::default();
        }
        self.progress
    }

    /// A pod that comes back despite the cordon would be evicted for ever, so it goes down with the node.
    fn pick_pods(&mut self, pods: &[FreshPod], mut met: MetPods, rules: &DrainRules) {
        let mut pods: Vec<_> = pods.iter().filter(|pod| !met.has_come_back(pod)).collect();
        met.pods = pods.iter().map(|pod| pod.uid.clone()).collect();
        // The others may need an ignored pod, such as a storage agent, to end cleanly.
        if pods.iter().any(|pod| !rules.ignores(&pod.traits)) {
            pods.retain(|pod| !rules.ignores(&pod.traits));
        }
        met.owners.extend(pods.iter().filter_map(|pod| pod.owner_uid.clone()));
        let (leaving, running): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| pod.traits.is_terminating);
        self.progress.leaving = leaving.into_iter().map(|pod| pod.name.clone()).collect();
        self.evicts = running.into_iter().cloned().collect();
        self.progress.met = (met != MetPods::default()).then_some(met);
    }
}
