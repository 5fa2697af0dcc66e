//! The `[[notify]]` tables.

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;
use url::Url;

use super::Reader;
use crate::{
    model::{FaultType::*, did_you_mean},
    notify::{Format, Receiver, Settings, event_types},
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NotifyTable {
    /// Where to post. A user and a password in it are sent as basic authentication. Default: required, or `url_file`
    url: Option<String>,
    /// A file that holds the URL, for one that is a secret.
    url_file: Option<PathBuf>,
    /// `json`, `slack` or `ntfy`.
    format: Format,
    /// [The events to send](notifications.md#which-events): reasons such as `JoinFailed`, or the types `Warning` and `Normal`.
    on: Vec<String>,
    /// How long repeats of an event are held back, to be sent as one. With `0s`, each is sent.
    #[serde(deserialize_with = "crate::model::deserialize_duration")]
    repeat_interval: Duration,
}

impl Default for NotifyTable {
    fn default() -> Self {
        let on = vec!["Warning".into()];
        let repeat_interval = Duration::from_mins(15);
        Self { url: None, url_file: None, format: Format::Json, on, repeat_interval }
    }
}

/// The error never quotes it.
fn web_url(text: &str) -> Result<Url, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let is_web = |url: &Url| matches!(url.scheme(), "http" | "https") && !text.contains(char::is_whitespace);
    Url::parse(text).ok().filter(is_web).ok_or("must be one http or https URL".into())
}

impl Reader {
    pub(super) fn notify(&mut self, tables: Vec<NotifyTable>, public_url: Option<Url>) -> Settings {
        let public_url = public_url.and_then(|url| self.faults.check("public_url", web_url(url.as_str())));
        let receivers =
            tables.into_iter().enumerate().filter_map(|(index, table)| self.receiver(index, table));
        Settings { receivers: receivers.collect(), public_url }
    }

    fn receiver(&mut self, index: usize, table: NotifyTable) -> Option<Receiver> {
        let NotifyTable { url, url_file, format, on, repeat_interval } = table;
        let known = event_types();
        let key = |key: &str| format!("notify[{index}].{key}");
        self.check_duration(&key("repeat_interval"), repeat_interval, Duration::ZERO);
        if on.is_empty() {
            self.faults.add(&key("on"), Required, "needs at least one entry; leave it out for every warning");
        }
        for unknown in on.iter().filter(|name| !known.contains(name)) {
            let suggestion = did_you_mean(unknown, known.iter().map(String::as_str));
            self.faults.add(
                &key("on"),
                Invalid,
                format!("no event has the reason or type `{unknown}`{suggestion}"),
            );
        }
        let url = match (url, url_file) {
            (Some(url), None) => self.faults.check(&key("url"), web_url(&url)),
            (None, Some(path)) => {
                let url = self.read_file(path, web_url);
                self.faults.check(&key("url_file"), url)
            }
            _ => self.faults.check(&key("url"), Err("set either this or `url_file`".into())),
        };
        Some(Receiver { url: url?, format, on, repeat_interval })
    }
}
