//! The listener at which booting VMs report their progress. It serves nothing else.

use std::{net::TcpListener, sync::Arc};

use actix_web::{
    HttpRequest, HttpResponse, post,
    web::{Data, Path, Payload, ServiceConfig},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{input, server::Server};
use crate::{
    model::VmName,
    service::{Error, Result, Service},
};

const MAX_CONNECTIONS: usize = 256;
/// Twice what the join script sends.
const MAX_REPORT_BYTES: usize = 128 * 1024;

pub fn serve(
    service: Arc<Service>,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
    stop: CancellationToken,
) -> std::io::Result<impl Future<Output = anyhow::Result<()>> + Send> {
    let service = Data::from(service);
    let routes = Arc::new(move |app: &mut ServiceConfig| _ = app.app_data(service.clone()).service(report));
    Server { routes, workers: 1, max_connections: MAX_CONNECTIONS, shutdown_seconds: 1, stop }
        .run(listener, tls)
}

/// As [`serve`], for one machine that no service knows. Each of its reports replaces the `log`.
pub(crate) fn serve_one(
    is_its_secret: impl Fn(&str) -> bool + Send + Sync + 'static,
    log: watch::Sender<String>,
    listener: TcpListener,
    stop: CancellationToken,
) -> std::io::Result<impl Future<Output = anyhow::Result<()>> + Send> {
    let guest = Data::new(LoneGuest { is_its_secret: Box::new(is_its_secret), log });
    let routes =
        Arc::new(move |app: &mut ServiceConfig| _ = app.app_data(guest.clone()).service(report_alone));
    Server { routes, workers: 1, max_connections: MAX_CONNECTIONS, shutdown_seconds: 1, stop }
        .run(listener, None)
}

struct LoneGuest {
    is_its_secret: Box<dyn Fn(&str) -> bool + Send + Sync>,
    log: watch::Sender<String>,
}

#[post("/progress/{vm}")]
async fn report_alone(
    guest: Data<LoneGuest>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    if !input::bearer_token(&request).is_some_and(&guest.is_its_secret) {
        return Err(Error::Unauthorized);
    }
    let log = input::body(payload, MAX_REPORT_BYTES).await?;
    guest.log.send_replace(String::from_utf8_lossy(&log).into_owned());
    Ok(HttpResponse::NoContent().finish())
}

#[post("/progress/{vm}")]
async fn report(
    service: Data<Service>,
    vm: Path<VmName>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    if !input::bearer_token(&request).is_some_and(|secret| service.is_guest(&vm, secret)) {
        return Err(Error::Unauthorized);
    }
    let log = input::body(payload, MAX_REPORT_BYTES).await?;
    service.report_progress(&vm, &String::from_utf8_lossy(&log)).await?;
    Ok(HttpResponse::NoContent().finish())
}
