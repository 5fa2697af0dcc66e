//! Where a group's VMs go.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Definition, ZoneName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Placement {
    #[default]
    Any,
    /// No two of the group's VMs on one physical host.
    Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum ZoneOrder {
    #[default]
    Balanced,
    /// A zone gets VMs only when those before it take none, and loses them first.
    Ordered,
}

impl Definition {
    /// Zones of a lower rank are filled first and emptied last.
    pub fn zone_rank(&self, zone: &ZoneName) -> usize {
        match self.zone_order {
            ZoneOrder::Balanced => 0,
            ZoneOrder::Ordered => self.zones.iter().take_while(|listed| *listed != zone).count(),
        }
    }
}
