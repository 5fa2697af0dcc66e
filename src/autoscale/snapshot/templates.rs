//! What a group's next node would look like, with the pods that come with it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::learning::learn;
use crate::{
    autoscale::facts::{Facts, new_nodes::is_young},
    cluster::pods::PodRole,
    fit::{Host, Resources, SharedShape, Template, symbol},
    model::{
        Allocatable, Catalog, Definition, Group, GroupName, LabelSet, LabelsAndTaints, Learned, MachineType,
        MachineTypeName, Mismatch, Overhead, Phase, ScaledBy, TemplateCorrections, Vm, ZoneName,
    },
};

/// The machine types that the group launches for pods. With ranges, that is its own at the largest size.
pub(super) fn machines_for_pods<'a>(
    group: &'a Definition,
    catalog: &Catalog,
) -> Vec<(&'a MachineTypeName, MachineType)> {
    let listed =
        group.sizing.as_ref().map(|sizing| &sizing.machine_types[..]).filter(|names| !names.is_empty());
    let largest = group.size_range().map(|(_, max)| max);
    let machine = |name| {
        let machine = catalog.machine_types.get(name)?;
        Some((name, machine.resized(largest.unwrap_or(machine.size()))))
    };
    listed.unwrap_or(std::slice::from_ref(&group.machine_type)).iter().filter_map(machine).collect()
}

/// The pods that come with every node that they accept.
#[derive(Clone)]
pub(crate) struct Templates<'a> {
    facts: Facts<'a>,
    daemon_sets: Vec<(&'a String, &'a SharedShape)>,
    /// The corrections of the groups that pending pods scale.
    corrections: HashMap<&'a GroupName, TemplateCorrections>,
    like_daemons: Vec<&'a SharedShape>,
}

impl<'a> Templates<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        let mut daemon_sets: Vec<_> = facts.view.daemon_sets.iter().collect();
        daemon_sets.sort_by_key(|(name, _)| *name);
        // An agent's pods may differ in their labels from node to node, and are still one to a node.
        let mut agents = HashSet::new();
        let is_new = |pod: &&'a SharedShape| {
            agents.insert((&pod.namespace, &pod.requests, &pod.tolerations, &pod.node_rules))
        };
        let like_daemons = facts.view.like_daemons.keys().filter(is_new).collect();
        let scaled = facts
            .records
            .groups
            .iter()
            .filter(|(group, _)| group.definition.scaled_by == ScaledBy::PendingPods);
        let corrections = scaled.map(|(group, vms)| (group.name(), learn(facts, group, vms))).collect();
        Self { facts, daemon_sets, corrections, like_daemons }
    }

    pub fn without_daemon_set(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.daemon_sets.retain(|(other, _)| *other != name);
        rest
    }

    pub fn corrections(&self, group: &Group) -> Option<&TemplateCorrections> {
        self.corrections.get(group.name())
    }

    pub fn set_mismatches(&mut self, group: &Group, mismatches: Vec<Mismatch>) {
        if let Some(corrections) = self.corrections.get_mut(group.name()) {
            corrections.mismatches = mismatches;
        }
    }

    /// What was learned of the group's nodes that leaves less room on them than the cluster's objects say.
    pub fn surprises(&self, group: &Group, zone: &ZoneName, template: &Template) -> Vec<String> {
        let Some(corrections) = self.corrections(group) else { return Vec::new() };
        let learned = corrections.labels_in(zone);
        let mut labels = template.host.labels.to_labels();
        labels.retain(|key, _| !learned.contains_key(key));
        let unlabelled = Host { labels: LabelSet::of([&labels]), ..Host::clone(&template.host) };
        let surprise = |(name, written): &(&String, &SharedShape)| {
            let real =
                Some(corrections.daemon_pod(name, written)).filter(|pod| template.daemons.contains(pod))?;
            let cause = if !written.accepts(&unlabelled) {
                format!("the nodes get {} after they join", written.node_rules)
            } else if real != **written {
                "its pods request more than its template says".into()
            } else {
                return None;
            };
            Some(format!("DaemonSet {name} takes {}, as {cause}", real.requests))
        };
        self.daemon_sets.iter().filter_map(surprise).collect()
    }

    /// What static and annotated pods take on the group's newest node; else what they took when it last had one.
    pub fn system_load(&self, group: &Group, vms: &[Vm]) -> Option<Learned> {
        let machine = self.facts.catalog.machine_types.get(&group.definition.machine_type)?;
        let key = Learned::key(&group.definition, machine);
        let stored = group.system_load.clone().filter(|stored| stored.key == key);
        let current = vms.iter().filter(|vm| vm.phase() == Phase::Ready && vm.drift.is_none());
        let Some(vm) = current.max_by_key(|vm| vm.created_at) else { return stored };
        let mut taken = Resources::default();
        for pod in self.facts.view.pods_on(&symbol(vm.name.as_str())) {
            if matches!(pod.role, PodRole::Mirror | PodRole::LikeDaemon) {
                taken.add(&pod.shape.requests, 1);
            }
        }
        // On a young node they may be yet to come.
        let before = stored.as_ref().map(|stored| Resources::offered(&stored.allocatable, &BTreeMap::new()));
        let is_settled = !is_young(vm, self.facts.now);
        match before {
            Some(before) if !is_settled && !taken.holds(&before) => stored,
            None if taken == Resources::default() => None,
            _ => Some(Learned { key, allocatable: taken.to_allocatable(), arch: None }),
        }
    }

    /// Returns a template for each of the group's zones.
    pub fn of(&self, group: &Group, vms: &[Vm]) -> Vec<Template> {
        let name = &group.definition.machine_type;
        let machine = self.facts.catalog.machine_types.get(name);
        machine.map(|machine| self.of_machine(group, vms, name, machine)).unwrap_or_default()
    }

    /// For each zone, the largest node of each kind that the group launches for pods.
    pub fn of_all_kinds(&self, group: &Group, vms: &[Vm]) -> Vec<(ZoneName, Template)> {
        let in_zones = |(name, machine): (_, MachineType)| {
            group.definition.zones.iter().cloned().zip(self.of_machine(group, vms, name, &machine))
        };
        let mut machines = machines_for_pods(&group.definition, self.facts.catalog);
        machines.sort_by_key(|(_, machine)| std::cmp::Reverse(machine.size()));
        machines.into_iter().flat_map(in_zones).collect()
    }

    fn allocatable(&self, group: &Group, machine: &MachineType, learned: Option<&Learned>) -> Allocatable {
        let definition = &group.definition;
        let base = self.facts.catalog.machine_types.get(&definition.machine_type);
        if let Some(base) = base.filter(|_| definition.sizing.is_some()) {
            return Overhead::of(group, base).allocatable(definition, machine);
        }
        // A real node overrules a figure that is configured too high, or its pod would add nodes without end.
        let expected = Allocatable::expected(definition, machine, learned);
        Allocatable::by_name(|name| {
            let real = learned.and_then(|learned| learned.allocatable.get(name));
            expected.get(name).into_iter().chain(real).reduce(f64::min)
        })
    }

    /// As [`Self::of`], for a machine of this type and size.
    pub fn of_machine(
        &self,
        group: &Group,
        vms: &[Vm],
        type_name: &MachineTypeName,
        machine: &MachineType,
    ) -> Vec<Template> {
        let definition = &group.definition;
        let catalog = self.facts.catalog;
        let key = Learned::key(definition, machine);
        let others = self.facts.records.groups.iter().map(|(other, _)| other);
        let learned = [group]
            .into_iter()
            .chain(others)
            .filter_map(|group| group.learned.as_ref())
            .find(|learned| learned.key == key);
        let learned = group.learned.as_ref().filter(|_| definition.sizing.is_some()).or(learned);
        let allocatable = self.allocatable(group, machine, learned);
        let system_load = self.system_load(group, vms);
        let corrections = self.corrections(group).unwrap_or(&group.corrections);
        let daemon_sets: Vec<_> =
            self.daemon_sets.iter().map(|(name, pod)| corrections.daemon_pod(name, pod)).collect();
        let has_metered_class = self.facts.view.surroundings.storage.metered_classes().next().is_some();
        let mut equipment = corrections.equipment.get(type_name).cloned().unwrap_or_default();
        equipment.resources.extend(machine.resources.clone());
        let template = |zone: &ZoneName| {
            let name = format!("{}-template", definition.name);
            let LabelsAndTaints { labels: mut own, taints } =
                LabelsAndTaints::of_new_node(&name, definition, machine, zone, learned);
            own.extend(LabelsAndTaints::of(definition, type_name, Some(machine), zone).labels);
            let only_host = self.facts.zones.get(zone).and_then(|state| state.inventory.only_host());
            catalog.zone_label(zone).place(&mut own, only_host);
            let mut labels = corrections.labels_in(zone);
            labels.extend(own);
            let mut host = Host {
                attach_limits: equipment
                    .attach_limits
                    .iter()
                    .map(|(driver, limit)| (symbol(driver), *limit))
                    .collect(),
                expected_storage: has_metered_class.then(|| equipment.storage.clone()),
                ..Host::new(&name, &labels, &taints, Resources::offered(&allocatable, &equipment.resources))
            };
            if let Some(system_load) = &system_load {
                let mut foreseen = Resources::default();
                self.like_daemons
                    .iter()
                    .filter(|pod| pod.accepts(&host))
                    .for_each(|pod| foreseen.add(&pod.requests, 1));
                Resources::offered(&system_load.allocatable, &BTreeMap::new())
                    .take_excess(&foreseen, &mut host.allocatable);
            }
            Template::new(host, daemon_sets.iter().chain(self.like_daemons.iter().copied()))
        };
        definition.zones.iter().map(template).collect()
    }
}
