//! What the API shows of each record. `http` serves these types, and `cli` reads them.

mod autoscale;
mod catalog;
mod groups;
mod list;
mod tokens;
mod vms;

pub use autoscale::{KeptNodeView, PendingPodView};
pub use catalog::{ClusterView, MachineTypeView, ZoneView};
pub use groups::{GroupStatus, GroupView};
pub use list::List;
pub use tokens::{NewToken, SignInLink};
pub use vms::VmView;
pub(crate) use vms::impact_of;
