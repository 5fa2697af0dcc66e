//! What a webhook asks for, and when an alert may act.

use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::GroupName;

/// Grafana sends these with a rule's own labels, though the rule's condition has not been met.
const NOT_REAL_ALERTS: [&str; 3] = ["DatasourceError", "DatasourceNoData", "TestAlert"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    To(u32),
    By(i64),
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::To(size) => write!(f, "{size}"),
            Self::By(delta) => write!(f, "{delta:+}"),
        }
    }
}

/// A scale-down that waits out the cool-down. Any other change of the target ends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Deferred {
    pub size: u32,
    pub at: Timestamp,
    pub actor: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum HookOutcome {
    Applied,
    Clamped,
    Deferred,
    Unchanged,
    Duplicate,
    Ignored,
}

/// What one alert or one scale request did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookResult {
    /// The alert's name and status.
    pub alert: Option<String>,
    pub group: Option<GroupName>,
    pub outcome: HookOutcome,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub time: Timestamp,
    pub actor: String,
    pub results: Vec<HookResult>,
}

/// One alert of Alertmanager or Grafana. Other fields are passed over.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub status: AlertStatus,
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: Option<BTreeMap<String, String>>,
    pub starts_at: Timestamp,
    pub ends_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AlertStatus {
    Firing,
    Resolved,
}

/// What is remembered of an alert's last time of firing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub starts_at: Timestamp,
    pub acted_at: Timestamp,
    pub is_resolved: bool,
}

/// Why an alert does nothing.
pub type Skip = (HookOutcome, String);

fn ignored<T>(why: impl Into<String>) -> Result<T, Skip> {
    Err((HookOutcome::Ignored, why.into()))
}

impl Alert {
    pub fn name(&self) -> &str {
        self.labels.get("alertname").map_or("an alert", String::as_str)
    }

    pub fn group(&self) -> Option<GroupName> {
        self.labels.get("node_group").map(|name| name.as_str().into())
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(|text| text.trim())
    }

    fn scale(&self, key: &str) -> Result<Option<Scale>, Skip> {
        let Some(text) = self.annotation(key) else { return Ok(None) };
        let scale = if text.starts_with(['+', '-']) {
            text.parse().map(Scale::By).ok()
        } else {
            text.parse().map(Scale::To).ok()
        };
        scale.map_or_else(
            || ignored(format!("the annotation `{key}` must read like +2, -1 or 5")),
            |scale| Ok(Some(scale)),
        )
    }

    fn repeat_interval(&self) -> Result<Option<Duration>, Skip> {
        let interval = self.annotation("scale_every").map(crate::model::parse_duration).transpose();
        interval.or_else(|_| ignored("the annotation `scale_every` must read like 10m"))
    }

    /// What to do, and what to remember once it is done.
    ///
    /// Only a later start is a new episode: Alertmanager moves a start back when it merges replicas' copies.
    pub fn decide(&self, last: Option<&Episode>, now: Timestamp) -> Result<(Option<Scale>, Episode), Skip> {
        if NOT_REAL_ALERTS.contains(&self.name()) {
            return ignored(format!("{} is Grafana's own alert, not the rule's", self.name()));
        }
        // Grafana gives a reason only when something other than the rule's condition has set the state.
        let reason = self.annotation("grafana_state_reason").filter(|reason| !reason.is_empty());
        if let Some(reason) = reason.filter(|_| self.status == AlertStatus::Resolved) {
            let reason = crate::model::tail(reason, 100);
            return ignored(format!(
                "Grafana resolved it for the reason {reason}, not because its condition ended"
            ));
        }
        let same = last.filter(|last| self.starts_at <= last.starts_at);
        let duplicate = |why: &str| Err((HookOutcome::Duplicate, why.into()));
        if same.is_some_and(|last| last.is_resolved) {
            return duplicate("this firing has already resolved");
        }
        let starts_at = same.map_or(self.starts_at, |last| last.starts_at);
        let episode = Episode { starts_at, acted_at: now, is_resolved: self.status == AlertStatus::Resolved };
        if self.status == AlertStatus::Resolved {
            return match self.scale("scale_resolved")? {
                _ if self.ends_at.is_some_and(|end| self.starts_at <= end && end < starts_at) => {
                    duplicate("it has fired again since")
                }
                // There is nothing to take back, but its firing must not act should it still arrive.
                Some(Scale::By(_)) if same.is_none() => Ok((None, episode)),
                scale => Ok((scale, episode)),
            };
        }
        let (scale, interval) = (self.scale("scale")?, self.repeat_interval()?);
        // A resolution comes only once, so a fault in its annotation has to show now.
        let on_resolved = self.scale("scale_resolved")?;
        let is_due = |last: &Episode| {
            interval.is_some_and(|interval| {
                now.duration_since(last.acted_at).as_secs_f64() >= interval.as_secs_f64()
            })
        };
        match same {
            Some(last) if !is_due(last) => duplicate("this firing has already acted"),
            _ if scale.is_none() && on_resolved.is_none() => ignored("it has no annotation `scale`"),
            _ => Ok((scale, episode)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{AlertStatus::*, *};

    #[test]
    fn an_episode_acts_once_however_its_messages_arrive() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let annotations = [("scale", "+2"), ("scale_resolved", "-2"), ("scale_every", "100s")]
            .map(|(key, text)| (key.into(), text.into()));
        let mut last = None;
        for (now, status, start, end, expected) in [
            (5, Resolved, 1, 4, None),
            (6, Firing, 1, 0, None),
            (10, Firing, 10, 0, Some(2)),
            (20, Firing, 10, 0, None),
            (30, Firing, 8, 0, None),
            (110, Firing, 8, 0, Some(2)),
            (120, Resolved, 8, 115, Some(-2)),
            (121, Resolved, 10, 115, None),
            (300, Firing, 10, 0, None),
            (400, Firing, 400, 0, Some(2)),
            (401, Resolved, 10, 115, None),
        ] {
            let alert = Alert {
                status,
                labels: [].into(),
                annotations: Some(annotations.clone().into()),
                starts_at: at(start),
                ends_at: Some(at(end)),
            };
            let decided = alert.decide(last.as_ref(), at(now)).ok();
            assert_eq!(decided.as_ref().and_then(|(scale, _)| *scale), expected.map(Scale::By), "at {now}");
            last = decided.map(|(_, episode)| episode).or(last);
        }
    }
}
