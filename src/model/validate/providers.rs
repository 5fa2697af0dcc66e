//! Refuses a definition that asks for what the provider of one of its zones cannot do.

use crate::model::{
    Capabilities, Catalog, Definition, FaultType::*, Fields, MAX_GROUP_SIZE, MachineTypeName, Placement,
    ProviderKind, Spread, ZoneName,
};

impl Definition {
    pub(super) fn check_providers(&self, fields: &mut Fields, catalog: &Catalog) {
        let zones = || self.zones.iter().filter_map(|name| Some((name, catalog.zones.get(name)?.provider)));
        if self.placement == Placement::Spread {
            self.check_spread(fields, zones().map(|(zone, provider)| (zone, provider.capabilities().spread)));
        }
        let pool_field = if self.warm_pool > 0 { "warmPool" } else { "schedules" };
        let without_pool = zones().find_map(|(zone, provider)| {
            let Capabilities { title, warm_pool, .. } = provider.capabilities();
            Some(format!("zone `{zone}` is on {title}, which {}", warm_pool.err()?))
        });
        if let Some(rule) = without_pool.filter(|_| self.largest_warm_pool() > 0) {
            fields.fault(pool_field, Forbidden, rule);
        }
        for (index, name) in self.machine_types().enumerate() {
            let field =
                index.checked_sub(1).map_or("machineType".into(), |at| format!("sizing.machineTypes[{at}]"));
            self.check_hardware(fields, catalog, name, &field);
        }
        if !catalog.join_method.has_shell() {
            for (field, is_set) in
                [("cloudInit", self.cloud_init.is_some()), (pool_field, self.largest_warm_pool() > 0)]
            {
                if is_set {
                    fields.fault(
                        field,
                        Forbidden,
                        "needs cloud-init and a shell in the VM, and Talos has neither",
                    );
                }
            }
        }
    }

    fn check_hardware(
        &self,
        fields: &mut Fields,
        catalog: &Catalog,
        type_name: &MachineTypeName,
        field: &str,
    ) {
        let Some(machine) = catalog.machine_types.get(type_name) else { return };
        let zones = || self.zones.iter().filter_map(|name| catalog.zones.get_key_value(name));
        let without_size = zones().find_map(|(name, zone)| {
            let key = zone.provider.missing_size_key(machine)?;
            Some(format!("zone `{name}` needs `{key}` in the configuration's [machine_types.{type_name}]"))
        });
        if let Some(rule) = without_size {
            fields.fault(field, Invalid, rule);
        }
        for (name, zone) in zones() {
            let Capabilities { title, data_disks, .. } = zone.provider.capabilities();
            if !data_disks && !machine.data_disks.is_empty() {
                fields.fault(
                    field,
                    Invalid,
                    format!("has data disks, and zone `{name}` is on {title}, which makes none"),
                );
            }
            let unknown = machine.pci_pools().iter().find(|pool| !zone.pci.contains_key(*pool));
            if let Some(pool) = unknown.filter(|_| zone.provider == ProviderKind::Libvirt) {
                let rule = format!(
                    "needs a device of the pool `{pool}`; add that to `pci` in the configuration's [zones.{name}]"
                );
                fields.fault(field, Invalid, rule);
            }
        }
    }

    fn check_spread<'a>(
        &self,
        fields: &mut Fields,
        mut zones: impl Iterator<Item = (&'a ZoneName, Spread)> + Clone,
    ) {
        if let Some((zone, _)) = zones.clone().find(|(_, spread)| *spread == Spread::OneHost) {
            fields.fault(
                "placement",
                Forbidden,
                format!("zone `{zone}` is one host, so it cannot spread VMs"),
            );
        }
        let most = self
            .max_size
            .saturating_add(self.largest_warm_pool())
            .saturating_add(self.max_surge.rounded_up(self.max_size.min(MAX_GROUP_SIZE)));
        let too_many = zones.find_map(|(zone, spread)| match spread {
            Spread::UpTo(limit) if most > limit => Some(format!(
                "zone `{zone}` spreads at most {limit} VMs, and maxSize, maxSurge and warmPool come to {most}"
            )),
            _ => None,
        });
        if let Some(rule) = too_many {
            fields.fault("maxSize", Forbidden, rule);
        }
    }
}
