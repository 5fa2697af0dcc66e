//! Who is looking at a page, and the proof that a posted form was theirs.

use actix_web::{FromRequest, HttpRequest, dev, web};
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, de::DeserializeOwned};
use subtle::ConstantTimeEq;

use super::{frame::Frame, session};
use crate::{
    http::{input, limits},
    model::{Caller, Role, SecretHash},
    service::{Error, Request, Result},
};

pub struct Visitor {
    pub caller: Caller,
    pub frame: Frame,
}

impl Visitor {
    pub async fn of(request: &HttpRequest) -> Result<Self> {
        let cookie = session::secret(request);
        let (caller, secret) = match (input::bearer_token(request), &cookie) {
            (Some(token), _) => (limits::authenticate(request, token).await?, token),
            (None, Some(secret)) => (session::caller(request, secret).await?, secret.as_str()),
            (None, None) => return Err(Error::Unauthorized),
        };
        let csrf = SecretHash::of(&format!("csrf/{secret}")).0;
        Ok(Self {
            frame: Frame { token: Some(caller.token.clone()), csrf, ..Frame::anonymous(request) },
            caller,
        })
    }

    /// For pages that are nothing but controls.
    pub fn needs(&self, role: Role) -> Result<()> {
        self.caller.is(role).then_some(()).ok_or_else(|| Error::needs(role, "this page"))
    }

    pub fn dry_run(&self) -> Request {
        Request { dry_run: true, ..self.request() }
    }

    pub fn request(&self) -> Request {
        Request::by(self.caller.clone())
    }
}

impl FromRequest for Visitor {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Self::of(&request).await })
    }
}

/// A form that came from one of this visitor's pages.
pub struct Posted<F, const MAX_BYTES: usize = { input::MAX_BODY_BYTES }> {
    pub visitor: Visitor,
    pub form: F,
}

#[derive(Deserialize)]
pub struct NoFields {}

#[derive(Deserialize)]
struct Proof {
    #[serde(default)]
    csrf: String,
}

impl<F: DeserializeOwned, const MAX_BYTES: usize> FromRequest for Posted<F, MAX_BYTES> {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut dev::Payload) -> Self::Future {
        let payload = web::Payload::from_request(request, payload).into_inner();
        let request = request.clone();
        Box::pin(async move {
            let visitor = Visitor::of(&request).await?;
            let payload = payload.map_err(|error| Error::Internal(error.to_string()))?;
            let body = input::body(payload, MAX_BYTES).await?;
            let Proof { csrf } = input::url_encoded(&body)?;
            if !bool::from(csrf.as_bytes().ct_eq(visitor.frame.csrf.as_bytes())) {
                return Err(Error::Forbidden(
                    "this form is from another site or an earlier sign-in; open its page and send it again"
                        .into(),
                ));
            }
            Ok(Self { visitor, form: input::url_encoded(&body)? })
        })
    }
}
