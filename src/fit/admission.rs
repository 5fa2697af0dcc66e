//! What the API server adds to a pod before the scheduler sees it, and when it refuses the pod instead.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as core, node::v1::RuntimeClass, scheduling::v1::PriorityClass};

use super::read::{Quantities, is_sidecar};
use crate::model::quantity;

/// Every cluster has them.
const SYSTEM_PRIORITIES: [&str; 2] = ["system-cluster-critical", "system-node-critical"];

/// The objects that admission reads.
#[derive(Clone, Debug, Default)]
pub struct Admission {
    /// By namespace, and then by name.
    pub(crate) limit_ranges: BTreeMap<String, BTreeMap<String, Vec<core::LimitRangeItem>>>,
    pub(crate) runtime_classes: BTreeMap<String, RuntimeClass>,
    pub(crate) priority_classes: BTreeMap<String, PriorityClass>,
    /// The resources that could not be listed, such as `limitranges`.
    pub(crate) unread: Vec<&'static str>,
}

impl Admission {
    pub(crate) fn add_limit_range(&mut self, range: core::LimitRange) {
        let namespace = range.metadata.namespace.unwrap_or("default".into());
        let name = range.metadata.name;
        let items = range.spec.map(|spec| spec.limits).unwrap_or_default();
        self.limit_ranges.entry(namespace).or_default().insert(name.unwrap_or_default(), items);
    }

    /// `later` replaces what has the same name.
    pub(crate) fn merge(&mut self, later: Self) {
        for (namespace, ranges) in later.limit_ranges {
            self.limit_ranges.entry(namespace).or_default().extend(ranges);
        }
        self.runtime_classes.extend(later.runtime_classes);
        self.priority_classes.extend(later.priority_classes);
        self.unread.extend(later.unread);
    }

    /// An error says why the pod would be refused. The rest is applied even then.
    pub(crate) fn admit(&self, namespace: &str, spec: &mut core::PodSpec) -> Result<(), String> {
        let ranges = self.limit_ranges.get(namespace).into_iter().flatten();
        let mut items = ranges.flat_map(|(name, items)| items.iter().map(move |item| (name, item)));
        for (_, item) in items.clone().filter(|(_, item)| item.type_ == "Container") {
            let containers = spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten());
            containers.for_each(|container| set_defaults(item, container.resources.get_or_insert_default()));
        }
        let classes = self.apply_runtime_class(spec).and(self.apply_priority_class(spec));
        let within_limits = containers(spec).try_for_each(check_request_within_limit);
        classes.and(within_limits).and_then(|()| {
            items.try_for_each(|(name, item)| {
                check_range(item, spec).map_err(|why| format!("{why} of LimitRange {name}"))
            })
        })
    }

    fn apply_runtime_class(&self, spec: &mut core::PodSpec) -> Result<(), String> {
        let Some(name) = spec.runtime_class_name.clone().filter(|name| !name.is_empty()) else {
            return Ok(());
        };
        let Some(class) = self.runtime_classes.get(&name) else {
            return self.missing("runtimeclasses", format!("there is no RuntimeClass {name}"));
        };
        spec.overhead = class.overhead.as_ref().and_then(|overhead| overhead.pod_fixed.clone());
        let scheduling = class.scheduling.clone().unwrap_or_default();
        spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.into_iter().flatten());
        for (key, value) in scheduling.node_selector.into_iter().flatten() {
            if *spec.node_selector.get_or_insert_default().entry(key.clone()).or_insert(value.clone())
                != value
            {
                return Err(format!("its nodeSelector for {key} differs from that of RuntimeClass {name}"));
            }
        }
        Ok(())
    }

    fn apply_priority_class(&self, spec: &mut core::PodSpec) -> Result<(), String> {
        let classes = &self.priority_classes;
        let priority = match spec.priority_class_name.as_deref().unwrap_or_default() {
            "" => classes
                .values()
                .filter(|class| class.global_default == Some(true))
                .map(|class| class.value)
                .min(),
            name if classes.contains_key(name) => Some(classes[name].value),
            name if SYSTEM_PRIORITIES.contains(&name) => None,
            name => return self.missing("priorityclasses", format!("there is no PriorityClass {name}")),
        };
        spec.priority = priority.or(spec.priority);
        Ok(())
    }

    fn missing(&self, resource: &str, refusal: String) -> Result<(), String> {
        if self.unread.contains(&resource) { Ok(()) } else { Err(refusal) }
    }
}

fn containers(spec: &core::PodSpec) -> impl Iterator<Item = &core::Container> {
    spec.containers.iter().chain(spec.init_containers.iter().flatten())
}

/// A LimitRange's own defaults come first: `max` stands in for `default`, and that or `min` for `defaultRequest`.
fn set_defaults(item: &core::LimitRangeItem, resources: &mut core::ResourceRequirements) {
    let fill = |amounts: &mut Option<Quantities>, sources: &[&Option<Quantities>]| {
        for (name, amount) in sources.iter().copied().flatten().flatten() {
            amounts.get_or_insert_default().entry(name.clone()).or_insert_with(|| amount.clone());
        }
    };
    fill(&mut resources.limits, &[&item.default, &item.max]);
    fill(&mut resources.requests, &[&item.default_request, &item.default, &item.max, &item.min]);
}

/// What is requested of a resource, and its limit.
fn amounts(resources: &Option<core::ResourceRequirements>, resource: &str) -> [Option<f64>; 2] {
    let Some(resources) = resources else { return [None; 2] };
    [&resources.requests, &resources.limits].map(|amounts| quantity(&amounts.as_ref()?.get(resource)?.0))
}

/// Sums of decimal fractions are not exact.
fn exceeds(amount: f64, bound: f64) -> bool {
    amount > bound * (1.0 + 1e-12)
}

fn check_request_within_limit(container: &core::Container) -> Result<(), String> {
    for (resource, limit) in container.resources.iter().flat_map(|resources| &resources.limits).flatten() {
        if matches!(amounts(&container.resources, resource), [Some(request), Some(limit)] if exceeds(request, limit))
        {
            return Err(format!(
                "container {} requests more {resource} than its limit of {}",
                container.name, limit.0
            ));
        }
    }
    Ok(())
}

/// The pod's own figure, or else the most that its containers hold at one time. `side` is as in [`amounts`].
fn total(spec: &core::PodSpec, resource: &str, side: usize) -> Option<f64> {
    let of = |container: &core::Container| amounts(&container.resources, resource)[side];
    let (sidecars, first): (Vec<_>, Vec<_>) =
        spec.init_containers.iter().flatten().partition(|it| is_sidecar(it));
    let running = spec.containers.iter().chain(sidecars).filter_map(of).reduce(|a, b| a + b);
    amounts(&spec.resources, resource)[side].or(first
        .into_iter()
        .filter_map(of)
        .chain(running)
        .reduce(f64::max))
}

fn check_range(item: &core::LimitRangeItem, spec: &core::PodSpec) -> Result<(), String> {
    let users = |resource: &str| -> Vec<(String, [Option<f64>; 2])> {
        match item.type_.as_str() {
            "Container" => containers(spec)
                .map(|it| (format!("container {}", it.name), amounts(&it.resources, resource)))
                .collect(),
            "Pod" => vec![("the pod".into(), [0, 1].map(|side| total(spec, resource, side)))],
            _ => Vec::new(),
        }
    };
    for (rule, bounds) in
        [("min", &item.min), ("max", &item.max), ("maxLimitRequestRatio", &item.max_limit_request_ratio)]
    {
        for (resource, written) in bounds.iter().flatten() {
            let Some(bound) = quantity(&written.0) else { continue };
            let breaks = |[request, limit]: [Option<f64>; 2]| match rule {
                "min" => request.is_none_or(|request| exceeds(bound, request)),
                "max" => limit.is_none_or(|limit| exceeds(limit, bound)),
                _ => request.zip(limit).is_none_or(|(request, limit)| exceeds(limit / request, bound)),
            };
            if let Some((user, _)) = users(resource).into_iter().find(|(_, amounts)| breaks(*amounts)) {
                return Err(format!("the {resource} of {user} is not within the {rule}, {},", written.0));
            }
        }
    }
    Ok(())
}
