//! Counts of pods by topology domain. A count is made when first needed, and then kept current.

use std::collections::BTreeMap;

use super::{
    Map, NodeId, Shape, ShapeId, Simulation, Surroundings, Symbol,
    preferences::Wish,
    shape::{NodeRules, PodSelector, PodTerm, Spread, Tolerations},
    simulation::Slot,
};

pub type TallyId = usize;

/// A label's value, by its interned address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Domain(usize);

impl Domain {
    pub fn of(value: &Symbol) -> Self {
        Self(std::ptr::from_ref::<String>(value).addr())
    }

    /// Odd, which no address of a string is.
    pub fn own(node: NodeId) -> Self {
        Self(node * 2 + 1)
    }
}

/// Whose pods a tally counts.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Counted {
    /// Those that match all of these.
    Matches(Vec<PodSelector>),
    /// Those that have this as an anti-affinity term.
    Repellers(PodSelector),
    /// Those that have this as a preferred term.
    Wishers(PodSelector, Wish),
    /// Those that match and are not terminating, on the nodes of a scope.
    Spread(PodSelector, usize),
}

impl Counted {
    fn selectors(&self) -> &[PodSelector] {
        match self {
            Self::Matches(selectors) => selectors,
            Self::Spread(selector, _) => std::slice::from_ref(selector),
            Self::Repellers(_) | Self::Wishers(..) => &[],
        }
    }

    fn includes(&self, pod: &Shape, surroundings: &Surroundings) -> bool {
        let is_eligible = match self {
            Self::Matches(_) => true,
            Self::Repellers(_) | Self::Wishers(..) => false,
            // Unlike anywhere else, an empty selector counts nothing here.
            Self::Spread(selector, _) => {
                !pod.is_terminating && selector.labels.as_ref().is_some_and(|labels| !labels.0.is_empty())
            }
        };
        is_eligible && self.selectors().iter().all(|selector| selector.matches(pod, &surroundings.namespaces))
    }
}

pub struct Tally {
    counted: Counted,
    pub key: Symbol,
    /// Only the domains that have such pods.
    counts: Map<Domain, u32>,
    /// For a spread: how many domains have each count.
    levels: BTreeMap<u32, u32>,
}

/// The nodes over which a pod's spread is measured.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ScopeRules {
    key: Symbol,
    /// The topology keys of all of the pod's constraints.
    needed_keys: Vec<Symbol>,
    node_rules: Option<NodeRules>,
    tolerations: Option<Tolerations>,
}

struct Scope {
    rules: ScopeRules,
    /// By node, if it is in the scope.
    domains: Vec<Option<Domain>>,
    nodes_in: Map<Domain, u32>,
}

type ByLabel = Map<Option<(Symbol, Symbol)>, Vec<TallyId>>;

/// The tallies that `pod`'s labels do not rule out.
fn possible_for(pod: &Shape, index: &ByLabel) -> impl Iterator<Item = TallyId> {
    let labels = pod.labels.pairs().iter().cloned().map(Some).chain([None]);
    labels.filter_map(|label| index.get(&label)).flatten().copied()
}

#[derive(Default)]
pub struct Topology {
    pub tallies: Vec<Tally>,
    tally_ids: Map<(Counted, Symbol), TallyId>,
    scopes: Vec<Scope>,
    scope_ids: Map<ScopeRules, usize>,
    /// By a label that each pod which they repel must have, if there is one.
    repellers: ByLabel,
    /// The same, for the pods that have a preference about others.
    wishers: ByLabel,
    /// The other tallies, by a label that each pod which they count must have, if there is one.
    counters: ByLabel,
    /// Nodes that could be added. Their zones count in a spread, as empty ones.
    expected: Vec<Slot>,
    /// Spares a new tally a look at every shape.
    shapes_by_label: Map<(Symbol, Symbol), Vec<ShapeId>>,
}

/// Gives the count before and after.
fn adjust(counts: &mut Map<Domain, u32>, domain: Domain, change: i64) -> (u32, u32) {
    let count = counts.entry(domain).or_default();
    let before = *count;
    let after = (i64::from(*count) + change) as u32;
    *count = after;
    if after == 0 {
        counts.remove(&domain);
    }
    (before, after)
}

impl Scope {
    fn domain(&self, id: NodeId, slot: &Slot) -> Option<Domain> {
        let ScopeRules { key, needed_keys, node_rules, tolerations } = &self.rules;
        let is_in = needed_keys.iter().all(|key| slot.domain(id, key).is_some())
            && node_rules.as_ref().is_none_or(|rules| rules.matches(&slot.host))
            && tolerations.as_ref().is_none_or(|all| all.first_untolerated(&slot.host).is_none());
        slot.domain(id, key).filter(|_| is_in)
    }

    fn count_expected(&mut self, slots: &[Slot], change: i64) {
        if self.rules.key.as_str() == crate::model::ZONE_LABEL {
            for slot in slots {
                self.domain(0, slot).map(|domain| adjust(&mut self.nodes_in, domain, change));
            }
        }
    }

    fn count_node(&mut self, id: NodeId, slot: &Slot, change: i64) {
        self.domains.resize(self.domains.len().max(id + 1), None);
        self.domains[id] = self.domain(id, slot);
        if let Some(domain) = self.domains[id] {
            adjust(&mut self.nodes_in, domain, change);
        }
    }
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// For a spread: how many domains have such pods, and the count in the emptiest of those.
    pub fn occupied(&self) -> (usize, u32) {
        (self.counts.len(), self.levels.first_key_value().map_or(0, |(lowest, _)| *lowest))
    }

    /// In the node's domain; `None` if it lacks the label.
    pub fn beside(&self, id: NodeId, slot: &Slot) -> Option<u32> {
        slot.domain(id, &self.key).map(|domain| self.counts.get(&domain).copied().unwrap_or(0))
    }
}

impl Topology {
    pub fn has_wishers(&self) -> bool {
        !self.wishers.is_empty()
    }

    pub fn count_node(&mut self, id: NodeId, slot: &Slot, change: i64) {
        self.scopes.iter_mut().for_each(|scope| scope.count_node(id, slot, change));
    }

    pub fn count_pods(&mut self, tally: TallyId, id: NodeId, slot: &Slot, change: i64) {
        let Tally { counted, key, counts, levels } = &mut self.tallies[tally];
        let Counted::Spread(_, scope) = counted else {
            slot.domain(id, key).map(|domain| adjust(counts, domain, change));
            return;
        };
        let Some(domain) = self.scopes[*scope].domains[id] else { return };
        let (before, after) = adjust(counts, domain, change);
        if after > 0 {
            *levels.entry(after).or_default() += 1;
        }
        match levels.get_mut(&before) {
            Some(1) => _ = levels.remove(&before),
            Some(domains) => *domains -= 1,
            None => {}
        }
    }

    /// The count in a spread's emptiest domain.
    pub fn floor(&self, tally: TallyId, min_domains: u32) -> u32 {
        let Tally { counted: Counted::Spread(_, scope), counts, levels, .. } = &self.tallies[tally] else {
            return 0;
        };
        let domains = self.scopes[*scope].nodes_in.len();
        match levels.first_key_value() {
            Some((lowest, _)) if counts.len() == domains && domains >= min_domains as usize => *lowest,
            _ => 0,
        }
    }

    /// Also tells whether it is new.
    fn tally_id(&mut self, counted: Counted, key: &Symbol) -> (TallyId, bool) {
        let next = self.tallies.len();
        let id = *self.tally_ids.entry((counted.clone(), key.clone())).or_insert(next);
        if id == next {
            self.tallies.push(Tally {
                counted,
                key: key.clone(),
                counts: Map::default(),
                levels: BTreeMap::new(),
            });
        }
        (id, id == next)
    }
}

impl Simulation<'_> {
    /// Takes the place of those that were expected before.
    pub(crate) fn expect_zones_of(&mut self, hosts: Vec<std::sync::Arc<super::Host>>) {
        let Topology { scopes, expected, .. } = &mut self.topology;
        let before = std::mem::replace(expected, hosts.into_iter().map(Slot::copy_of).collect());
        for scope in scopes {
            scope.count_expected(&before, -1);
            scope.count_expected(expected, 1);
        }
    }

    /// Tells the tallies of a shape that has no pods yet.
    pub(super) fn enrol(&mut self, id: ShapeId) {
        let shape = self.shapes[id].shape.clone();
        let topology = &mut self.topology;
        let surroundings = self.surroundings;
        for pair in shape.labels.pairs() {
            topology.shapes_by_label.entry(pair.clone()).or_default().push(id);
        }
        let counts_it = |tally: &TallyId| topology.tallies[*tally].counted.includes(&shape, surroundings);
        self.shapes[id].tallies = possible_for(&shape, &topology.counters).filter(counts_it).collect();
        for (term, wish) in shape.preferences.iter().flat_map(|preferences| preferences.terms()) {
            let (tally, is_new) =
                topology.tally_id(Counted::Wishers(term.pods.clone(), wish), &term.topology_key);
            self.shapes[id].tallies.push(tally);
            if is_new {
                let label = term.pods.labels.as_ref().and_then(|labels| labels.required_pair());
                topology.wishers.entry(label).or_default().push(tally);
            }
        }
        for term in &shape.anti_affinity {
            let (tally, is_new) =
                topology.tally_id(Counted::Repellers(term.pods.clone()), &term.topology_key);
            self.shapes[id].tallies.push(tally);
            if is_new {
                let label = term.pods.labels.as_ref().and_then(|labels| labels.required_pair());
                topology.repellers.entry(label).or_default().push(tally);
                for prepared in &self.prepared {
                    let entry = &mut self.shapes[*prepared];
                    let is_repelled = |_: &_| term.pods.matches(&entry.shape, &surroundings.namespaces);
                    if let Some(probe) = entry.probe.as_mut().filter(|probe| is_repelled(&**probe)) {
                        probe.repellers.push(tally);
                    }
                }
            }
        }
    }

    /// The tallies of the pods whose anti-affinity is against `pod`.
    pub(super) fn repellers_of(&self, pod: &Shape) -> Vec<TallyId> {
        let repels = |tally: &TallyId| {
            matches!(&self.topology.tallies[*tally].counted,
                Counted::Repellers(pods) if pods.matches(pod, &self.surroundings.namespaces))
        };
        possible_for(pod, &self.topology.repellers).filter(repels).collect()
    }

    /// The tallies of the pods that have a preference about `pod`.
    pub(super) fn wishers_about(&self, pod: &Shape) -> Vec<(TallyId, Wish)> {
        let wish = |tally: TallyId| match &self.topology.tallies[tally].counted {
            Counted::Wishers(pods, wish) if pods.matches(pod, &self.surroundings.namespaces) => {
                Some((tally, *wish))
            }
            _ => None,
        };
        possible_for(pod, &self.topology.wishers).filter_map(wish).collect()
    }

    /// The tally of the pods that match all of `terms`.
    pub(super) fn term_tally(&mut self, terms: &[PodTerm], key: &Symbol) -> TallyId {
        self.tally(Counted::Matches(terms.iter().map(|term| term.pods.clone()).collect()), key)
    }

    /// The constraint is one of `all` that are as hard or as soft as it is.
    pub(super) fn spread_tally(&mut self, pod: &Shape, spread: &Spread, all: &[Spread]) -> TallyId {
        let rules = ScopeRules {
            key: spread.term.topology_key.clone(),
            needed_keys: all.iter().map(|spread| spread.term.topology_key.clone()).collect(),
            node_rules: spread.honors_node_rules.then(|| pod.node_rules.clone()),
            tolerations: spread.honors_taints.then(|| pod.tolerations.clone()),
        };
        let Topology { scopes, scope_ids, expected, .. } = &mut self.topology;
        let scope = *scope_ids.entry(rules).or_insert_with_key(|rules| {
            let mut scope = Scope { rules: rules.clone(), domains: Vec::new(), nodes_in: Map::default() };
            for (id, slot) in self.nodes.iter().enumerate() {
                scope.count_node(id, slot, slot.is_present.into());
            }
            scope.count_expected(expected, 1);
            scopes.push(scope);
            scopes.len() - 1
        });
        self.tally(Counted::Spread(spread.term.pods.clone(), scope), &spread.term.topology_key)
    }

    fn tally(&mut self, counted: Counted, key: &Symbol) -> TallyId {
        let (tally, is_new) = self.topology.tally_id(counted.clone(), key);
        if !is_new {
            return tally;
        }
        let label = counted.selectors().iter().find_map(|pods| pods.labels.as_ref()?.required_pair());
        self.topology.counters.entry(label.clone()).or_default().push(tally);
        let candidates = match label {
            Some(pair) => self.topology.shapes_by_label.get(&pair).cloned().unwrap_or_default(),
            None => (0..self.shapes.len()).collect(),
        };
        for id in candidates {
            let entry = &mut self.shapes[id];
            if counted.includes(&entry.shape, self.surroundings) {
                entry.tallies.push(tally);
                for (node, count) in entry.homes.iter().filter(|(node, _)| self.nodes[*node].is_present) {
                    self.topology.count_pods(tally, *node, &self.nodes[*node], (*count).into());
                }
            }
        }
        tally
    }
}
