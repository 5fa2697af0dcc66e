//! Whether another installation is the one that should run this cluster's groups.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    ClusterState, DEFAULT_INSTALLATION, Errand, GROUP_LABEL, InstallationEntry, InstallationId,
};

#[derive(Debug, PartialEq)]
pub(crate) struct Precedence {
    /// These installations have the same name and have Nodes, and this one would take their place.
    pub rivals: BTreeSet<InstallationId>,
    pub order: u64,
}

/// What its own database says of an installation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum History {
    New,
    HasRun,
    HasMachines,
}

/// An installation that has run and has no entry is from a release that wrote none, and takes nobody's place.
pub(crate) fn precedence(
    own: &InstallationId,
    name: &str,
    history: History,
    entries: &BTreeMap<InstallationId, InstallationEntry>,
    cluster: &ClusterState,
) -> Precedence {
    let known = match entries.get(own) {
        Some(entry) => (entry.name == name || history == History::HasMachines).then_some(entry.order),
        None => (history != History::New).then_some(0),
    };
    let is_rival = |id: &InstallationId| match entries.get(id) {
        Some(other) => other.name == name && known.is_none_or(|order| order < other.order),
        None => name == DEFAULT_INSTALLATION && known.is_none(),
    };
    let ours = cluster.nodes.values().filter(|node| node.labels.value_of(GROUP_LABEL).is_some());
    // A trial's Node is of an installation that lasts for minutes.
    let origins = ours
        .filter_map(|node| node.name.origin())
        .filter(|(group, _)| group.as_str() != Errand::Trial.group());
    let rivals: BTreeSet<_> = origins.map(|(_, id)| id).filter(|id| id != own && is_rival(id)).collect();
    let last = entries.values().map(|entry| entry.order).max().unwrap_or(0);
    Precedence { order: known.filter(|_| rivals.is_empty()).unwrap_or(last + 1), rivals }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Node, Registration, VmName};

    /// The other installation, `bbbbbb`, has a Node. Each entry is an ID, a name and an order.
    fn has_rival(name: &str, history: History, entries: &[(&str, &str, u64)]) -> bool {
        let node = VmName::generate(&"web".into(), &"bbbbbb".into(), 1);
        let labels = crate::model::Labels::from([(GROUP_LABEL.into(), "web".into())]).into();
        let node = Node::awaiting_kubelet(&node, &Registration { labels, ..Registration::default() });
        let cluster = ClusterState { nodes: [(node.name.clone(), node)].into(), ..ClusterState::default() };
        let entry = |(id, name, order): &(&str, &str, u64)| {
            ((*id).into(), InstallationEntry { name: (*name).into(), order: *order, ..Default::default() })
        };
        !precedence(&"cccccc".into(), name, history, &entries.iter().map(entry).collect(), &cluster)
            .rivals
            .is_empty()
    }

    #[test]
    fn only_an_installation_of_the_same_name_is_a_rival() {
        assert!(has_rival("default", History::New, &[("bbbbbb", "default", 1)]));
        assert!(has_rival("default", History::New, &[]), "the other is of an earlier release");
        assert!(has_rival("ci", History::New, &[("bbbbbb", "ci", 1)]));
        assert!(!has_rival("ci", History::New, &[("bbbbbb", "default", 1)]));
        assert!(!has_rival("ci", History::New, &[]));
    }

    #[test]
    fn the_one_that_came_last_has_the_place() {
        assert!(!has_rival("default", History::New, &[("bbbbbb", "default", 1), ("cccccc", "default", 2)]));
        assert!(has_rival(
            "default",
            History::HasMachines,
            &[("bbbbbb", "default", 2), ("cccccc", "default", 1)]
        ));
        assert!(
            !has_rival("default", History::HasMachines, &[("bbbbbb", "default", 0)]),
            "both were upgraded"
        );
        assert!(!has_rival("default", History::HasRun, &[("bbbbbb", "default", 0)]), "this one while empty");
    }
}
