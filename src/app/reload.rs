//! Puts a changed configuration file in force, whole or not at all.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{
    signal::unix::Signal,
    sync::{mpsc, watch},
};

use super::links::open_zone;
use crate::{
    api::Reloaded,
    config::{Config, Reread, Source},
    model::{Event, EventReason, FaultType, Faults, SELF_ACTOR, ZoneName, ZoneState},
    notify,
    provider::sim::Sim,
    reconcile::{Reconciler, ZoneLink, check_configuration, check_needs, check_zone_labels, wake::Wake},
    service::{Error, ReloadAsked, Result, Service, Settings},
    system::clock,
};

/// What the running tasks follow.
#[derive(Clone)]
pub struct InForce {
    pub reconciler: watch::Sender<Arc<Reconciler>>,
    pub sims: watch::Sender<BTreeMap<ZoneName, Sim>>,
    pub notify: watch::Sender<notify::Settings>,
}

pub struct Reloader {
    pub source: Source,
    pub service: Arc<Service>,
    pub in_force: InForce,
}

impl Reloader {
    /// One reload at a time, and in a task of its own, so that a caller who hangs up cuts none short.
    pub async fn run(
        mut self,
        mut asked: mpsc::Receiver<ReloadAsked>,
        mut hang_ups: Signal,
    ) -> anyhow::Result<()> {
        loop {
            let (actor, dry_run, reply) = tokio::select! {
                Some(ReloadAsked { actor, dry_run, reply }) = asked.recv() => (actor, dry_run, Some(reply)),
                _ = hang_ups.recv() => (SELF_ACTOR.into(), false, None),
            };
            let result = self.reload(&actor, dry_run).await;
            if let Some(error) = result.as_ref().err().filter(|_| !dry_run) {
                let event = Event::new(
                    clock::now(),
                    EventReason::ConfigRefused,
                    format!("nothing was changed: {error}"),
                );
                self.service.record(&event.warning().by(actor)).await;
            }
            reply.map(|reply| reply.send(result));
        }
    }

    fn refusal(&self, lines: &str) -> Error {
        let file = self.source.path.file_name().unwrap_or_default().to_string_lossy();
        let mut faults = Faults::default();
        lines.lines().for_each(|line| faults.add(&file, FaultType::Invalid, line));
        faults.into()
    }

    /// A zone whose settings are the same keeps its link, with its queues and what its provider remembers.
    fn open_zones(
        &self,
        source: &Source,
        config: &Config,
    ) -> Result<(BTreeMap<ZoneName, ZoneLink>, BTreeMap<ZoneName, Sim>)> {
        let old = self.in_force.reconciler.borrow().clone();
        let old_sims = self.in_force.sims.borrow().clone();
        let mut links = BTreeMap::new();
        let mut sims = BTreeMap::new();
        for name in config.backends.keys() {
            let (link, sim) = match old.zones.get(name) {
                Some(link) if source.opens_alike(&self.source, name) => {
                    (link.clone(), old_sims.get(name).cloned())
                }
                former => {
                    let opened = open_zone(config, name, self.service.installation_id());
                    let (link, sim) =
                        opened.map_err(|error| self.refusal(&format!("zones.{name}: {error:#}")))?;
                    (former.into_iter().fold(link, ZoneLink::succeeding), sim)
                }
            };
            links.insert(name.clone(), link);
            sims.extend(sim.map(|sim| (name.clone(), sim)));
        }
        Ok((links, sims))
    }

    async fn reload(&mut self, actor: &str, dry_run: bool) -> Result<Reloaded> {
        let Reread { source, config, needs_restart } =
            self.source.reread().map_err(|faults| self.refusal(&faults))?;
        let (zones, sims) = self.open_zones(&source, &config)?;
        let old = self.in_force.reconciler.borrow().clone();
        let stranding = |error: anyhow::Error| self.refusal(&format!("{error:#}"));
        check_configuration(&old.store, &config.catalog, &*old.cluster, &zones).await.map_err(stranding)?;

        // From here on no VM is launched and no group edited, so what this look finds stays true.
        let mut tx = old.store.write().await?;
        let warnings = check_needs(&mut tx, &config.catalog).await.map_err(stranding)?;
        check_zone_labels(&mut tx, &config.catalog, &old.observed).await.map_err(stranding)?;
        let reloaded = Reloaded { changed: source.differences(&self.source), needs_restart, warnings };
        if dry_run {
            return Ok(reloaded);
        }
        let event = Event::new(clock::now(), EventReason::ConfigReloaded, reloaded.lines().join("; "))
            .by(actor.into());
        let needs_care = !(reloaded.needs_restart.is_empty() && reloaded.warnings.is_empty());
        tx.add_events(&[if needs_care { event.warning() } else { event }]).await?;

        let catalog = Arc::new(config.catalog);
        let bootstrap = Arc::new(old.bootstrap.reloaded(config.bootstrap));
        old.observed.update(|view| {
            for name in zones.keys() {
                view.zones.entry(name.clone()).or_insert_with(ZoneState::unseen);
            }
        });
        let signing_keys = config.signing_keys;
        self.service.take_settings(Settings {
            catalog: catalog.clone(),
            bootstrap: bootstrap.clone(),
            signing_keys,
        });
        let Reconciler { store, observed, cluster, waker, .. } = &*old;
        let store = store.clone();
        let observed = observed.clone();
        let cluster = cluster.clone();
        let next = Reconciler { store, catalog, observed, bootstrap, cluster, zones, waker: waker.clone() };
        self.in_force.reconciler.send_replace(next.into());
        self.in_force.sims.send_replace(sims);
        self.in_force.notify.send_replace(config.notify);
        self.source = source;
        if let Err(error) = tx.commit().await {
            tracing::error!(%error, "the configuration is reloaded, but its event cannot be recorded");
        }
        waker.wake(Wake::All);
        waker.note_images();
        Ok(reloaded)
    }
}
