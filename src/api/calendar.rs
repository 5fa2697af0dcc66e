//! What is due in a group, and when.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub(crate) enum CalendarKind {
    Schedule,
    Window,
    Expiry,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CalendarItem {
    pub kind: CalendarKind,
    /// The schedule's name, the window's cron expression, or the VM's name.
    pub name: String,
    pub start: Timestamp,
    /// Of an expiry: the first moment at which a disruption window lets the replacement begin.
    pub end: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_size: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_pool: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Calendar {
    /// By their start.
    pub items: Vec<CalendarItem>,
}

/// What the schedules ask for that are active, or whose nodes are being launched.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scheduled {
    pub(crate) schedules: Vec<String>,
    pub(crate) min_size: u32,
    pub(crate) warm_pool: u32,
    /// For an `api` group: the target that it returns to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) size_afterwards: Option<u32>,
}

impl Scheduled {
    pub(crate) fn of(group: &crate::model::Group) -> Option<Self> {
        let returns = group.definition.scaled_by == crate::model::ScaledBy::Api;
        Some(Self {
            schedules: group.floor.as_ref()?.schedules.clone(),
            min_size: group.min_size(),
            warm_pool: group.warm_pool(),
            size_afterwards: returns.then(|| group.own_size()),
        })
    }

    pub(crate) fn in_words(&self) -> String {
        let afterwards = self.size_afterwards.map(|size| format!("; afterwards the target is {size}"));
        format!(
            "at least {}, by {}{}",
            self.min_size,
            self.schedules.join(" and "),
            afterwards.unwrap_or_default()
        )
    }
}
