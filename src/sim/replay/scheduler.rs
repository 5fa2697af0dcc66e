//! The replay's pods, with their controllers and a scheduler that filters by resources and taints.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use super::{
    DAEMONS, Replay,
    scores::{Feasible, TERM_WEIGHT, scores},
    traces::{Preference, TracePod},
};
use crate::{
    cluster::{
        Change, Update,
        pods::{Pod, PodRole, PodState},
    },
    fit::{Resources, Shape},
    model::{
        BoundPod, Budget, DrainMode, DrainProgress, FreshNode, HOSTNAME_LABEL, MachineState, Node,
        TaintEffect, Vm, VmName, ZONE_LABEL, symbol,
    },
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

fn spec_for(preference: Preference, app: &str) -> Value {
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    let term = |app| json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME_LABEL});
    let weighted = |app| json!({PREFERRED: [{"weight": TERM_WEIGHT, "podAffinityTerm": term(app)}]});
    match preference {
        Preference::Apart => json!({"affinity": {"podAntiAffinity": weighted(app)}}),
        Preference::Beside(other) => json!({"affinity": {"podAffinity": weighted(other)}}),
        Preference::Spread => {
            let mut constraint = term(app);
            json_patch::merge(&mut constraint, &json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}));
            json!({"topologySpreadConstraints": [constraint]})
        }
        Preference::Zone(zone) => {
            let zones =
                json!({"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]});
            json!({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": TERM_WEIGHT, "preference": zones}]}}})
        }
    }
}

/// A node with what is on it.
struct Occupied<'a> {
    node: &'a Node,
    whole: Resources,
    free: Resources,
    pods: Vec<TracePod>,
}

impl<'a> Occupied<'a> {
    fn empty(node: &'a Node) -> Self {
        let whole = Resources::offered(&node.allocatable, &Default::default());
        let mut free = whole.clone();
        free.add(&daemon_on(&node.name).shape.requests, -1);
        Self { node, whole, free, pods: Vec::new() }
    }

    fn take(&mut self, tenant: &Tenant) {
        self.free.add(&tenant.pod.shape.requests, -1);
        self.pods.push(tenant.spec.clone());
    }

    fn zone(&self) -> &str {
        self.node.labels.value_of(ZONE_LABEL).unwrap_or_default()
    }

    fn passes_filters(&self, requests: &Resources) -> bool {
        let Node { ready, cordoned, taints, .. } = self.node;
        let is_soft = taints.iter().all(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        ready.is_true() && !cordoned && is_soft && self.free.holds(requests)
    }
}

/// The names of the nodes with the highest score.
fn best_nodes<'a>(tenant: &Tenant, nodes: &BTreeMap<&'a VmName, Occupied>) -> Vec<&'a VmName> {
    let requests = &tenant.pod.shape.requests;
    let mut in_zone: BTreeMap<&str, usize> = BTreeMap::new();
    for node in nodes.values() {
        *in_zone.entry(node.zone()).or_default() +=
            node.pods.iter().filter(|it| tenant.spec.is_replica_of(it)).count();
    }
    let amounts = [Resources::millicores, Resources::memory];
    let passing = nodes.iter().filter(|(_, node)| node.passes_filters(requests));
    let (names, feasible): (Vec<_>, Vec<_>) = passing
        .map(|(name, node)| {
            let feasible = Feasible {
                zone: node.zone(),
                allocatable: amounts.map(|of| of(&node.whole)),
                requested: amounts.map(|of| of(&node.whole) - of(&node.free) + of(requests)),
                soft_taints: node.node.taints.len() as i64,
                pods: &node.pods,
                replicas_in_zone: in_zone[node.zone()],
            };
            (*name, feasible)
        })
        .unzip();
    let scores = scores(&tenant.spec, &feasible);
    let best = scores.iter().max();
    names.into_iter().zip(&scores).filter(|(_, score)| Some(*score) == best).map(|(name, _)| name).collect()
}

impl Replay {
    pub(super) fn create(&mut self, spec: TracePod) {
        self.pods_made += 1;
        let (name, kind) =
            (format!("pod-{}", self.pods_made), if spec.is_job { "Job" } else { "ReplicaSet" });
        let requests = json!({"cpu": format!("{}m", spec.millicores), "memory": format!("{}Mi", spec.mib)});
        let app = if spec.app.is_empty() { &name } else { spec.app };
        let mut pod = json!({
            "metadata": {"name": name, "labels": {"app": app},
                "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": app, "uid": name, "controller": true}]},
            "spec": {"restartPolicy": if spec.is_job { "Never" } else { "Always" },
                "containers": [{"name": "main", "resources": {"requests": requests}}]},
        });
        if let Some(preference) = spec.prefers {
            json_patch::merge(&mut pod["spec"], &spec_for(preference, app));
        }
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
        tenant.pod.created_at = self.now;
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
        let Self { cluster, tenants, dice, view, tally, now, .. } = self;
        let mut nodes: BTreeMap<_, _> =
            cluster.nodes.iter().map(|(name, node)| (name, Occupied::empty(node))).collect();
        for tenant in tenants.values() {
            let own = tenant.node.as_ref().and_then(|(node, _)| nodes.get_mut(node));
            own.into_iter().for_each(|node| node.take(tenant));
        }
        let mut bound = Vec::new();
        for tenant in tenants.values_mut().filter(|tenant| tenant.node.is_none()) {
            tenant.pod.state = match best_nodes(tenant, &nodes).into_iter().choose(dice) {
                None => PodState::Waiting { is_unschedulable: true, from: Timestamp::UNIX_EPOCH },
                Some(node) => {
                    nodes.get_mut(node).unwrap().take(tenant);
                    tenant.node = Some((node.clone(), *now));
                    if tenant.ends_at.is_none() {
                        tenant.ends_at = Some(*now + tenant.spec.runs_for);
                        tally.waits.push(now.duration_since(tenant.pod.created_at).unsigned_abs());
                    }
                    bound.extend(tenant.bound());
                    PodState::Bound(symbol(node.as_str()))
                }
            };
            view.apply(Update::Pods(Change::Put(tenant.pod.clone())));
        }
        bound.into_iter().for_each(|pod| cluster.put_pod(pod));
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
