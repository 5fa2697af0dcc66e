//! Tells the pods of a batch what the packing has made of them.

use std::collections::BTreeMap;

use super::{
    Pods, disputes,
    unplaced::{Unplaced, why_unplaced},
};
use crate::{
    api::Outcome,
    autoscale::{
        decision::{Decision, report::PendingPods},
        snapshot::ClusterSnapshot,
    },
    fit::Placed,
    model::{Blocked, Dispute, GroupName},
};

pub(super) fn answer(
    snapshot: &mut ClusterSnapshot,
    pods: Pods,
    placed: &Placed,
    dispute: Option<Dispute>,
    awaits_room: bool,
    decision: &mut Decision,
) {
    let now = snapshot.facts.now;
    let with_dispute = |message: String| match &dispute {
        Some(dispute) => disputes::in_words(dispute, Some(&message), now),
        None => message,
    };
    let shape = pods[0].shape.clone();
    let mut pods = pods.into_iter();
    let mut by_group: BTreeMap<Option<&GroupName>, Pods> = BTreeMap::new();
    for (node, count) in &placed.nodes {
        by_group.entry(snapshot.group_of_new(*node)).or_default().extend(pods.by_ref().take(*count as usize));
    }
    let verb = if snapshot.facts.catalog.autoscale.observe_only { "would be added" } else { "is on its way" };
    for (group, pods) in by_group {
        let (outcome, message) = match group {
            Some(group) => (Outcome::NodeOnItsWay, format!("a node of group {group} {verb}")),
            None => (
                Outcome::FitsExistingNode,
                "it fits a node that is there, so the scheduler should place it".into(),
            ),
        };
        decision.report.pending.push(PendingPods { pods, outcome, message: with_dispute(message) });
    }
    let pods: Pods = pods.collect();
    if let Some(dispute) = dispute.filter(|_| placed.left == 0 && !pods.is_empty()) {
        let message = disputes::in_words(&dispute, None, now);
        decision.report.pending.push(PendingPods { pods, outcome: Outcome::ScaleUpBlocked, message });
    } else if placed.left > 0 {
        let Unplaced { outcome, mut message, blocked } = why_unplaced(snapshot, &shape);
        if awaits_room {
            message += "; nodes that are empty or leaving are making room for it";
        }
        for (group, Blocked { causes, scarcities, .. }) in blocked {
            let all = decision.blocked.entry(group).or_default();
            all.pods += pods.len() as u32;
            all.causes.extend(causes);
            all.scarcities.extend(scarcities);
        }
        decision.report.pending.push(PendingPods { pods, outcome, message: with_dispute(message) });
    }
}
