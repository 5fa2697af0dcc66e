//! The HTTP servers. A handler parses, makes one call to the service, and converts.

pub mod api;
pub(crate) mod dashboard;
pub mod guest;
mod hang_up;
mod hooks;
mod input;
mod kept_nodes;
pub mod limits;
mod problem;
mod server;
pub(crate) mod standby;
mod trace;

use std::{net::TcpListener, sync::Arc};

use actix_web::web::{self, Data, ServiceConfig};
use tokio_util::sync::CancellationToken;

use self::server::Server;
use crate::{autoscale::Autoscaler, model::SigningKey, oidc::Oidc, service::Service};

const SHUTDOWN_SECONDS: u64 = 5;
/// Handlers only wait for the database, so more would only cost memory.
const WORKERS: usize = 2;

/// What every handler shares.
pub struct Site {
    pub service: Arc<Service>,
    pub autoscaler: Arc<Autoscaler>,
    pub is_demo: bool,
    pub uses_tls: bool,
    /// Beside those of the service, which a reload replaces.
    pub signing_keys: Vec<SigningKey>,
    pub history: std::time::Duration,
    /// For files on their way to a caller.
    pub scratch_dir: std::path::PathBuf,
    pub limits: limits::Limits,

    /// Ends the server and its open streams.
    pub stop: CancellationToken,
}

/// Serves the API and the dashboard until `site.stop`.
pub(crate) fn serve(
    site: Site,
    oidc: Option<Arc<Oidc>>,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
) -> std::io::Result<impl Future<Output = anyhow::Result<()>> + Send> {
    let (stop, site) = (site.stop.clone(), Data::new(site));
    let answers = Data::new(dashboard::Answers::default());
    let routes = Arc::new(move |app: &mut ServiceConfig| {
        if let Some(oidc) = oidc.clone() {
            app.app_data(Data::from(oidc));
        }
        app.app_data(site.clone())
            .app_data(answers.clone())
            .configure(api::routes)
            .configure(dashboard::routes)
            .default_service(web::to(api::no_route));
    });
    Server {
        routes,
        workers: WORKERS,
        max_connections: limits::MAX_CONNECTIONS,
        shutdown_seconds: SHUTDOWN_SECONDS,
        stop,
    }
    .run(listener, tls)
}
