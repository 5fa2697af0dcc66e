//! Delivers to one receiver, and shows when it cannot.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use reqwest::StatusCode;
use tokio::{
    sync::{OnceCell, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{
    Receiver,
    fold::Folds,
    message::{Notice, Post},
};
use crate::{
    model::{ConditionReason, ConditionType, Event, EventReason, Severity},
    reconcile::observed::Observed,
    service::{EventFilter, Result, Service},
    system::{
        clock,
        web_client::{self, Redirects},
    },
};

const CALL_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// A message that could not be sent in this time is stale.
const GIVE_UP_AFTER: Duration = Duration::from_hours(6);
const EVENTS_AT_ONCE: u32 = 500;
/// The pause between two reads of the events.
const POLL_PAUSE: Duration = Duration::from_millis(250);

/// Why each receiver failed last, by its sender's number. It keeps the cluster's condition current.
pub(super) struct Failures {
    observed: Arc<Observed>,
    causes: Mutex<BTreeMap<u64, String>>,
    numbers: AtomicU64,
}

impl Failures {
    pub fn new(observed: Arc<Observed>) -> Self {
        Self { observed, causes: Mutex::default(), numbers: AtomicU64::default() }
    }

    /// Tells whether the receiver has only just begun to fail.
    fn note(&self, sender: u64, cause: Option<String>) -> bool {
        let mut causes = self.causes.lock().unwrap_or_else(PoisonError::into_inner);
        let is_news = causes.remove(&sender).is_none() && cause.is_some();
        causes.extend(cause.map(|cause| (sender, cause)));
        let kind = ConditionType::NotificationsDelivered;
        let all = Vec::from_iter(causes.values().cloned()).join("; ");
        self.observed.update(|view| {
            if all.is_empty() {
                view.cluster.conditions.withdraw(kind)
            } else {
                view.cluster.conditions.report(
                    kind,
                    ConditionReason::ReceiverFailing.fails(all),
                    clock::now(),
                )
            }
        });
        is_news
    }
}

struct Undelivered {
    cause: String,
    is_temporary: bool,
}

pub(super) struct Sender {
    service: Arc<Service>,
    receiver: Receiver,
    site: watch::Receiver<String>,
    failures: Arc<Failures>,
    number: u64,
    /// Built at the first attempt, so that a failure to build it is reported as a failed delivery.
    client: OnceCell<reqwest::Client>,
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.failures.note(self.number, None);
    }
}

impl Sender {
    pub fn new(
        service: Arc<Service>,
        receiver: Receiver,
        site: watch::Receiver<String>,
        failures: Arc<Failures>,
    ) -> Self {
        Self {
            number: failures.numbers.fetch_add(1, Relaxed),
            service,
            receiver,
            site,
            failures,
            client: OnceCell::new(),
        }
    }

    /// Sends the events that follow `after`.
    pub async fn run(self, mut after: i64) {
        let mut changes = self.service.watch_changes();
        let mut folds = Folds::default();
        let interval = self.receiver.repeat_interval;
        loop {
            changes.mark_unchanged();
            let before = after;
            let mut due = folds.due(interval, Instant::now());
            match self.read(&mut after).await {
                Ok(notices) => {
                    due.extend(notices.into_iter().filter_map(|it| folds.take(it, interval, Instant::now())))
                }
                Err(error) => tracing::error!(%error, "cannot read the events to send"),
            }
            for notice in due {
                self.deliver(&notice).await;
            }
            if after == before {
                let end = folds.next_end().unwrap_or(Instant::now() + LONGEST_PAUSE);
                timeout_at(end, changes.changed()).await.ok();
                sleep(POLL_PAUSE).await;
            }
        }
    }

    /// The next events that the receiver wants.
    async fn read(&self, after: &mut i64) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        for recorded in self.service.events_after(*after, &EventFilter::default(), EVENTS_AT_ONCE).await? {
            let failure =
                match recorded.event.vm.as_ref().filter(|_| recorded.event.severity == Severity::Warning) {
                    Some(vm) => self.service.vm(vm).await.ok().and_then(|vm| vm.failure),
                    None => None,
                };
            let notice = Notice::of(recorded.event, failure);
            notices.extend(self.receiver.on.iter().any(|wanted| notice.is_of(wanted)).then_some(notice));
            *after = recorded.id;
        }
        Ok(notices)
    }

    async fn deliver(&self, notice: &Notice) {
        let is_fresh = || clock::now() < notice.event.time + self.receiver.repeat_interval + GIVE_UP_AFTER;
        let attempt = || async {
            let post = notice.post(self.receiver.format, &self.site.borrow().clone());
            let result = self.send(post).await;
            self.show(result.as_ref().err()).await;
            result
        };
        let pauses = ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).without_max_times();
        if is_fresh() {
            attempt.retry(pauses).when(|failure| failure.is_temporary && is_fresh()).await.ok();
        }
    }

    /// Neither the URL's path nor the reply is quoted, because either may hold a secret.
    async fn send(&self, Post { headers, body }: Post) -> std::result::Result<(), Undelivered> {
        let url = &self.receiver.url;
        let build = async || web_client::builder(url, Redirects::Refuse).timeout(CALL_LIMIT).build();
        let sent = async {
            let mut request = self.client.get_or_try_init(build).await?.post(url.clone());
            for (name, value) in headers {
                request = request.header(name, value);
            }
            request.body(body).send().await
        };
        let status = sent.await.map(|reply| reply.status()).map_err(|error| Undelivered {
            cause: anyhow::Error::new(error.without_url()).root_cause().to_string(),
            is_temporary: true,
        })?;
        let is_temporary = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        status
            .is_success()
            .then_some(())
            .ok_or(Undelivered { cause: format!("it answered {status}"), is_temporary })
    }

    async fn show(&self, failure: Option<&Undelivered>) {
        let place = self.receiver.url.origin().ascii_serialization();
        let message = failure.map(|Undelivered { cause, is_temporary }| {
            let advice = if *is_temporary {
                "nodeherd tries again"
            } else {
                "check its URL and `format` in [[notify]]"
            };
            format!("cannot notify {place}: {cause}; {advice}")
        });
        if self.failures.note(self.number, message.clone()) {
            let event =
                Event::new(clock::now(), EventReason::NotificationFailed, message.unwrap_or_default());
            self.service.record(&event.warning()).await;
        }
    }
}
