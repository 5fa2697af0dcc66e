//! Which nodes of deleted groups can go without leaving a pod homeless.

use std::collections::{HashMap, HashSet};

use super::Autoscaler;
use crate::{
    autoscale::{
        facts::{Facts, workloads::must_move},
        snapshot::ClusterSnapshot,
    },
    cluster::pods::{Pod, PodRole},
    fit::{Evictee, Mover},
    model::{
        Approval, Budgets, Cause, DrainPolicy, DrainRules, Effect, GroupName, Life, Occupants, Vm, VmName,
    },
    service::Result,
};

/// The groups whose resources are deleted, each with its rules and its live VMs.
pub(crate) type Deleted = HashMap<GroupName, (DrainRules, Vec<Vm>)>;

impl Autoscaler {
    /// Of the VMs that await a confirmation, those that need none. Each comes with how many pods it has to move.
    pub(crate) async fn movable(&self, deleted: Deleted) -> Result<Vec<(VmName, usize)>> {
        self.report().await?;
        self.with_facts(move |facts, _, _| movable(facts, &deleted)).await
    }
}

/// A pod that must finish, or that nothing would make again, has no other place.
fn would_lose_work(pods: &[&Pod], rules: &DrainRules, facts: Facts) -> bool {
    let occupants = Occupants {
        life: Life::Ready,
        pods: pods.iter().map(|pod| (&*pod.name, &*pod.traits)).collect(),
        data: Vec::new(),
        hooks: Vec::new(),
        budgets: &Budgets::default(),
    };
    occupants.assess(DrainPolicy::of(Cause::Unneeded, rules), facts.now).has(Effect::AwaitsPod)
}

fn movable(facts: Facts, deleted: &Deleted) -> Vec<(VmName, usize)> {
    let mut snapshot = ClusterSnapshot::new(facts, &facts.view.surroundings, &[], |_| false);
    let mut vms: Vec<_> =
        deleted.values().flat_map(|(rules, vms)| vms.iter().map(move |vm| (vm, rules))).collect();
    // The drains that are under way have the first claim to the room.
    vms.sort_by_key(|(vm, _)| (vm.awaits(Approval::Confirmation), &vm.name));
    let going: HashSet<_> = vms.iter().map(|(vm, _)| vm.name.as_str()).collect();
    let mut ids = HashMap::new();
    let mut targets = Vec::new();
    for (id, member) in snapshot.members.iter().enumerate() {
        let Some(node) = member.node else { continue };
        ids.insert(node.host.name.as_str(), id);
        let stays = member.vm.is_none_or(|(_, vm)| vm.is_active() && !vm.is_scaling_down());
        if node.is_ready && stays && !going.contains(node.host.name.as_str()) {
            targets.push(id);
        }
    }
    let mut mover = Mover::new(targets);
    let mut found = Vec::new();
    for (vm, rules) in vms {
        let id = ids.get(vm.name.as_str()).copied();
        let on_node = id.map_or(&[][..], |id| snapshot.members[id].pods).iter().map(|pod| &**pod);
        let pods: Vec<_> = on_node.filter(|pod| pod.role == PodRole::Workload).collect();
        let moving = pods.iter().filter(|pod| must_move(pod, rules));
        let shapes: Vec<_> = moving.map(|pod| Evictee::anywhere(facts.view.successor(pod))).collect();
        let is_unconfirmed = vm.awaits(Approval::Confirmation);
        let is_unknown = shapes.iter().any(|pod| pod.shape.unmodelled.is_some());
        if is_unconfirmed && (is_unknown || would_lose_work(&pods, rules, facts)) {
            continue;
        }
        let has_room =
            id.is_none_or(|id| mover.move_pods(&mut snapshot.packer.simulation, id, &shapes).is_ok());
        if is_unconfirmed && has_room {
            found.push((vm.name.clone(), shapes.len()));
        }
    }
    found
}
