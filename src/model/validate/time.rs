//! Reads `schedules`, `headroom`, `maxAge` and `disruption`.

use std::time::Duration;

use serde_json::Value;

use crate::model::{
    Catalog, Definition, Disruption, FaultType::*, Fields, Headroom, MAX_WARM_POOL, ScaledBy, Schedule,
    Totals, Window, check_label_value, parse_cron, parse_time_zone, quantity, read_duration,
};

/// Of schedules, and of windows.
const MOST_ENTRIES: usize = 50;
const SHORTEST_AGE: Duration = Duration::from_secs(10);
const MOST_HEADROOM_PODS: u32 = 1000;

fn read_at_least(fields: &mut Fields, key: &str, shortest: Duration) -> Option<Duration> {
    let duration = read_duration(fields, key)?;
    let rule = || format!("must be at least {}", humantime::format_duration(shortest));
    fields.check(key, Some(duration).filter(|it| *it >= shortest).ok_or_else(rule))
}

fn read_window(fields: &mut Fields) -> Option<Window> {
    let cron =
        fields.required::<String>("cron").map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    let cron = cron.filter(|cron| fields.check("cron", parse_cron(cron)).is_some());
    if !fields.has("for") {
        fields.fault("for", Required, "is required; say how long it lasts, such as \"10h\"");
    }
    let length = read_at_least(fields, "for", Duration::from_secs(1));
    let name = fields.optional::<String>("timeZone").unwrap_or("UTC".into());
    let zone = fields.check("timeZone", parse_time_zone(name.trim()));
    Some(Window { cron: cron?, length: length?, time_zone: zone?.iana_name().unwrap_or(name.trim()).into() })
}

fn read_entries<T>(fields: &mut Fields, key: &str, mut read: impl FnMut(&mut Fields) -> Option<T>) -> Vec<T> {
    let entries = fields.list(key, |faults, path, value| faults.object(path, value, &mut read));
    if entries.len() > MOST_ENTRIES {
        fields.fault(key, Invalid, format!("has {} entries; the limit is {MOST_ENTRIES}", entries.len()));
    }
    entries
}

/// `max_size` is the group's, if that could be read.
pub(crate) fn read_schedules(fields: &mut Fields, max_size: Option<u32>) -> Vec<Schedule> {
    let mut names = Vec::new();
    read_entries(fields, "schedules", |fields| {
        let name = fields.required::<String>("name");
        match &name {
            Some(name) if name.is_empty() => fields.fault("name", Required, "must not be empty"),
            Some(name) if names.contains(name) => {
                fields.fault("name", Invalid, "another schedule has this name")
            }
            Some(name) => _ = fields.check("name", check_label_value(name)),
            None => {}
        }
        names.extend(name.clone());
        if !fields.has("minSize") && !fields.has("warmPool") {
            fields.fault("minSize", Required, "is required, unless the schedule has a `warmPool`");
        }
        let min_size = fields.optional("minSize");
        let warm_pool = fields.optional("warmPool");
        if let Some(max) = max_size.filter(|max| min_size > Some(*max)) {
            fields.fault("minSize", Invalid, format!("must be at most maxSize, which is {max}"));
        }
        if warm_pool > Some(MAX_WARM_POOL) {
            fields.fault("warmPool", Invalid, format!("must be at most {MAX_WARM_POOL}"));
        }
        let Window { cron, length, time_zone } = read_window(fields)?;
        Some(Schedule { name: name?, cron, length, time_zone, min_size, warm_pool })
    })
}

pub(super) fn read_max_age(fields: &mut Fields) -> Option<Duration> {
    read_at_least(fields, "maxAge", SHORTEST_AGE)
}

pub(crate) fn read_disruption(fields: &mut Fields) -> Disruption {
    let read = |fields: &mut Fields| {
        Some(Disruption {
            budget: fields.optional("budget"),
            windows: read_entries(fields, "windows", read_window),
        })
    };
    fields.object("disruption", read).unwrap_or_default()
}

pub(super) fn read_headroom(fields: &mut Fields) -> Option<Headroom> {
    fields.object("headroom", |fields| {
        if !fields.has("cpu") && !fields.has("memory") {
            fields.fault("cpu", Required, "is required, unless there is a `memory`");
        }
        let pods = fields.required("pods");
        if pods > Some(MOST_HEADROOM_PODS) {
            fields.fault("pods", Invalid, format!("must be at most {MOST_HEADROOM_PODS}"));
        }
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
        let cpu = fields.optional("cpu").map(text);
        if cpu.as_deref().is_some_and(|cpu| quantity(cpu).is_none()) {
            fields.fault("cpu", Invalid, "must be a number of CPUs, such as 2 or \"500m\"");
        }
        let memory = fields.optional("memory");
        Some(Headroom { pods: pods?, cpu, memory })
    })
}

impl Definition {
    pub(crate) fn largest_warm_pool(&self) -> u32 {
        self.schedules.iter().filter_map(|it| it.warm_pool).fold(self.warm_pool, u32::max)
    }

    pub(super) fn check_time(&self, fields: &mut Fields, catalog: &Catalog) {
        let base = catalog.machine_types.get(&self.machine_type);
        for schedule in &self.schedules {
            let needed = base.map(|it| Totals::of(it, schedule.min_size.unwrap_or(0))).unwrap_or_default();
            if let Some(limit) = self.limits.passed(Totals::default(), needed) {
                fields.fault(
                    "limits",
                    Invalid,
                    format!("leave no room for schedule {}: {limit}", schedule.name),
                );
            }
        }
        let Some(headroom) = &self.headroom else { return };
        if self.scaled_by != ScaledBy::PendingPods {
            let rule = "needs `scaledBy: pendingPods`, because only then does nodeherd add nodes for pods";
            fields.fault("headroom", Forbidden, rule);
        }
        let Some((_, largest)) = self.size_bounds(catalog) else { return };
        let too_large = [
            ("headroom.cpu", headroom.cpu.as_deref().and_then(quantity) > Some(largest.cpus.into())),
            ("headroom.memory", headroom.memory > Some(largest.memory)),
        ];
        for (field, _) in too_large.into_iter().filter(|(_, is_too_large)| *is_too_large) {
            fields.fault(field, Invalid, format!("is for one pod, and the group's largest VM has {largest}"));
        }
    }
}
