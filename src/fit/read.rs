//! From a Kubernetes pod to its shape.

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
    },
};

use super::{
    LabelSet, Resources, Selector, Shape,
    labels::{Operator, Requirement},
    preferences::Preferences,
    shape::{HostPort, NodeRules, NodeTerm, PodSelector, PodTerm, Spread, Toleration},
    symbol,
};
use crate::model::{TaintEffect, quantity};

pub(super) type Quantities = std::collections::BTreeMap<String, Quantity>;

/// What cannot be read or is not simulated ends up in [`Shape::unmodelled`].
pub fn shape_of(pod: &core::Pod) -> Shape {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or("default");
    let mut shape = Shape::plain(namespace, Resources::default());
    shape.labels = LabelSet::of(&pod.metadata.labels);
    shape.is_terminating = pod.metadata.deletion_timestamp.is_some();
    let Some(spec) = &pod.spec else { return shape };
    shape.requests = requests(spec, pod.status.as_ref());
    shape.ports = ports(spec);
    shape.claims = spec.volumes.iter().flatten().filter_map(|volume| claim(&pod.metadata, volume)).collect();
    shape.preferences = preferences(spec, &shape);
    shape.unmodelled = read_rules(spec, &mut shape).err().or_else(|| unmodelled(spec));
    shape
}

/// Does to a workload's template what the API server does to a Pod: limits stand in for missing requests.
pub fn admit_template(spec: &mut core::PodSpec) {
    fn fill(resources: &mut core::ResourceRequirements, is_missing: impl Fn(&str) -> bool) {
        for (name, limit) in resources.limits.iter().flatten().filter(|(name, _)| is_missing(name)) {
            resources.requests.get_or_insert_default().entry(name.clone()).or_insert(limit.clone());
        }
    }
    let mut requested = Vec::new();
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        container.resources.iter_mut().for_each(|resources| fill(resources, |_| true));
        requested.extend(wanted(&container.resources).into_iter().flat_map(Quantities::keys).cloned());
        for port in container.ports.iter_mut().flatten().filter(|_| spec.host_network == Some(true)) {
            port.host_port = Some(port.container_port);
        }
    }
    spec.resources.iter_mut().for_each(|pod| fill(pod, |name| !requested.iter().any(|known| known == name)));
}

/// What the pods of a workload with this template request.
pub fn template_requests(mut spec: core::PodSpec) -> Resources {
    admit_template(&mut spec);
    requests(&spec, None)
}

/// The pod that the DaemonSet controller makes of this one.
pub fn daemon_shape(mut pod: core::Pod) -> Shape {
    use TaintEffect::*;
    let spec = pod.spec.get_or_insert_default();
    admit_template(spec);
    let network = (spec.host_network == Some(true)).then_some(("network-unavailable", NoSchedule));
    let added = [
        ("not-ready", NoExecute),
        ("unreachable", NoExecute),
        ("disk-pressure", NoSchedule),
        ("memory-pressure", NoSchedule),
        ("pid-pressure", NoSchedule),
        ("unschedulable", NoSchedule),
    ];
    let mut shape = shape_of(&pod);
    shape.tolerations.0.extend(added.into_iter().chain(network).map(|(key, effect)| Toleration {
        key: Some(symbol(&format!("node.kubernetes.io/{key}"))),
        value: None,
        effect: Some(effect),
    }));
    shape
}

/// Sums are made before rounding, as the scheduler makes them.
#[derive(Clone, Default)]
struct Amounts<'a>(Vec<(&'a str, f64)>);

impl<'a> Amounts<'a> {
    fn of(list: Option<&'a Quantities>) -> Self {
        let read = |(name, amount): (&'a String, &Quantity)| Some((name.as_str(), quantity(&amount.0)?));
        Self(list.into_iter().flatten().filter_map(read).collect())
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(f64, f64) -> f64) {
        for (name, amount) in &other.0 {
            match self.0.iter_mut().find(|(known, _)| known == name) {
                Some((_, own)) => *own = combine(*own, *amount),
                None => self.0.push((name, *amount)),
            }
        }
    }

    fn add(&mut self, other: &Self) {
        self.merge(other, |own, more| own + more);
    }
}

fn wanted(resources: &Option<core::ResourceRequirements>) -> Option<&Quantities> {
    resources.as_ref()?.requests.as_ref()
}

pub(super) fn is_sidecar(container: &core::Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

fn requests(spec: &core::PodSpec, status: Option<&core::PodStatus>) -> Resources {
    let mut steady = Amounts::default();
    let mut sidecars = Amounts::default();
    let mut peak = Amounts::default();
    for container in &spec.containers {
        steady.add(&running_requests(container, status));
    }
    for container in spec.init_containers.iter().flatten() {
        if is_sidecar(container) {
            sidecars.add(&running_requests(container, status));
        } else {
            let mut own = Amounts::of(wanted(&container.resources));
            own.add(&sidecars);
            peak.merge(&own, f64::max);
        }
    }
    steady.add(&sidecars);
    steady.merge(&peak, f64::max);
    let mut pod_level = Amounts::of(wanted(&spec.resources));
    pod_level.0.retain(|(name, _)| matches!(*name, "cpu" | "memory") || name.starts_with("hugepages-"));
    steady.merge(&pod_level, |_, pod_level| pod_level);
    steady.add(&Amounts::of(spec.overhead.as_ref()));
    Resources::of(steady.0.into_iter().chain([("pods", 1.0)]))
}

/// During a resize in place, a container holds the larger of the old and the new.
fn running_requests<'a>(container: &'a core::Container, status: Option<&'a core::PodStatus>) -> Amounts<'a> {
    let mut amounts = Amounts::of(wanted(&container.resources));
    let Some(status) = status else { return amounts };
    let mut reports = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    if let Some(report) = reports.find(|report| report.name == container.name && report.resources.is_some()) {
        let is_refused = |condition: &core::PodCondition| {
            condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible")
        };
        if status.conditions.iter().flatten().any(is_refused) {
            amounts.0.clear();
        }
        amounts.merge(&Amounts::of(wanted(&report.resources)), f64::max);
        amounts.merge(&Amounts::of(report.allocated_resources.as_ref()), f64::max);
    }
    amounts
}

fn ports(spec: &core::PodSpec) -> Vec<HostPort> {
    let running =
        spec.init_containers.iter().flatten().filter(|init| is_sidecar(init)).chain(&spec.containers);
    let read = |port: &core::ContainerPort| {
        Some(HostPort {
            port: port.host_port.filter(|port| *port > 0)?,
            protocol: symbol(port.protocol.as_deref().unwrap_or("TCP")),
            address: port.host_ip.as_deref().filter(|ip| !matches!(*ip, "" | "0.0.0.0")).map(symbol),
        })
    };
    running.flat_map(|container| container.ports.iter().flatten()).filter_map(read).collect()
}

fn claim(pod: &ObjectMeta, volume: &core::Volume) -> Option<super::Symbol> {
    match (&volume.persistent_volume_claim, &volume.ephemeral) {
        (Some(claim), _) => Some(symbol(&claim.claim_name)),
        (None, Some(_)) => Some(symbol(&format!("{}-{}", pod.name.as_ref()?, volume.name))),
        (None, None) => None,
    }
}

fn unmodelled(spec: &core::PodSpec) -> Option<String> {
    let is_exclusive_disk = |volume: &&core::Volume| {
        volume.iscsi.is_some()
            || volume.rbd.is_some()
            || volume.gce_persistent_disk.is_some()
            || volume.aws_elastic_block_store.is_some()
    };
    let scheduler = spec.scheduler_name.as_deref().filter(|name| !matches!(*name, "" | "default-scheduler"));
    let device = spec.resource_claims.iter().flatten().next();
    let disk = spec.volumes.iter().flatten().find(is_exclusive_disk);
    (scheduler.map(|name| format!("the scheduler `{name}`")))
        .or_else(|| device.map(|claim| format!("the resource claim `{}`", claim.name)))
        .or_else(|| disk.map(|volume| format!("the inline disk `{}`", volume.name)))
}

/// Rules about other pods come first, because they bind those pods even if the rest cannot be read.
fn read_rules(spec: &core::PodSpec, shape: &mut Shape) -> Result<(), String> {
    if let Some(affinity) = &spec.affinity {
        let terms = |terms: Option<&Vec<core::PodAffinityTerm>>, shape: &Shape| -> Result<Vec<_>, String> {
            terms.into_iter().flatten().map(|term| pod_term(term, shape)).collect()
        };
        let apart = affinity.pod_anti_affinity.as_ref();
        let together = affinity.pod_affinity.as_ref();
        shape.anti_affinity = terms(
            apart.and_then(|rules| rules.required_during_scheduling_ignored_during_execution.as_ref()),
            shape,
        )?;
        shape.affinity = terms(
            together.and_then(|rules| rules.required_during_scheduling_ignored_during_execution.as_ref()),
            shape,
        )?;
        let nodes = affinity.node_affinity.as_ref();
        let required =
            nodes.and_then(|rules| rules.required_during_scheduling_ignored_during_execution.as_ref());
        shape.node_rules.any_of = required.map(node_terms).transpose()?;
    }
    shape.node_rules.all_of = Selector::pairs(spec.node_selector.as_ref());
    for rule in spec.topology_spread_constraints.iter().flatten() {
        if rule.when_unsatisfiable != "ScheduleAnyway" {
            shape.spread.push(spread(rule, shape)?);
        }
    }
    shape.tolerations.0 = spec.tolerations.iter().flatten().map(toleration).collect::<Result<_, _>>()?;
    Ok(())
}

/// A preference that cannot be read keeps no pod from running, so it is left out.
fn preferences(spec: &core::PodSpec, own: &Shape) -> Option<Box<Preferences>> {
    let constraints = spec.topology_spread_constraints.iter().flatten();
    let soft = constraints.filter(|rule| rule.when_unsatisfiable == "ScheduleAnyway");
    let mut all = Preferences {
        spread: soft.filter_map(|rule| spread(rule, own).ok()).collect(),
        ..Preferences::default()
    };
    if let Some(core::Affinity { node_affinity, pod_affinity, pod_anti_affinity }) = &spec.affinity {
        let terms = |terms: Option<&Vec<core::WeightedPodAffinityTerm>>| {
            terms.into_iter().flatten().filter_map(|it| pod_term(&it.pod_affinity_term, own).ok()).collect()
        };
        let nodes = |term: &core::PreferredSchedulingTerm| {
            let any_of = Some(vec![node_term(&term.preference).ok()?]);
            Some((NodeRules { any_of, ..NodeRules::default() }, term.weight))
        };
        let node_terms =
            node_affinity.iter().flat_map(|it| &it.preferred_during_scheduling_ignored_during_execution);
        all.nodes = node_terms.flatten().filter_map(nodes).collect();
        all.affinity = terms(
            pod_affinity
                .as_ref()
                .and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref()),
        );
        all.anti_affinity = terms(
            pod_anti_affinity
                .as_ref()
                .and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref()),
        );
    }
    (all != Preferences::default()).then(|| all.into())
}

fn toleration(toleration: &core::Toleration) -> Result<Toleration, String> {
    let effect = toleration.effect.as_deref().filter(|effect| !effect.is_empty());
    Ok(Toleration {
        key: toleration.key.as_deref().filter(|key| !key.is_empty()).map(symbol),
        value: match toleration.operator.as_deref().unwrap_or_default() {
            "Exists" => None,
            "" | "Equal" => Some(symbol(toleration.value.as_deref().unwrap_or_default())),
            other => return Err(format!("the toleration operator `{other}`")),
        },
        effect: effect
            .map(|effect| effect.parse().map_err(|_| format!("the taint effect `{effect}`")))
            .transpose()?,
    })
}

pub(super) fn node_terms(selector: &core::NodeSelector) -> Result<Vec<NodeTerm>, String> {
    selector.node_selector_terms.iter().map(node_term).collect()
}

fn node_term(term: &core::NodeSelectorTerm) -> Result<NodeTerm, String> {
    let rules = |rules: &Option<Vec<core::NodeSelectorRequirement>>| -> Result<Vec<_>, String> {
        rules
            .iter()
            .flatten()
            .map(|rule| Requirement::read(&rule.key, &rule.operator, rule.values.as_ref()))
            .collect()
    };
    Ok(NodeTerm { labels: Selector(rules(&term.match_expressions)?), names: rules(&term.match_fields)? })
}

/// `keys` narrow it by the pod's own values. The API server may have done that already, which does no harm.
fn pod_labels(
    selector: &Option<LabelSelector>,
    keys: &[(Operator, &Option<Vec<String>>)],
    own: &LabelSet,
) -> Result<Option<Selector>, String> {
    let Some(mut selector) = selector.as_ref().map(Selector::read).transpose()? else { return Ok(None) };
    for (operator, keys) in keys {
        for key in keys.iter().flatten().map(|key| symbol(key)) {
            selector.0.extend(own.get(&key).cloned().map(|value| Requirement::one(key, *operator, value)));
        }
    }
    Ok(Some(selector))
}

fn pod_term(term: &core::PodAffinityTerm, own: &Shape) -> Result<PodTerm, String> {
    let mut namespaces: Vec<_> = term.namespaces.iter().flatten().map(|name| symbol(name)).collect();
    if namespaces.is_empty() && term.namespace_selector.is_none() {
        namespaces.push(own.namespace.clone());
    }
    let keys = [(Operator::In, &term.match_label_keys), (Operator::NotIn, &term.mismatch_label_keys)];
    let pods = PodSelector {
        namespaces,
        namespace_labels: term.namespace_selector.as_ref().map(Selector::read).transpose()?,
        labels: pod_labels(&term.label_selector, &keys, &own.labels)?,
    };
    Ok(PodTerm { pods, topology_key: symbol(&term.topology_key) })
}

fn spread(rule: &core::TopologySpreadConstraint, own: &Shape) -> Result<Spread, String> {
    let labels = pod_labels(&rule.label_selector, &[(Operator::In, &rule.match_label_keys)], &own.labels)?;
    let pods = PodSelector { namespaces: vec![own.namespace.clone()], namespace_labels: None, labels };
    Ok(Spread {
        term: PodTerm { pods, topology_key: symbol(&rule.topology_key) },
        max_skew: rule.max_skew.max(0).unsigned_abs(),
        min_domains: rule.min_domains.unwrap_or(1).max(1).unsigned_abs(),
        honors_node_rules: rule.node_affinity_policy.as_deref() != Some("Ignore"),
        honors_taints: rule.node_taints_policy.as_deref() == Some("Honor"),
    })
}
