//! The parts that keep groups, without any server in front of them.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Mode, SHUTDOWN_GRACE, data_dir::DataDir, links::Links};
use crate::{
    autoscale::Autoscaler,
    bootstrap::Bootstrap,
    config::Config,
    model::SecretHash,
    reconcile::{Reconciler, observed::Observed, wake::Waker},
    service::Service,
    sim::demo,
    store::{Store, StoreError},
};

pub struct Core {
    pub service: Arc<Service>,
    pub autoscaler: Arc<Autoscaler>,
    pub reconciler: Arc<Reconciler>,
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
        let (store, catalog) = (data_dir.store.clone(), Arc::new(config.catalog));
        let observed = Arc::new(Observed::new(&catalog));
        let bootstrap = Arc::new(Bootstrap::new(installation, config.bootstrap));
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

        let service =
            Arc::new(Service::new(store.clone(), catalog, observed.clone(), bootstrap, waker, token));
        let autoscaler = Arc::new(Autoscaler::new(service.clone(), observed, reconciler.cluster.clone()));
        let mut core = Self {
            service,
            autoscaler: autoscaler.clone(),
            reconciler: reconciler.clone(),
            data_dir,
            stop: CancellationToken::new(),
            tasks: JoinSet::new(),
        };
        core.spawn(reconciler.run(wakes, config.history));
        core.spawn(autoscaler.run());
        core.spawn(watch_integrity(store));
        for guests in guests {
            core.spawn(async {
                guests.run().await;
                Ok(())
            });
        }
        Ok(core)
    }

    /// For a task that can be dropped at any point.
    pub fn spawn(&mut self, task: impl Future<Output = anyhow::Result<()>> + Send + 'static) {
        let stop = self.stop.clone();
        self.tasks.spawn(async move { stop.run_until_cancelled(task).await.unwrap_or(Ok(())) });
    }

    /// Waits for any task to end, and then ends the others, so that a dead loop cannot hide behind a live server.
    pub async fn finish(mut self) -> anyhow::Result<()> {
        let first = self.tasks.join_next().await.context("no task was started")?;
        self.stop.cancel();
        let wind_down = async {
            while self.tasks.join_next().await.is_some() {}
            self.data_dir.store.close().await;
        };
        if tokio::time::timeout(SHUTDOWN_GRACE, wind_down).await.is_err() {
            tracing::warn!("some work did not end in time; the next start picks it up");
        }
        first?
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
