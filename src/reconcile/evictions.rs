//! Tells the pods of one round of a drain to go, and takes no two replicas of a workload at once.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use super::Reconciler;
use crate::{
    model::{
        Controller, DrainMode, DrainRules, Failure, FreshPod, Owner, ReplicaState, Replicas, ScaledBy, Vm,
    },
    plan::{self, NoRoom, Pace, Round},
    system::clock,
};

/// The scheduler tries a waiting pod again within this time of a node becoming Ready.
const NEW_NODE_IS_TRIED_WITHIN: Duration = Duration::from_secs(30);

/// Cluster Autoscaler asks for a node within this time, if it is going to.
const CLUSTER_AUTOSCALER_ACTS_WITHIN: Duration = Duration::from_secs(60);

/// Drains of different nodes must not each find the same replicas available.
#[derive(Debug, Default)]
pub(super) struct WorkloadLocks(Mutex<HashMap<Owner, Weak<()>>>);

impl WorkloadLocks {
    /// The lock is held for as long as the result lives.
    fn try_lock(&self, workload: Owner) -> Option<Arc<()>> {
        let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let Entry::Vacant(entry) = locks.entry(workload) else { return None };
        let lock = Arc::new(());
        entry.insert(Arc::downgrade(&lock));
        Some(lock)
    }
}

impl Reconciler {
    pub(super) async fn evict(
        &self,
        vm: &Vm,
        rules: &DrainRules,
        mode: DrainMode,
        no_room: NoRoom,
        round: &mut Round,
    ) -> Result<(), Failure> {
        let (pods, mut others) = (std::mem::take(&mut round.evicts), Vec::new());
        let mut workloads: BTreeMap<Owner, (&Controller, Vec<&FreshPod>)> = BTreeMap::new();
        {
            let budgets = &self.observed.read().cluster.contents.budgets;
            let keeps_pace = mode != DrainMode::Force && !round.is_dead;
            let is_paced = |pod: &FreshPod| {
                let has_budget = budgets.covering(&pod.traits).next().is_some();
                keeps_pace && pod.traits.is_replica() && !has_budget && !rules.ignores(&pod.traits)
            };
            for pod in &pods {
                match pod.controller.as_ref().filter(|_| is_paced(pod)) {
                    Some(it) => workloads.entry(it.workload()).or_insert((it, Vec::new())).1.push(pod),
                    None => others.push(pod.clone()),
                }
            }
        }
        let why = match vm.departure() {
            Some(_) => format!("the node is drained, because {}", vm.why_it_leaves()),
            None => "the node is drained, because it is parked in its warm pool".into(),
        };
        if !others.is_empty() {
            round.take(self.cluster.evict(&vm.name, &others, mode, &why).await?);
        }
        for (workload, (controller, pods)) in workloads {
            let first = &pods[0].name;
            let Some(_lock) = self.observed.read().workload_locks.try_lock(workload) else {
                round.progress.paced.push(format!("pod {first} waits for a replica on another node"));
                continue;
            };
            let replicas = self.cluster.read_replicas(controller).await?;
            let no_room = if self.is_room_coming(&replicas).await? { NoRoom::Await } else { no_room };
            match plan::pace(&pods, &replicas, no_room, vm.phase_since, clock::now()) {
                Pace::Evict(pods) => {
                    let pods: Vec<_> = pods.into_iter().cloned().collect();
                    round.take(self.cluster.evict(&vm.name, &pods, mode, &why).await?);
                    // Even if that pod was gone already, others of its workload may have yet to go.
                    if round.progress.leaving.is_empty() {
                        round.progress.leaving.push(first.clone());
                    }
                }
                Pace::Await(what) => round.progress.paced.push(format!("pod {first} waits for {what}")),
                Pace::Blocked(why) => round.progress.blocked.push(format!("pod {first} {why}")),
            }
        }
        Ok(())
    }

    async fn is_room_coming(&self, replicas: &Replicas) -> Result<bool, Failure> {
        let waiting = replicas.pods.iter().filter(|replica| replica.state == ReplicaState::Unschedulable);
        let Some(latest) = waiting.map(|replica| replica.since).max() else { return Ok(false) };
        let (mut tx, now) = (self.store.read().await?, clock::now());
        let is_early = now < latest + CLUSTER_AUTOSCALER_ACTS_WITHIN;
        Ok(tx.has_new_node(now - NEW_NODE_IS_TRIED_WITHIN).await?
            || (is_early && tx.has_group_scaled_by(ScaledBy::ClusterAutoscaler).await?))
    }
}
