//! The parts of a definition that say how VMs are replaced and repaired.

use std::{fmt, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, OneOfBuilder, RefOr, Schema, Type},
};

use crate::model::{FaultType::Invalid, Fields, MAX_GROUP_SIZE};

const LONGEST_WAIT: Duration = Duration::from_hours(366 * 24);

/// A number of VMs, or a share of the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    Count(u32),
    Percent(u32),
}

impl Portion {
    pub const ONE: Self = Self::Count(1);
    pub const NONE: Self = Self::Count(0);

    pub fn rounded_up(self, whole: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (whole * percent).div_ceil(100),
        }
    }

    pub fn rounded_down(self, whole: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => whole * percent / 100,
        }
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl std::str::FromStr for Portion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let portion = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().filter(|count| *count <= MAX_GROUP_SIZE).map(Self::Count),
        };
        portion
            .ok_or(format!("must be a whole number up to {MAX_GROUP_SIZE}, or a percentage such as \"25%\""))
    }
}

impl fmt::Display for Portion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl Serialize for Portion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => serializer.serialize_u32(*count),
            Self::Percent(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Portion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(D::Error::custom)
    }
}

impl PartialSchema for Portion {
    fn schema() -> RefOr<Schema> {
        let count = ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(0));
        OneOfBuilder::new()
            .item(count)
            .item(ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[0-9]+%$")))
            .into()
    }
}

impl ToSchema for Portion {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Repair {
    /// Whether unhealthy nodes are restarted or replaced. If false, they are only reported.
    pub enabled: bool,
    /// How long a node may stay NotReady.
    #[serde(with = "humantime_serde")]
    #[schema(value_type = String, default = "10m")]
    pub after: Duration,
    /// How long the machine of a failed VM is kept for debugging; one at a time.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub keep_failed: Option<Duration>,
}

impl Default for Repair {
    fn default() -> Self {
        Self { enabled: true, after: Duration::from_mins(10), keep_failed: None }
    }
}

pub(crate) fn read_repair(fields: &mut Fields) -> Repair {
    let default = Repair::default();
    let read = |fields: &mut Fields| {
        Some(Repair {
            enabled: fields.optional("enabled").unwrap_or(default.enabled),
            after: read_duration(fields, "after").unwrap_or(default.after),
            keep_failed: read_duration(fields, "keepFailed"),
        })
    };
    fields.object("repair", read).unwrap_or(default)
}

pub(crate) fn read_duration(fields: &mut Fields, key: &str) -> Option<Duration> {
    let value: Value = fields.optional(key)?;
    fields.check(key, parse_wait(value.as_str().unwrap_or_default()))
}

/// The limit keeps a sum with any time from overflowing.
pub(crate) fn parse_wait(text: &str) -> Result<Duration, String> {
    let duration = crate::model::parse_duration(text)?;
    (duration <= LONGEST_WAIT).then_some(duration).ok_or("must be at most a year".into())
}

/// `maxSurge` and `maxUnavailable`.
pub(crate) fn read_roll_limits(fields: &mut Fields) -> (Portion, Portion) {
    let surge = fields.optional("maxSurge").unwrap_or(Portion::ONE);
    let unavailable = fields.optional("maxUnavailable").unwrap_or(Portion::NONE);
    if surge.is_zero() && unavailable.is_zero() {
        fields.fault(
            "maxUnavailable",
            Invalid,
            "cannot be 0 when maxSurge is 0, or no VM could ever be replaced",
        );
    }
    (surge, unavailable)
}
