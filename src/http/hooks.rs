//! Incoming webhooks.

use actix_web::{
    HttpRequest, post,
    web::{Bytes, Data, Json, Payload},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{Site, input};
use crate::{
    model::{Alert, Caller, Delivery, GroupName, Role, Scale, Signed, read_object},
    service::{Error, IdempotencyKey, Result},
    system::clock,
};

#[derive(ToSchema)]
struct AlertMessage {
    #[schema(value_type = Vec<Alert>)]
    alerts: Vec<Value>,
}

/// With either `size` or `delta`.
#[derive(ToSchema)]
struct ScaleRequest {
    group: GroupName,
    size: Option<u32>,
    delta: Option<i64>,
}

/// The password is the token, and the user's name does not matter.
fn basic_password(request: &HttpRequest) -> Option<String> {
    let (scheme, encoded) = input::text_header(request, "Authorization").ok()??.split_once(' ')?;
    let pair = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(pair.split_once(':')?.1.into())
}

/// A stranger's delivery is only logged, so that it cannot push real ones off the list.
async fn receive<T>(
    site: &Site,
    request: &HttpRequest,
    payload: Payload,
    read: impl FnOnce(Value) -> Result<T>,
) -> Result<(Caller, T)> {
    let sender = identify(site, request, payload).await.and_then(|(caller, body)| {
        if caller.is(Role::Scaler) {
            Ok((caller, body))
        } else {
            Err(Error::needs(Role::Scaler, "a webhook"))
        }
    });
    let (caller, body) = sender
        .inspect_err(|error| tracing::warn!(%error, from = ?request.peer_addr(), "refused a webhook"))?;
    let asked = match request.query_string() {
        "" => body.and_then(|body| input::json_object(&body)).and_then(read),
        // Such as `dryRun`, which a sender would trust and a hook does not have.
        _ => Err(Error::Malformed("a webhook takes no query parameters".into())),
    };
    match asked {
        Ok(asked) => Ok((caller, asked)),
        Err(error) => Err(site.service.note_refusal(caller, error).await),
    }
}

async fn identify(site: &Site, request: &HttpRequest, payload: Payload) -> Result<(Caller, Result<Bytes>)> {
    let header = |name| input::text_header(request, name);
    let token = input::bearer_token(request).map(String::from).or_else(|| basic_password(request));
    match (token, header("webhook-signature")?) {
        (Some(token), _) => {
            let caller = super::limits::authenticate(request, &token).await?;
            Ok((caller, input::body(payload, input::MAX_BODY_BYTES).await))
        }
        (None, Some(signatures)) => {
            let body = input::body(payload, input::MAX_BODY_BYTES).await?;
            let (id, timestamp) =
                (header("webhook-id")?.unwrap_or_default(), header("webhook-timestamp")?.unwrap_or_default());
            Signed { id, timestamp, signatures, body: &body }
                .verify(&[site.signing_keys.clone(), site.service.signing_keys()].concat(), clock::now())
                .map_err(Error::BadSignature)?;
            Ok((Caller::internal("signed-webhook", Role::Scaler), Ok(body)))
        }
        (None, None) => Err(Error::Unauthorized),
    }
}

/// Scale by Alertmanager's or Grafana's alerts (scaler)
///
/// An alert names its group in the label `node_group`, and its action in the annotation `scale`.
#[utoipa::path(tag = "webhooks", request_body = AlertMessage,
    responses((status = 200, description = "What each alert did, or why it did nothing", body = Delivery)))]
#[post("/hooks/alertmanager")]
pub async fn alertmanager(
    site: Data<Site>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Delivery>> {
    let read = |mut body: Value| match body["alerts"].take() {
        Value::Array(alerts) => Ok(AlertMessage { alerts }),
        _ => Err(Error::invalid("alerts", "must be a list; a payload template must keep it")),
    };
    let (caller, message) = receive(&site, &request, payload, read).await?;
    Ok(Json(site.service.take_alerts(caller, message.alerts).await?))
}

/// Scale a group (scaler)
///
/// A repeat with the same `webhook-id` or `Idempotency-Key` changes nothing.
#[utoipa::path(tag = "webhooks", request_body = ScaleRequest,
    responses((status = 200, description = "What it did, or why it did nothing", body = Delivery)))]
#[post("/hooks/scale")]
pub async fn scale(site: Data<Site>, request: HttpRequest, payload: Payload) -> Result<Json<Delivery>> {
    let (caller, (group, wanted, id)) =
        receive(&site, &request, payload, |body| read_scale(&request, body)).await?;
    Ok(Json(site.service.take_scale(caller, group, wanted, id).await?))
}

fn read_scale(request: &HttpRequest, body: Value) -> Result<(GroupName, Scale, Option<IdempotencyKey>)> {
    let asked = read_object(body, |fields| {
        let (group, size, delta) =
            (fields.required("group"), fields.optional("size"), fields.optional("delta"));
        Some(ScaleRequest { group: group?, size, delta })
    })?;
    let wanted = match (asked.size, asked.delta) {
        (Some(size), None) => Scale::To(size),
        (None, Some(delta)) => Scale::By(delta),
        _ => return Err(Error::invalid("size", "give either `size` or `delta`")),
    };
    // The signed id comes first, or a replay could pass under a new key.
    let id = input::delivery_id(request, "webhook-id")?.or(input::delivery_id(request, "Idempotency-Key")?);
    let request_hash = hex::encode(Sha256::digest(format!("{} {wanted}", asked.group)));
    Ok((asked.group, wanted, id.map(|key| IdempotencyKey { key, request_hash })))
}
