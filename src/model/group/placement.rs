//! Where a group's VMs go, and what each provider can do for it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Catalog, Definition, FaultType::*, Fields, MAX_GROUP_SIZE, ProviderKind, ZoneName};

/// The size of a Hetzner placement group, which the simulator copies.
const MAX_SPREAD: u32 = 10;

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

    /// Refuses what the provider of one of the zones cannot do.
    pub(crate) fn check_providers(&self, fields: &mut Fields, catalog: &Catalog) {
        use ProviderKind::*;
        let among = |kinds: &[ProviderKind]| {
            let is_such =
                |name: &&ZoneName| catalog.zones.get(name).is_some_and(|zone| kinds.contains(&zone.provider));
            self.zones.iter().find(is_such)
        };
        if self.placement == Placement::Spread {
            if let Some(zone) = among(&[Libvirt, Multipass]) {
                fields.fault(
                    "placement",
                    Forbidden,
                    format!("zone `{zone}` is one host, so it cannot spread VMs"),
                );
            }
            let most = self
                .max_size
                .saturating_add(self.warm_pool)
                .saturating_add(self.max_surge.rounded_up(self.max_size.min(MAX_GROUP_SIZE)));
            if let Some(zone) = among(&[Hetzner, Sim]).filter(|_| most > MAX_SPREAD) {
                let rule = format!(
                    "zone `{zone}` spreads at most {MAX_SPREAD} VMs, and maxSize, maxSurge and warmPool come to {most}"
                );
                fields.fault("maxSize", Forbidden, rule);
            }
        }
        let Some(zone) = among(&[Hetzner]) else { return };
        if self.warm_pool > 0 {
            fields.fault(
                "warmPool",
                Forbidden,
                format!("zone `{zone}` is on Hetzner, which bills stopped servers in full"),
            );
        }
        let name = &self.machine_type;
        if catalog.machine_types.get(name).is_some_and(|machine| machine.hetzner.is_none()) {
            let rule = format!(
                "zone `{zone}` needs `hetzner.server_type` in the configuration's [machine_types.{name}]"
            );
            fields.fault("machineType", Invalid, rule);
        }
    }
}
