use actix_web::{HttpRequest, HttpResponse, get, web::Data};
use askama::Template;
use serde::Deserialize;

use super::{
    frame::{Frame, render},
    markup::Tone,
    visitor::Visitor,
};
use crate::{
    display,
    http::{Site, dashboard::markup, input},
    model::Delivery,
    service::{Page, Paging, Result},
};

const PER_PAGE: u32 = 50;

#[derive(Deserialize)]
struct Query {
    #[serde(default)]
    after: String,
}

#[derive(Template)]
#[template(path = "dashboard/webhooks.html")]
struct WebhooksPage {
    frame: Frame,
    deliveries: Page<Delivery>,
    is_first_page: bool,
    /// As the visitor reached the site; a sender needs more than a relative link.
    url: String,
}

#[get("/webhooks")]
pub async fn show(site: Data<Site>, request: HttpRequest, visitor: Visitor) -> Result<HttpResponse> {
    let prefix =
        input::text_header(&request, "X-Forwarded-Prefix")?.unwrap_or_default().trim_end_matches('/');
    let connection = request.connection_info().clone();
    let url = format!("{}://{}{prefix}", connection.scheme(), connection.host());
    let Query { after } = input::url_encoded(request.query_string().as_bytes())?;
    let is_first_page = after.is_empty();
    let deliveries = site.service.delivery_page(&Paging { after, limit: PER_PAGE }).await?;
    render(&WebhooksPage { frame: visitor.frame, deliveries, is_first_page, url })
}
