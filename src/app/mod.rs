//! Wires the parts together and owns every task. When one task ends, all do.

mod data_dir;
pub mod demo;
mod links;
mod tls;

use std::{
    io::{IsTerminal, Write},
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use data_dir::DataDir;
use links::Links;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    bootstrap::Bootstrap,
    config::Config,
    http::{self, Site},
    model::SecretHash,
    observed::Observed,
    reconcile::Reconciler,
    service::Service,
    wake::Waker,
};

const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Serve,
    Demo,
}

/// Runs until SIGINT or SIGTERM.
pub async fn run(config: Config, mode: Mode) -> anyhow::Result<()> {
    let stop_signal = stop_signal()?;
    let environment_token = environment_token()?;
    let tls = config.tls.as_ref().map(tls::server_config).transpose()?;
    let data_dir = DataDir::open(&config.data_dir).await?;
    let listener = bind("listen", &config.listen)?;
    let guest_listener =
        config.guest_listen.as_deref().map(|address| bind("guest.listen", address)).transpose()?;

    let (store, catalog) = (data_dir.store.clone(), Arc::new(config.catalog));
    let observed = Arc::new(Observed::new(&catalog));
    let bootstrap = Arc::new(Bootstrap::new(data_dir.installation().await?, config.bootstrap));
    let sample_pods = if mode == Mode::Demo { demo::SAMPLE_PODS } else { &[] };
    let installation = &bootstrap.installation().id;
    let links = Links::open(&config.cluster, config.backends, &catalog, installation, sample_pods).await?;
    let guests = links.sim_guests(&observed);
    let (waker, wakes) = Waker::channel();
    let reconciler = Arc::new(Reconciler {
        store: store.clone(),
        catalog: catalog.clone(),
        observed: observed.clone(),
        bootstrap: bootstrap.clone(),
        cluster: links.cluster,
        zones: links.zones,
        waker: waker.clone(),
    });
    reconciler.check_configuration().await.context("the configuration does not fit the stored VMs")?;
    let token_hash = environment_token.as_deref().map(SecretHash::of);
    let service = Arc::new(Service::new(store, catalog, observed, bootstrap, waker, token_hash));
    if mode == Mode::Demo {
        demo::create_groups(&service).await?;
    }
    let admin_token = match environment_token {
        Some(token) => Some(token),
        None => data_dir.admin_token().await?,
    };

    let stop = CancellationToken::new();
    let site = Site {
        service: service.clone(),
        is_demo: mode == Mode::Demo,
        uses_tls: tls.is_some(),
        stop: stop.clone(),
    };
    let url = url_of(listener.local_addr()?, site.uses_tls);
    let mut tasks: JoinSet<anyhow::Result<()>> = JoinSet::new();
    tasks.spawn(http::serve(site, listener, tls)?);
    if let Some(listener) = guest_listener {
        tasks.spawn(http::guest::serve(service.clone(), listener, stop.clone())?);
    }
    for guests in guests {
        tasks.spawn(until_stopped(stop.clone(), async {
            guests.run().await;
            Ok(())
        }));
    }
    tasks.spawn(until_stopped(stop.clone(), reconciler.run(wakes, config.history)));
    tasks.spawn(until_stopped(stop.clone(), stop_signal));
    announce(&service, &url, admin_token.as_deref(), mode).await;

    let first = tasks.join_next().await.context("no task was started")?;
    stop.cancel();
    let wind_down = async {
        while tasks.join_next().await.is_some() {}
        data_dir.store.close().await;
    };
    if tokio::time::timeout(SHUTDOWN_GRACE, wind_down).await.is_err() {
        tracing::warn!("some work did not end in time; the next start picks it up");
    }
    first?
}

async fn until_stopped(
    stop: CancellationToken,
    task: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    stop.run_until_cancelled(task).await.unwrap_or(Ok(()))
}

/// Listens at once, so that a signal during the start is not lost.
fn stop_signal() -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("stopping; VMs keep running");
        Ok(())
    })
}

fn environment_token() -> anyhow::Result<Option<String>> {
    let Some(token) = std::env::var_os("NODEHERD_TOKEN") else { return Ok(None) };
    let token = token.to_str().ok_or_else(|| anyhow!("NODEHERD_TOKEN is not text"))?.trim();
    ensure!(token.chars().all(|c| c.is_ascii_graphic()), "NODEHERD_TOKEN must be ASCII, without spaces");
    Ok((!token.is_empty()).then(|| token.into()))
}

fn bind(key: &str, address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("{key}: cannot listen on {address}"))
}

fn url_of(address: SocketAddr, uses_tls: bool) -> String {
    if !address.ip().is_loopback() && !uses_tls {
        tracing::warn!("listening on {address} without [tls], so tokens cross the network in the clear");
    }
    let scheme = if uses_tls { "https" } else { "http" };
    match address.ip().is_unspecified() {
        true => format!("{scheme}://localhost:{}", address.port()),
        false => format!("{scheme}://{address}"),
    }
}

async fn announce(service: &Service, url: &str, admin_token: Option<&str>, mode: Mode) {
    let mut text = format!("Listening on {url}\n");
    // Anywhere else, the link would end up in a log. The demo has nothing to protect.
    if (mode == Mode::Demo || std::io::stdout().is_terminal())
        && let Some(token) = admin_token
        && let Ok(caller) = service.authenticate(token).await
    {
        text += &format!("Sign in, once: {url}/sign-in?code={}\n", service.new_sign_in_code(&caller));
    }
    if mode == Mode::Demo {
        text += "This is a demo: its zones and its cluster are simulated, and nothing is kept.\n";
    }
    // The service runs on if nobody reads this.
    std::io::stdout().write_all(text.as_bytes()).ok();
}
