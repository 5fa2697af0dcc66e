//! What a pod would rather have, and whether another node gives it as much as its own.

use super::{
    NodeId, ShapeId, SharedShape, Simulation,
    relocate::moving_rank,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Wish {
    Beside,
    Apart,
}

impl Preferences {
    pub(super) fn terms(&self) -> impl Iterator<Item = (&PodTerm, Wish)> {
        let beside = self.affinity.iter().map(|term| (term, Wish::Beside));
        beside.chain(self.anti_affinity.iter().map(|term| (term, Wish::Apart)))
    }
}

/// How well a pod's preferences, and those of others about it, are met where it runs.
#[derive(Clone, Debug)]
pub struct Standing {
    node_score: i32,
    neighbours: Vec<Neighbours>,
}

#[derive(Clone, Copy, Debug)]
enum Neighbours {
    /// The pod has some of these in its domain, and it or they like that.
    Liked(TallyId),
    /// The pod has so many of these in its domain, and fewer would be better.
    Shunned(TallyId, u32),
    /// The pod has so many of its kind in its domain.
    Spread { tally: TallyId, others: u32, max_skew: u32 },
}

impl Simulation<'_> {
    /// For each of these pods of the node. A pod has no standing if nothing prefers anything of it.
    ///
    /// Each is judged beside those alone that move before it, so that two neighbours do not each claim the other's company.
    pub fn standings(&mut self, pods: &[&SharedShape], node: NodeId) -> Vec<Option<Standing>> {
        let mut standings = vec![None; pods.len()];
        let has_wishers = self.topology.has_wishers();
        let is_concerned = |at: &usize| has_wishers || pods[*at].preferences.is_some();
        let mut order: Vec<_> = (0..pods.len()).filter(is_concerned).collect();
        order.sort_by_cached_key(|at| moving_rank(pods[*at], true));
        let lifted: Vec<_> = order.iter().map(|at| self.shape_id(pods[*at])).collect();
        for (at, shape) in order.iter().zip(&lifted).rev() {
            self.unplace(*shape, node, 1);
            standings[*at] = self.standing(pods[*at], node);
        }
        lifted.into_iter().for_each(|shape| self.place(shape, node, 1));
        standings
    }

    /// The pod has just been taken off the node.
    fn standing(&mut self, pod: &SharedShape, node: NodeId) -> Option<Standing> {
        let no_preferences = Preferences::default();
        let preferences = pod.preferences.as_deref().unwrap_or(&no_preferences);
        let mut wishes = self.wishers_about(pod);
        for (term, wish) in preferences.terms() {
            wishes.push((self.term_tally(std::slice::from_ref(term), &term.topology_key), wish));
        }
        let of_wish = |(tally, wish)| match (wish, self.count_beside(tally, node).unwrap_or(0)) {
            (Wish::Beside, 0) => None,
            (Wish::Beside, _) => Some(Neighbours::Liked(tally)),
            (Wish::Apart, others) => Some(Neighbours::Shunned(tally, others)),
        };
        let mut neighbours: Vec<_> = wishes.into_iter().filter_map(of_wish).collect();
        for spread in &preferences.spread {
            let tally = self.spread_tally(pod, spread, &preferences.spread);
            let standing = |others| Neighbours::Spread { tally, others, max_skew: spread.max_skew };
            neighbours.extend(self.count_beside(tally, node).map(standing));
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
