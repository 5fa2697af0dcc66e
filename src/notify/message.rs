//! An event with its cure and its link, in each receiver's form. No I/O.

use serde_json::json;
use strum::IntoEnumIterator;

use super::Format;
use crate::model::{Event, EventReason, Failure, FailureCode, Severity, WaitReason, clip, printable, tail};

/// ntfy turns a message of more than 4,096 bytes into an attachment.
const CAUSE_BYTES: usize = 1500;
const LOG_BYTES: usize = 1200;

#[derive(Clone)]
pub(super) struct Notice {
    pub event: Event,
    /// The failure of the event's VM, if the event is about it.
    pub failure: Option<Failure>,
    /// Like events since the last message, of which this is the latest.
    pub repeats: u32,
}

pub(super) struct Post {
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Notice {
    pub fn of(event: Event, failure: Option<Failure>) -> Self {
        let is_about = |failure: &Failure| {
            [failure.code.to_string(), EventReason::RollHalted.to_string()].contains(&event.reason)
        };
        Self { failure: failure.filter(is_about), event, repeats: 0 }
    }

    fn code(&self) -> Option<FailureCode> {
        FailureCode::iter().find(|code| code.to_string() == self.event.reason)
    }

    /// Two reasons also stand for their whole kind, whatever the cause.
    pub fn is_of(&self, wanted: &str) -> bool {
        let Event { severity, reason, vm, zone, .. } = &self.event;
        let is_of_kind = match wanted {
            "JoinFailed" => self.failure.as_ref().is_some_and(|failure| failure.step.is_some()),
            "ZoneUnreachable" => vm.is_none() && zone.is_some(),
            _ => false,
        };
        reason == wanted || severity.to_string() == wanted || (is_of_kind && self.code().is_some())
    }

    pub fn subject(&self) -> String {
        match (&self.event.group, &self.event.zone) {
            (Some(group), _) => format!("group {group}"),
            (_, Some(zone)) => format!("zone {zone}"),
            _ => "nodeherd".into(),
        }
    }

    fn cure(&self) -> Option<&str> {
        let of_wait = WaitReason::DrainBlocked
            .cure()
            .filter(|_| self.event.reason == EventReason::DrainBlocked.to_string());
        self.failure.as_ref().map(|it| it.hint.as_str()).or(self.code().map(FailureCode::hint)).or(of_wait)
    }

    fn link(&self, site: &str) -> String {
        match (&self.event.vm, &self.event.group, &self.event.zone) {
            (Some(vm), ..) => format!("{site}/vms/{vm}"),
            (_, Some(group), _) => format!("{site}/groups/{group}"),
            (.., Some(zone)) => format!("{site}/zones#zone-{zone}"),
            _ => format!("{site}/events"),
        }
    }

    fn log(&self) -> Option<&str> {
        Some(tail(self.failure.as_ref()?.log_tail.as_deref()?, LOG_BYTES))
    }

    fn title(&self) -> String {
        let repeats = match self.repeats {
            0 => String::new(),
            1 => ", again".into(),
            count => format!(", {count} more times"),
        };
        format!("{} in {}{repeats}", self.event.reason, self.subject())
    }

    fn text(&self, link: &str) -> String {
        let vm = self.event.vm.as_ref().map(|vm| format!("{vm}: ")).unwrap_or_default();
        let lines = [
            Some(format!("{vm}{}", clip(&self.event.message, CAUSE_BYTES))),
            self.cure().map(|cure| format!("What to do: {cure}")),
            Some(link.into()),
            self.log().map(|log| format!("The VM's log ends:\n{log}")),
        ];
        printable(&lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
    }

    /// `site` is the dashboard's URL.
    pub fn post(&self, format: Format, site: &str) -> Post {
        let link = self.link(site);
        let title = self.title();
        let as_json = |body: serde_json::Value| Post {
            headers: vec![("Content-Type", "application/json".into())],
            body: body.to_string(),
        };
        match format {
            Format::Json => {
                let mut body = json!(self.event);
                let count = self.repeats.max(1);
                let more = json!({"title": title, "cure": self.cure(), "link": link, "log": self.log(), "count": count});
                json_patch::merge(&mut body, &more);
                as_json(body)
            }
            Format::Slack => {
                // These three would make mentions and links even without `mrkdwn`.
                let text = format!("{title}\n{}", self.text(&link))
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('>', "&gt;");
                as_json(json!({"text": text, "mrkdwn": false, "unfurl_links": false}))
            }
            Format::Ntfy => {
                let (priority, tag) = match self.event.severity {
                    Severity::Warning => ("high", "warning"),
                    Severity::Normal => ("default", "information_source"),
                };
                let body = clip(&self.text(&link), 4000);
                let kind = "text/plain; charset=utf-8".into();
                let headers = vec![
                    ("Content-Type", kind),
                    ("Title", title),
                    ("Click", link),
                    ("Priority", priority.into()),
                    ("Tags", tag.into()),
                ];
                Post { headers, body }
            }
        }
    }
}
