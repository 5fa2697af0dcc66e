//! What a process keeps whether or not it leads: its listeners, their certificates and its identity provider.

use std::{
    io::{IsTerminal, Write},
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::{signal::unix::Signal, sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{Mode, core::Core, data_dir::DataDir, environment_token, reload::Reloader, tls};
use crate::{
    config::{Config, Source},
    grpc,
    http::{self, Site, standby::StandbyReason},
    kube::Resources,
    model::SecretHash,
    oidc::Oidc,
    service::{Release, Service},
    sim,
};

pub struct Process {
    mode: Mode,
    environment_token: Option<String>,
    api: Listener,
    guest: Option<Listener>,
    guest_pin: Option<String>,
    /// The gRPC listener, and the folder of its certificates.
    grpc: Option<(TcpListener, Option<PathBuf>)>,
    oidc: Option<Arc<Oidc>>,
    history: Duration,
    scratch_dir: PathBuf,
    pub url: String,
}

struct Listener {
    socket: TcpListener,
    tls: Option<rustls::ServerConfig>,
}

impl Process {
    pub fn open(config: &Config, mode: Mode) -> anyhow::Result<Self> {
        let tls = config.tls.as_ref().map(tls::server_config).transpose()?;
        let guest_tls = config.guest_tls.as_ref().map(tls::server_config).transpose().context("[guest]")?;
        let api = Listener { socket: bind("listen", &config.listen)?, tls };
        let guest =
            config.guest_listen.as_deref().map(|address| bind("guest.listen", address)).transpose()?;
        let grpc = config.grpc.as_ref().map(|grpc| {
            let socket = bind("grpc.listen", &grpc.listen)?;
            // A standby must not find a fault in its certificates only when it is needed.
            grpc::server(socket.local_addr()?.ip(), grpc.certs_dir.as_deref())?;
            anyhow::Ok((socket, grpc.certs_dir.clone()))
        });
        Ok(Self {
            mode,
            environment_token: environment_token()?,
            url: url_of(api.socket.local_addr()?, api.tls.is_some()),
            api,
            guest: guest.map(|socket| Listener { socket, tls: guest_tls }),
            guest_pin: config.guest_tls.as_ref().map(tls::public_key_pin).transpose()?,
            grpc: grpc.transpose()?,
            oidc: config.oidc.clone().map(Oidc::new).transpose().context("[oidc]")?.map(Arc::new),
            history: config.history,
            scratch_dir: config.data_dir.clone(),
        })
    }

    /// Starts all but the servers. Also gives an admin's token, if it knows one.
    pub async fn start(
        &self,
        mut config: Config,
        data_dir: DataDir,
        file: Option<(Source, Signal)>,
    ) -> anyhow::Result<(Core, Option<String>)> {
        config.bootstrap.guest_pin = self.guest_pin.clone();
        let resources = config.kube.node_groups.then(|| Resources::connect(&config)).transpose()?;
        let token_hash = self.environment_token.as_deref().map(SecretHash::of);
        let mut core = Core::start(config, data_dir, token_hash, self.mode).await?;
        let service = core.service.clone();
        let observed = core.reconciler.observed.clone();
        if self.mode == Mode::Demo {
            sim::demo::create_groups(&service).await?;
        }
        match resources {
            Some(resources) => {
                core.spawn(resources.follow(service.clone(), core.autoscaler.clone(), observed.clone()))
            }
            None => service.release_all_groups(Release::TurnedOff).await?,
        }
        if let Some((source, hang_ups)) = file {
            let reloader = Reloader { source, service: service.clone(), in_force: core.in_force.clone() };
            core.spawn(reloader.run(service.receive_reloads(), hang_ups));
        }
        let receivers = core.in_force.notify.subscribe();
        core.spawn(crate::notify::run(service, observed, receivers, self.url.clone(), core.earlier_event));
        let admin_token = match self.environment_token.clone() {
            Some(token) => Some(token),
            None => {
                // That check may delete the only admin token.
                core.reconciler.observed.counter_checked().await;
                core.data_dir.admin_token().await?
            }
        };
        Ok((core, admin_token))
    }

    pub fn serve(&self, core: &mut Core) -> anyhow::Result<()> {
        let service = &core.service;
        let stop = &core.stop;
        let site = Site {
            service: service.clone(),
            autoscaler: core.autoscaler.clone(),
            is_demo: self.mode == Mode::Demo,
            uses_tls: self.api.tls.is_some(),
            history: self.history,
            scratch_dir: self.scratch_dir.clone(),
            limits: Default::default(),
            signing_keys: Vec::new(),
            stop: stop.clone(),
        };
        core.tasks.spawn(http::serve(
            site,
            self.oidc.clone(),
            self.api.socket.try_clone()?,
            self.api.tls.clone(),
        )?);
        if let Some(Listener { socket, tls }) = &self.guest {
            core.tasks.spawn(http::guest::serve(
                service.clone(),
                socket.try_clone()?,
                tls.clone(),
                stop.clone(),
            )?);
        }
        if let Some((socket, certs_dir)) = &self.grpc {
            core.tasks.spawn(grpc::serve(
                service.clone(),
                socket.try_clone()?,
                certs_dir.as_deref(),
                stop.clone(),
            )?);
        }
        Ok(())
    }

    /// Answers on every listener until `stop`.
    pub fn stand_by(
        &self,
        standby_reason: &watch::Sender<StandbyReason>,
        stop: &CancellationToken,
    ) -> anyhow::Result<JoinSet<anyhow::Result<()>>> {
        let mut servers = JoinSet::new();
        for Listener { socket, tls } in std::iter::once(&self.api).chain(&self.guest) {
            servers.spawn(http::standby::serve(
                standby_reason.subscribe(),
                socket.try_clone()?,
                tls.clone(),
                stop.clone(),
            )?);
        }
        if let Some((socket, _)) = &self.grpc {
            socket.set_nonblocking(true)?;
            let socket = tokio::net::TcpListener::from_std(socket.try_clone()?)?;
            let stop = stop.clone();
            // A gRPC client takes a closed connection as UNAVAILABLE.
            servers.spawn(async move {
                while let Some(Ok(_)) = stop.run_until_cancelled(socket.accept()).await {}
                Ok(())
            });
        }
        Ok(servers)
    }

    /// Says where the service listens. Given the service and an admin's token, it can add a link that signs in.
    pub async fn announce(&self, access: Option<(&Service, Option<String>)>) {
        let url = &self.url;
        let is_demo = self.mode == Mode::Demo;
        let mut text = format!("Listening on {url}\n");
        // Anywhere else, the link would end up in a log. The demo has nothing to protect.
        if (is_demo || std::io::stdout().is_terminal())
            && let Some((service, Some(token))) = access
            && let Ok(caller) = service.authenticate(&token).await
            && let Ok(code) = service.new_sign_in_code(&caller)
        {
            text += &format!("Sign in, once: {url}/sign-in?code={code}\n");
        }
        if is_demo {
            text += "This is a demo: its zones and its cluster are simulated, and nothing is kept.\n";
        }
        // The service runs on if nobody reads this.
        std::io::stdout().write_all(text.as_bytes()).ok();
    }
}

fn bind(key: &str, address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("{key}: cannot listen on {address}"))
}

fn url_of(address: SocketAddr, uses_tls: bool) -> String {
    if !address.ip().is_loopback() && !uses_tls {
        tracing::warn!("listening on {address} without [tls], so tokens cross the network in the clear");
    }
    let scheme = if uses_tls { "https" } else { "http" };
    if address.ip().is_unspecified() {
        format!("{scheme}://localhost:{}", address.port())
    } else {
        format!("{scheme}://{address}")
    }
}
