//! Tells the pods of one round of a drain to go, and takes no two replicas of a workload at once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use super::Reconciler;
use crate::{
    model::{Controller, DrainMode, DrainRules, Failure, FreshPod, ReplicaState, Vm},
    plan::{self, Pace, Round},
    system::clock,
};

/// The scheduler tries a waiting pod again within this time of a node becoming Ready.
const NEW_NODE_IS_TRIED_WITHIN: Duration = Duration::from_secs(30);

/// By the UID of a workload. Drains of different nodes must not each find the same replicas available.
#[derive(Debug, Default)]
pub(super) struct WorkloadLocks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl WorkloadLocks {
    fn of(&self, uid: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(uid).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(uid.into(), Arc::downgrade(&lock));
        lock
    }
}

impl Reconciler {
    pub(super) async fn evict(
        &self,
        vm: &Vm,
        rules: &DrainRules,
        mode: DrainMode,
        round: &mut Round,
    ) -> Result<(), Failure> {
        let (pods, mut others) = (std::mem::take(&mut round.evicts), Vec::new());
        let mut workloads: BTreeMap<&String, (&Controller, Vec<&FreshPod>)> = BTreeMap::new();
        {
            let budgets = &self.observed.read().cluster.contents.budgets;
            let keeps_pace = mode != DrainMode::Force && !round.is_dead;
            let is_paced = |pod: &FreshPod| {
                let has_budget = budgets.covering(&pod.traits).next().is_some();
                keeps_pace && pod.traits.is_replica() && !has_budget && !rules.ignores(&pod.traits)
            };
            for pod in &pods {
                match pod.controller.as_ref().filter(|_| is_paced(pod)) {
                    Some(it) => workloads.entry(&it.uid).or_insert((it, Vec::new())).1.push(pod),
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
        for (controller, pods) in workloads.into_values() {
            let lock = self.observed.read().workload_locks.of(&controller.uid);
            let _only_drain = lock.lock().await;
            let replicas = self.cluster.read_replicas(controller).await?;
            let lacks_room = replicas.pods.iter().any(|replica| replica.state == ReplicaState::Unschedulable);
            let may_get_room = lacks_room && (vm.is_scaling_down() || self.is_node_coming().await?);
            let first = &pods[0].name;
            match plan::pace(&pods, &replicas, may_get_room, clock::now()) {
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

    async fn is_node_coming(&self) -> Result<bool, Failure> {
        Ok(self.store.read().await?.has_new_node(clock::now() - NEW_NODE_IS_TRIED_WITHIN).await?)
    }
}
