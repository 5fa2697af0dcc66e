//! Turns a request into a caller and what they ask for. The token is checked before anything else is read.

use actix_web::{FromRequest, HttpRequest, dev, web};
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::IntoParams;

use crate::{
    http::{input, limits},
    model::{Caller, Fields, Urgency, parse_wait, read_object},
    service::{Error, Generations, IdempotencyKey, Paging, Request, Result},
};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

async fn caller(request: &HttpRequest) -> Result<Caller> {
    limits::authenticate(request, input::bearer_token(request).ok_or(Error::Unauthorized)?).await
}

/// A read, with its query.
pub struct Read<Q = NoQuery> {
    pub caller: Caller,
    pub query: Q,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

impl<Q: DeserializeOwned> FromRequest for Read<Q> {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move {
            Ok(Self {
                caller: caller(&request).await?,
                query: input::url_encoded(request.query_string().as_bytes())?,
            })
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// Default 100.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

impl PageQuery {
    pub fn paging(self) -> Result<Paging> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(Paging { limit, after: self.after.unwrap_or_default() }),
            _ => Err(Error::Malformed(format!("parameter limit: must be from 1 to {MAX_LIMIT}"))),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WriteQuery {
    /// Check and answer, but change nothing.
    dry_run: Option<bool>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RemovalQuery {
    /// Check and answer, but change nothing.
    dry_run: Option<bool>,
    /// Skip whatever blocks a drain. Needs the admin role.
    force: Option<bool>,
    /// How long the nodes wait for pods that must finish, in place of the group's `drain.deadline`. With `0s`, they
    /// wait for none. Data and PodDisruptionBudgets still hold them.
    #[param(example = "0s")]
    drain_deadline: Option<String>,
}

impl RemovalQuery {
    fn urgency(&self) -> Result<Urgency> {
        let deadline = self.drain_deadline.as_deref().map(parse_wait).transpose();
        let deadline = deadline.map_err(|why| Error::Malformed(format!("parameter drainDeadline: {why}")))?;
        Ok(match (self.force, deadline) {
            (Some(true), Some(_)) => {
                return Err(Error::Malformed(
                    "parameter drainDeadline: cannot go with force, which waits for nothing".into(),
                ));
            }
            (Some(true), None) => Urgency::Forced,
            (_, deadline) => deadline.map_or(Urgency::Usual, Urgency::Deadline),
        })
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct WriteHeaders {
    /// Go ahead only if the group still has this `ETag`.
    #[param(rename = "If-Match", nullable = false)]
    if_match: Option<String>,
    /// A repeat within 24 hours gets the first reply and changes nothing.
    #[param(rename = "Idempotency-Key", nullable = false, max_length = 255)]
    idempotency_key: Option<String>,
}

/// A write, with its body. Only one that `CAN_FORCE` takes `?force` and `?drainDeadline`.
pub struct Write<const CAN_FORCE: bool = false> {
    pub request: Request,
    body: web::Bytes,
}

pub type Removal = Write<true>;

impl<const CAN_FORCE: bool> FromRequest for Write<CAN_FORCE> {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut dev::Payload) -> Self::Future {
        let payload = web::Payload::from_request(request, payload).into_inner();
        let request = request.clone();
        Box::pin(async move {
            Self::read(&request, payload.map_err(|error| Error::Internal(error.to_string()))?).await
        })
    }
}

impl<const CAN_FORCE: bool> Write<CAN_FORCE> {
    async fn read(http: &HttpRequest, payload: web::Payload) -> Result<Self> {
        let caller = caller(http).await?;
        let query = http.query_string().as_bytes();
        let query = if CAN_FORCE {
            input::url_encoded(query)?
        } else {
            RemovalQuery {
                dry_run: input::url_encoded::<WriteQuery>(query)?.dry_run,
                ..RemovalQuery::default()
            }
        };
        let dry_run = query.dry_run.unwrap_or(false);
        let urgency = query.urgency()?;
        let headers = WriteHeaders {
            if_match: input::text_header(http, "If-Match")?.map(String::from),
            idempotency_key: input::delivery_id(http, "Idempotency-Key")?,
        };
        let body = input::body(payload, input::MAX_BODY_BYTES).await?;
        let idempotency = headers.idempotency_key.map(|key| {
            let terms = query.drain_deadline.unwrap_or((urgency == Urgency::Forced).to_string());
            let asked = Sha256::new_with_prefix(format!("{} {} {terms}\n", http.method(), http.path()));
            IdempotencyKey { key, request_hash: hex::encode(asked.chain_update(&body).finalize()) }
        });
        let if_generation = headers.if_match.map(|tags| generations(&tags));
        let request = Request { dry_run, urgency, if_generation, idempotency, ..Request::by(caller) };
        Ok(Self { request: if dry_run { request.reviewed() } else { request }, body })
    }

    pub fn json(&self) -> Result<Value> {
        input::json_object(&self.body)
    }

    pub fn fields<T>(&self, read: impl FnOnce(&mut Fields) -> Option<T>) -> Result<T> {
        let body =
            if self.body.trim_ascii().is_empty() { Value::Object(Default::default()) } else { self.json()? };
        Ok(read_object(body, read)?)
    }

    /// Refuses a body with fields, which would otherwise be ignored.
    pub fn without_body(&self) -> Result<&Request> {
        self.fields(|_| Some(&self.request))
    }
}

/// A proxy that compresses makes a tag weak, and people leave out the quotes.
fn generations(tags: &str) -> Generations {
    let generation = |tag: &str| tag.trim().trim_start_matches("W/").trim_matches('"').parse().ok();
    match tags.trim() {
        "*" => Generations::Any,
        tags => Generations::OneOf(tags.split(',').filter_map(generation).collect()),
    }
}
