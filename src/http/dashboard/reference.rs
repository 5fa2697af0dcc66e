//! The API's reference: Swagger UI, on a page of our own.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{self, ServiceConfig},
};
use askama::Template;
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::frame::{CONTENT_POLICY, Frame};
use crate::service::{Error, Result};

/// What Swagger UI needs beyond the dashboard's policy.
const ALLOWANCES: &str = "style-src 'self' 'unsafe-inline'; img-src 'self' data:";

pub fn routes(config: &mut ServiceConfig) {
    let viewer = Config::new(["../openapi.json"]).use_base_layout().validator_url("none");
    config
        .service(web::redirect("/docs", "docs/"))
        .service(web::resource(["/docs/", "/docs/index.html"]).get(show))
        .service(SwaggerUi::new("/docs/{_:.*}").config(viewer));
}

#[derive(Template)]
#[template(path = "dashboard/reference.html")]
struct ReferencePage {
    frame: Frame,
}

async fn show(request: HttpRequest) -> Result<HttpResponse> {
    let page = ReferencePage { frame: Frame::anonymous(&request) };
    Ok(HttpResponse::Ok()
        .content_type("text/html; charset=utf-8")
        .insert_header((header::CONTENT_SECURITY_POLICY, format!("{CONTENT_POLICY}; {ALLOWANCES}")))
        .body(page.render().map_err(|error| Error::Internal(error.to_string()))?))
}
