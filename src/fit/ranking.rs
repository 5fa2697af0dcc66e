//! Which kind of node to add next: by weight, then the cheapest for the pods that it would hold, then the least wasteful.

use super::{Batch, Offer, Resources, Shape, Template};

/// How many of the next batches are imagined on the node as well.
const LOOKAHEAD: usize = 32;

pub(super) struct Ranking {
    /// Indices of offers, best first.
    pub offers: Vec<usize>,
    /// It holds for as long as the first batch has this many pods left.
    pub holds_from: u32,
}

struct Score {
    offer: usize,
    weight: u32,
    price: f32,
    /// How many times larger the node is than its pods need.
    waste: f64,
}

/// The first of `waiting` is the batch that needs the node.
pub(super) fn rank<'a>(offers: &[Offer], waiting: impl Iterator<Item = &'a Batch> + Clone) -> Ranking {
    let mut scored = Vec::new();
    let mut holds_from = 0;
    let Some(first) = waiting.clone().next() else { return Ranking { offers: Vec::new(), holds_from } };
    for (index, offer) in offers.iter().enumerate() {
        let mut templates = offer.sites.iter().map(|site| &site.template);
        let Some(template) = templates.find(|template| most_on(template, &template.room, &first.shape) > 0)
        else {
            continue;
        };
        holds_from = holds_from.max(most_on(template, &template.room, &first.shape));
        let mut room = template.room.clone();
        for batch in waiting.clone().take(if offer.is_last_resort { 1 } else { LOOKAHEAD }) {
            let count = if offer.is_last_resort { 1 } else { batch.count };
            room.add(&batch.shape.requests, -i64::from(most_on(template, &room, &batch.shape).min(count)));
        }
        let mut used = template.room.clone();
        used.add(&room, -1);
        let size = offer.cut(template, &used, offer.size);
        let share = offer.range.as_ref().map_or(1.0, |_| size.weight() / offer.size.weight());
        let whole = template.host.allocatable.weight() - offer.shortfall(size).weight();
        // Rounded, so that prices in proportion to size count as equal.
        let price = (offer.price * share / used.weight()) as f32;
        scored.push(Score { offer: index, weight: offer.weight, price, waste: whole / used.weight() });
    }
    scored.sort_by(|a, b| {
        b.weight.cmp(&a.weight).then(a.price.total_cmp(&b.price)).then(a.waste.total_cmp(&b.waste))
    });
    Ranking { offers: scored.into_iter().map(|score| score.offer).collect(), holds_from }
}

/// An estimate; the filters have the last word.
fn most_on(template: &Template, room: &Resources, pod: &Shape) -> u32 {
    if !room.holds(&pod.requests) || !pod.accepts(&template.host) {
        return 0;
    }
    let skews =
        pod.spread.iter().filter(|spread| pod.is_own_host_term(&spread.term)).map(|spread| spread.max_skew);
    skews.chain(pod.stands_alone().then_some(1)).fold(room.room_for(&pod.requests), u32::min)
}
