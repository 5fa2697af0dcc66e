//! Bound volumes that only one node can reach, and that would be lost with it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{
    HOSTNAME_LABEL, LabelSet, Node, Symbol, VmName,
    selector::{Operator, Requirement, Selector},
    symbol,
};

/// Stands among a term's labels for its `matchFields`.
pub(crate) const NAME_FIELD: &str = "metadata.name";

/// A bound PersistentVolume with a node affinity.
#[derive(Clone, Debug, PartialEq)]
pub struct TiedVolume {
    /// `namespace/name`.
    pub(crate) claim: String,
    /// A node that matches any of them can reach it.
    pub(crate) terms: Vec<Selector>,
    /// It is a `local` or `hostPath` volume, so no new node would have it.
    pub(crate) is_on_node_disk: bool,
}

/// Whether a label says where a node is, as `topology.kubernetes.io/zone` and the CSI drivers' own do.
pub(crate) fn is_place_label(key: &str) -> bool {
    let name = key.rsplit(['/', '.']).next().unwrap_or(key);
    ["zone", "region", "location", "datacenter", "rack"].contains(&name)
}

/// Whether a node's replacement would have this label too.
fn is_inherited(key: &str) -> bool {
    is_place_label(key)
        || key.starts_with("nodeherd.io/")
        || ["kubernetes.io/os", "kubernetes.io/arch", super::INSTANCE_TYPE_LABEL].contains(&key)
}

/// A node's name and labels. Without a Node, only the name is known.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    name: &'a Symbol,
    labels: Option<&'a LabelSet>,
}

impl Candidate<'_> {
    fn is_named_by(self, rule: &Requirement) -> bool {
        rule.operator == Operator::In && rule.values.contains(self.name)
    }

    fn matches(self, term: &Selector) -> bool {
        let Some(labels) = self.labels else { return term.0.iter().any(|rule| self.is_named_by(rule)) };
        // A CSI driver's label may be gone while its volumes are not.
        let accepts = |rule: &Requirement| match rule.key.as_str() {
            NAME_FIELD => rule.accepts(Some(self.name)),
            _ => self.is_named_by(rule) || rule.accepts(labels.get(&rule.key)),
        };
        !term.0.is_empty() && term.0.iter().all(accepts)
    }
}

impl TiedVolume {
    /// Those of its rules that only certain nodes meet, and not every new one in the same place.
    fn own_rules<'a>(&'a self, term: &'a Selector) -> impl Iterator<Item = &'a Requirement> {
        term.0.iter().filter(|rule| self.is_on_node_disk || !is_inherited(&rule.key))
    }

    /// Label values, one of which each node that it is tied to has. `None` stands for any.
    fn index_keys(&self) -> Vec<Option<Symbol>> {
        let keys = |term: &Selector| {
            let rank = |rule: &&Requirement| (rule.operator != Operator::In, is_inherited(&rule.key));
            match self.own_rules(term).min_by_key(rank) {
                None => Vec::new(),
                Some(rule) if rule.operator == Operator::In => {
                    rule.values.iter().cloned().map(Some).collect()
                }
                Some(_) => vec![None],
            }
        };
        self.terms.iter().flat_map(keys).collect()
    }

    /// Another node counts only while it serves, or two that leave together would each count on the other.
    fn depends_on(&self, node: Candidate, nodes: &HashMap<VmName, Node>) -> bool {
        let names_only_it = |term: &Selector| {
            term.0.iter().any(|rule| {
                rule.values.len() == 1
                    && rule.operator == Operator::In
                    && (node.is_named_by(rule) || [HOSTNAME_LABEL, NAME_FIELD].contains(&rule.key.as_str()))
            })
        };
        let serves_it = |other: &Node| {
            let is_other =
                other.name.as_str() != node.name.as_str() && other.ready.is_true() && !other.cordoned;
            is_other && {
                let other = Candidate { name: &symbol(other.name.as_str()), labels: Some(&other.labels) };
                self.terms.iter().any(|term| other.matches(term))
            }
        };
        self.terms.iter().any(|term| node.matches(term) && self.own_rules(term).next().is_some())
            && (matches!(&self.terms[..], [term] if names_only_it(term)) || !nodes.values().any(serves_it))
    }
}

/// A volume that would be lost with a node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LocalVolume {
    /// `namespace/name`.
    pub claim: String,
    pub volume: String,
}

#[derive(Clone, Debug, Default)]
pub struct LocalVolumes {
    by_name: BTreeMap<String, TiedVolume>,
    /// The names of the volumes, by their [`TiedVolume::index_keys`].
    index: HashMap<Option<Symbol>, BTreeSet<String>>,
    /// Claims that a pod owns, and that are deleted with it.
    pub(crate) ephemeral_claims: HashSet<String>,
}

impl LocalVolumes {
    /// `None` is a volume that is gone, or not tied to nodes. Tells whether that is news.
    pub(crate) fn put(&mut self, name: String, volume: Option<TiedVolume>) -> bool {
        if self.by_name.get(&name) == volume.as_ref() {
            return false;
        }
        for key in self.by_name.remove(&name).iter().flat_map(TiedVolume::index_keys) {
            if self.index.get_mut(&key).is_some_and(|names| names.remove(&name) && names.is_empty()) {
                self.index.remove(&key);
            }
        }
        if let Some(volume) = volume {
            for key in volume.index_keys() {
                self.index.entry(key).or_default().insert(name.clone());
            }
            self.by_name.insert(name, volume);
        }
        true
    }

    pub(crate) fn put_all(&mut self, volumes: impl IntoIterator<Item = (String, Option<TiedVolume>)>) {
        (self.by_name, self.index) = Default::default();
        volumes.into_iter().for_each(|(name, volume)| _ = self.put(name, volume));
    }

    /// Those that only the machine `name` can reach. `node` is its Node, and `nodes` are all of the cluster.
    pub(crate) fn only_on(
        &self,
        name: &VmName,
        node: Option<&Node>,
        nodes: &HashMap<VmName, Node>,
    ) -> Vec<LocalVolume> {
        if self.index.is_empty() {
            return Vec::new();
        }
        let candidate = Candidate { name: &symbol(name.as_str()), labels: node.map(|node| &node.labels) };
        let values = node.iter().flat_map(|node| node.labels.pairs()).map(|(_, value)| value);
        let keys = values.chain([candidate.name]).cloned().map(Some).chain([None]);
        let names: BTreeSet<&String> = keys.filter_map(|key| self.index.get(&key)).flatten().collect();
        let local = names.into_iter().map(|name| (name, &self.by_name[name])).filter(|(_, volume)| {
            !self.ephemeral_claims.contains(&volume.claim) && volume.depends_on(candidate, nodes)
        });
        local
            .map(|(name, volume)| LocalVolume { claim: volume.claim.clone(), volume: name.clone() })
            .collect()
    }
}
