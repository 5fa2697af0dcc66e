//! One VM: its record, the transitions between its states, and what holds its node.

pub(super) mod cause;
mod departing;
pub(super) mod departure;
pub(super) mod failure;
pub(super) mod labels_and_taints;
pub(super) mod leaving;
pub(super) mod proposals;
pub(super) mod provider_id;
pub(super) mod record;
pub(super) mod revision;
#[cfg(test)]
mod states;
pub(super) mod steps;
pub(super) mod transitions;
pub(super) mod warm;
