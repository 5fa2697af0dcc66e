//! The way to the identity provider, and back from it.

use actix_web::{HttpRequest, HttpResponse, get, http::header, web::ServiceConfig};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::Deserialize;

use super::{session, sign_in};
use crate::{
    http::input,
    model::{Person, clip, one_line},
    oidc::{Attempt, Oidc},
    service::{Error, Result},
};

const ATTEMPT_SECONDS: u64 = 15 * 60;
/// It must fit in a cookie.
const MAX_NEXT_BYTES: usize = 2000;

pub fn routes(config: &mut ServiceConfig) {
    config.service(leave).service(come_back);
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    next: String,
    code: String,
    state: String,
    error: Option<String>,
    error_description: String,
}

fn cookie_name(request: &HttpRequest) -> String {
    session::name(request) + "_attempt"
}

fn refuse(request: &HttpRequest, next: &str, cause: &str) -> Result<HttpResponse> {
    tracing::warn!("a sign-in was refused: {cause}");
    sign_in::page(request, next, Some(&format!("You are not signed in: {cause}.")))
}

#[get("/oidc-sign-in")]
async fn leave(request: HttpRequest) -> Result<HttpResponse> {
    let oidc = input::oidc(&request).ok_or(Error::RouteNotFound)?;
    let Query { next, .. } = input::url_encoded(request.query_string().as_bytes())?;
    let next = if next.len() > MAX_NEXT_BYTES { String::new() } else { next };
    let (url, attempt) = match oidc.begin(next.clone()).await {
        Ok(begun) => begun,
        Err(cause) => return refuse(&request, &next, &cause),
    };
    let response = HttpResponse::SeeOther().insert_header((header::LOCATION, url.as_str())).finish();
    let kept = URL_SAFE_NO_PAD.encode(serde_json::to_vec(&attempt)?);
    session::with_named_cookie(&request, cookie_name(&request), response, &kept, ATTEMPT_SECONDS)
}

#[get("/oidc-callback")]
async fn come_back(request: HttpRequest) -> Result<HttpResponse> {
    let oidc = input::oidc(&request).ok_or(Error::RouteNotFound)?;
    let kept =
        request.cookie(&cookie_name(&request)).and_then(|cookie| URL_SAFE_NO_PAD.decode(cookie.value()).ok());
    let Some(attempt) = kept.and_then(|kept| serde_json::from_slice::<Attempt>(&kept).ok()) else {
        return refuse(
            &request,
            "",
            "the sign-in took too long, or began at another address than `public_url`",
        );
    };
    let response =
        match identify(oidc, &attempt, input::url_encoded(request.query_string().as_bytes())?).await {
            Err(cause) => refuse(&request, &attempt.next, &cause)?,
            Ok(person) => {
                let role = oidc.caller(&person).ok_or(Error::Unauthorized)?.token.role;
                let lifetime = oidc.settings.session_lifetime;
                let secret = input::site(&request).service.sign_in_person(&person, role, lifetime).await?;
                sign_in::admit(&request, &secret, lifetime, &attempt.next)?
            }
        };
    session::with_named_cookie(&request, cookie_name(&request), response, "", 0)
}

async fn identify(oidc: &Oidc, attempt: &Attempt, query: Query) -> std::result::Result<Person, String> {
    // Before all else, so that no link can put its own words on the page.
    attempt.check_state(&query.state)?;
    match query.error {
        Some(error) => Err(clip(
            &one_line(format!("the provider answered {error} {}", query.error_description).trim()),
            500,
        )),
        None => oidc.finish(attempt, query.code).await,
    }
}
