use actix_web::{HttpRequest, HttpResponse, get, web::Data};
use askama::Template;
use serde::{Deserialize, Serialize};

use super::{
    frame::{Frame, render},
    markup::{Tone, given},
    visitor::Visitor,
};
use crate::{
    display,
    http::{Site, dashboard::markup, input},
    model::{RecordedEvent, Severity},
    service::{EventFilter, Page, Paging, Result},
};

const PER_PAGE: u32 = 50;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Query {
    group: String,
    vm: String,
    zone: String,
    actor: String,
    /// Any value leaves only warnings.
    warnings: String,
    after: String,
}

#[derive(Template)]
#[template(path = "dashboard/events.html")]
struct EventsPage {
    frame: Frame,
    query: Query,
    events: Page<RecordedEvent>,
    history: String,
}

impl EventsPage {
    fn link_after(&self, cursor: &str) -> String {
        markup::query_string(&Query { after: cursor.into(), ..self.query.clone() })
    }
}

#[get("/events")]
pub async fn show(site: Data<Site>, request: HttpRequest, visitor: Visitor) -> Result<HttpResponse> {
    let query: Query = input::url_encoded(request.query_string().as_bytes())?;
    let filter = EventFilter {
        group: given(&query.group),
        vm: given(&query.vm),
        zone: given(&query.zone),
        actor: given(&query.actor),
        severity: (!query.warnings.is_empty()).then_some(Severity::Warning),
    };
    let events =
        site.service.search_events(&filter, &Paging { after: query.after.clone(), limit: PER_PAGE }).await?;
    render(&EventsPage {
        frame: visitor.frame,
        query,
        events,
        history: display::seconds(site.history.as_secs_f64()),
    })
}
