//! The history, as pages and as a stream.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse, get,
    web::{Bytes, Data, Json},
};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::watch;
use utoipa::IntoParams;
use utoipa_actix_web::service_config::ServiceConfig;

use super::extract::{PageQuery, Read};
use crate::{
    api::List,
    http::{Site, input},
    model::{Caller, GroupName, RecordedEvent, Severity, VmName, ZoneName},
    service::{Error, EventFilter, Paging, Result},
};

/// Keeps proxies from closing a quiet stream, and finds clients that have left.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const BATCH: u32 = 500;

pub fn routes(config: &mut ServiceConfig) {
    config.service(list_events).service(stream_events);
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct EventQuery {
    group: Option<GroupName>,
    vm: Option<VmName>,
    zone: Option<ZoneName>,
    #[serde(rename = "type")]
    severity: Option<Severity>,
    actor: Option<String>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    after: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct StreamQuery {
    group: Option<GroupName>,
    vm: Option<VmName>,
}

/// List events
#[utoipa::path(tag = "events", params(EventQuery),
    responses((status = 200, description = "Newest first", body = List<RecordedEvent>)))]
#[get("/events")]
async fn list_events(site: Data<Site>, read: Read<EventQuery>) -> Result<Json<List<RecordedEvent>>> {
    let EventQuery { group, vm, zone, severity, actor, limit, after } = read.query;
    let page = site
        .service
        .events(&EventFilter { group, vm, zone, severity, actor }, &PageQuery { limit, after }.paging()?)
        .await?;
    Ok(Json(List::of(page, |event| event)))
}

/// Follow events
///
/// Server-sent events, each with its `id` and one event as JSON. The stream starts now, or after `Last-Event-ID`.
#[utoipa::path(tag = "events", params(StreamQuery, ("Last-Event-ID" = Option<i64>, Header, nullable = false)),
    responses((status = 200, description = "A stream without end", body = String, content_type = "text/event-stream")))]
#[get("/events/stream")]
async fn stream_events(
    site: Data<Site>,
    request: HttpRequest,
    read: Read<StreamQuery>,
) -> Result<HttpResponse> {
    let changes = site.service.watch_changes();
    let last_id = match input::text_header(&request, "Last-Event-ID")? {
        Some(id) => id.parse().map_err(|_| Error::Malformed("Last-Event-ID is not an event's id".into()))?,
        None => site
            .service
            .events(&EventFilter::default(), &Paging::first(1))
            .await?
            .items
            .first()
            .map_or(0, |event| event.id),
    };
    let filter = EventFilter { group: read.query.group, vm: read.query.vm, ..EventFilter::default() };
    let stop = site.stop.clone().cancelled_owned();
    let follower =
        Follower { _slot: site.limits.open_stream()?, site, caller: read.caller, filter, last_id, changes };
    let chunks =
        stream::unfold(follower, async |mut follower| Some((follower.next_chunk().await.ok()?, follower)));
    let body = stream::iter([": connected\n\n".to_owned()]).chain(chunks).take_until(stop);
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header(("X-Accel-Buffering", "no"))
        .streaming(body.map(|chunk| Ok::<_, Error>(Bytes::from(chunk)))))
}

struct Follower {
    _slot: tokio::sync::OwnedSemaphorePermit,
    site: Data<Site>,
    caller: Caller,
    filter: EventFilter,
    last_id: i64,
    changes: watch::Receiver<u64>,
}

impl Follower {
    async fn next_chunk(&mut self) -> Result<String> {
        let quiet_until = tokio::time::Instant::now() + KEEP_ALIVE;
        loop {
            // A deleted token's streams end with it.
            self.site.service.reauthenticate(&self.caller).await?;
            let events = self.site.service.events_after(self.last_id, &self.filter, BATCH).await?;
            if let Some(last) = events.last() {
                self.last_id = last.id;
                let message = |event: &RecordedEvent| {
                    Ok(format!("id: {}\ndata: {}\n\n", event.id, serde_json::to_string(event)?))
                };
                return events.iter().map(message).collect();
            }
            if tokio::time::timeout_at(quiet_until, self.changes.changed()).await.is_err() {
                return Ok(": quiet\n\n".into());
            }
        }
    }
}
