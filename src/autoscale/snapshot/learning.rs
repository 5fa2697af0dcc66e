//! Learns from a group's real nodes what others add to a new one: labels, equipment, and the true load of DaemonSets.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    autoscale::facts::{Facts, new_nodes::is_young, view::NodeFacts},
    fit::{Host, Resources, Shape, SharedShape},
    model::{
        DaemonLoad, Equipment, Group, Labels, LabelsAndTaints, Learned, Phase, TemplateCorrections, Vm,
        ZONE_LABEL, ZoneLabel, ZoneName, is_place_label,
    },
};

/// Of each zone's newest nodes, so many are looked at.
const SAMPLES: usize = 5;

/// What is stored, brought up to date with the nodes that the group has now.
pub(super) fn learn(facts: Facts, group: &Group, vms: &[Vm]) -> TemplateCorrections {
    let Some(machine) = facts.catalog.machine_types.get(&group.definition.machine_type) else {
        return TemplateCorrections::default();
    };
    let key = Learned::key(&group.definition, machine);
    let mut corrections =
        if group.corrections.key == key { group.corrections.clone() } else { TemplateCorrections::default() };
    let mut current: Vec<_> =
        vms.iter().filter(|vm| vm.phase() == Phase::Ready && vm.drift.is_none()).collect();
    current.sort_by_key(|vm| (is_young(vm, facts.now), Reverse(vm.created_at)));
    corrections.daemon_sets.retain(|name, _| facts.view.daemon_sets.contains_key(name));
    for zone in &group.definition.zones {
        let in_zone = current.iter().filter(|vm| vm.zone == *zone);
        let nodes: Vec<_> =
            in_zone.filter_map(|vm| Some((*vm, facts.view.node(&vm.name)?))).take(SAMPLES).collect();
        let mut own = LabelsAndTaints::of_new_node("", &group.definition, machine, zone, None).labels;
        if facts.catalog.zone_label(zone) == ZoneLabel::None {
            own.remove(ZONE_LABEL);
        }
        learn_labels(corrections.labels.entry(zone.clone()).or_default(), &nodes, &own, facts);
        nodes.iter().take(1).for_each(|(_, node)| learn_daemon_sets(&mut corrections, node, facts));
    }
    let types: BTreeSet<_> = current.iter().map(|vm| &vm.machine_type).collect();
    for name in types {
        let of_type = current.iter().filter(|vm| vm.machine_type == *name);
        let nodes: Vec<_> =
            of_type.filter_map(|vm| Some((*vm, facts.view.node(&vm.name)?))).take(SAMPLES).collect();
        learn_equipment(corrections.equipment.entry(name.clone()).or_default(), &nodes, facts);
    }
    corrections.equipment.retain(|_, equipment| *equipment != Equipment::default());
    corrections.labels.retain(|_, labels| !labels.is_empty());
    TemplateCorrections { key, ..corrections }
}

/// A label counts if every settled node has it. On a young node, some may be yet to come.
fn learn_labels(known: &mut Labels, nodes: &[(&Vm, &NodeFacts)], own: &Labels, facts: Facts) {
    let added = |(vm, node): &(&Vm, &NodeFacts)| {
        let mut labels = node.host.labels.to_labels();
        labels.retain(|key, value| {
            !(own.contains_key(key) || vm.applied.labels.contains_key(key) || names_the_node(key, value, vm))
        });
        labels
    };
    let in_common = |mut all: Labels, next: Labels| {
        all.retain(|key, value| next.get(key) == Some(value));
        all
    };
    match nodes.iter().filter(|(vm, _)| !is_young(vm, facts.now)).map(added).reduce(in_common) {
        Some(settled) => *known = settled,
        None => known.extend(nodes.last().map(added).unwrap_or_default()),
    }
}

/// As with labels, what counts is what every settled node has.
fn learn_amounts<T: Ord + Copy>(
    known: &mut BTreeMap<String, T>,
    nodes: &[(&Vm, &NodeFacts)],
    facts: Facts,
    amounts: impl Fn(&Vm, &Host) -> BTreeMap<String, T>,
) {
    let of_node = |(vm, node): &(&Vm, &NodeFacts)| amounts(vm, &node.host);
    let in_common = |mut all: BTreeMap<String, T>, next: BTreeMap<String, T>| {
        all.retain(|name, _| next.contains_key(name));
        all.iter_mut().for_each(|(name, amount)| *amount = next[name].min(*amount));
        all
    };
    match nodes.iter().filter(|(vm, _)| !is_young(vm, facts.now)).map(of_node).reduce(in_common) {
        Some(settled) => *known = settled,
        None => known.extend(nodes.last().map(of_node).unwrap_or_default()),
    }
}

fn learn_equipment(known: &mut Equipment, nodes: &[(&Vm, &NodeFacts)], facts: Facts) {
    learn_amounts(&mut known.resources, nodes, facts, |_, host| {
        let present = host.allocatable.extended().filter(|(_, amount)| *amount > 0);
        present.map(|(name, amount)| (name.into(), amount)).collect()
    });
    learn_amounts(&mut known.attach_limits, nodes, facts, |_, host| {
        host.attach_limits.iter().map(|(driver, limit)| (driver.to_string(), *limit)).collect()
    });
    let storage = &facts.view.surroundings.storage;
    let before = known.storage.clone();
    learn_amounts(&mut known.storage, nodes, facts, |vm, host| {
        let room = |class: &String| {
            let mut labels = host.labels.to_labels();
            labels.retain(|key, value| !names_the_node(key, value, vm));
            let sibling = Host::new("", &labels, &[], Resources::default());
            Some((class.clone(), storage.own_room(class, host, &sibling)? as u64))
        };
        storage.metered_classes().filter_map(room).collect()
    });
    // Snapshots and inline volumes use room up too, and a new node has none of them.
    known
        .storage
        .iter_mut()
        .for_each(|(class, room)| *room = before.get(class).map_or(*room, |it| (*it).max(*room)));
}

fn names_the_node(key: &str, value: &str, vm: &Vm) -> bool {
    let name = key.rsplit(['/', '.']).next().unwrap_or(key);
    value.contains(vm.name.as_str()) || ["node", "nodeid", "nodename", "hostname"].contains(&name)
}

/// A LimitRange or a webhook can make a DaemonSet's pods larger than its template.
fn learn_daemon_sets(corrections: &mut TemplateCorrections, node: &NodeFacts, facts: Facts) {
    for pod in facts.view.pods_on(&node.host.name) {
        let Some(name) = pod.daemon_set.as_ref().map(|set| format!("{}/{set}", pod.shape.namespace)) else {
            continue;
        };
        match facts.view.daemon_sets.get(&name).filter(|written| !written.requests.holds(&pod.shape.requests))
        {
            Some(written) => {
                let written = written.requests.to_allocatable();
                let real = pod.shape.requests.to_allocatable();
                corrections.daemon_sets.insert(name, DaemonLoad { written, real });
            }
            None => _ = corrections.daemon_sets.remove(&name),
        }
    }
}

impl TemplateCorrections {
    pub(crate) fn have_the_same_effect_as(&self, other: &Self) -> bool {
        let is_blank = |it: &Self| {
            it.labels.is_empty()
                && it.equipment.is_empty()
                && it.daemon_sets.is_empty()
                && it.mismatches.is_empty()
        };
        self == other || (is_blank(self) && is_blank(other))
    }

    /// A zone that has had no node gets those labels of another zone that do not say where it is.
    pub(super) fn labels_in(&self, zone: &ZoneName) -> Labels {
        self.labels.get(zone).cloned().unwrap_or_else(|| {
            let (other_zone, labels) = self.labels.first_key_value().unzip();
            let mut labels = labels.cloned().unwrap_or_default();
            labels.retain(|key, value| {
                !is_place_label(key) && other_zone.is_some_and(|zone| zone.as_str() != value)
            });
            labels
        })
    }

    /// The pod that the DaemonSet `name` really makes.
    pub(super) fn daemon_pod(&self, name: &str, template: &SharedShape) -> SharedShape {
        let is_current = |load: &&DaemonLoad| load.written == template.requests.to_allocatable();
        let Some(DaemonLoad { written, real }) = self.daemon_sets.get(name).filter(is_current) else {
            return template.clone();
        };
        let mut requests = template.requests.clone();
        requests.add(&Resources::offered(real, &Default::default()), 1);
        requests.add(&Resources::offered(written, &Default::default()), -1);
        Shape { requests, ..Shape::clone(template) }.into()
    }
}
