//! Reads a node group's definition, and finds every fault in it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    sizes::{read_sizes, read_warm_pool},
    sizing::{read_limits, read_sizing, read_weight},
    time::{read_disruption, read_headroom, read_max_age, read_schedules},
};
use crate::model::{
    Catalog, CloudConfig, Definition, FaultType::*, Faults, Fields, GPU_LABEL, GROUP_LABEL, GroupName,
    HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, KubernetesVersion, MachineTypeName, SPARE_TAINT, Taint, WARM_TAINT,
    ZONE_LABEL, ZoneName, check_label_key, check_label_value, check_name, did_you_mean, read_mounts,
    read_object, read_repair, read_roll_limits, read_scale_down,
};

/// The first release in the package repositories that nodeherd installs from.
const OLDEST_MINOR: u16 = 28;

const OWN_LABELS: [&str; 6] =
    [crate::model::SIZE_LABEL, GROUP_LABEL, GPU_LABEL, ZONE_LABEL, INSTANCE_TYPE_LABEL, HOSTNAME_LABEL];
const OWN_KUBELET_ARGS: [&str; 8] = [
    "provider-id",
    "node-labels",
    "register-with-taints",
    "register-node",
    "hostname-override",
    "kubeconfig",
    "bootstrap-kubeconfig",
    "config",
];

impl Definition {
    /// Reads and checks a definition, as a replacement for `current` if there is one.
    pub fn read(body: Value, catalog: &Catalog, current: Option<&Self>) -> Result<Self, Faults> {
        read_object(body, |fields| {
            // A reply carries it, and a reply may be sent back as it is.
            let status = fields.optional::<Value>("status").unwrap_or_default();
            if status["cloudInitHidden"] == true && !fields.has("cloudInit") {
                fields.fault(
                    "cloudInit",
                    Required,
                    "was hidden from whoever exported this; export it as an admin",
                );
            }
            let name = fields.required::<GroupName>("name");
            if let Some(name) = &name {
                fields.check("name", check_name(name.as_str()));
            }
            let machine_type = read_machine_type(fields, catalog);
            let zones = read_zones(fields, catalog, current);
            let sizes = read_sizes(fields, &catalog.policy);
            let (max_surge, max_unavailable) = read_roll_limits(fields);
            let scaled_by = fields.optional("scaledBy").unwrap_or_default();
            let zone_order = fields.optional("zoneOrder").unwrap_or_default();
            let placement = fields.optional("placement").unwrap_or_default();
            let mut scale_down = read_scale_down(fields);
            let sizing = read_sizing(fields, catalog);
            scale_down.replace = scale_down.replace.or(sizing.as_ref().map(|_| true));
            let limits = read_limits(fields);
            let weight = read_weight(fields);
            let warm_pool = read_warm_pool(fields);
            let schedules = read_schedules(fields, sizes.map(|(_, max)| max));
            let headroom = read_headroom(fields);
            let max_age = read_max_age(fields);
            let disruption = read_disruption(fields);
            let repair = read_repair(fields);
            let drain = crate::model::read_drain_rules(fields);
            let mounts = read_mounts(fields, catalog, &zones);
            let labels = fields.string_map("labels", check_label);
            let mut seen_taints = Vec::new();
            let taints = read_taints(fields, "taints", &mut seen_taints);
            let startup_taints = read_taints(fields, "startupTaints", &mut seen_taints);
            let kubelet_args = fields.string_map("kubeletArgs", check_kubelet_arg);
            let kubernetes_version = read_version(fields);
            let image = read_image(fields, catalog, &zones);
            let cloud_init = read_cloud_init(fields, catalog, &zones, current);
            let (min_size, max_size) = sizes?;
            let definition = Self {
                name: name?,
                machine_type: machine_type?,
                zones,
                zone_order,
                placement,
                max_size,
                min_size,
                scaled_by,
                warm_pool,
                scale_down,
                sizing,
                limits,
                weight,
                schedules,
                headroom,
                max_age,
                disruption,
                max_surge,
                max_unavailable,
                repair,
                drain,
                mounts,
                labels,
                taints,
                startup_taints,
                kubelet_args,
                kubernetes_version,
                image,
                cloud_init,
            };
            definition.check_providers(fields, catalog);
            definition.check_sizing(fields, catalog);
            definition.check_time(fields, catalog);
            Some(definition)
        })
    }
}

pub(super) fn not_among<K: ToString, V>(what: &str, name: &K, known: &BTreeMap<K, V>) -> String {
    let known: Vec<_> = known.keys().map(K::to_string).collect();
    let name = name.to_string();
    format!(
        "there is no {what} `{name}` among {}{}",
        known.join(", "),
        did_you_mean(&name, known.iter().map(String::as_str))
    )
}

fn read_machine_type(fields: &mut Fields, catalog: &Catalog) -> Option<MachineTypeName> {
    let name = fields.required("machineType")?;
    if !catalog.machine_types.contains_key(&name) {
        fields.fault("machineType", NotFound, not_among("machine type", &name, &catalog.machine_types));
    }
    Some(name)
}

fn read_zones(fields: &mut Fields, catalog: &Catalog, current: Option<&Definition>) -> Vec<ZoneName> {
    // A zone that has left the configuration may leave the group too.
    let kept: Vec<&ZoneName> =
        current.iter().flat_map(|old| &old.zones).filter(|zone| catalog.zones.contains_key(zone)).collect();
    let mut seen = Vec::new();
    let zones = fields.required_list("zones", |faults, path, value| {
        let zone: ZoneName = faults.read(path, value)?;
        if !catalog.zones.contains_key(&zone) {
            faults.add(path, NotFound, not_among("zone", &zone, &catalog.zones));
        } else if seen.contains(&zone) {
            faults.add(path, Invalid, format!("zone `{zone}` is listed twice"));
        }
        seen.push(zone.clone());
        Some(zone)
    });
    let is_appended = zones.is_empty() || zones.iter().take(kept.len()).eq(kept.iter().copied());
    if catalog.policy.append_only_zones && !is_appended {
        let kept: Vec<_> = kept.iter().map(|zone| zone.as_str()).collect();
        let rule = "policy.append_only_zones is set, so zones may be appended, but not removed or reordered";
        fields.fault("zones", Forbidden, format!("{rule}; the list must start with {}", kept.join(", ")));
    }
    zones
}

fn check_label(faults: &mut Faults, path: &str, key: &str, value: &str) {
    if OWN_LABELS.contains(&key) {
        faults.add(path, Forbidden, "this label is set for you on every node");
    }
    faults.check(path, check_label_key(key));
    faults.check(path, check_label_value(value).map_err(|rule| format!("the value {rule}")));
}

fn read_taints(fields: &mut Fields, key: &str, seen: &mut Vec<Taint>) -> Vec<Taint> {
    fields.list(key, |faults, path, value| {
        let taint = faults.object(path, value, |fields| {
            let key = fields.required::<String>("key");
            if let Some(key) = &key {
                fields.check("key", check_label_key(key));
            }
            let value = fields.optional::<String>("value").unwrap_or_default();
            fields.check("value", check_label_value(&value));
            let effect = fields.required("effect");
            Some(Taint { key: key?, value, effect: effect? })
        })?;
        if taint.key == WARM_TAINT {
            faults.add(path, Forbidden, "this taint marks the VMs of a warm pool");
        } else if taint.key == SPARE_TAINT {
            faults.add(path, Forbidden, "this taint marks the nodes that a group could do without");
        } else if seen.iter().any(|other| other.same_slot(&taint)) {
            faults.add(path, Invalid, "another taint has the same key and effect");
        }
        seen.push(taint.clone());
        Some(taint)
    })
}

fn check_kubelet_arg(faults: &mut Faults, path: &str, name: &str, value: &str) {
    if OWN_KUBELET_ARGS.contains(&name) {
        faults.add(path, Forbidden, "nodeherd or kubeadm sets this flag");
    } else if !crate::model::is_dns_label(name) {
        faults.add(path, Invalid, "must be a flag's name without the leading dashes, such as `max-pods`");
    }
    // kubeadm writes the flags unquoted into a file that systemd splits and expands.
    if value.contains(|c: char| c.is_whitespace() || c.is_control() || "\"'\\$`".contains(c)) {
        faults.add(path, Invalid, "the value cannot hold spaces, quotes, backslashes or `$`");
    }
}

fn read_version(fields: &mut Fields) -> Option<KubernetesVersion> {
    let version: KubernetesVersion = fields.optional("kubernetesVersion")?;
    if version.minor < OLDEST_MINOR {
        fields.fault("kubernetesVersion", Invalid, format!("must be 1.{OLDEST_MINOR} or later"));
    }
    Some(version)
}

fn read_image(fields: &mut Fields, catalog: &Catalog, zones: &[ZoneName]) -> Option<String> {
    let needs_image = |name: &&ZoneName| {
        catalog
            .zones
            .get(name)
            .is_some_and(|zone| zone.image.is_none() && !zone.provider.capabilities().default_image)
    };
    if let Some(zone) = zones.iter().find(needs_image).filter(|_| !fields.has("image")) {
        fields.fault("image", Required, format!("zone `{zone}` has no default image"));
    }
    let image: String = fields.optional("image")?;
    fields.check("image", check_image(&image));
    Some(image)
}

fn read_cloud_init(
    fields: &mut Fields,
    catalog: &Catalog,
    zones: &[ZoneName],
    current: Option<&Definition>,
) -> Option<String> {
    let text: String = fields.optional("cloudInit")?;
    let is_stored = current.is_some_and(|group| group.cloud_init.as_ref() == Some(&text));
    let config = if is_stored { CloudConfig::parse(&text) } else { CloudConfig::parse_new(&text) };
    let mut zones = zones.iter().filter_map(|name| catalog.zones.get_key_value(name));
    fields.check(
        "cloudInit",
        config
            .and_then(|config| zones.try_for_each(|(name, zone)| config.check_provider(name, zone.provider))),
    );
    Some(text)
}

pub fn check_image(image: &str) -> Result<(), String> {
    if image.trim().is_empty()
        || image.len() > 1024
        || image.starts_with('-')
        || image.contains(char::is_control)
    {
        return Err("must be an image's name: one line that does not start with a dash".into());
    }
    Ok(())
}
