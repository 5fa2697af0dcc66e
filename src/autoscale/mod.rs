//! Pending pods and idle nodes become calls to the service. Only `runner` does I/O.
//!
//! Each folder imports only those before it: `facts`, `decision`, `snapshot`, `scale_up`, `scale_down`, `explain`, `runner`.

mod decision;
mod explain;
mod facts;
mod runner;
mod scale_down;
mod scale_up;
mod snapshot;

#[cfg(test)]
pub(crate) use self::explain::manifests::read_manifests;
pub(crate) use self::{decision::report::Load, runner::movable::Deleted};
pub use self::{
    decision::{
        Decision,
        memory::Memory,
        report::{NodeNote, Report},
        unremovable::UnremovableReason,
    },
    facts::{Facts, view::View},
    runner::Autoscaler,
};
use crate::model::{Order, ScaledBy};

pub fn decide(facts: Facts, memory: &mut Memory) -> Decision {
    let mut decision = Decision::default();
    let placeholders = scale_up::headroom::placeholders(facts);
    let mut snapshot = snapshot::ClusterSnapshot::new(facts, &facts.view.surroundings, &[], |scaled_by| {
        scaled_by == ScaledBy::PendingPods
    });
    memory.resume(facts.now);
    let rules = scale_down::rules::Rules::new(facts);
    let is_idle = |member: &snapshot::Member| rules.is_idle(member);
    let demand = scale_up::scale_up(&mut snapshot, &placeholders, &is_idle, memory, &mut decision);
    scale_down::scale_down(&mut snapshot, &demand, memory, &mut decision);
    for orders in decision.orders.values_mut() {
        Order::sort(orders);
    }
    decision.report.pending.sort_by_key(|answer| answer.outcome);
    decision
}
