//! Reads `sizing`, `limits` and `weight`.

use std::fmt::Display;

use serde::de::DeserializeOwned;

use super::definition::not_among;
use crate::model::{
    Bytes, Catalog, CpuRange, Definition, FaultType::*, Fields, GroupLimits, MachineTypeName, MemoryRange,
    ScaledBy, Size, Sizes, Sizing, Totals,
};

const MOST_CPUS: u32 = 4096;
const LEAST_MEMORY: Bytes = Bytes::from_mib(256);
const MOST_WEIGHT: u32 = 100;

pub(super) fn read_sizing(fields: &mut Fields, catalog: &Catalog) -> Option<Sizing> {
    fields.object("sizing", |fields| {
        let has_range = ["cpus", "memory"].map(|key| fields.has(key));
        let cpus = read_range(fields, "cpus", 1, Some(MOST_CPUS)).map(|(min, max)| CpuRange { min, max });
        let memory =
            read_range(fields, "memory", LEAST_MEMORY, None).map(|(min, max)| MemoryRange { min, max });
        let has_list = fields.has("machineTypes");
        let machine_types = read_machine_types(fields, catalog);
        match (has_range, has_list) {
            ([false, false], true) if machine_types.is_empty() => {
                fields.fault("machineTypes", Required, "needs at least one machine type");
            }
            ([true, true], false) | ([false, false], true) => {}
            (_, true) => fields.fault("machineTypes", Forbidden, "cannot be given beside `cpus` or `memory`"),
            ([has_cpus, _], false) => fields.fault(
                if has_cpus { "memory" } else { "cpus" },
                Required,
                "is required; give a range for both `cpus` and `memory`, or a list of `machineTypes`",
            ),
        }
        Some(Sizing { cpus, memory, machine_types })
    })
}

fn read_range<T>(fields: &mut Fields, key: &str, least: T, most: Option<T>) -> Option<(T, T)>
where
    T: DeserializeOwned + Copy + Ord + Display,
{
    fields.object(key, |fields| {
        let min = fields.required::<T>("min");
        let max = fields.required::<T>("max");
        let min = min?;
        let max = max?;
        if min < least {
            fields.fault("min", Invalid, format!("must be at least {least}"));
        } else if min > max {
            fields.fault("min", Invalid, format!("must be at most max, which is {max}"));
        } else if let Some(most) = most.filter(|most| max > *most) {
            fields.fault("max", Invalid, format!("must be at most {most}"));
        }
        Some((min, max))
    })
}

fn read_machine_types(fields: &mut Fields, catalog: &Catalog) -> Vec<MachineTypeName> {
    let mut seen = Vec::new();
    fields.list("machineTypes", |faults, path, value| {
        let name: MachineTypeName = faults.read(path, value)?;
        if !catalog.machine_types.contains_key(&name) {
            faults.add(path, NotFound, not_among("machine type", &name, &catalog.machine_types));
        } else if seen.contains(&name) {
            faults.add(path, Invalid, format!("machine type `{name}` is listed twice"));
        }
        seen.push(name.clone());
        Some(name)
    })
}

pub(super) fn read_limits(fields: &mut Fields) -> GroupLimits {
    let read = |fields: &mut Fields| {
        Some(GroupLimits { cpus: fields.optional("cpus"), memory: fields.optional("memory") })
    };
    fields.object("limits", read).unwrap_or_default()
}

pub(super) fn read_weight(fields: &mut Fields) -> u32 {
    let weight = fields.optional("weight").unwrap_or(0);
    if weight > MOST_WEIGHT {
        fields.fault("weight", Invalid, format!("must be from 0 to {MOST_WEIGHT}"));
    }
    weight
}

impl Definition {
    /// No VM of the group is smaller than the first, or larger than the second.
    pub(super) fn size_bounds(&self, catalog: &Catalog) -> Option<(Size, Size)> {
        let types = || self.machine_types().filter_map(|name| Some(catalog.machine_types.get(name)?.size()));
        self.size_range().or_else(|| types().reduce(Size::at_most).zip(types().reduce(Size::at_least)))
    }

    pub(super) fn check_sizing(&self, fields: &mut Fields, catalog: &Catalog) {
        let base = catalog.machine_types.get(&self.machine_type);
        let at_least = base.map(|machine| Totals::of(machine, self.min_size)).unwrap_or_default();
        if let Some(limit) = self.limits.passed(Totals::default(), at_least) {
            fields.fault("limits", Invalid, format!("leave no room for minSize: {limit}"));
        }
        let least = self.size_bounds(catalog).map(|(least, _)| least);
        // A limit of 0 is a way to stop launches.
        let is_off = self.limits.cpus == Some(0) || self.limits.memory == Some(Bytes(0));
        if let Some(limit) = least
            .filter(|_| !is_off && self.min_size == 0)
            .and_then(|it| self.limits.passed(Totals::default(), it.totals()))
        {
            fields.fault("limits", Invalid, format!("leave no room for the smallest VM: {limit}"));
        }
        let Some(sizing) = &self.sizing else { return };
        if self.scaled_by != ScaledBy::PendingPods {
            fields.fault(
                "sizing",
                Forbidden,
                "needs `scaledBy: pendingPods`, because the pods decide the sizes",
            );
        }
        for (name, zone) in self.zones.iter().filter_map(|name| catalog.zones.get_key_value(name)) {
            let capabilities = zone.provider.capabilities();
            if capabilities.sizes != Sizes::Any && sizing.machine_types.is_empty() {
                let rule = format!(
                    "zone `{name}` is on {}, which has only sizes from its own list; \
                     name them in `sizing.machineTypes`, in place of the ranges",
                    capabilities.title
                );
                fields.fault("sizing", Forbidden, rule);
            }
        }
        let is_arm = |machine: &crate::model::MachineType| machine.arch == Some(crate::model::Arch::Arm64);
        for (index, name) in sizing.machine_types.iter().enumerate() {
            if catalog.machine_types.get(name).zip(base).is_some_and(|(it, base)| is_arm(it) != is_arm(base))
            {
                let rule =
                    format!("has another `arch` than `{}`, and a group has one image", self.machine_type);
                fields.fault(&format!("sizing.machineTypes[{index}]"), Invalid, rule);
            }
        }
    }
}
