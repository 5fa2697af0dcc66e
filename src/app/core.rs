//! The parts that keep groups, without any server in front of them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{Mode, SHUTDOWN_GRACE, data_dir::DataDir, links::Links, reload::InForce};
use crate::{
    autoscale::Autoscaler,
    bootstrap::Bootstrap,
    config::Config,
    model::{SecretHash, ZoneName},
    provider::sim::Sim,
    reconcile::{Reconciler, observed::Observed, wake::Waker},
    service::{Service, Settings},
    sim::{demo, guests::SimGuests, kubelet::SimKubelet},
    store::{Store, StoreError},
};

pub struct Core {
    pub service: Arc<Service>,
    pub autoscaler: Arc<Autoscaler>,
    pub reconciler: Arc<Reconciler>,
    pub in_force: InForce,
    /// The id of the last event from before this start.
    pub earlier_event: i64,
    pub data_dir: DataDir,
    pub stop: CancellationToken,
    /// Each must end at `stop`.
    pub tasks: JoinSet<anyhow::Result<()>>,
}

impl Core {
    pub async fn start(
        config: Config,
        data_dir: DataDir,
        token: Option<SecretHash>,
        mode: Mode,
    ) -> anyhow::Result<Self> {
        let installation = data_dir.installation().await?;
        let sample_pods = if mode == Mode::Demo { demo::SAMPLE_PODS } else { &[] };
        let links = Links::open(&config, &installation.id, sample_pods).await?;
        let store = data_dir.store.clone();
        let catalog = Arc::new(config.catalog);
        let observed = Arc::new(Observed::new(&catalog));
        let bootstrap = Arc::new(Bootstrap::new(installation, config.bootstrap));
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

        let service = Arc::new(Service::new(
            store.clone(),
            catalog.clone(),
            observed.clone(),
            bootstrap.clone(),
            waker,
            token,
        ));
        service.take_settings(Settings { catalog, bootstrap, signing_keys: config.signing_keys });
        let earlier_event = crate::notify::latest_event(&service).await?;
        let in_force = InForce {
            reconciler: watch::Sender::new(reconciler.clone()),
            sims: watch::Sender::new(links.sims),
            notify: watch::Sender::new(config.notify),
        };
        let autoscaler = Arc::new(Autoscaler::new(service.clone(), observed, reconciler.cluster.clone()));
        let mut core = Self {
            service,
            autoscaler: autoscaler.clone(),
            reconciler: reconciler.clone(),
            in_force: in_force.clone(),
            earlier_event,
            data_dir,
            stop: CancellationToken::new(),
            tasks: JoinSet::new(),
        };
        core.spawn(Reconciler::run(in_force.reconciler.subscribe(), wakes, config.history));
        core.spawn(autoscaler.run());
        core.spawn(watch_integrity(store));
        core.spawn(play_guests(in_force.sims.subscribe(), reconciler, links.kubelet));
        Ok(core)
    }

    /// Starts a task, which must be safe to drop at any point.
    pub fn spawn(&mut self, task: impl Future<Output = anyhow::Result<()>> + Send + 'static) {
        let stop = self.stop.clone();
        let store = self.data_dir.store.clone();
        let mut task = Box::pin(task);
        self.tasks.spawn(async move {
            stop.run_until_cancelled(store.while_leading(task.as_mut())).await.unwrap_or(Ok(()))
        });
    }

    /// Waits for any task to end, and then ends the others, so that a dead loop cannot hide behind a live server.
    pub async fn finish(mut self) -> anyhow::Result<()> {
        let first = self.first_end().await;
        self.wind_down().await;
        first
    }

    pub async fn first_end(&mut self) -> anyhow::Result<()> {
        self.tasks.join_next().await.context("no task was started")??
    }

    pub async fn wind_down(mut self) {
        self.stop.cancel();
        let wind_down = async {
            while self.tasks.join_next().await.is_some() {}
            self.data_dir.store.close().await;
        };
        if tokio::time::timeout(SHUTDOWN_GRACE, wind_down).await.is_err() {
            tracing::warn!("some work did not end in time; the next start picks it up");
        }
    }
}

/// Runs the guests of each simulated zone, and starts them anew after a reload.
async fn play_guests(
    mut sims: watch::Receiver<BTreeMap<ZoneName, Sim>>,
    reconciler: Arc<Reconciler>,
    kubelet: Arc<dyn SimKubelet>,
) -> anyhow::Result<()> {
    let Reconciler { cluster, observed, .. } = &*reconciler;
    let mut zones = JoinSet::new();
    loop {
        for sim in sims.borrow_and_update().values().cloned() {
            zones.spawn(
                SimGuests {
                    sim,
                    cluster: cluster.clone(),
                    kubelet: kubelet.clone(),
                    observed: observed.clone(),
                }
                .run(),
            );
        }
        tokio::select! {
            Some(ended) = zones.join_next() => return Ok(ended?),
            Ok(()) = sims.changed() => zones.shutdown().await,
            else => return std::future::pending().await,
        }
    }
}

/// Records that cannot be believed must not steer machines, so damage ends the service.
async fn watch_integrity(store: Store) -> anyhow::Result<()> {
    loop {
        match store.check_integrity().await {
            Err(damage @ StoreError::Damaged(_)) => return Err(damage.into()),
            Err(error) => tracing::warn!(%error, "cannot check the database"),
            Ok(()) => {}
        }
        tokio::time::sleep(Duration::from_hours(6)).await;
    }
}
