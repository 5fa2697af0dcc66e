//! Settings and records of scaling from pending pods.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::model::{Bytes, Fields, GroupName, MachineTypeName, VmName, ZoneName, read_duration};

/// Which nodes a `pendingPods` group gives up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ScaleDown {
    /// `empty` nodes, also `underused` ones whose pods fit elsewhere, or `never`.
    pub when: ScaleDownWhen,
    /// How long a node must be unneeded, and how long nothing is removed after a scale-up.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, default = "10m")]
    pub after: Duration,
    /// Whether nodes are replaced by one that costs less. Default: true with `sizing`, and else false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum ScaleDownWhen {
    Underused,
    Empty,
    Never,
}

impl Default for ScaleDown {
    fn default() -> Self {
        Self { when: ScaleDownWhen::Underused, after: Duration::from_mins(10), replace: None }
    }
}

/// Room that is kept free for pods that are not there yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Headroom {
    /// For how many pods.
    #[schema(maximum = 1000)]
    pub pods: u32,
    /// What each of them requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(examples("500m"))]
    pub cpu: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Bytes>,
}

pub(crate) fn read_scale_down(fields: &mut Fields) -> ScaleDown {
    let default = ScaleDown::default();
    let read = |fields: &mut Fields| {
        Some(ScaleDown {
            when: fields.optional("when").unwrap_or(default.when),
            after: read_duration(fields, "after").unwrap_or(default.after),
            replace: fields.optional("replace"),
        })
    };
    fields.object("scaleDown", read).unwrap_or(default)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub struct Autoscale {
    /// Record as events what the autoscaler would do, and do nothing.
    pub observe_only: bool,
    /// With this table, nodeherd [makes a group](pending-pods.md#making-groups-as-needed) for a pod that fits no other.
    pub provision: Option<Provision>,
}

/// The groups that may be created for pods that fit no other.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(deny_unknown_fields)]
pub struct Provision {
    /// The machine types of such groups. The cheapest that the pod fits is taken.
    pub machine_types: Vec<MachineTypeName>,
    /// Their zones.
    pub zones: Vec<ZoneName>,
    /// The `maxSize` of each.
    #[serde(default = "Provision::default_max_size")]
    pub max_size: u32,
    /// Their `scaleDown.after`. Such a group is deleted once it has been empty for this long. Default: `10m`
    #[serde(default, deserialize_with = "crate::model::deserialize_duration")]
    pub scale_down_after: Option<Duration>,
}

impl Provision {
    fn default_max_size() -> u32 {
        10
    }

    /// As a caller would send it.
    pub fn definition(&self, machine_type: &MachineTypeName) -> Value {
        let name = format!("auto-{}", machine_type.as_str().to_lowercase().replace(['.', '_'], "-"));
        let after = self.scale_down_after.map(|after| humantime::format_duration(after).to_string());
        json!({"name": name, "machineType": machine_type, "zones": self.zones, "maxSize": self.max_size,
            "scaledBy": "pendingPods", "scaleDown": {"after": after}})
    }
}

/// Since when nodes have been unneeded and groups empty. The time from `seen_at` to the next decision does not count.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScaleDownWaits {
    pub nodes: Vec<(VmName, Timestamp)>,
    pub groups: Vec<(GroupName, Timestamp)>,
    pub seen_at: Timestamp,
    /// By workload: its pods are not moved, since that has gone wrong.
    #[serde(default)]
    pub failed_moves: Vec<(String, Pause)>,
    /// By workload: the scheduler refuses its pods where they seem to fit.
    #[serde(default)]
    pub disputes: Vec<(String, Dispute)>,
}

impl ScaleDownWaits {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
            && self.groups.is_empty()
            && self.failed_moves.is_empty()
            && self.disputes.is_empty()
    }
}

/// A pause that is twice as long each time, so that what keeps failing dies down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pause {
    pub until: Timestamp,
    #[serde(with = "humantime_serde")]
    length: Duration,
}

impl Pause {
    const LONGEST: Duration = Duration::from_hours(32 * 24);

    pub fn after(last: Option<Self>, first_length: Duration, now: Timestamp) -> Self {
        let length = last.map_or(first_length, |last| (last.length * 2).min(Self::LONGEST));
        Self { until: now + length, length }
    }

    /// Gives its end for as long as it lasts.
    pub fn lasts_until(self, now: Timestamp) -> Option<Timestamp> {
        (now < self.until).then_some(self.until)
    }

    /// The next try has had as long as the pause itself, and has not failed.
    pub fn is_forgotten(self, now: Timestamp) -> bool {
        now >= self.until + self.length
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dispute {
    /// The pods are taken to fit no node that was asked for before this time.
    pub since: Timestamp,
    /// A newer node has not helped either, so none is added during this pause.
    pub pause: Option<Pause>,
    /// How many of the workload's pods had a node at the last look. Any further one settles the dispute.
    pub running: Option<usize>,
}
