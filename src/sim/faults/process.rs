//! One life of nodeherd's process: the real service, loops and autoscaler, wired to the simulated world.

use std::{path::Path, sync::Arc};

use tokio::task::JoinSet;

use super::{
    links::{ApiServer, Host},
    world::Shared,
};
use crate::{
    autoscale::Autoscaler,
    bootstrap::Bootstrap,
    config::Config,
    model::{Installation, Policy, ZoneName},
    reconcile::{Reconciler, ZoneLink, observed::Observed, wake::Waker},
    service::Service,
    store::Store,
};

const CONFIG: &str = "
    cluster.simulated = true
    machine_types.small = { cpus = 1, memory = '1Gi', disk = '4Gi' }
    machine_types.large = { cpus = 3, memory = '2Gi', disk = '4Gi' }
    zones.a = { provider = 'sim', poll_interval = '2s', max_launches = 2, addresses = { range = '10.0.0.2-10.0.0.60', prefix = 24, gateway = '10.0.0.1' } }
    zones.b = { provider = 'sim', poll_interval = '2s' }
    timeouts = { max_backoff = '1m', orphan_grace = '1m', boot = '4m', join = '4m', node_ready = '3m' }
";

const WITH_DATA_DISKS: &str =
    "machine_types.storing = { cpus = 1, memory = '1Gi', disk = '4Gi', data_disks = ['4Gi'] }";

pub struct Process {
    pub service: Arc<Service>,
    tasks: JoinSet<anyhow::Result<()>>,
}

impl Process {
    pub fn start(store: &Store, world: &Shared, policy: Policy, has_data_disks: bool) -> Self {
        let config = if has_data_disks { &format!("{CONFIG}{WITH_DATA_DISKS}") } else { CONFIG };
        let Config { mut catalog, bootstrap, history, .. } = Config::parse(config, Path::new("/")).unwrap();
        world.get().policy = policy.clone();
        catalog.policy = policy;
        let link = |name: &ZoneName| {
            (name.clone(), ZoneLink::new(Box::new(Host(world.clone(), name.clone())), name.to_string()))
        };
        let zones = catalog.zones.keys().map(link).collect();
        let observed = Arc::new(Observed::new(&catalog));
        let bootstrap = Arc::new(Bootstrap::new(Installation::new("bcdfgh".into(), [7; 32]), bootstrap));
        let catalog = Arc::new(catalog);
        let (waker, mut sent_wakes) = Waker::channel();
        let store = store.clone();
        let cluster = Arc::new(ApiServer(world.clone()));
        let service = Arc::new(Service::new(
            store.clone(),
            catalog.clone(),
            observed.clone(),
            bootstrap.clone(),
            waker.clone(),
            None,
        ));
        let autoscaler = Autoscaler::new(service.clone(), observed.clone(), cluster.clone());
        let reconciler = Reconciler { store, catalog, observed, bootstrap, cluster, zones, waker };
        let mut tasks = JoinSet::new();
        let (relay, wakes) = Waker::channel();
        let world = world.clone();
        tasks.spawn(async move {
            while let Some(wake) = sent_wakes.recv().await {
                world.get().note_wake(&wake);
                relay.wake(wake);
            }
            Ok(())
        });
        let (_, never_reloaded) = tokio::sync::watch::channel(Arc::new(reconciler));
        tasks.spawn(Reconciler::run(never_reloaded, wakes, history));
        tasks.spawn(Arc::new(autoscaler).run());
        Self { service, tasks }
    }

    pub fn check_alive(&mut self) {
        let ended = self.tasks.try_join_next();
        assert!(ended.is_none(), "a loop has ended: {ended:?}");
    }

    /// Ends every task wherever it is.
    pub async fn kill(&mut self) {
        self.check_alive();
        self.tasks.shutdown().await;
        // By then the tasks that those had started are gone too.
        super::scheduler::moment("kill").await;
    }
}
