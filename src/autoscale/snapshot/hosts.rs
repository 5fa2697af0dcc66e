//! Offers a zone's hosts one by one, for pods that care which host their node is on.

use crate::{
    autoscale::facts::Facts,
    fit::{Host, Shape, Template},
    model::{HOST_LABEL, HostName, LabelSet, Symbol, ZONE_LABEL, ZoneLabel, ZoneName},
    plan,
};

/// Whether it spreads over hosts, selects one, or has a volume that may be tied to one.
pub(crate) fn minds_hosts(pod: &Shape, facts: Facts) -> bool {
    let zone_is_host = facts.catalog.zones.values().any(|zone| zone.zone_label == ZoneLabel::Host);
    let is_host = |key: &Symbol| key.as_str() == HOST_LABEL || (zone_is_host && key.as_str() == ZONE_LABEL);
    let terms =
        pod.affinity.iter().chain(&pod.anti_affinity).chain(pod.spread.iter().map(|spread| &spread.term));
    let selectors =
        pod.node_rules.any_of.iter().flatten().map(|term| &term.labels).chain([&pod.node_rules.all_of]);
    let mut keys =
        terms.map(|term| &term.topology_key).chain(selectors.flat_map(|it| &it.0).map(|rule| &rule.key));
    keys.any(is_host) || (zone_is_host && !pod.claims.is_empty())
}

/// The zone's open hosts, with the most free memory first. Empty unless there is a choice of hosts.
pub(crate) fn choices<'a>(facts: Facts<'a>, zone: &'a ZoneName) -> Vec<&'a HostName> {
    let Some(state) = facts.zones.get(zone).filter(|state| state.inventory.hosts.len() > 1) else {
        return Vec::new();
    };
    let mut open: Vec<_> = plan::open_hosts(zone, state, &facts.records.fleet).collect();
    open.sort_by_key(|(_, host)| std::cmp::Reverse(host.free_memory));
    open.into_iter().map(|(name, _)| name).collect()
}

/// The zone's template, as a node on that host.
pub(crate) fn on_host(template: &Template, facts: Facts, zone: &ZoneName, host: &HostName) -> Template {
    let mut labels = template.host.labels.to_labels();
    facts.catalog.zone_label(zone).place(&mut labels, Some(host));
    Template {
        host: Host { labels: LabelSet::of([&labels]), ..Host::clone(&template.host) }.into(),
        ..template.clone()
    }
}
