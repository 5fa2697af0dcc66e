//! Answers on a process's listeners while it does not lead.

use std::{net::TcpListener, sync::Arc};

use actix_web::{
    HttpRequest, HttpResponse,
    http::header,
    web::{self, Data, ServiceConfig},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    limits::MAX_CONNECTIONS,
    problem::{self, Problem},
    server::Server,
};
use crate::{
    service::Error,
    telemetry::metrics::{self, Gauges},
};

/// Why a process does not lead.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum StandbyReason {
    #[strum(to_string = "this nodeherd is looking for a leader")]
    Starting,
    #[strum(to_string = "this nodeherd stands by; {0} leads")]
    OtherLeader(String),
    #[strum(to_string = "this nodeherd is taking over, which takes a few seconds")]
    TakingOver,
    #[strum(to_string = "the database cannot be used: {0}")]
    NoDatabase(String),
}

pub(crate) fn serve(
    standby_reason: watch::Receiver<StandbyReason>,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
    stop: CancellationToken,
) -> std::io::Result<impl Future<Output = anyhow::Result<()>> + Send> {
    let standby_reason = Data::new(standby_reason);
    let routes = Arc::new(move |app: &mut ServiceConfig| {
        _ = app.app_data(standby_reason.clone()).default_service(web::to(answer))
    });
    Server { routes, workers: 1, max_connections: MAX_CONNECTIONS / 2, shutdown_seconds: 0, stop }
        .run(listener, tls)
}

/// Each answer closes its connection, so that the next request can reach the leader.
async fn answer(standby_reason: Data<watch::Receiver<StandbyReason>>, request: HttpRequest) -> HttpResponse {
    let standby_reason = standby_reason.borrow().clone();
    let mut ok = HttpResponse::Ok();
    ok.force_close();
    let mut unavailable = HttpResponse::ServiceUnavailable();
    unavailable.force_close().insert_header((header::RETRY_AFTER, "1"));
    let accepted = request.headers().get(header::ACCEPT).and_then(|types| types.to_str().ok());
    match request.path() {
        "/healthz" => ok.body("ok\n"),
        "/metrics" => {
            let mut gauges = Gauges::default();
            gauges.set("leader", [], false);
            ok.content_type(metrics::CONTENT_TYPE).body(gauges.encode_alone().unwrap_or_default())
        }
        _ if accepted.is_some_and(|types| types.contains("text/html")) => unavailable
            .insert_header(("Refresh", "2"))
            .content_type("text/plain; charset=utf-8")
            .body(standby_reason.to_string()),
        _ => {
            let error = match standby_reason {
                StandbyReason::NoDatabase(_) => Error::DatabaseUnavailable(standby_reason.to_string()),
                _ => Error::Standby(standby_reason.to_string()),
            };
            unavailable.content_type(problem::CONTENT_TYPE).json(Problem::of(&error))
        }
    }
}
