//! The cluster as it will be once the nodes on their way have come.

pub(super) mod hosts;
mod learning;
mod offers;
mod room;
pub(super) mod templates;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;

use self::{
    offers::{ScaleUpOptions, Source},
    templates::Templates,
};
use crate::{
    api::NodeSize,
    autoscale::facts::{
        Facts,
        new_nodes::{is_passing, is_young},
        view::NodeFacts,
    },
    cluster::pods::{Pod, PodRole},
    fit::{
        Host, HostTaint, LimitId, NodeId, Packer, Resources, SharedShape, Simulation, Surroundings, Template,
    },
    model::{Group, GroupName, HostName, LabelSet, Phase, ScaledBy, Scarcity, Stage, Vm, ZoneName},
};

/// For this long, the labels that others put on the group's nodes may be yet to come.
const LABELS_COME_WITHIN: Duration = Duration::from_mins(1);

pub(super) struct ClusterSnapshot<'a> {
    pub facts: Facts<'a>,
    pub packer: Packer<'a>,
    /// The group behind each of the packer's offers.
    pub sources: Vec<Source<'a>>,
    /// One member for each node. The packer's new nodes follow these.
    pub members: Vec<Member<'a>>,
    pub templates: Templates<'a>,
    pub scarcities: BTreeMap<LimitId, Scarcity>,
    host_memory: BTreeMap<(&'a ZoneName, Option<&'a HostName>), LimitId>,
    /// The groups that are no offers, each with a template for each of its zones.
    pub unscaled: Vec<(&'a Group, Vec<Template>)>,
    /// The placeholders for headroom that have been put on each node.
    pub headroom: HashMap<NodeId, Vec<&'a Pod>>,
}

pub(super) struct Member<'a> {
    /// `None` while it is on its way.
    pub node: Option<&'a NodeFacts>,
    pub vm: Option<(&'a Group, &'a Vm)>,
    pub pods: &'a [Arc<Pod>],
}

/// Whether the VM's cordon is ours, and comes off if a pod needs the node.
pub(super) fn is_revocable(vm: &Vm) -> bool {
    vm.owns_cordon
        && !vm.is_finishing()
        && (vm.phase() == Phase::Ready || vm.scale_down_stage().is_some_and(|stage| stage < Stage::Drain))
}

fn is_coming(vm: &Vm) -> bool {
    vm.is_active() && (vm.is_on_its_way() || vm.phase() == Phase::Starting) && !vm.is_waiting_without_end()
}

impl<'a> ClusterSnapshot<'a> {
    /// Groups for which `may_grow` become offers. `arrivals` are pods to be placed beside the pending ones.
    pub fn new(
        facts: Facts<'a>,
        surroundings: &'a Surroundings,
        arrivals: &[&SharedShape],
        may_grow: fn(ScaledBy) -> bool,
    ) -> Self {
        let mut pods = facts.view.pending.values().map(|pod| &pod.shape).chain(arrivals.iter().copied());
        let by_host = facts.zones.values().any(|zone| zone.inventory.hosts.len() > 1)
            && pods.any(|pod| hosts::minds_hosts(pod, facts));
        let templates = Templates::new(facts);
        let mut options = ScaleUpOptions::new(facts, by_host);
        let kind = |vm: &'a Vm| vm.request.size.as_ref().map(|_| (&vm.machine_type, vm.size()));
        let mut by_zone: HashMap<(&GroupName, &ZoneName, _), Template> = HashMap::default();
        let mut owners: HashMap<&str, (&Group, &Vm)> = HashMap::default();
        let mut unscaled = Vec::new();
        for (group, vms) in &facts.records.groups {
            let zones = || group.definition.zones.iter();
            let usual = templates.of(group, vms);
            if !may_grow(group.definition.scaled_by) && !group.deleting {
                unscaled.push((group, usual.clone()));
            }
            by_zone.extend(zones().map(|zone| (group.name(), zone, None)).zip(usual));
            let is_new = |vm: &&Vm| is_coming(vm) || is_young(vm, facts.now);
            for vm in vms.iter().filter(is_new).filter(|vm| vm.request.size.is_some()) {
                let machine = facts.catalog.machine_types.get(&vm.machine_type);
                if let Some(machine) =
                    machine.filter(|_| !by_zone.contains_key(&(group.name(), &vm.zone, kind(vm))))
                {
                    let machine = machine.resized(vm.size_in(facts.catalog));
                    let own = templates.of_machine(group, vms, &vm.machine_type, &machine);
                    by_zone.extend(zones().map(|zone| (group.name(), zone, kind(vm))).zip(own));
                }
            }
            owners.extend(vms.iter().map(|vm| (vm.name.as_str(), (group, vm))));
            if may_grow(group.definition.scaled_by) && !group.deleting {
                options.add(Cow::Borrowed(group), true, vms, &templates);
            }
        }
        options.add_provisions(&templates);

        let registered = facts.view.nodes.iter().map(|node| Member {
            node: Some(node),
            vm: owners.get(node.host.name.as_str()).copied(),
            pods: facts.view.pods_on(&node.host.name),
        });
        let mut members: Vec<_> =
            registered.filter(|member| !member.vm.is_some_and(|(_, vm)| is_coming(vm))).collect();
        for (group, vms) in &facts.records.groups {
            members.extend(vms.iter().filter(|vm| is_coming(vm)).map(|vm| Member {
                node: None,
                vm: Some((group, vm)),
                pods: facts.view.pods_on(&crate::fit::symbol(vm.name.as_str())),
            }));
        }
        let template_of = |member: &Member<'a>| {
            member.vm.and_then(|(group, vm)| by_zone.get(&(group.name(), &vm.zone, kind(vm))))
        };
        members.retain(|member| member.node.is_some() || template_of(member).is_some());
        // Pods take the first node that they fit, so those that are about to go come last.
        members.sort_by_key(|member| {
            member.vm.map_or((false, false), |(_, vm)| (vm.is_scaling_down(), vm.is_avoided))
        });

        let mut simulation = Simulation::new(surroundings);
        for member in &members {
            let coming = member.vm.filter(|_| by_host && member.node.is_none());
            let on_host = coming.and_then(|(_, vm)| {
                Some(hosts::on_host(
                    template_of(member)?,
                    facts,
                    &vm.zone,
                    vm.host.as_ref().or(vm.request.host.as_ref())?,
                ))
            });
            add_member(&mut simulation, member, on_host.as_ref().or(template_of(member)), facts.now);
        }
        let ScaleUpOptions { offers, sources, room, .. } = options;
        let host_memory = room.hosts();
        let packer = Packer::new(simulation, offers, room.limits);
        Self {
            facts,
            packer,
            sources,
            members,
            templates,
            scarcities: room.scarcities,
            host_memory,
            unscaled,
            headroom: HashMap::default(),
        }
    }

    /// The indices of the packer's new nodes from `first` on, by the first offer of their group.
    pub fn added_by_group(&self, first: usize) -> BTreeMap<Option<usize>, Vec<usize>> {
        let mut by_group: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, added) in self.packer.added.iter().enumerate().skip(first) {
            by_group.entry(self.packer.offers[added.offer].family).or_default().push(index);
        }
        by_group
    }

    /// The sizes of these new nodes, the largest first.
    pub fn sizes_of(&self, nodes: &[usize]) -> Vec<NodeSize> {
        let mut sizes: Vec<_> = nodes.iter().map(|index| self.packer.cuts[*index].size).collect();
        sizes.sort_by_key(|size| std::cmp::Reverse(*size));
        let alike = sizes.chunk_by(PartialEq::eq);
        alike
            .map(|all| NodeSize { cpus: all[0].cpus, memory: all[0].memory, count: all.len() as u32 })
            .collect()
    }

    /// A zone that has a node of ours goes on counting in a spread, so its last node's pods cannot leave it.
    pub fn keep_zones_in_spreads(&mut self) {
        let ours = self.members.iter().filter_map(|member| {
            let (group, vm) = member.vm.filter(|(_, vm)| vm.is_active() && !vm.is_in_rollout())?;
            Some(((group.name(), &vm.zone), member.node?.host.clone()))
        });
        self.packer.simulation.expect_zones_of(ours.collect::<HashMap<_, _>>().into_values().collect());
    }

    pub fn memory_of_host(&self, vm: &Vm) -> Option<LimitId> {
        let on = |host| self.host_memory.get(&(&vm.zone, host)).copied();
        on(vm.host.as_ref()).or(on(None))
    }

    /// Whether the node is there, and nothing about it is assumed that the scheduler does not see.
    pub fn is_as_seen(&self, node: NodeId) -> bool {
        let seen = self.members.get(node).and_then(|member| member.node);
        seen.is_some_and(|seen| *seen.host == *self.packer.simulation.host(node))
    }

    pub fn offers_of(&self, group: &GroupName) -> Vec<usize> {
        let is_its =
            |offer: &usize| self.sources[*offer].exists && self.sources[*offer].group.name() == group;
        (0..self.sources.len()).filter(is_its).collect()
    }

    /// Puts the pod of a new DaemonSet on each node that it accepts, unless the node's template has brought it.
    pub fn add_daemon(&mut self, pod: &SharedShape) {
        let simulation = &mut self.packer.simulation;
        let shape = simulation.shape_id(pod);
        for node in 0..self.members.len() {
            if pod.accepts(simulation.host(node)) && !simulation.has_pod(shape, node) {
                simulation.place(shape, node, 1);
            }
        }
    }

    /// The group of a node that is on its way or was added.
    pub fn group_of_new(&self, node: NodeId) -> Option<&GroupName> {
        match self.members.get(node) {
            Some(member) => member.vm.filter(|_| member.node.is_none()).map(|(group, _)| group.name()),
            None => Some(self.sources[self.packer.added[node - self.members.len()].offer].group.name()),
        }
    }
}

/// The node as it is about to be. What nodeherd takes off for a pod that needs the node does not count.
fn foreseen_host(seen: &Arc<Host>, vm: &Vm, template: Option<&Template>, now: Timestamp) -> Arc<Host> {
    let is_new = is_young(vm, now);
    let is_cordoned = !is_revocable(vm)
        && (seen.is_cordoned || !vm.is_active() || vm.is_scaling_down() || vm.is_finishing());
    let stays = |taint: &HostTaint| !(is_new && is_passing(taint));
    if !is_new && is_cordoned == seen.is_cordoned && seen.taints.iter().all(stays) {
        return seen.clone();
    }
    let mut host = Host { is_cordoned, ..Host::clone(seen) };
    host.taints.retain(stays);
    let Some(Template { host: expected, .. }) = template.filter(|_| is_new) else { return host.into() };
    // A device plugin and a storage driver start only once the node is Ready.
    let is_missing = |name: &str| !seen.allocatable.extended().any(|(own, amount)| own == name && amount > 0);
    let missing = expected.allocatable.extended().filter(|(name, _)| is_missing(name));
    host.allocatable.raise_to(&Resources::of(missing.map(|(name, amount)| (name, amount as f64))));
    if now < vm.phase_since + LABELS_COME_WITHIN {
        let mut labels = expected.labels.to_labels();
        labels.extend(seen.labels.to_labels());
        host.labels = LabelSet::of([&labels]);
        let is_unseen = |(driver, _): &&_| !seen.attach_limits.iter().any(|(own, _)| own == driver);
        host.attach_limits.extend(expected.attach_limits.iter().filter(is_unseen).cloned());
        host.expected_storage.clone_from(&expected.expected_storage);
    }
    host.into()
}

fn add_member(simulation: &mut Simulation, member: &Member, template: Option<&Template>, now: Timestamp) {
    let vm = member.vm.map(|(_, vm)| vm);
    let is_new = member.node.is_none() || vm.is_some_and(|vm| is_young(vm, now));
    let node = match (member.node, template) {
        (Some(NodeFacts { host, .. }), _) => {
            simulation.add_node(vm.map_or_else(|| host.clone(), |vm| foreseen_host(host, vm, template, now)))
        }
        (None, Some(template)) => simulation.add_copy(template.host.clone()),
        (None, None) => return,
    };
    let is_daemon = |pod: &Pod| matches!(pod.role, PodRole::Daemon | PodRole::LikeDaemon);
    let foreseen = template.filter(|_| is_new).map(|template| &template.daemons);
    let foreseen =
        foreseen.filter(|daemons| member.pods.iter().filter(|pod| is_daemon(pod)).count() < daemons.len());
    // A template's room is already net of static pods.
    let counts = |pod: &&Arc<Pod>| match pod.role {
        PodRole::Workload | PodRole::Headroom => true,
        PodRole::Mirror => member.node.is_some(),
        PodRole::Daemon | PodRole::LikeDaemon => foreseen.is_none(),
    };
    for shape in member.pods.iter().filter(counts).map(|pod| &pod.shape).chain(foreseen.into_iter().flatten())
    {
        let shape = simulation.shape_id(shape);
        simulation.place(shape, node, 1);
    }
}
