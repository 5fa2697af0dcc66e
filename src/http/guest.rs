//! The listener at which booting VMs report their progress. It serves nothing else.

use std::{net::TcpListener, sync::Arc};

use actix_web::{
    HttpRequest, HttpResponse, post,
    web::{Data, Path, Payload, ServiceConfig},
};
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
