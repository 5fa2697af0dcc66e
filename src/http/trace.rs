//! Gives each request an id, in its log lines and in its reply.

use std::time::Instant;

use actix_web::{
    Error,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    http::header::{HeaderName, HeaderValue},
    middleware::Next,
};
use tracing::Instrument;

use crate::telemetry::log::new_request_id;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub async fn request(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    let is_plain = |id: &&str| {
        (1..=64).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(new_request_id, String::from);
    // Without the query, which can hold a sign-in code.
    let span = tracing::info_span!("request", %id, method = %request.method(), path = request.path());
    let started = Instant::now();
    let mut response = next.call(request).instrument(span.clone()).await?;
    span.in_scope(
        || tracing::debug!(status = response.status().as_u16(), took = ?started.elapsed(), "answered"),
    );
    response.headers_mut().insert(REQUEST_ID, HeaderValue::try_from(id)?);
    Ok(response)
}
