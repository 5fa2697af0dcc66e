//! What every page has around its content.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{StatusCode, header},
};
use askama::Template;

use super::assets;
use crate::{
    http::input,
    model::{Role, Token},
    service::{Error, Result},
};

pub const CONTENT_POLICY: &str =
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
