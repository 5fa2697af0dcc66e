//! The REST API under `/api/v1`, and the OpenAPI document that its handlers make.

mod autoscale;
mod events;
mod examples;
mod extract;
mod groups;
mod openapi;
mod operation;
mod places;
mod sizing;
mod tokens;
mod upkeep;
mod vms;

use actix_web::{HttpRequest, HttpResponse, dev::ResourceDef, web};
pub use openapi::DOCUMENT;
use utoipa_actix_web::service_config::ServiceConfig;

use super::hooks;
use crate::service::{Error, Result};

/// One registration gives both the route and its place in the document.
fn documented_routes(config: &mut ServiceConfig) {
    config.service(hooks::alertmanager).service(hooks::scale);
    config.service(operation::healthz).service(operation::readyz).service(operation::get_metrics).service(
        utoipa_actix_web::scope("/api/v1")
            .service(operation::get_backup)
            .service(operation::resume_sweep)
            .service(operation::reload_config)
            .configure(groups::routes)
            .configure(sizing::routes)
            .configure(vms::routes)
            .configure(upkeep::routes)
            .configure(places::routes)
            .configure(autoscale::routes)
            .configure(events::routes)
            .configure(tokens::routes),
    );
}

pub(super) fn routes(config: &mut web::ServiceConfig) {
    documented_routes(&mut ServiceConfig::new(config));
    config.route("/openapi.json", web::get().to(async || HttpResponse::Ok().json(&*DOCUMENT)));
}

pub(super) async fn no_route(request: HttpRequest) -> Result<HttpResponse> {
    let mut paths = DOCUMENT["paths"].as_object().into_iter().flatten();
    let found = paths.find(|(pattern, _)| ResourceDef::new(pattern.as_str()).is_match(request.path()));
    let methods = found.and_then(|(_, operations)| operations.as_object()).ok_or(Error::RouteNotFound)?;
    Err(Error::MethodNotAllowed(
        methods.keys().map(|method| method.to_uppercase()).collect::<Vec<_>>().join(", "),
    ))
}
