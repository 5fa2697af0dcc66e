//! On PostgreSQL, a process stands by until it is elected. Each time that it leads, it starts afresh from the database.

use std::{fs::File, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::sync::CancellationToken;

use super::{
    Mode,
    core::Core,
    data_dir::{self, DataDir},
    process::Process,
};
use crate::{
    cluster::kubernetes::Kubernetes,
    config::{ClusterSource, Config, Source},
    http::standby::StandbyReason,
    model::{Event, EventReason},
    service,
    store::{Candidate, Postgres, Store, StoreError},
    system::clock,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

struct Election {
    process: Process,
    name: String,
    location: String,
    /// The pod that it runs in, if it is to mark that as the leader's.
    pod: Option<String>,
    candidate: Candidate,
    standby_reason: watch::Sender<StandbyReason>,
    lock: Arc<File>,
    source: Option<Source>,
    /// The configuration of a service that has no file to read again.
    only_config: Option<Config>,
}

pub async fn run(
    database: Postgres,
    config: Config,
    source: Option<Source>,
    stop_signal: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let lock = Arc::new(data_dir::lock(&config.data_dir)?);
    data_dir::check_none_left_behind(&config.data_dir).await?;
    let process = Process::open(&config, Mode::Serve)?;
    let pod = std::env::var("NODEHERD_POD_NAME").ok().filter(|name| !name.is_empty());
    let host = pod
        .clone()
        .unwrap_or_else(|| nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into());
    let name = format!("{host}:{}", process.url.rsplit(':').next().unwrap_or_default());
    tracing::info!("{name} uses the database at {}", database.location());
    let mut election = Election {
        location: database.location(),
        candidate: Candidate::new(database, name.clone()),
        process,
        name,
        pod,
        standby_reason: watch::Sender::new(StandbyReason::Starting),
        lock,
        only_config: source.is_none().then_some(config),
        source,
    };
    election.process.announce(None).await;
    let mut stop_signal = pin!(stop_signal);
    loop {
        let stop = CancellationToken::new();
        let servers = election.process.stand_by(&election.standby_reason, &stop)?;
        let started = tokio::select! {
            started = election.until_leading() => started.map(Some),
            stopped = &mut stop_signal => stopped.map(|()| None),
        };
        stop.cancel();
        servers.join_all().await;
        let Some(mut core) = started? else { return Ok(()) };
        election.process.serve(&mut core)?;
        let store = core.data_dir.store.clone();
        let ended = tokio::select! {
            biased;
            stopped = &mut stop_signal => stopped,
            lost = store.leadership_lost() => {
                election.set_standby_reason(StandbyReason::NoDatabase(lost.cause()));
                core.stop.cancel();
                // Open connections may hold its servers up, and they can do no harm.
                tokio::spawn(core.wind_down());
                continue;
            }
            ended = core.first_end() => ended,
        };
        core.wind_down().await;
        return ended;
    }
}

/// Whether the error may be temporary.
fn is_outage(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        matches!(cause.downcast_ref(), Some(StoreError::Unavailable(_) | StoreError::ConnectionLost(_)))
            || matches!(cause.downcast_ref(), Some(service::Error::DatabaseUnavailable(_)))
    })
}

impl Election {
    fn set_standby_reason(&self, standby_reason: StandbyReason) {
        match (self.standby_reason.send_replace(standby_reason.clone()), &standby_reason) {
            // The cause of one outage can differ from try to try.
            (StandbyReason::NoDatabase(_), StandbyReason::NoDatabase(_)) => {}
            (_, StandbyReason::NoDatabase(_)) => tracing::error!("{standby_reason}"),
            (before, _) if before != standby_reason => tracing::info!("{standby_reason}"),
            _ => {}
        }
    }

    async fn until_leading(&mut self) -> anyhow::Result<Core> {
        loop {
            match self.try_to_take_over().await {
                Ok(None) => {}
                Ok(Some(store)) => {
                    let started = self.start(store.clone()).await;
                    let Err(error) = started else { return started };
                    let may_pass = is_outage(&error) || !store.is_leading();
                    store.close().await;
                    if !may_pass {
                        return Err(error);
                    }
                    self.set_standby_reason(StandbyReason::NoDatabase(error.root_cause().to_string()));
                }
                Err(error @ StoreError::TooNew { .. }) => return Err(error.into()),
                Err(error) => self.set_standby_reason(StandbyReason::NoDatabase(format!(
                    "{}: {}",
                    self.location,
                    error.cause()
                ))),
            }
            let has_failed = matches!(*self.standby_reason.borrow(), StandbyReason::NoDatabase(_));
            tokio::time::sleep(if has_failed { AFTER_FAILURE } else { LOOK_INTERVAL }).await;
        }
    }

    async fn try_to_take_over(&mut self) -> Result<Option<Store>, StoreError> {
        if let Some(leader) = self.candidate.try_lock().await? {
            self.set_standby_reason(StandbyReason::OtherLeader(leader));
            return Ok(None);
        }
        self.set_standby_reason(StandbyReason::TakingOver);
        self.candidate.take_over().await.map(Some)
    }

    /// The last leader may have reloaded its file, so this one reads its own again.
    async fn start(&mut self, store: Store) -> anyhow::Result<Core> {
        let (config, file) = match &self.source {
            Some(source) => {
                let (source, config) = source.latest()?;
                (config, Some((source, signal(SignalKind::hangup())?)))
            }
            None => {
                (self.only_config.take().context("it has no configuration file to lead again with")?, None)
            }
        };
        let pod = match (&self.pod, &config.cluster) {
            (Some(pod), ClusterSource::Kubernetes(access, _)) => {
                Some((Kubernetes::connect(access)?, pod.clone()))
            }
            _ => None,
        };
        let data_dir = DataDir::with_postgres(&config.data_dir, self.lock.clone(), store).await?;
        let (mut core, _) = self.process.start(config, data_dir, file).await?;
        if let Some((cluster, pod)) = pod {
            core.spawn(cluster.keep_leader_label(pod));
        }
        core.service
            .record(&Event::new(clock::now(), EventReason::LeaderChanged, format!("{} leads", self.name)))
            .await;
        Ok(core)
    }
}
