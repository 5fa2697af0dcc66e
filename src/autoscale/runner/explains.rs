//! Runs callers' explains: one at a time, off the threads that serve, and beside the autoscaler's own decisions.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{Mutex, Semaphore};

use super::Autoscaler;
use crate::{
    api::Explanation,
    autoscale::{
        explain::{
            explain,
            manifests::{ManifestError, read_manifests},
        },
        facts::Facts,
    },
    service::{Error, Result},
};

/// Each waiting explain holds its manifest in memory.
const MAX_WAITING: usize = 16;
/// Workloads times groups.
const MAX_VERDICTS: usize = 100_000;
const LISTING_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct ExplainQueue {
    waiting: Semaphore,
    running: Arc<Mutex<()>>,
}

impl Default for ExplainQueue {
    fn default() -> Self {
        Self { waiting: Semaphore::new(MAX_WAITING), running: Arc::default() }
    }
}

/// Tells the work that its caller has gone.
struct Caller(Arc<AtomicBool>);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

pub(super) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    #[cfg(test)]
    if crate::sim::faults::scheduler::is_running() {
        return Ok(work());
    }
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))
}

impl Autoscaler {
    /// Dropping the future ends the work. `namespace` is for the objects that name none.
    pub(crate) async fn explain(
        &self,
        namespace: String,
        manifest: &[u8],
        verbose: bool,
    ) -> Result<Explanation> {
        let crowded =
            |_| Error::TooManyRequests(format!("{MAX_WAITING} explains are waiting already; try again"));
        let _place = self.explains.waiting.try_acquire().map_err(crowded)?;
        // The turn goes with the work, which may outlast its caller.
        let turn = self.explains.running.clone().lock_owned().await;
        let manifest = manifest.to_vec();
        let (manifests, turn) = off_thread(move || (read_manifests(&manifest, &namespace), turn)).await?;
        let mut manifests = manifests.map_err(|error| match error {
            ManifestError::Malformed(why) => Error::Malformed(why),
            ManifestError::Invalid(faults) => faults.into(),
        })?;

        self.report().await?;
        let listed = tokio::time::timeout(LISTING_LIMIT, self.cluster.read_admission()).await;
        let listed = listed
            .map_err(|_| "the API server gives no answer".into())
            .and_then(|it| it.map_err(|failure| failure.message));
        let from_file =
            std::mem::replace(&mut manifests.admission, listed.map_err(Error::ClusterUnavailable)?);
        manifests.admission.merge(from_file);

        let copy = self.with_facts(|facts, _, records| {
            (facts.now, facts.view.snapshot(), records.clone(), facts.zones.clone(), facts.cluster.cloned())
        });
        let (now, view, records, zones, cluster) = copy.await?;
        if manifests.workloads.len() * records.groups.len() > MAX_VERDICTS {
            let most = MAX_VERDICTS / records.groups.len();
            return Err(Error::invalid(
                "items",
                format!("with {} groups, the limit is {most} workloads", records.groups.len()),
            ));
        }
        let caller = Caller(Arc::new(true.into()));
        let service = self.service.clone();
        let is_wanted = caller.0.clone();
        off_thread(move || {
            let _turn = turn;
            let catalog = &service.catalog();
            let facts = Facts {
                now,
                catalog,
                view: &Default::default(),
                records: &records,
                zones: &zones,
                cluster: cluster.as_ref(),
            };
            explain(facts, view, manifests, verbose, &|| is_wanted.load(Relaxed))
        })
        .await
    }
}
