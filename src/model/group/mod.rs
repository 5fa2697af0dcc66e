//! A node group: what an operator declares, and the record of how it is doing.

pub(super) mod autoscaling;
pub(super) mod cloud_config;
pub(super) mod consolidation;
pub(super) mod corrections;
pub(super) mod definition;
pub(super) mod disruption;
pub(super) mod drain_rules;
mod expiry;
pub(super) mod mounts;
pub(super) mod placement;
pub(super) mod record;
pub(super) mod recurrence;
pub(super) mod resource;
pub(super) mod schedules;
pub(super) mod sizing;
pub(super) mod timing;
pub(super) mod upkeep;
pub(super) mod webhook;
