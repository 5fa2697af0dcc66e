//! kube-scheduler's filters, and packing, with reasons. No I/O.
//!
//! Pods that the filters cannot tell apart share one interned [`Shape`], so work grows with the
//! number of shapes and nodes rather than with the number of pods.

mod admission;
mod csi;
mod cut;
mod filters;
mod host;
mod labels;
mod offer;
mod pack;
mod preferences;
mod ranking;
mod read;
mod refusal;
mod relocate;
mod resources;
mod shape;
mod simulation;
mod sizing;
mod storage;
#[cfg(test)]
mod tests;
mod topology;

pub use admission::Admission;
pub use csi::{AttachLimits, Capacity, attach_limits};
pub(crate) use cut::Cut;
pub use host::{Host, HostTaint};
pub use labels::Selector;
pub use offer::{LimitId, Limits, Offer, Site, Template};
pub use pack::{Added, Batch, Packer, Placed, Wishes};
pub use read::{admit_template, daemon_shape, shape_of, template_requests};
pub use refusal::{Predicate, Refusal, RefusalType};
pub(crate) use relocate::Moves;
pub use relocate::{Evictee, Mover, Stuck};
pub use resources::Resources;
pub use shape::{NodeRules, Shape, SharedShape};
pub use simulation::{NodeId, ShapeId, Simulation, Surroundings};
pub use sizing::{HostRoom, Meters, Range};
pub use storage::{Claim, Storage, StorageClass, Volume};

pub use crate::model::{LabelSet, Symbol, symbol};

type Map<K, V> = foldhash::HashMap<K, V>;
