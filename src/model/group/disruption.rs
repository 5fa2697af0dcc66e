//! When nodeherd may take nodes out of service of its own accord, and how many at once.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Group, Portion, Recurrence, Vm, count, in_days};

/// Governs expiry, consolidation and rolls. It holds back no repair, and nothing that is asked for by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Disruption {
    /// How many nodes may be out at once. A share of the target is rounded down, to no less than 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Portion>,
    /// If there are any, nothing starts outside of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When it opens: minute, hour, day of the month, month and day of the week.
    #[schema(examples("0 2 * * *"))]
    pub cron: String,
    /// How long it stays open.
    #[serde(rename = "for", with = "in_days")]
    #[schema(value_type = String, examples("3h"))]
    pub length: Duration,
    /// Default: UTC.
    #[schema(required = false, examples("Europe/Berlin"))]
    pub time_zone: String,
}

/// Why nothing more may start.
#[derive(Clone, Debug)]
pub(crate) struct HeldBack {
    /// The words complete "it waits".
    pub why: String,
    pub until: Option<Timestamp>,
}

impl Window {
    pub(crate) fn recurrence(&self) -> Option<Recurrence> {
        Recurrence::new(&self.cron, &self.time_zone, self.length)
    }
}

impl Disruption {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// The first moment from `time` on at which a window is open.
    pub(crate) fn opening(&self, time: Timestamp) -> Option<Timestamp> {
        let starts =
            self.windows.iter().filter_map(|window| Some(window.recurrence()?.at_or_after(time)?.start));
        starts.min().map(|start| start.max(time)).or(self.windows.is_empty().then_some(time))
    }
}

impl Group {
    pub(crate) fn disruption_budget(&self) -> u32 {
        match self.definition.disruption.budget {
            None => u32::MAX,
            Some(Portion::Percent(0) | Portion::Count(0)) => 0,
            Some(budget) => budget.rounded_down(self.target).max(1),
        }
    }

    /// How many more nodes may start to go, while so many are `out`.
    pub(crate) fn disruption_room(&self, out: u32, now: Timestamp) -> Result<u32, HeldBack> {
        let (budget, opening) = (self.disruption_budget(), self.definition.disruption.opening(now));
        let why = match opening {
            _ if budget == 0 => "until disruption.budget is above 0".into(),
            None => "for a disruption window, and none is to come".into(),
            Some(at) if at > now => format!("for the next disruption window, at {at:.0}"),
            Some(_) if out >= budget => {
                format!(
                    "until another node has been replaced or removed, because disruption.budget allows {budget} at once"
                )
            }
            Some(_) => return Ok(budget - out),
        };
        Err(HeldBack { why, until: opening.filter(|at| *at > now && budget > 0) })
    }

    /// How many of these VMs' nodes are out, or have a successor on its way.
    ///
    /// With `maxUnavailable`, a node may be gone before its successor serves. It counts until then.
    pub(crate) fn disrupted(&self, vms: &[Vm], counts: impl Fn(&Vm) -> bool) -> u32 {
        let is_filled = |vm: &Vm| (vm.is_active() && !vm.is_on_its_way()) || vm.is_disrupted();
        let unfilled = self.target.saturating_sub(count(vms, is_filled)).min(self.unavailable());
        count(vms, |vm| vm.is_disrupted() && counts(vm)) + unfilled
    }
}
