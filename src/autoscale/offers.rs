//! What each group's next node would be, and what limits how many there can be.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Facts, hosts, lessons::learn};
use crate::{
    cluster::pods::PodRole,
    fit::{Host, LimitId, Limits, Offer, Resources, SharedShape, Site, Template, symbol},
    model::{
        Allocatable, Backoff, Catalog, Definition, Group, GroupName, HostName, LabelSet, Learned, Lessons,
        MachineType, MachineTypeName, Marks, Miss, Phase, ScaledBy, Totals, Vm, Wait, WaitReason, ZoneName,
        count,
    },
    plan,
};

/// The group behind an offer.
pub(super) struct Source<'a> {
    pub group: std::borrow::Cow<'a, Group>,
    pub exists: bool,
    /// By site: its zone, and its host if a pod cares.
    pub places: Vec<(ZoneName, Option<HostName>)>,
}

/// The pods that come with every node that they accept.
#[derive(Clone)]
pub(super) struct Templates<'a> {
    facts: Facts<'a>,
    daemon_sets: Vec<(&'a String, &'a SharedShape)>,
    /// Of the groups that pending pods scale.
    lessons: HashMap<&'a GroupName, Lessons>,
    like_daemons: Vec<&'a SharedShape>,
}

/// It waits for something that may never come.
pub(super) fn is_stuck(vm: &Vm) -> bool {
    use WaitReason::*;
    let is_open_ended = |wait: &Wait| {
        matches!(wait.reason, NoZoneAvailable | BackingOff | PolicyLimit | NoBootstrapData | GroupPaused)
    };
    vm.phase == Phase::Pending && vm.wait.as_ref().is_some_and(is_open_ended)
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
            .standing
            .groups
            .iter()
            .filter(|(group, _)| group.definition.scaled_by == ScaledBy::PendingPods);
        let lessons = scaled.map(|(group, vms)| (group.name(), learn(facts, group, vms))).collect();
        Self { facts, daemon_sets, lessons, like_daemons }
    }

    pub fn without_daemon_set(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.daemon_sets.retain(|(other, _)| *other != name);
        rest
    }

    pub fn lessons(&self, group: &Group) -> Option<&Lessons> {
        self.lessons.get(group.name())
    }

    pub fn set_misses(&mut self, group: &Group, misses: Vec<Miss>) {
        self.lessons.get_mut(group.name()).into_iter().for_each(|lessons| lessons.misses.clone_from(&misses));
    }

    /// What was learned of the group's nodes that leaves less room on them than the cluster's objects say.
    pub fn surprises(&self, group: &Group, zone: &ZoneName, template: &Template) -> Vec<String> {
        let Some(lessons) = self.lessons(group) else { return Vec::new() };
        let (learned, mut labels) = (lessons.labels_in(zone), template.host.labels.to_labels());
        labels.retain(|key, _| !learned.contains_key(key));
        let unlabelled = Host { labels: LabelSet::of([&labels]), ..Host::clone(&template.host) };
        let surprise = |(name, written): &(&String, &SharedShape)| {
            let real =
                Some(lessons.daemon_pod(name, written)).filter(|pod| template.daemons.contains(pod))?;
            let cause = match written.accepts(&unlabelled) {
                false => format!("the nodes get {} after they join", written.node_rules),
                true if real != **written => "its pods request more than its template says".into(),
                true => return None,
            };
            Some(format!("DaemonSet {name} takes {}, as {cause}", real.requests))
        };
        self.daemon_sets.iter().filter_map(surprise).collect()
    }

    /// What static and annotated pods take on the group's newest node; else what they took when it last had one.
    pub fn residents(&self, group: &Group, vms: &[Vm]) -> Option<Learned> {
        let machine = self.facts.catalog.machine_types.get(&group.definition.machine_type)?;
        let key = Learned::key(&group.definition, machine);
        let stored = group.residents.clone().filter(|stored| stored.key == key);
        let current = vms.iter().filter(|vm| vm.phase == Phase::Ready && vm.drift.is_none());
        let Some(vm) = current.max_by_key(|vm| vm.created_at) else { return stored };
        let mut taken = Resources::default();
        for pod in self.facts.view.pods_on(&symbol(vm.name.as_str())) {
            if matches!(pod.role, PodRole::Mirror | PodRole::LikeDaemon) {
                taken.add(&pod.shape.requests, 1);
            }
        }
        // On a young node they may be yet to come.
        let before = stored.as_ref().map(|stored| Resources::offered(&stored.allocatable, &BTreeMap::new()));
        let is_settled = !super::snapshot::is_young(vm, self.facts.now);
        match before {
            Some(before) if !is_settled && !taken.holds(&before) => stored,
            None if taken == Resources::default() => None,
            _ => Some(Learned { key, allocatable: taken.to_allocatable(), arch: None }),
        }
    }

    /// One for each of the group's zones.
    pub fn of(&self, group: &Group, vms: &[Vm]) -> Vec<Template> {
        let (definition, catalog) = (&group.definition, self.facts.catalog);
        let Some(machine) = catalog.machine_types.get(&definition.machine_type) else { return Vec::new() };
        let key = Learned::key(definition, machine);
        let others = self.facts.standing.groups.iter().map(|(other, _)| other);
        let learned = [group]
            .into_iter()
            .chain(others)
            .filter_map(|group| group.learned.as_ref())
            .find(|learned| learned.key == key);
        // A real node overrules a figure that is configured too high, or its pod would add nodes without end.
        let expected = Allocatable::expected(definition, machine, learned);
        let allocatable = Allocatable::by_name(|name| {
            let real = learned.and_then(|learned| learned.allocatable.get(name));
            expected.get(name).into_iter().chain(real).reduce(f64::min)
        });
        let residents = self.residents(group, vms);
        let lessons = self.lessons(group).unwrap_or(&group.lessons);
        let daemon_sets: Vec<_> =
            self.daemon_sets.iter().map(|(name, pod)| lessons.daemon_pod(name, pod)).collect();
        let template = |zone: &ZoneName| {
            let name = format!("{}-template", definition.name);
            let Marks { labels: mut own, taints } =
                Marks::of_new_node(&name, definition, machine, zone, learned);
            let only_host = self.facts.zones.get(zone).and_then(|state| state.inventory.only_host());
            catalog.zone_label(zone).place(&mut own, only_host);
            let mut labels = lessons.labels_in(zone);
            labels.extend(own);
            let mut host =
                Host::new(&name, &labels, &taints, Resources::offered(&allocatable, &machine.resources));
            if let Some(residents) = &residents {
                let mut foreseen = Resources::default();
                self.like_daemons
                    .iter()
                    .filter(|pod| pod.accepts(&host))
                    .for_each(|pod| foreseen.add(&pod.requests, 1));
                Resources::offered(&residents.allocatable, &BTreeMap::new())
                    .take_excess(&foreseen, &mut host.allocatable);
            }
            Template::new(host, daemon_sets.iter().chain(self.like_daemons.iter().copied()))
        };
        definition.zones.iter().map(template).collect()
    }
}

/// Collects offers that share the policy's totals.
pub(super) struct ScaleUpOptions<'a> {
    facts: Facts<'a>,
    pub offers: Vec<Offer>,
    pub sources: Vec<Source<'a>>,
    pub limits: Limits,
    /// Nodes, CPUs and memory.
    totals: [Option<LimitId>; 3],
    /// The memory of the VMs that are about to launch in each zone.
    queued: BTreeMap<&'a ZoneName, u64>,
    /// A zone with several hosts gets a site for each.
    by_host: bool,
}

impl<'a> ScaleUpOptions<'a> {
    pub fn new(facts: Facts<'a>, by_host: bool) -> Self {
        let Catalog { policy, machine_types, .. } = facts.catalog;
        let size =
            |name: &MachineTypeName, count| machine_types.get(name).map(|machine| Totals::of(machine, count));
        let (mut targeted, mut held, mut queued) =
            (Totals::default(), facts.standing.fleet.held_outside_pools(), BTreeMap::new());
        for (group, vms) in &facts.standing.groups {
            targeted = targeted + size(&group.definition.machine_type, group.target).unwrap_or_default();
            for vm in vms.iter().filter(|vm| vm.phase == Phase::Pending && !is_stuck(vm)) {
                let one = size(&vm.machine_type, 1).unwrap_or_default();
                held = held + one;
                *queued.entry(&vm.zone).or_default() += one.memory.0;
            }
        }
        let mut limits = Limits::default();
        let mut total = |key: &str, limit: Option<u64>, shown: Option<String>, of: fn(Totals) -> u64| {
            let left = limit?.saturating_sub(of(targeted).max(of(held)));
            Some(
                limits
                    .add(left, format!("policy.{key} of {} is reached", shown.unwrap_or(limit?.to_string()))),
            )
        };
        let memory = policy.max_memory;
        let totals = [
            total("max_nodes", policy.max_nodes, None, |totals| totals.nodes),
            total("max_cpus", policy.max_cpus, None, |totals| totals.cpus),
            total(
                "max_memory",
                memory.map(|bytes| bytes.0),
                memory.map(|bytes| bytes.to_string()),
                |totals| totals.memory.0,
            ),
        ];
        Self { facts, offers: Vec::new(), sources: Vec::new(), limits, totals, queued, by_host }
    }

    pub fn add(&mut self, mut source: Source<'a>, vms: &[Vm], templates: Vec<Template>) {
        let Facts { catalog, now, .. } = self.facts;
        let (group, definition) = (&*source.group, &source.group.definition);
        let Some(machine) = catalog.machine_types.get(&definition.machine_type) else { return };
        let (left, why) = self.group_room(&source, vms);
        let mut shared = vec![(self.limits.add(left, why), 1)];
        let costs = [1, machine.cpus.into(), machine.memory.0];
        shared.extend(self.totals.iter().zip(costs).filter_map(|(limit, cost)| Some(((*limit)?, cost))));
        let (mut sites, mut places) = (Vec::new(), Vec::new());
        for (zone, template) in definition.zones.iter().zip(templates) {
            let (left, why) = self.zone_room(group, vms, zone, machine);
            let own = (self.limits.add(left, format!("zone {zone} {why}")), 1);
            let site = Site {
                template,
                rank: definition.zone_rank(zone),
                nodes: count(vms, |vm| vm.is_active() && vm.zone == *zone),
                warm: count(vms, |vm| vm.phase == Phase::Warm && vm.zone == *zone),
                is_suspect: group
                    .backoff
                    .get(zone)
                    .is_some_and(|backoff| now < backoff.until + catalog.timeouts.max_backoff),
                costs: shared.iter().copied().chain([own]).collect(),
            };
            let hosts = if self.by_host { hosts::choices(self.facts, zone) } else { Vec::new() };
            for host in &hosts {
                sites.push(self.site_on_host(&site, vms, zone, host, machine));
                places.push((zone.clone(), Some((*host).clone())));
            }
            if hosts.is_empty() {
                sites.push(site);
                places.push((zone.clone(), None));
            }
        }
        source.places = places;
        self.offers.push(Offer {
            sites,
            price: machine.price_per_hour.unwrap_or(0.0),
            is_last_resort: !source.exists,
        });
        self.sources.push(source);
    }

    fn site_on_host(
        &mut self,
        zone_site: &Site,
        vms: &[Vm],
        zone: &ZoneName,
        host: &HostName,
        machine: &MachineType,
    ) -> Site {
        let is_there =
            |vm: &Vm| vm.zone == *zone && vm.host.as_ref().or(vm.wanted_host.as_ref()) == Some(host);
        let mut site = Site {
            template: hosts::on_host(&zone_site.template, self.facts, zone, host),
            // With the failed ones, so that the next try goes to another host if it can.
            nodes: count(vms, |vm| vm.spare.is_none() && is_there(vm)),
            warm: count(vms, |vm| vm.phase == Phase::Warm && is_there(vm)),
            ..zone_site.clone()
        };
        if let Some(free) = self.facts.zones[zone].inventory.hosts[host].free_memory {
            let coming =
                count(vms, |vm| matches!(vm.phase, Phase::Pending | Phase::Launching) && is_there(vm));
            let room = (free.0 / machine.memory.0).saturating_sub(coming.into());
            site.costs.push((self.limits.add(room, format!("host {host} is full")), 1));
        }
        site
    }

    fn group_room(&self, source: &Source, vms: &[Vm]) -> (u64, String) {
        let (group, max_size) = (&source.group, source.group.definition.max_size);
        let namesake = || self.facts.standing.groups.iter().find(|(other, _)| other.name() == group.name());
        let fault = match plan::version_to_install(&group.definition, self.facts.cluster) {
            _ if !source.exists && namesake().is_some() => "another group has that name".into(),
            _ if group.paused => "it is paused".into(),
            Err(why) => format!("no VM can join: {why}"),
            Ok(_) => {
                return (group.room_to_grow(vms).into(), format!("it is at its maxSize of {max_size}"));
            }
        };
        (0, fault)
    }

    fn zone_room(&self, group: &Group, vms: &[Vm], zone: &ZoneName, machine: &MachineType) -> (u64, String) {
        let Facts { catalog, zones, standing, now, .. } = self.facts;
        let queued = self.queued.get(zone).copied().unwrap_or(0).div_ceil(machine.memory.0);
        let room = match plan::zone_room(zone, machine, catalog, zones, &standing.fleet, plan::Pools::GiveWay)
        {
            Ok(room) => room.saturating_sub(queued),
            Err(why) => return (0, why),
        };
        let Some(Backoff { until, code, message, .. }) = group.backoff.get(zone) else {
            return (room, "is full".into());
        };
        if *until > now {
            return (0, format!("is backed off after {code}: {message}"));
        }
        let is_trying =
            vms.iter().any(|vm| vm.is_active() && vm.is_on_its_way() && vm.zone == *zone && !is_stuck(vm));
        (room.min(u64::from(!is_trying)), format!("gets one VM at a time after {code}: {message}"))
    }

    /// Offers the groups that auto-provisioning may make and has not.
    pub fn add_provisions(&mut self, templates: &Templates) {
        let Facts { catalog, standing, now, .. } = self.facts;
        let Some(provision) = &catalog.autoscale.provision else { return };
        for machine_type in &provision.machine_types {
            let Ok(definition) = Definition::read(provision.definition(machine_type), catalog, None) else {
                continue;
            };
            let is_it = |(group, _): &(Group, _)| {
                *group.name() == definition.name && group.provisioned && !group.deleting
            };
            if !standing.groups.iter().any(is_it) {
                let group = Group::new(definition, now);
                let templates = templates.of(&group, &[]);
                self.add(
                    Source { group: std::borrow::Cow::Owned(group), exists: false, places: Vec::new() },
                    &[],
                    templates,
                );
            }
        }
    }
}
