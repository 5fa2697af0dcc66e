//! Errors as RFC 9457 problems.

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    model::Fault,
    service::{Error, ErrorClass},
};

pub const CONTENT_TYPE: &str = "application/problem+json";

#[derive(Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    pub title: &'static str,
    status: u16,
    /// Stable, and listed in `docs/errors.md`.
    code: &'static str,
    pub detail: String,
    /// Every fault of an `Invalid` request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    errors: Vec<Fault>,
}

impl Problem {
    /// An internal error is logged here, and its cause is kept from the caller.
    pub fn of(error: &Error) -> Self {
        let status = error.status_code();
        let detail = match error {
            Error::Internal(cause) => {
                tracing::error!(%cause, "a request failed");
                "nodeherd could not do this; its log has the cause, under this reply's X-Request-Id".into()
            }
            error => error.to_string(),
        };
        Self {
            kind: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code: error.code(),
            detail,
            errors: if let Error::Invalid(faults) = error { faults.0.clone() } else { Vec::new() },
        }
    }
}

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        match self.class() {
            ErrorClass::Malformed => StatusCode::BAD_REQUEST,
            ErrorClass::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorClass::Forbidden => StatusCode::FORBIDDEN,
            ErrorClass::NotFound => StatusCode::NOT_FOUND,
            ErrorClass::Unsupported => StatusCode::METHOD_NOT_ALLOWED,
            ErrorClass::Conflict => StatusCode::CONFLICT,
            ErrorClass::Stale => StatusCode::PRECONDITION_FAILED,
            ErrorClass::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorClass::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorClass::Throttled => StatusCode::TOO_MANY_REQUESTS,
            ErrorClass::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorClass::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self {
            Self::Unauthorized => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            Self::MethodNotAllowed(allowed) => response.insert_header((header::ALLOW, allowed.as_str())),
            _ => &mut response,
        };
        response.content_type(CONTENT_TYPE).json(Problem::of(self))
    }
}
