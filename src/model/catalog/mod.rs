//! What groups can draw on: machine types, zones and limits, and how much of them is in use.

pub(super) mod allocatable;
pub(super) mod bytes;
pub(super) mod capabilities;
pub(super) mod fleet;
pub(super) mod hosts;
pub(super) mod image_ledger;
pub(super) mod images;
pub(super) mod join;
pub(super) mod limits;
pub(super) mod overhead;
pub(super) mod pci;
pub(super) mod providers;
pub(super) mod settings;
pub(super) mod size;
pub(super) mod zone_state;
