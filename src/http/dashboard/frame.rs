//! What every page has around its content, and the pages for errors.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    body::{BoxBody, MessageBody},
    dev::{ServiceRequest, ServiceResponse},
    http::{StatusCode, header},
    middleware::Next,
};
use askama::Template;

use super::assets;
use crate::{
    http::{input, problem::Problem},
    model::{Role, Token},
    service::{Error, Result},
};

const CONTENT_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

#[derive(Clone)]
pub struct Frame {
    /// The way from this page to the top of the site.
    pub root: String,
    /// The first part of the path, for the menu.
    pub section: String,
    pub is_demo: bool,
    pub token: Option<Token>,
    /// Every form that changes something sends it back.
    pub csrf: String,
}

impl Frame {
    pub fn anonymous(request: &HttpRequest) -> Self {
        let depth = request.path().matches('/').count().saturating_sub(1);
        let root = if depth == 0 { "./".into() } else { "../".repeat(depth) };
        let section = request.path().split('/').nth(1).unwrap_or_default().into();
        Self { root, section, is_demo: input::site(request).is_demo, token: None, csrf: String::new() }
    }

    pub fn asset(&self, name: &str) -> String {
        format!("{}static/{name}?v={}", self.root, *assets::VERSION)
    }

    pub fn may_scale(&self, group: &crate::model::GroupName) -> bool {
        self.token.as_ref().is_some_and(|token| token.role >= Role::Scaler && token.covers(group))
    }

    pub fn may_edit(&self) -> bool {
        self.token.as_ref().is_some_and(|token| token.role >= Role::Admin)
    }

    /// `path` starts at the top of the site.
    pub fn redirect(&self, path: &str) -> HttpResponse {
        HttpResponse::SeeOther().insert_header((header::LOCATION, format!("{}{path}", self.root))).finish()
    }
}

pub fn render(page: &impl Template) -> Result<HttpResponse> {
    render_with(StatusCode::OK, page)
}

pub fn render_with(status: StatusCode, page: &impl Template) -> Result<HttpResponse> {
    let html = page.render().map_err(|error| Error::Internal(error.to_string()))?;
    Ok(HttpResponse::build(status)
        .content_type("text/html; charset=utf-8")
        .insert_header((header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .body(html))
}

#[derive(Template)]
#[template(path = "dashboard/error.html")]
struct ErrorPage {
    frame: Frame,
    problem: Problem,
}

/// Lets handlers fail as the API's do. Without a session, the way leads to the sign-in page and back.
pub async fn errors_as_pages(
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
        Some(Error::Unauthorized) => {
            let here = request
                .uri()
                .path_and_query()
                .filter(|_| request.method().is_safe())
                .map_or("/", |here| here.as_str());
            let next: String = url::form_urlencoded::byte_serialize(here.as_bytes()).collect();
            Some(frame.redirect(&format!("sign-in?next={next}")))
        }
        Some(error) => {
            Some(render_with(error.status_code(), &ErrorPage { frame, problem: Problem::of(error) })?)
        }
    };
    Ok(match page {
        Some(page) => response.into_response(page),
        None => response.map_into_boxed_body(),
    })
}
