use actix_web::{HttpRequest, HttpResponse, get, web::Data};
use askama::Template;

use super::{
    frame::{Frame, render},
    visitor::Visitor,
    words::{self, Tone},
};
use crate::{
    http::{Site, input},
    model::Delivery,
    service::Result,
};

const SHOWN: u32 = 50;

#[derive(Template)]
#[template(path = "dashboard/webhooks.html")]
struct WebhooksPage {
    frame: Frame,
    deliveries: Vec<Delivery>,
    /// As the visitor reached the site; a sender needs more than a relative link.
    url: String,
}

#[get("/webhooks")]
pub async fn show(site: Data<Site>, request: HttpRequest, visitor: Visitor) -> Result<HttpResponse> {
    let prefix =
        input::text_header(&request, "X-Forwarded-Prefix")?.unwrap_or_default().trim_end_matches('/');
    let connection = request.connection_info().clone();
    let url = format!("{}://{}{prefix}", connection.scheme(), connection.host());
    render(&WebhooksPage { frame: visitor.frame, deliveries: site.service.deliveries(SHOWN).await?, url })
}
