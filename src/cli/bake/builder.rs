//! Takes one machine from its launch to an image.

use std::{net::TcpListener, sync::Arc};

use anyhow::{Context, anyhow, ensure};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    bootstrap::{Bootstrap, Settings},
    cli::{describe::with_hint, output::say},
    config::Config,
    http::guest,
    model::{
        Catalog, Errand, Failure, FailureCode, Fetches, HostName, Installation, InstallationId, JoinTarget,
        KubernetesVersion, MachineType, Power, VmName, ZoneName, log_tail,
    },
    provider::{ImageFile, Launch, Limited, Provider},
};

pub struct ImageBuilder<'a> {
    pub config: &'a Config,
    pub zone: &'a ZoneName,
    pub provider: &'a dyn Provider,
    pub installation: InstallationId,
}

pub struct ImageSpec<'a> {
    pub source: &'a str,
    /// The source's download, if the provider does not have that image.
    pub source_file: Option<&'a ImageFile>,
    pub host: &'a HostName,
    pub machine: &'a MachineType,
    pub version: KubernetesVersion,
    pub target: &'a JoinTarget,
    /// The new image's name.
    pub name: &'a str,
}

fn report(step: &str, began: &mut Instant) {
    say(format!(
        "ok    {step:<14}{:>7.1} s",
        std::mem::replace(began, Instant::now()).elapsed().as_secs_f64()
    ));
}

impl ImageBuilder<'_> {
    pub async fn clean(&self) -> Result<(), Failure> {
        for name in self.provider.list().await?.machines.keys() {
            self.provider.delete(name).await?;
        }
        for copy in self.provider.stored_images().await? {
            self.provider.remove_image(&copy).await?;
        }
        Ok(())
    }

    /// The guest listener's port is the service's, so this takes a free one beside it.
    fn listen(&self) -> Option<(TcpListener, Url)> {
        let (host, _) = self.config.guest_listen.as_ref()?.rsplit_once(':')?;
        let listener = TcpListener::bind(format!("{host}:0")).ok()?;
        let host = self.config.bootstrap.guest_url.as_ref()?.host_str()?;
        let port = listener.local_addr().ok()?.port();
        Some((listener, format!("http://{host}:{port}").parse().ok()?))
    }

    pub async fn bake(&self, spec: &ImageSpec<'_>) -> anyhow::Result<()> {
        let name = VmName::generate(&Errand::Bake.group().into(), &self.installation, rand::random());
        let (listener, guest_url) = self.listen().unzip();
        let settings = Settings { guest_url, guest_pin: None, ..self.config.bootstrap.clone() };
        let bootstrap =
            Arc::new(Bootstrap::new(Installation::new(self.installation.clone(), rand::random()), settings));
        let (reports, reported) = watch::channel(String::new());
        let stop = CancellationToken::new();
        let _stop_at_end = stop.drop_guard_ref();
        if let Some(listener) = listener {
            let bootstrap = bootstrap.clone();
            let name = name.clone();
            let is_its_secret = move |secret: &str| bootstrap.is_guest_secret(&name, secret);
            tokio::spawn(guest::serve_one(is_its_secret, reports, listener, stop.clone())?);
        }
        let pool = self.config.catalog.zones[self.zone].addresses.clone();
        let user_data = bootstrap.bake_data(&name, self.zone, spec.version, spec.target);
        let launch = Launch {
            name: name.clone(),
            machine: spec.machine.clone(),
            image: Some(spec.source.into()),
            image_file: spec.source_file.cloned(),
            host: Some(spec.host.clone()),
            closed_hosts: Default::default(),
            static_address: pool.map(|pool| (*pool.range.start(), pool)),
            mounts: Vec::new(),
            placement: Default::default(),
            user_data: user_data.map_err(|why| anyhow!("cloud_init_file {why}"))?,
            registration: Default::default(),
        };
        let mut began = Instant::now();
        self.provider.launch(&launch).await.map_err(with_hint)?;
        report("Launch", &mut began);
        self.await_power_off(&name, &bootstrap, &reported, &mut began).await?;
        self.provider.keep_as_image(&name, spec.name).await.map_err(with_hint)?;
        report("Keep", &mut began);
        Ok(())
    }

    /// The guest powers off only once it is done. Where its log can be had, that must say so too.
    async fn await_power_off(
        &self,
        name: &VmName,
        bootstrap: &Bootstrap,
        reported: &watch::Receiver<String>,
        began: &mut Instant,
    ) -> anyhow::Result<()> {
        let catalog = &self.config.catalog;
        let deadline = Instant::now() + catalog.timeouts.boot + catalog.timeouts.join;
        let mut has_booted = false;
        loop {
            sleep(catalog.zones[self.zone].poll_interval).await;
            let Ok(listing) = self.provider.list().await else {
                ensure!(Instant::now() < deadline, "the zone has stopped answering");
                continue;
            };
            let power = listing.machines.get(name).context("the machine was removed during the bake")?.power;
            let own = reported.borrow().clone();
            let log =
                if own.is_empty() { self.provider.guest_log(name).await.unwrap_or_default() } else { own };
            let progress = bootstrap.read_log(name, &log);
            if let Some(failure) = progress.failure {
                return Err(with_hint(failure));
            }
            if !has_booted && !progress.steps.is_empty() {
                has_booted = true;
                report("Boot", began);
            }
            let failure = match power {
                Power::Off if log.is_empty() || log.contains(Bootstrap::BAKED) => {
                    report("Packages", began);
                    return Ok(());
                }
                Power::Off => FailureCode::VmStopped.because("the machine stopped before the bake was done"),
                _ if Instant::now() < deadline => continue,
                _ if has_booted => FailureCode::JoinTimeout.because("the install did not end in time"),
                _ => FailureCode::BootTimeout.because("the guest has neither reported nor powered off"),
            };
            return Err(with_hint(Failure { log_tail: log_tail(&progress.log), ..failure }));
        }
    }
}

pub fn open_zone(config: &Config, zone: &ZoneName, installation: &InstallationId) -> anyhow::Result<Limited> {
    let settings = &config.catalog.zones[zone];
    let opened = config.backends[zone].clone().open(zone, settings, installation.clone())?;
    Ok(Limited::new(opened.provider, &config.catalog.timeouts, settings))
}

pub fn can_bake(catalog: &Catalog, zone: &ZoneName) -> bool {
    catalog.zones[zone].provider.capabilities().fetches == Fetches::Any
}
