//! What the API shows of each record. `http` serves these types, and `cli` reads them.

mod autoscale;
mod calendar;
mod catalog;
mod diff;
mod explanation;
mod groups;
mod images;
mod list;
mod reload;
mod resource;
mod tokens;
mod vms;

pub use autoscale::{KeptNodeView, Outcome, PendingPodView};
pub(crate) use calendar::{Calendar, CalendarItem, CalendarKind, Scheduled};
pub(crate) use catalog::HostView;
pub use catalog::{ClusterView, MachineTypeView, ZoneView};
pub(crate) use diff::{DiffAction, FieldChange, GroupDiff, field_changes};
pub use explanation::{Explanation, GroupVerdict, NodeSize, PlanStep, WorkloadVerdict};
pub use groups::{GroupStatus, GroupView};
pub(crate) use images::{CopyState, ImageInZone, ImageState, ImageView};
pub use list::{List, Page};
pub(crate) use reload::Reloaded;
pub(crate) use resource::{ResourceView, resource_of};
pub use tokens::{NewToken, SignInLink};
pub use vms::VmView;
