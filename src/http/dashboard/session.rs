//! The cookie that holds a session's secret.

use actix_web::{
    HttpRequest, HttpResponse,
    cookie::{Cookie, SameSite, time},
};

use crate::{
    http::input,
    model::Caller,
    service::{Error, Result},
};

/// Browsers share cookies among all ports of a host, so each installation has a name of its own.
pub fn name(request: &HttpRequest) -> String {
    format!("nodeherd_session_{}", input::site(request).service.installation_id())
}

pub fn secret(request: &HttpRequest) -> Option<String> {
    request.cookie(&name(request)).map(|cookie| cookie.value().to_owned())
}

pub async fn caller(request: &HttpRequest, secret: &str) -> Result<Caller> {
    let service = &input::site(request).service;
    match (service.resume_session(secret).await, input::oidc(request)) {
        (Err(Error::Unauthorized), Some(oidc)) => service
            .signed_in_person(secret)
            .await?
            .and_then(|person| oidc.caller(&person))
            .ok_or(Error::Unauthorized),
        (caller, _) => caller,
    }
}

pub fn with_cookie(
    request: &HttpRequest,
    response: HttpResponse,
    secret: &str,
    seconds: u64,
) -> Result<HttpResponse> {
    with_named_cookie(request, name(request), response, secret, seconds)
}

/// Without a path, the cookie covers the folder of this page, which is the site's top behind any proxy.
pub fn with_named_cookie(
    request: &HttpRequest,
    name: String,
    mut response: HttpResponse,
    secret: &str,
    seconds: u64,
) -> Result<HttpResponse> {
    let cookie = Cookie::build(name, secret)
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(input::site(request).uses_tls || request.connection_info().scheme() == "https")
        .max_age(time::Duration::seconds(seconds.cast_signed()));
    response.add_cookie(&cookie.finish()).map_err(|error| Error::Internal(error.to_string()))?;
    Ok(response)
}
