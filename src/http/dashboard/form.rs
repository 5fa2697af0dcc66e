//! A group's definition as a form, and back.

use serde_json::{Map, Value, json};

use crate::model::{Definition, Fault, ZoneName, fingerprint};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Number,
    Switch,
    /// Yes, no, or the default.
    Flag,
    MachineType,
    /// One on each line.
    Names,
    /// Values and their labels.
    Choice(&'static [(&'static str, &'static str)]),
    Zones,
    /// `key=value` on each line.
    Pairs,
    Taints,
    Mounts,
    /// A YAML mapping on each line.
    Mappings,
    Document,
}

pub struct Field {
    /// Its path in the definition, and its name in the form.
    pub key: &'static str,
    pub label: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

const fn field(key: &'static str, label: &'static str, kind: Kind, help: &'static str) -> Field {
    Field { key, label, kind, help }
}

const SCALERS: &[(&str, &str)] = &[
    ("api", "People and webhooks"),
    ("pendingPods", "Pending pods"),
    ("clusterAutoscaler", "Cluster Autoscaler"),
];
const FLAG: &[(&str, &str)] = &[("", "If VM sizes follow the pods"), ("true", "Yes"), ("false", "No")];
const REMOVALS: &[(&str, &str)] =
    &[("underused", "Empty and underused nodes"), ("empty", "Empty nodes"), ("never", "No nodes")];

/// These two say how to apply a definition, and are no part of one.
pub const STARTING_SIZE: Field = field("size", "Starting size", Kind::Number, "Empty starts at the minimum.");
pub const ZONE_SEQUENCE: Field = field(
    "zoneSequence",
    "Order of the zones",
    Kind::Text,
    "Their names, with commas. Zones that the group has and that are not named come first.",
);

pub const SECTIONS: [(&str, &[Field]); 8] = [
    (
        "Size and place",
        &[
            field("name", "Name", Kind::Text, "Lower-case letters, digits and dashes."),
            field("machineType", "Machine type", Kind::MachineType, ""),
            field("minSize", "Minimum size", Kind::Number, ""),
            field("maxSize", "Maximum size", Kind::Number, ""),
            field(
                "warmPool",
                "Warm pool",
                Kind::Number,
                "Extra VMs that wait on disk, to be Ready in seconds.",
            ),
            field("limits.cpus", "CPUs of all VMs together", Kind::Number, "Empty sets no limit."),
            field("limits.memory", "Memory of all VMs together", Kind::Text, "Such as 256Gi."),
            field("scaledBy", "Scaled by", Kind::Choice(SCALERS), "A person can always resize it."),
            field(
                "zones",
                "Zones",
                Kind::Zones,
                "The VMs in a zone that you untick are replaced in the others.",
            ),
            field(
                "zoneOrder",
                "Fill the zones",
                Kind::Choice(&[("balanced", "Evenly"), ("ordered", "In order")]),
                "",
            ),
            field(
                "placement",
                "Hosts",
                Kind::Choice(&[("any", "Any"), ("spread", "Another for each VM")]),
                "A change replaces VMs.",
            ),
        ],
    ),
    (
        "When scaled by pending pods",
        &[
            field("scaleDown.when", "Remove", Kind::Choice(REMOVALS), ""),
            field(
                "scaleDown.after",
                "Once unneeded for",
                Kind::Text,
                "Also the pause after a scale-up, unless nodes are replaced.",
            ),
            field("scaleDown.replace", "Replace nodes by cheaper ones", Kind::Flag, ""),
            field(
                "weight",
                "Weight",
                Kind::Number,
                "0 to 100. Of the groups that a pod fits, the highest goes first.",
            ),
            field(
                "headroom.pods",
                "Spare room, in pods",
                Kind::Number,
                "Kept free for pods that are not there yet.",
            ),
            field("headroom.cpu", "CPU of each spare pod", Kind::Text, "Such as 2 or 500m."),
            field("headroom.memory", "Memory of each spare pod", Kind::Text, "Such as 4Gi."),
        ],
    ),
    (
        "VM sizes that follow the pods",
        &[
            field(
                "sizing.cpus.min",
                "Fewest CPUs of a VM",
                Kind::Number,
                "Fill in all four, or list machine types.",
            ),
            field("sizing.cpus.max", "Most CPUs of a VM", Kind::Number, ""),
            field("sizing.memory.min", "Least memory of a VM", Kind::Text, "Such as 2Gi."),
            field("sizing.memory.max", "Most memory of a VM", Kind::Text, ""),
            field("sizing.machineTypes", "Or these types", Kind::Names, "One machine type on each line."),
        ],
    ),
    (
        "By the clock",
        &[
            field(
                "schedules",
                "Schedules",
                Kind::Mappings,
                "One on each line: {name: office, cron: \"0 8 * * mon-fri\", for: 10h, timeZone: Europe/Berlin, minSize: 5}",
            ),
            field("maxAge", "Replace each VM within", Kind::Text, "Such as 30d. Empty keeps VMs for good."),
            field(
                "disruption.budget",
                "Nodes out at once",
                Kind::Text,
                "For rolls, expiry and consolidation. A number, or a share such as 10%.",
            ),
            field(
                "disruption.windows",
                "Disruption windows",
                Kind::Mappings,
                "Outside of them, none of those starts. One on each line: {cron: \"0 2 * * *\", for: 3h, timeZone: Europe/Berlin}",
            ),
        ],
    ),
    (
        "Nodes",
        &[
            field("labels", "Labels", Kind::Pairs, "One on each line: tier=web"),
            field("taints", "Taints", Kind::Taints, "One on each line: gpu=yes:NoSchedule"),
            field(
                "startupTaints",
                "Startup taints",
                Kind::Taints,
                "For something else, such as Cilium, to remove.",
            ),
        ],
    ),
    (
        "Machines: a change here replaces VMs",
        &[
            field("image", "Image", Kind::Text, "Empty takes the zone's."),
            field("kubernetesVersion", "Kubernetes version", Kind::Text, "Empty follows the cluster."),
            field("kubeletArgs", "Kubelet arguments", Kind::Pairs, "One on each line: max-pods=200"),
            field("mounts", "Mounts", Kind::Mounts, "On Multipass. One on each line: /host/path:/guest/path"),
            field(
                "cloudInit",
                "cloud-init",
                Kind::Document,
                "Cloud-config or a script. Only admins can read it.",
            ),
        ],
    ),
    (
        "Updates and repair",
        &[
            field("maxSurge", "Extra machines in a roll", Kind::Text, "A number, or a share such as 25%."),
            field("maxUnavailable", "Missing nodes in a roll", Kind::Text, "A number or a share."),
            field("repair.after", "Replace a NotReady node after", Kind::Text, "Such as 90s or 10m."),
            field(
                "repair.keepFailed",
                "Keep a failed VM for",
                Kind::Text,
                "For debugging. Empty keeps none.",
            ),
            field("repair.enabled", "Repair unhealthy nodes", Kind::Switch, ""),
        ],
    ),
    (
        "When a node leaves",
        &[
            field(
                "drain.deadline",
                "In a roll, let pods finish for",
                Kind::Text,
                "Such as 6h. Empty waits for as long as they run.",
            ),
            field(
                "drain.localVolumes",
                "Data on a node",
                Kind::Choice(&[("keep", "Keeps its node"), ("discard", "Is destroyed with it")]),
                "",
            ),
            field(
                "drain.emptyDirs",
                "A pod with an emptyDir",
                Kind::Choice(&[
                    ("keep", "Stops a scale-down"),
                    ("discard", "May be moved, and loses its files"),
                ]),
                "",
            ),
            field(
                "drain.ignore",
                "Pods that hold no node",
                Kind::Mappings,
                "One on each line: {namespace: longhorn-system, ownerKind: InstanceManager}",
            ),
        ],
    ),
];

pub fn fields() -> impl Iterator<Item = &'static Field> {
    SECTIONS.iter().flat_map(|(_, fields)| *fields)
}

/// Names and texts, as a browser sends them.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct Entries(pub Vec<(String, String)>);

/// A field that someone else has changed while the form was open.
pub struct OtherEdit {
    pub field: &'static Field,
    pub text: String,
    /// The form has another value for it.
    pub is_overwritten: bool,
}

impl Field {
    pub fn owns(&self, fault: &Fault) -> bool {
        fault.field.strip_prefix(self.key).is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '.']))
    }

    pub fn choices(&self) -> &'static [(&'static str, &'static str)] {
        if let Kind::Choice(choices) = self.kind { choices } else { FLAG }
    }

    /// Its lines are cron expressions with a length.
    pub fn is_timed(&self) -> bool {
        matches!(self.key, "schedules" | "disruption.windows")
    }

    fn digest(&self, entries: &Entries) -> String {
        fingerprint(&self.value_of(entries)).chars().take(12).collect()
    }

    fn pointer(&self) -> String {
        format!("/{}", self.key.replace('.', "/"))
    }

    fn texts_of(&self, value: &Value) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let items = value.as_array().into_iter().flatten();
        let lines: Vec<String> = match self.kind {
            Kind::Zones => return items.map(text).collect(),
            Kind::Flag if value.is_boolean() => vec![text(value)],
            // A definition may leave out a default, but a browser always sends one of the choices.
            Kind::Choice([(default, _), ..]) if value.is_null() => vec![(*default).into()],
            _ if value.is_null() || *value == false => return Vec::new(),
            Kind::Pairs => value
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| format!("{key}={}", text(value)))
                .collect(),
            Kind::Taints => items
                .filter_map(|item| serde_json::from_value::<crate::model::Taint>(item.clone()).ok())
                .map(|taint| taint.to_string())
                .collect(),
            Kind::Mounts => items
                .map(|mount| format!("{}:{}", text(&mount["hostPath"]), text(&mount["guestPath"])))
                .collect(),
            Kind::Mappings | Kind::Names => items.map(text).collect(),
            _ => vec![text(value)],
        };
        vec![lines.join("\n")]
    }

    pub fn value_of(&self, entries: &Entries) -> Value {
        let text = entries.first(self.key).replace("\r\n", "\n");
        let lines = entries.lines(self.key);
        let split = |line: &str, at: char| {
            line.split_once(at)
                .map_or((line.to_owned(), String::new()), |(a, b)| (a.trim().into(), b.trim().into()))
        };
        match self.kind {
            Kind::Zones => entries.all(self.key).collect(),
            Kind::Switch => (!text.is_empty()).into(),
            _ if text.trim().is_empty() => Value::Null,
            Kind::Text | Kind::MachineType | Kind::Choice(_) => text.trim().into(),
            Kind::Number => text.trim().parse::<i64>().map_or(text.as_str().into(), Value::from),
            Kind::Document => text.as_str().into(),
            Kind::Flag => text.parse::<bool>().map_or(text.as_str().into(), Value::from),
            Kind::Names => lines.collect(),
            Kind::Pairs => lines
                .map(|line| split(line, '='))
                .map(|(key, value)| (key, Value::from(value)))
                .collect::<Map<_, _>>()
                .into(),
            Kind::Mounts => lines
                .map(|line| split(line, ':'))
                .map(|(host, guest)| json!({"hostPath": host, "guestPath": guest}))
                .collect(),
            // The service says what is wrong with a line that is no mapping.
            Kind::Mappings => lines
                .map(|line| {
                    serde_saphyr::from_str(line.trim_start_matches("- ")).unwrap_or(Value::from(line))
                })
                .collect(),
            Kind::Taints => {
                let taint = |(pair, effect): (String, String)| {
                    let (key, value) = split(&pair, '=');
                    json!({"key": key, "value": value, "effect": Some(effect).filter(|effect| !effect.is_empty())})
                };
                lines.map(|line| taint(split(line, ':'))).collect()
            }
        }
    }
}

impl Entries {
    pub fn of(definition: &Definition) -> Self {
        let definition = json!(definition);
        let entries = |field: &'static Field| {
            let texts = field.texts_of(definition.pointer(&field.pointer()).unwrap_or(&Value::Null));
            texts.into_iter().map(|text| (field.key.to_owned(), text))
        };
        Self(fields().flat_map(entries).collect())
    }

    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, text)| text.as_str())
    }

    pub fn first<'a>(&'a self, key: &'a str) -> &'a str {
        self.all(key).next().unwrap_or_default()
    }

    /// Those that are not blank, which are the items of a list.
    pub fn lines<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.first(key).lines().map(str::trim).filter(|line| !line.is_empty())
    }

    pub fn zone_sequence(&self) -> Vec<&str> {
        let names = self.first(ZONE_SEQUENCE.key).split(|c: char| c == ',' || c.is_whitespace());
        names.filter(|name| !name.is_empty()).collect()
    }

    /// A browser sends the ticked zones in the page's order. This gives them the one that was asked for.
    pub fn order_zones(&mut self, kept: &[ZoneName]) {
        let (sequence, mut zones) =
            (self.zone_sequence(), self.all("zones").map(String::from).collect::<Vec<_>>());
        zones.sort_by_key(|zone| match sequence.iter().position(|named| named == zone) {
            Some(place) => kept.len() + place,
            None => kept.iter().position(|kept| kept.as_str() == zone).unwrap_or(usize::MAX),
        });
        self.0.retain(|(key, _)| key != "zones");
        self.0.extend(zones.into_iter().map(|zone| ("zones".into(), zone)));
    }

    /// What each field holds, in short. A form carries that of the definition which it was filled from.
    pub fn version(&self) -> String {
        fields().map(|field| field.digest(self)).collect::<Vec<_>>().join(".")
    }

    /// Takes in what others have saved since the form was filled, except where it was typed over. Tells what that is.
    pub fn catch_up(&mut self, current: &Definition) -> Vec<OtherEdit> {
        let (version, saved) = (self.first("version").to_owned(), Self::of(current));
        let mut edits = Vec::new();
        // So it is when a form is sent twice.
        if self.version() == saved.version() {
            return edits;
        }
        for (field, was) in fields().zip(version.split('.').chain(std::iter::repeat(""))) {
            if field.digest(&saved) == was {
                continue;
            }
            let is_touched = ![was, &field.digest(&saved)].contains(&field.digest(self).as_str());
            if field.kind == Kind::Zones && is_touched {
                self.merge_zones(&saved);
            } else if !is_touched {
                self.0.retain(|(key, _)| key != field.key);
                self.0.splice(..0, saved.0.iter().filter(|(key, _)| key == field.key).cloned());
            }
            let text = saved.all(field.key).collect::<Vec<_>>().join("\n");
            edits.push(OtherEdit { field, text, is_overwritten: is_touched && field.kind != Kind::Zones });
        }
        edits
    }

    /// What was ticked and unticked in the form, on top of the zones that have been `saved` meanwhile.
    fn merge_zones(&mut self, saved: &Self) {
        let has = |key: &str, zone: &str| self.all(key).any(|it| it == zone);
        let kept = saved.all("zones").filter(|zone| has("zones", zone) || !has("zonesBefore", zone));
        let is_added = |zone: &&str| !has("zonesBefore", zone) && saved.all("zones").all(|it| it != *zone);
        let zones: Vec<_> = kept.chain(self.all("zones").filter(is_added)).map(String::from).collect();
        self.0.retain(|(key, _)| key != "zones");
        self.0.extend(zones.into_iter().map(|zone| ("zones".into(), zone)));
    }

    /// A field that was not touched keeps its value to the byte. Browsers rewrite line ends, and that must roll no VM.
    pub fn applied_to(&self, current: &Definition) -> Value {
        let (mut body, shown) = (json!(current), Self::of(current));
        for field in fields().filter(|field| field.value_of(self) != field.value_of(&shown)) {
            let slot = field.key.split('.').fold(&mut body, |object, key| &mut object[key]);
            *slot = field.value_of(self);
        }
        for path in ["/sizing/cpus", "/sizing/memory", "/sizing", "/headroom"] {
            let is_blank =
                |it: &&mut Value| it.as_object().is_some_and(|all| all.values().all(Value::is_null));
            body.pointer_mut(path).filter(is_blank).map(Value::take);
        }
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_typed_changes() {
        let current = Definition {
            cloud_init: Some("a: 1\r\nb: 2\n".into()),
            image: Some("old".into()),
            ..Definition::default()
        };
        let mut entries = Entries::of(&current);
        entries
            .0
            .retain(|(key, _)| !["cloudInit", "image", "taints", "repair.enabled"].contains(&key.as_str()));
        entries.0.extend(
            [("cloudInit", "a: 1\r\nb: 2\r\n"), ("taints", " gpu = yes : NoSchedule\r\n\r\n")]
                .map(|(key, text)| (key.into(), text.into())),
        );
        let mut expected = json!(current);
        expected["image"] = Value::Null;
        expected["repair"]["enabled"] = false.into();
        expected["taints"] = json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]);
        assert_eq!(entries.applied_to(&current), expected);
    }

    #[test]
    fn each_choice_holds_one_that_a_browser_can_send() {
        let entries = Entries::of(&Definition::default());
        for field in fields().filter(|field| matches!(field.kind, Kind::Choice(_))) {
            let held = entries.first(field.key);
            assert!(field.choices().iter().any(|(choice, _)| *choice == held), "{}", field.key);
        }
    }

    #[test]
    fn a_form_takes_in_what_others_saved_unless_it_was_typed_over() {
        let opened = Definition { max_size: 3, ..Definition::default() };
        let saved = Definition { min_size: 1, max_size: 5, ..opened.clone() };
        let mut form = Entries::of(&Definition { max_size: 9, warm_pool: 2, ..opened.clone() });
        form.0.push(("version".into(), Entries::of(&opened).version()));
        assert!(form.catch_up(&opened).is_empty());
        let edits: Vec<_> =
            form.catch_up(&saved).into_iter().map(|it| (it.field.key, it.text, it.is_overwritten)).collect();
        assert_eq!(edits, [("minSize", "1".into(), false), ("maxSize", "5".into(), true)]);
        assert_eq!(form.applied_to(&saved), json!(Definition { max_size: 9, warm_pool: 2, ..saved }));
    }
}
