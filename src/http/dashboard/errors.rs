//! Turns what a handler fails with into a page that leads somewhere.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    body::{BoxBody, MessageBody},
    dev::{ServiceRequest, ServiceResponse},
    http::StatusCode,
    middleware::Next,
};
use askama::Template;

use super::{
    frame::{Frame, render_with},
    visitor::Visitor,
};
use crate::{
    http::{dashboard::markup, problem::Problem},
    service::Error,
};

#[derive(Template)]
#[template(path = "dashboard/error.html")]
struct ErrorPage {
    frame: Frame,
    problem: Problem,
    way_back: Option<(String, &'static str)>,
}

/// The page that has the form or the button for a request, from the top of the site, and what to call it.
fn page_behind(request: &HttpRequest) -> Option<(String, &'static str)> {
    let parts: Vec<_> = request.path().split('/').skip(1).collect();
    match parts[..] {
        ["new-group" | "explain"] | ["groups", _, "edit"] if !request.method().is_safe() => {
            Some((parts.join("/"), "the form"))
        }
        ["groups", name, _] => Some((format!("groups/{name}"), "the group")),
        ["vms", _, "adopt"] | ["zones", _, _] => Some(("zones".into(), "the zones")),
        ["vms", name, _] => Some((format!("vms/{name}"), "the VM")),
        _ => None,
    }
}

fn to_sign_in(request: &HttpRequest, frame: &Frame) -> HttpResponse {
    let here = match request.uri().path_and_query().filter(|_| request.method().is_safe()) {
        Some(here) => here.to_string(),
        None => format!("/{}", page_behind(request).unwrap_or_default().0),
    };
    let next: String = url::form_urlencoded::byte_serialize(here.as_bytes()).collect();
    frame.redirect(&format!("sign-in?next={next}"))
}

/// Lets handlers fail as the API's do. Without a session, the way leads to the sign-in page and back.
pub async fn as_pages(
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> actix_web::Result<ServiceResponse<BoxBody>> {
    let response = next.call(request).await?;
    let request = response.request();
    let frame = Frame::anonymous(request);
    let page = match response.response().error().and_then(|error| error.as_error::<Error>()) {
        None | Some(Error::MethodNotAllowed(_)) => None,
        Some(_) if ["/api/", "/hooks/"].iter().any(|start| request.path().starts_with(start)) => None,
        // A page that refreshes itself must not get the sign-in form as its content.
        Some(Error::Unauthorized) if request.headers().contains_key("HX-Request") => {
            Some(HttpResponse::NoContent().insert_header(("HX-Refresh", "true")).finish())
        }
        // The group that the page shows has been deleted.
        Some(Error::NodeGroupNotFound(_)) if request.headers().contains_key("HX-Request") => {
            Some(HttpResponse::NoContent().insert_header(("HX-Redirect", frame.root)).finish())
        }
        Some(Error::Unauthorized) => Some(to_sign_in(request, &frame)),
        Some(error) => {
            let status = error.status_code();
            let page = ErrorPage {
                frame: Visitor::of(request).await.map_or(frame, |visitor| visitor.frame),
                problem: Problem::of(error),
                way_back: page_behind(request).filter(|_| status != StatusCode::NOT_FOUND),
            };
            Some(render_with(status, &page)?)
        }
    };
    Ok(match page {
        Some(page) => response.into_response(page),
        None => response.map_into_boxed_body(),
    })
}
