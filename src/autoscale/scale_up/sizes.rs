//! The size that each new VM of a group with `sizing` is asked for at.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use foldhash::HashMap;

use crate::{
    autoscale::{
        decision::Decision,
        facts::{new_nodes::is_young, workloads::must_move},
        snapshot::ClusterSnapshot,
    },
    fit::{Batch, NodeId, Resources, Shape, Template, symbol},
    model::{Catalog, Group, Kind, Order, Phase, Size, Vm, WantedSize},
};

/// The same after a restart, unlike a shape's own hash.
fn key(pod: &Shape) -> u64 {
    let requests = (pod.requests.millicores(), pod.requests.memory());
    BuildHasherDefault::<DefaultHasher>::new().hash_one((
        pod.namespace.as_str(),
        pod.labels.to_labels(),
        requests,
    ))
}

pub(crate) fn total(pods: &[Batch]) -> Resources {
    let mut total = Resources::default();
    pods.iter().for_each(|pods| total.add(&pods.shape.requests, pods.count.into()));
    total
}

/// For each new node, the pending pods that it was made for: their batch, the node, and how many.
pub(super) fn promises(snapshot: &ClusterSnapshot, batches: &[Batch]) -> Vec<(usize, NodeId, u32)> {
    let (mut by_key, mut promises) = (None::<HashMap<_, _>>, Vec::new());
    for (node, member) in snapshot.members.iter().enumerate().filter(|_| !batches.is_empty()) {
        let new = member.vm.filter(|(_, vm)| member.node.is_none() || is_young(vm, snapshot.facts.now));
        for (pods, count) in new.iter().filter_map(|(_, vm)| vm.request.size.as_ref()).flat_map(|it| &it.pods)
        {
            let by_key =
                by_key.get_or_insert_with(|| batches.iter().map(|it| key(&it.shape)).zip(0..).collect());
            let Some(batch) = by_key.get(pods).copied() else { continue };
            let batch: usize = batch;
            let there = member.pods.iter().filter(|pod| pod.shape == batches[batch].shape).count() as u32;
            promises.push((batch, node, count.saturating_sub(there)));
        }
    }
    promises
}

/// Words the requests of one group.
pub(crate) struct Asker<'s> {
    snapshot: &'s ClusterSnapshot<'s>,
    /// A node of the warm pool, in each zone.
    warm: Vec<Template>,
}

impl<'s> Asker<'s> {
    pub fn new(snapshot: &'s ClusterSnapshot<'s>, group: &Group) -> Self {
        let has_pool = group.warm_pool() > 0 && group.definition.sizing.is_some();
        Self { snapshot, warm: if has_pool { snapshot.templates.of(group, &[]) } else { Vec::new() } }
    }

    /// `None` for a group whose VMs all have one size.
    pub fn ask(&self, offer: usize, size: Size, pods: &[Batch]) -> Option<WantedSize> {
        let source = &self.snapshot.sources[offer];
        let takes_them = |warm: &Template| {
            warm.room.holds(&total(pods)) && pods.iter().all(|it| it.shape.accepts(&warm.host))
        };
        source.group.definition.sizing.as_ref().map(|_| WantedSize {
            machine_type: source.machine_type.clone(),
            size,
            fits_warm_vm: self.warm.iter().any(takes_them),
            pods: pods.iter().map(|pods| (key(&pods.shape), pods.count)).collect(),
            ..WantedSize::default()
        })
    }
}

/// A VM that is there for `minSize` is at least as large as the group's machine type.
pub(crate) fn floor(catalog: &Catalog, group: &Group, target: u32) -> Size {
    let base = catalog.machine_types.get(&group.definition.machine_type);
    base.filter(|_| target <= group.min_size()).map(|base| base.size()).unwrap_or_default()
}

/// Gives each VM that a roll or a repair has asked for the size that its predecessor's pods need.
pub(super) fn size_successors(snapshot: &ClusterSnapshot, decision: &mut Decision) {
    for (group, vms) in snapshot.facts.records.groups.iter().filter(|(it, _)| it.definition.sizing.is_some())
    {
        let replaced = vms.iter().filter(|vm| vm.has_served() && !vm.departs_as(Kind::ScaleDown));
        let predecessors: HashMap<_, _> = replaced.filter_map(|vm| Some((vm.successor()?, vm))).collect();
        for vm in vms.iter().filter(|vm| vm.phase() == Phase::Pending) {
            let Some(before) = vm.request.size.as_deref() else { continue };
            let wanted = predecessors.get(&vm.name).and_then(|old| for_predecessor(snapshot, group, old));
            let wanted = wanted.unwrap_or(before.clone());
            let wanted = WantedSize { is_provisional: false, ..wanted };
            if wanted != *before {
                decision.order(group.name(), Order::SetSize { vm: vm.name.clone(), size: wanted });
            }
        }
    }
}

fn for_predecessor(snapshot: &ClusterSnapshot, group: &Group, vm: &Vm) -> Option<WantedSize> {
    let pods = snapshot.facts.view.pods_on(&symbol(vm.name.as_str())).iter();
    let pods = Batch::group(
        pods.filter(|pod| must_move(pod, &group.definition.drain))
            .map(|pod| snapshot.facts.view.successor(pod)),
    );
    let needed = total(&pods);
    let floor = floor(snapshot.facts.catalog, group, group.target);
    let packer = &snapshot.packer;
    let fitting = snapshot.offers_of(group.name()).into_iter().filter_map(|offer| {
        let mut templates = packer.offers[offer].sites.iter().map(|site| &site.template);
        let template = templates
            .find(|it| it.room.holds(&needed) && pods.iter().all(|pods| pods.shape.accepts(&it.host)))?;
        let kind = &packer.offers[offer];
        Some((offer, kind.cut(template, &needed, kind.size).at_least(floor).at_most(kind.size)))
    });
    let cost =
        |(offer, size): &(usize, Size)| (!size.holds(floor), packer.offers[*offer].price, size.weight());
    let (offer, size) =
        fitting.min_by(|a, b| cost(a).partial_cmp(&cost(b)).unwrap_or(std::cmp::Ordering::Equal))?;
    Asker::new(snapshot, group).ask(offer, size, &pods)
}
