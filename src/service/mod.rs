//! Every change of desired state, whoever asks, and the reads that go with them.
//!
//! A change is checked, committed and answered. The reconciler does the rest.

mod access;
mod adoption;
mod autoscaler;
mod blocked;
mod calendar;
mod change;
mod diff;
mod error;
mod groups;
mod guest;
mod hosts;
mod images;
mod insights;
mod keep;
mod likely_host;
mod offers;
mod operation;
mod orders;
mod pending_pods;
mod reads;
mod reload;
mod resources;
mod review;
mod sizing;
mod strays;
mod upkeep;
mod views;
mod webhooks;
mod zone_joins;

use std::sync::{Arc, OnceLock};

pub use access::{SESSION_LIFETIME, new_secret};
pub use autoscaler::Instance;
pub use change::{Generations, IdempotencyKey, Request};
pub(crate) use diff::Proposal;
pub(crate) use error::ErrorClass;
pub use error::{Error, Result};
pub use groups::Edited;
pub use insights::Trouble;
pub(crate) use offers::Offers;
pub(crate) use orders::follow;
pub use reads::{ClusterSummary, Paging, ZoneSummary};
pub(crate) use reload::{ReloadAsked, Settings};
pub(crate) use resources::{Declaration, Release};
pub(crate) use review::Impact;
pub use sizing::Resize;
use tokio::sync::{mpsc, watch};
pub use upkeep::VmAction;
pub(crate) use views::impact_of;

pub use crate::{
    api::Page,
    store::{EventFilter, Headcount, SizeSample, VmFilter},
};
use crate::{
    bootstrap::Bootstrap,
    model::{Catalog, InstallationId, SecretHash},
    reconcile::{observed::Observed, wake::Waker},
    store::Store,
};

pub struct Service {
    store: Store,
    settings: watch::Sender<Settings>,
    reloads: OnceLock<mpsc::Sender<ReloadAsked>>,
    installation_id: InstallationId,
    observed: Arc<Observed>,
    waker: Waker,
    environment_token: Option<SecretHash>,
    sign_in_links: access::SignInLinks,
    noted_uses: access::NotedUses,
    instances: autoscaler::InstanceCache,
    last_probe: operation::LastProbe,
    /// A diff takes the writing transaction, so viewers get one place in the line for it.
    diff_turn: tokio::sync::Mutex<()>,
}

impl Service {
    pub fn new(
        store: Store,
        catalog: Arc<Catalog>,
        observed: Arc<Observed>,
        bootstrap: Arc<Bootstrap>,
        waker: Waker,
        environment_token: Option<SecretHash>,
    ) -> Self {
        Self {
            store,
            installation_id: bootstrap.installation().id.clone(),
            settings: watch::Sender::new(Settings { catalog, bootstrap, signing_keys: Vec::new() }),
            reloads: OnceLock::new(),
            observed,
            waker,
            environment_token,
            sign_in_links: Default::default(),
            noted_uses: Default::default(),
            instances: Default::default(),
            last_probe: Default::default(),
            diff_turn: Default::default(),
        }
    }
}
