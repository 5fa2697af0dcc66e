//! What a pod would rather have, and whether another node gives it as much as its own.

use super::{
    NodeId, ShapeId, SharedShape, Simulation,
    shape::{NodeRules, PodTerm, Spread},
    topology::TallyId,
};

/// Pods that are spread evenly may draw together, for as long as they stay in this many domains.
const FEWEST_DOMAINS: usize = 3;

/// The rules that the scheduler only scores by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Preferences {
    /// Each comes with its weight.
    pub nodes: Vec<(NodeRules, i32)>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    /// These are the `ScheduleAnyway` constraints.
    pub spread: Vec<Spread>,
}

/// How well a pod's preferences, and those of others about it, are met where it runs.
#[derive(Clone, Debug)]
pub struct Standing {
    node_score: i32,
    neighbours: Vec<Neighbours>,
}

#[derive(Clone, Copy, Debug)]
enum Neighbours {
    /// The pod has some of these in its domain, and likes that.
    Liked(TallyId),
    /// The pod has so many of these in its domain, and fewer would be better.
    Shunned(TallyId, u32),
    /// The pod has so many of its kind in its domain.
    Spread { tally: TallyId, others: u32, max_skew: u32 },
}

impl Simulation<'_> {
    /// The pod must be on the node. There is no standing if nothing prefers anything of it.
    pub fn standing(&mut self, pod: &SharedShape, node: NodeId) -> Option<Standing> {
        if pod.preferences.is_none() && !self.topology.has_shunners() {
            return None;
        }
        let no_preferences = Preferences::default();
        let preferences = pod.preferences.as_deref().unwrap_or(&no_preferences);
        let namespaces = &self.surroundings.namespaces;
        let others = |simulation: &Self, tally: TallyId, term: &PodTerm| {
            let all = simulation.count_beside(tally, node)?;
            Some(all.saturating_sub(term.pods.matches(pod, namespaces).into()))
        };
        let mut neighbours = Vec::new();
        for term in &preferences.affinity {
            let tally = self.term_tally(std::slice::from_ref(term), &term.topology_key);
            neighbours.extend((others(self, tally, term) > Some(0)).then_some(Neighbours::Liked(tally)));
        }
        for term in &preferences.anti_affinity {
            let tally = self.term_tally(std::slice::from_ref(term), &term.topology_key);
            neighbours.push(Neighbours::Shunned(tally, others(self, tally, term).unwrap_or(0)));
        }
        for spread @ Spread { term, max_skew, .. } in &preferences.spread {
            let tally = self.spread_tally(pod, spread, &preferences.spread);
            let standing = |others| Neighbours::Spread { tally, others, max_skew: *max_skew };
            neighbours.extend(others(self, tally, term).map(standing));
        }
        for (tally, term) in self.shunners_of(pod) {
            let itself = u32::from(preferences.anti_affinity.contains(&term));
            let all = self.count_beside(tally, node).unwrap_or(0);
            neighbours.push(Neighbours::Shunned(tally, all.saturating_sub(itself)));
        }
        let node_score = self.node_score(preferences, node);
        (node_score > 0 || !neighbours.is_empty()).then_some(Standing { node_score, neighbours })
    }

    /// Whether the pod, which is on no node now, would be no worse off on this one.
    pub(super) fn keeps_standing(&self, standing: &Standing, shape: ShapeId, node: NodeId) -> bool {
        let is_no_worse = |neighbours: &Neighbours| match *neighbours {
            Neighbours::Liked(tally) => self.count_beside(tally, node) > Some(0),
            Neighbours::Shunned(tally, before) => self.count_beside(tally, node).unwrap_or(0) <= before,
            Neighbours::Spread { tally, others, max_skew } => {
                let (domains, fewest) = self.topology.tallies[tally].occupied();
                let stays_even = |there| domains >= FEWEST_DOMAINS && there < fewest + max_skew;
                self.count_beside(tally, node).is_some_and(|there| there <= others || stays_even(there))
            }
        };
        let preferences = self.shape(shape).preferences.as_deref();
        preferences.is_none_or(|preferences| self.node_score(preferences, node) >= standing.node_score)
            && standing.neighbours.iter().all(is_no_worse)
    }

    fn node_score(&self, preferences: &Preferences, node: NodeId) -> i32 {
        let met = preferences.nodes.iter().filter(|(rules, _)| rules.matches(self.host(node)));
        met.map(|(_, weight)| weight).sum()
    }

    fn count_beside(&self, tally: TallyId, node: NodeId) -> Option<u32> {
        self.topology.tallies[tally].beside(node, &self.nodes[node])
    }
}
