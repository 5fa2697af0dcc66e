//! Bound volumes that only one node can reach, and that would be lost with it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use crate::model::{
    HOSTNAME_LABEL, LabelSet, Node, Symbol, Vm, VmName,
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
    let name = key.rsplit(['/', '.', '-', '_']).next().unwrap_or(key);
    ["zone", "region", "location", "datacenter", "rack"].contains(&name)
}

/// Whether a node's replacement would have this label too.
fn is_inherited(key: &str) -> bool {
    is_place_label(key)
        || key.starts_with("nodeherd.io/")
        || ["kubernetes.io/os", "kubernetes.io/arch", crate::model::INSTANCE_TYPE_LABEL].contains(&key)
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

    /// The same for all volumes that the same nodes reach, so that one of them can answer for the rest.
    fn tie(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((&self.terms, self.is_on_node_disk))
    }

    fn names(&self, node: Candidate) -> bool {
        self.terms.iter().flat_map(|term| &term.0).any(|rule| node.is_named_by(rule))
    }

    /// Another node counts only while it serves, or two that leave together would each count on the other.
    fn is_served_without(&self, node: Candidate, nodes: &HashMap<VmName, Node>) -> bool {
        let serves = |other: &&Node| {
            other.name.as_str() != node.name.as_str() && other.ready.is_true() && !other.cordoned
        };
        nodes.values().filter(serves).any(|other| {
            let other = Candidate { name: &symbol(other.name.as_str()), labels: Some(&other.labels) };
            self.terms.iter().any(|term| other.matches(term))
        })
    }

    fn depends_on(&self, node: Candidate, nodes: &HashMap<VmName, Node>) -> bool {
        let names_only_it = |term: &Selector| {
            term.0.iter().any(|rule| {
                rule.values.len() == 1
                    && rule.operator == Operator::In
                    && (node.is_named_by(rule) || [HOSTNAME_LABEL, NAME_FIELD].contains(&rule.key.as_str()))
            })
        };
        self.terms.iter().any(|term| node.matches(term) && self.own_rules(term).next().is_some())
            && (matches!(&self.terms[..], [term] if names_only_it(term))
                || !self.is_served_without(node, nodes))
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
    /// The names of the volumes, by their [`TiedVolume::index_keys`] and then by their [`TiedVolume::tie`].
    index: HashMap<Option<Symbol>, HashMap<u64, BTreeSet<String>>>,
    /// Claims that a pod owns, and that are deleted with it.
    pub(crate) ephemeral_claims: HashSet<String>,
}

impl LocalVolumes {
    /// `None` is a volume that is gone, or not tied to nodes. Tells whether that is news.
    pub(crate) fn put(&mut self, name: String, volume: Option<TiedVolume>) -> bool {
        if self.by_name.get(&name) == volume.as_ref() {
            return false;
        }
        if let Some(old) = self.by_name.remove(&name) {
            for key in old.index_keys() {
                let ties = self.index.entry(key.clone()).or_default();
                ties.retain(|tie, names| !(*tie == old.tie() && names.remove(&name) && names.is_empty()));
                if ties.is_empty() {
                    self.index.remove(&key);
                }
            }
        }
        if let Some(volume) = volume {
            for key in volume.index_keys() {
                self.index.entry(key).or_default().entry(volume.tie()).or_default().insert(name.clone());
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
    ///
    /// Those that were `seen` on it before count even if the label that tied them to it is gone.
    pub(crate) fn only_on(
        &self,
        name: &VmName,
        seen: &[String],
        node: Option<&Node>,
        nodes: &HashMap<VmName, Node>,
    ) -> Vec<LocalVolume> {
        if self.index.is_empty() {
            return Vec::new();
        }
        let candidate = Candidate { name: &symbol(name.as_str()), labels: node.map(|node| &node.labels) };
        let values = node.iter().flat_map(|node| node.labels.pairs()).map(|(_, value)| value);
        let keys = values.chain([candidate.name]).cloned().map(Some).chain([None]);
        let tied = keys.filter_map(|key| self.index.get(&key)).flat_map(HashMap::values).filter(|names| {
            names.first().is_some_and(|first| self.by_name[first].depends_on(candidate, nodes))
        });
        let mut names: BTreeSet<&String> = tied.flatten().collect();
        for name in seen {
            let is_stranded = |volume: &TiedVolume| !volume.is_served_without(candidate, nodes);
            if !names.contains(name) && self.by_name.get(name).is_some_and(is_stranded) {
                names.insert(name);
            }
        }
        let local =
            |name: &String| LocalVolume { claim: self.by_name[name].claim.clone(), volume: name.clone() };
        names.into_iter().map(local).filter(|volume| !self.ephemeral_claims.contains(&volume.claim)).collect()
    }

    /// Those of the VM's volumes that its name alone would not find again, were its Node or a label deleted.
    pub(crate) fn to_remember(&self, vm: &Vm, node: &Node, nodes: &HashMap<VmName, Node>) -> Vec<String> {
        let names =
            self.only_on(&vm.name, &vm.seen_volumes, Some(node), nodes).into_iter().map(|it| it.volume);
        let is_named = |name: &String| {
            self.by_name[name].names(Candidate { name: &symbol(vm.name.as_str()), labels: None })
        };
        names.filter(|name| !is_named(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Labels, Registration, Verdict, ZONE_LABEL};

    fn node(name: &str, more: &[(&str, &str)]) -> (VmName, Node) {
        let pairs = [(HOSTNAME_LABEL, name), (ZONE_LABEL, "a")].into_iter().chain(more.iter().copied());
        let labels: Labels = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        let node = Node::awaiting_kubelet(&name.into(), &Registration::default());
        (name.into(), Node { ready: Verdict::holds("Ready"), labels: LabelSet::of([&labels]), ..node })
    }

    fn holds_first(nodes: &HashMap<VmName, Node>, key: &str, values: &[&str], is_on_node_disk: bool) -> bool {
        let values = values.iter().map(|value| symbol(value)).collect();
        let terms = vec![Selector([Requirement { key: symbol(key), operator: Operator::In, values }].into())];
        let mut volumes = LocalVolumes::default();
        volumes.put("pv".into(), Some(TiedVolume { claim: "default/data".into(), terms, is_on_node_disk }));
        !volumes.only_on(&"first".into(), &[], nodes.get(&"first".into()), nodes).is_empty()
    }

    #[test]
    fn a_volume_holds_the_only_node_that_reaches_it() {
        let nodes =
            [node("first", &[("topolvm.io/node", "first"), ("disk", "7")]), node("second", &[])].into();
        for (key, values, is_on_node_disk, holds) in [
            (HOSTNAME_LABEL, &["first"][..], true, true),
            (HOSTNAME_LABEL, &["second"], true, false),
            (NAME_FIELD, &["first"], true, true),
            ("topolvm.io/node", &["first"], false, true),
            ("disk", &["7"], true, true),
            (HOSTNAME_LABEL, &["first", "second"], false, false),
            (ZONE_LABEL, &["a"], false, false),
        ] {
            assert_eq!(holds_first(&nodes, key, values, is_on_node_disk), holds, "{key} in {values:?}");
        }
    }

    #[test]
    fn drivers_spell_their_zones_in_many_ways() {
        for key in ["topology.csi.vmware.com/k8s-zone", "topology.gke.io/zone", "csi.hetzner.cloud/location"]
        {
            assert!(!holds_first(&[node("first", &[(key, "x")])].into(), key, &["x"], false), "{key}");
        }
    }

    #[test]
    fn the_last_node_of_a_zone_keeps_only_what_is_on_its_disk() {
        let nodes = [node("first", &[])].into();
        assert_eq!(
            [false, true].map(|on_disk| holds_first(&nodes, ZONE_LABEL, &["a"], on_disk)),
            [false, true]
        );
    }

    #[test]
    fn a_replica_on_a_leaving_node_does_not_count() {
        let mut nodes: HashMap<_, _> = [node("first", &[]), node("second", &[])].into();
        nodes.get_mut(&"second".into()).unwrap().cordoned = true;
        assert!(holds_first(&nodes, HOSTNAME_LABEL, &["first", "second"], false));
    }

    #[test]
    fn a_volume_is_remembered_when_the_label_that_tied_it_is_gone() {
        let (mut volumes, nodes) = (LocalVolumes::default(), [node("first", &[("disk", "7")])].into());
        let terms = vec![Selector([Requirement::one(symbol("disk"), Operator::In, symbol("7"))].into())];
        volumes.put(
            "pv".into(),
            Some(TiedVolume { claim: "default/data".into(), terms, is_on_node_disk: true }),
        );
        let vm = Vm::requested("first".into(), &Default::default(), jiff::Timestamp::UNIX_EPOCH);
        let seen = volumes.to_remember(&vm, &node("first", &[("disk", "7")]).1, &nodes);
        assert_eq!(volumes.only_on(&vm.name, &seen, None, &HashMap::new()).len(), 1);
        let moved = [node("second", &[("disk", "7")])].into();
        assert_eq!(volumes.only_on(&vm.name, &seen, None, &moved), []);
    }

    #[test]
    fn a_deleted_node_leaves_its_volume_on_the_machine() {
        assert!(holds_first(&HashMap::new(), HOSTNAME_LABEL, &["first"], true));
    }
}
