//! Trades a token or a single-use link for a session cookie.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse, get,
    http::StatusCode,
    post,
    web::{Data, Payload, ServiceConfig},
};
use askama::Template;
use serde::Deserialize;

use super::{
    frame::{Frame, render_with},
    session::{self, with_cookie},
    visitor::{NoFields, Posted},
};
use crate::{
    http::{Site, input, limits},
    model::Caller,
    service::{Error, Result, SESSION_LIFETIME},
};

const MAX_FORM_BYTES: usize = 16 * 1024;

pub fn routes(config: &mut ServiceConfig) {
    config.service(show).service(sign_in).service(sign_out);
}

#[derive(Template)]
#[template(path = "dashboard/sign-in.html")]
struct SignInPage<'a> {
    frame: Frame,
    next: &'a str,
    refusal: Option<&'a str>,
    /// The host of the identity provider, if there is one.
    provider: Option<&'a str>,
}

pub(super) fn page(request: &HttpRequest, next: &str, refusal: Option<&str>) -> Result<HttpResponse> {
    let provider = input::oidc(request).and_then(|oidc| oidc.settings.issuer.url().host_str());
    let status = if refusal.is_some() { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
    render_with(status, &SignInPage { frame: Frame::anonymous(request), next, refusal, provider })
}

/// Sets the session's cookie, and leads to `next`.
pub(super) fn admit(
    request: &HttpRequest,
    secret: &str,
    lifetime: Duration,
    next: &str,
) -> Result<HttpResponse> {
    // The redirect is relative to the site's top, so `next` cannot lead to another host.
    let next = next
        .strip_prefix('/')
        .filter(|path| path.chars().all(|c| c.is_ascii_graphic()) && !path.contains(".."));
    with_cookie(
        request,
        Frame::anonymous(request).redirect(next.unwrap_or_default()),
        secret,
        lifetime.as_secs(),
    )
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Credentials {
    token: String,
    code: Option<String>,
    next: String,
}

#[get("/sign-in")]
async fn show(site: Data<Site>, request: HttpRequest) -> Result<HttpResponse> {
    let Credentials { code, next, .. } = input::url_encoded(request.query_string().as_bytes())?;
    let Some(code) = code else {
        return page(&request, &next, None);
    };
    let caller = site.service.redeem_sign_in_code(&code).await;
    enter(&request, caller, &next, "This link has been used or has expired. Sign in with a token.").await
}

#[post("/sign-in")]
async fn sign_in(request: HttpRequest, payload: Payload) -> Result<HttpResponse> {
    // There is no session yet to tie a CSRF token to, so the browser's word is taken.
    if input::text_header(&request, "Sec-Fetch-Site")?
        .is_some_and(|from| !matches!(from, "same-origin" | "none"))
    {
        return Err(Error::Forbidden("sign in from nodeherd's own page".into()));
    }
    let form: Credentials = input::url_encoded(&input::body(payload, MAX_FORM_BYTES).await?)?;
    let caller = limits::authenticate(&request, form.token.trim()).await;
    enter(&request, caller, &form.next, "That is not a token of this nodeherd.").await
}

async fn enter(
    request: &HttpRequest,
    caller: Result<Caller>,
    next: &str,
    refusal: &str,
) -> Result<HttpResponse> {
    if let Err(Error::Unauthorized) = caller {
        return page(request, next, Some(refusal));
    }
    admit(request, &input::site(request).service.open_session(&caller?).await?, SESSION_LIFETIME, next)
}

/// Whether the browser vouches for it. Over plain HTTP, it sends only `Origin`.
fn is_from_own_page(request: &HttpRequest) -> Result<bool> {
    if let Some(from) = input::text_header(request, "Sec-Fetch-Site")? {
        return Ok(from == "same-origin");
    }
    let origin = input::text_header(request, "Origin")?.and_then(|origin| origin.split_once("://"));
    Ok(origin.is_some_and(|(_, host)| host == request.connection_info().host()))
}

/// A page from before a sign-in in another tab has an old CSRF token, and must still be able to sign out.
#[post("/sign-out")]
async fn sign_out(
    site: Data<Site>,
    request: HttpRequest,
    posted: Result<Posted<NoFields>>,
) -> Result<HttpResponse> {
    if !is_from_own_page(&request)? {
        posted?;
    }
    if let Some(secret) = session::secret(&request) {
        site.service.close_session(&secret).await?;
    }
    with_cookie(&request, Frame::anonymous(&request).redirect("sign-in"), "", 0)
}
