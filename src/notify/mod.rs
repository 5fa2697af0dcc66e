//! Sends events to webhooks, Slack and ntfy. Each receiver reads the stored events at its own pace, so none delays anything.

mod fold;
mod message;
mod sender;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use strum::{IntoEnumIterator, VariantNames};
use tokio::{sync::watch, task::JoinSet};
use url::Url;

use self::sender::{Failures, Sender};
use crate::{
    model::{EventReason, FailureCode},
    reconcile::observed::Observed,
    service::{EventFilter, Paging, Service},
};

#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub(crate) receivers: Vec<Receiver>,
    pub(crate) public_url: Option<Url>,
}

/// Its URL is a secret, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub(crate) struct Receiver {
    pub url: Url,
    pub format: Format,
    pub on: Vec<String>,
    pub repeat_interval: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Json,
    Slack,
    Ntfy,
}

/// What `on` may name.
pub(crate) fn event_types() -> Vec<String> {
    let own = EventReason::VARIANTS.iter().filter(|name| !name.contains('{')).map(ToString::to_string);
    let places = ["Zone", "Host"]
        .into_iter()
        .flat_map(|it| ["Open", "Cordoned", "Draining"].map(|mode| format!("{it}{mode}")));
    let others = ["Warning", "Normal", "ZoneReachable", "ClusterReachable"].map(String::from);
    own.chain(places).chain(others).chain(FailureCode::iter().map(|code| code.to_string())).collect()
}

pub(crate) async fn latest_event(service: &Service) -> crate::service::Result<i64> {
    Ok(service
        .events(&EventFilter::default(), &Paging::first(1))
        .await?
        .items
        .first()
        .map_or(0, |event| event.id))
}

/// Sends the events that follow `after`, until dropped. `own_url` is for links, unless the settings have one.
pub(crate) async fn run(
    service: Arc<Service>,
    observed: Arc<Observed>,
    mut settings: watch::Receiver<Settings>,
    own_url: String,
    mut after: i64,
) -> anyhow::Result<()> {
    let failures = Arc::new(Failures::new(observed));
    let mut senders = JoinSet::new();
    let mut running: Vec<(Receiver, tokio::task::AbortHandle)> = Vec::new();
    let site = watch::Sender::new(String::new());
    loop {
        let Settings { receivers, public_url } = settings.borrow_and_update().clone();
        site.send_replace(
            public_url.as_ref().map_or(own_url.as_str(), Url::as_str).trim_end_matches('/').into(),
        );
        // One that a reload leaves as it is keeps what it has yet to send.
        running.extract_if(.., |(it, _)| !receivers.contains(it)).for_each(|(_, task)| task.abort());
        for receiver in receivers {
            if running.iter().all(|(it, _)| *it != receiver) {
                let sender =
                    Sender::new(service.clone(), receiver.clone(), site.subscribe(), failures.clone());
                running.push((receiver, senders.spawn(sender.run(after))));
            }
        }
        loop {
            tokio::select! {
                Some(ended) = senders.join_next() => if let Err(error) = ended && error.is_panic() {
                    return Err(error.into());
                },
                Ok(()) = settings.changed() => break,
                else => return std::future::pending().await,
            }
        }
        after = latest_event(&service).await.unwrap_or(after);
    }
}
