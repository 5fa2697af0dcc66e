//! What the autoscaler and the service hand each other.

mod blocked;
mod order;
mod snapshot;

pub use blocked::{Blocked, Scarcity};
pub use order::{NewVm, Order};
pub use snapshot::GroupsSnapshot;
