//! The replay's pods, with a scheduler that goes by resources alone and takes the emptiest node, as kube-scheduler does.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{DAEMONS, Replay, traces::TracePod};
use crate::{
    cluster::{
        Change, Update,
        pods::{Pod, PodRole, PodState},
    },
    fit::{Resources, Shape},
    model::{BoundPod, Budget, DrainMode, DrainProgress, FreshNode, MachineState, Vm, VmName, symbol},
    plan,
};

/// Until then, a pod counts as away for its budget.
const READY_AFTER: Duration = Duration::from_secs(20);

pub struct Tenant {
    pub spec: TracePod,
    pod: Pod,
    pub node: Option<(VmName, Timestamp)>,
    /// Set when it first gets a node. An eviction does not move it.
    ends_at: Option<Timestamp>,
}

impl Tenant {
    fn bound(&self) -> Option<BoundPod> {
        Some(BoundPod {
            name: self.pod.name.to_string(),
            node: self.node.clone()?.0,
            traits: self.pod.traits.clone(),
        })
    }

    pub fn is_on(&self, node: &VmName) -> bool {
        self.node.as_ref().is_some_and(|(own, _)| own == node)
    }
}

fn daemon_on(node: &VmName) -> Pod {
    let mut requests = Resources::of([("pods", 1.0)]);
    requests.add(&Resources::cpu_and_memory(DAEMONS.0, DAEMONS.1), 1);
    let bound = BoundPod::plain(format!("system/{node}"), node.clone());
    let shape = Shape::plain("system", requests).into();
    Pod { role: PodRole::Daemon, shape, ..crate::sim::cluster::sample_pod(bound) }
}

impl Replay {
    pub(super) fn create(&mut self, spec: TracePod) {
        self.pods_made += 1;
        let (name, kind) =
            (format!("pod-{}", self.pods_made), if spec.is_job { "Job" } else { "ReplicaSet" });
        let requests = json!({"cpu": format!("{}m", spec.millicores), "memory": format!("{}Mi", spec.mib)});
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": if spec.app.is_empty() { &name } else { spec.app }},
                "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true}]},
            "spec": {"restartPolicy": if spec.is_job { "Never" } else { "Always" },
                "containers": [{"name": "main", "resources": {"requests": requests}}]},
        });
        let pod = Pod { created_at: self.now, ..Pod::of(&serde_json::from_value(pod).unwrap()).unwrap() };
        self.tenants.insert(self.pods_made, Tenant { spec, pod, node: None, ends_at: None });
    }

    pub(super) fn delete(&mut self, id: usize) {
        self.unbind(id);
        let tenant = self.tenants.remove(&id).unwrap();
        self.view.apply(Update::Pods(Change::Gone(tenant.pod)));
    }

    fn unbind(&mut self, id: usize) {
        let tenant = self.tenants.get_mut(&id).unwrap();
        tenant.bound().iter().for_each(|pod| self.cluster.remove_pod(&pod.node, &pod.name));
        tenant.node = None;
    }

    fn tenants_on(&self, node: &VmName) -> Vec<usize> {
        self.tenants.iter().filter(|(_, tenant)| tenant.is_on(node)).map(|(id, _)| *id).collect()
    }

    pub(super) fn start_daemons(&mut self, node: &VmName) {
        self.view.apply(Update::Pods(Change::Put(daemon_on(node))));
    }

    pub(super) fn lose_pods_of(&mut self, node: &VmName) {
        self.view.apply(Update::Pods(Change::Gone(daemon_on(node))));
        self.tenants_on(node).into_iter().for_each(|id| self.unbind(id));
    }

    pub(super) fn next_pod_change(&self) -> Option<Timestamp> {
        let guarded = self.tenants.values().filter(|tenant| Some(tenant.spec.app) == self.guarded);
        let ready = guarded.filter_map(|tenant| Some(tenant.node.as_ref()?.1 + READY_AFTER));
        self.tenants
            .values()
            .filter_map(|tenant| tenant.ends_at)
            .chain(ready.filter(|at| *at > self.now))
            .min()
    }

    pub(super) fn schedule(&mut self) {
        let ended = self.tenants.iter().filter(|(_, tenant)| tenant.ends_at.is_some_and(|at| at <= self.now));
        ended.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.delete(id));
        if self.tenants.values().any(|tenant| tenant.node.is_none()) {
            self.bind_pods();
        }
        if let Some(app) = self.guarded {
            let budget = json!({"metadata": {"namespace": "default"}, "spec": {"selector": {"matchLabels": {"app": app}}}});
            let budget = Budget {
                allowed: 1 - self.guarded_away(),
                ..Budget::of(&serde_json::from_value(budget).unwrap())
            };
            self.view.apply(Update::Budgets(Change::Put(("default/budget".into(), budget))));
        }
    }

    fn guarded_away(&self) -> i32 {
        let is_away =
            |tenant: &&Tenant| tenant.node.as_ref().is_none_or(|(_, since)| self.now < *since + READY_AFTER);
        self.tenants.values().filter(|tenant| Some(tenant.spec.app) == self.guarded).filter(is_away).count()
            as i32
    }

    fn bind_pods(&mut self) {
        let open = self
            .cluster
            .nodes
            .values()
            .filter(|node| node.ready.is_true() && !node.cordoned && node.taints.is_empty());
        let room = open.map(|node| {
            let whole = Resources::offered(&node.allocatable, &Default::default());
            let mut free = whole.clone();
            free.add(&daemon_on(&node.name).shape.requests, -1);
            (node.name.clone(), (whole, free))
        });
        let mut room: std::collections::BTreeMap<_, _> = room.collect();
        for tenant in self.tenants.values() {
            let own = tenant.node.as_ref().and_then(|(node, _)| room.get_mut(node));
            own.into_iter().for_each(|(_, free)| free.add(&tenant.pod.shape.requests, -1));
        }
        for tenant in self.tenants.values_mut().filter(|tenant| tenant.node.is_none()) {
            let requests = &tenant.pod.shape.requests;
            // The plugins NodeResourcesFit and NodeResourcesBalancedAllocation, which weigh the same.
            let score = |(whole, free): &(Resources, Resources)| {
                let [cpu, memory] = [Resources::millicores, Resources::memory]
                    .map(|of| (of(free) - of(requests)) as f64 / of(whole) as f64);
                (cpu + memory) / 2.0 - (cpu - memory).abs() / 2.0
            };
            let fitting = room.iter_mut().filter(|(_, (_, free))| free.holds(requests));
            tenant.pod.state = match fitting.max_by(|a, b| score(a.1).total_cmp(&score(b.1))) {
                None => PodState::Waiting { is_unschedulable: true, from: Timestamp::UNIX_EPOCH },
                Some((node, (_, free))) => {
                    free.add(requests, -1);
                    tenant.node = Some((node.clone(), self.now));
                    if tenant.ends_at.is_none() {
                        tenant.ends_at = Some(self.now + tenant.spec.runs_for);
                        self.tally.waits.push(self.now.duration_since(tenant.pod.created_at).unsigned_abs());
                    }
                    self.cluster.put_pod(tenant.bound().unwrap());
                    PodState::Bound(symbol(node.as_str()))
                }
            };
            self.view.apply(Update::Pods(Change::Put(tenant.pod.clone())));
        }
    }

    /// One round. A controller makes each evicted pod anew at once.
    pub(super) fn drain(&mut self, vm: &Vm, mode: DrainMode) -> DrainProgress {
        let ids = self.tenants_on(&vm.name);
        let pods = ids.iter().filter_map(|id| Some(self.tenants[id].bound()?.into())).collect();
        let node = self.cluster.nodes.get_mut(&vm.name).map(|node| {
            node.cordoned |= vm.is_draining();
            FreshNode { node: node.clone(), pods, mounts: Vec::new(), attached_volumes: Vec::new() }
        });
        let group = &self.records.groups[0].0.definition;
        let mut round = plan::next_round(
            vm,
            group,
            mode,
            node.as_ref(),
            Vec::new(),
            MachineState::of(vm, &self.zones),
            self.now,
        );
        let mut done = DrainProgress::default();
        for id in ids.into_iter().filter(|_| vm.is_draining()) {
            let Tenant { pod, spec, .. } = &self.tenants[&id];
            if !round.evicts.iter().any(|it| it.name == *pod.name) {
                continue;
            }
            if Some(spec.app) == self.guarded && self.guarded_away() > 0 {
                done.blocked.push(format!("the budget of {}", pod.name));
                continue;
            }
            done.evicted.push(pod.name.to_string());
            self.tally.evictions += 1;
            self.unbind(id);
        }
        round.take(DrainProgress { leaving: done.evicted.clone(), ..done });
        round.into_progress()
    }
}
