//! Runs one listener, the API's or the guests'.

use std::{net::TcpListener, sync::Arc};

use actix_web::{
    App, HttpServer,
    middleware::{DefaultHeaders, from_fn},
    web::ServiceConfig,
};
use tokio_util::sync::CancellationToken;

use super::{hang_up, trace};

pub(super) struct Server {
    pub routes: Arc<dyn Fn(&mut ServiceConfig) + Send + Sync>,
    pub workers: usize,
    pub max_connections: usize,
    pub shutdown_seconds: u64,
    pub stop: CancellationToken,
}

impl Server {
    pub fn run(
        self,
        listener: TcpListener,
        tls: Option<rustls::ServerConfig>,
    ) -> std::io::Result<impl Future<Output = anyhow::Result<()>> + Send> {
        let Self { routes, workers, max_connections, shutdown_seconds, stop } = self;
        let server = HttpServer::new(move || {
            let headers = DefaultHeaders::new()
                .add(("X-Content-Type-Options", "nosniff"))
                .add(("X-Frame-Options", "DENY"))
                .add(("Referrer-Policy", "same-origin"))
                .add(("Cache-Control", "no-store"));
            App::new().wrap(headers).wrap(from_fn(trace::request)).configure(&*routes)
        });
        let server = server
            .on_connect(hang_up::note_socket)
            .workers(workers)
            .max_connections(max_connections / workers)
            .shutdown_timeout(shutdown_seconds)
            .disable_signals();
        let mut server = match tls {
            Some(tls) => server.listen_rustls_0_23(listener, tls)?.run(),
            None => server.listen(listener)?.run(),
        };
        // With its own `shutdown_signal`, actix sleeps for 300 ms afterwards, which would delay each takeover.
        Ok(async move {
            if let Some(ended) = stop.run_until_cancelled(&mut server).await {
                return Ok(ended?);
            }
            let stopped = server.handle().stop(true);
            Ok(tokio::join!(server, stopped).0?)
        })
    }
}
