//! Has each zone remove the seeds that have outlived their machines, because a seed holds secrets.

use std::{pin::pin, sync::Arc};

use tokio::time::sleep;

use super::Reconciler;
use crate::model::ZoneName;

/// Such a seed is rare, and a sweep asks every host.
const POLLS_PER_SWEEP: u32 = 40;

impl Reconciler {
    pub(super) async fn keep_sweeping_seeds(self: Arc<Self>, zone: ZoneName) {
        loop {
            sleep(self.catalog.zones[&zone].poll_interval * POLLS_PER_SWEEP).await;
            // Until it has answered, the zone may not be the one that it was.
            if !self.observed.read().zones[&zone].reach.is_up() {
                continue;
            }
            let sweep = self.zones[&zone].provider.sweep_seeds();
            if let Err(failure) = self.store.while_leading(pin!(sweep)).await {
                tracing::warn!(%zone, %failure, "cannot sweep the zone's seeds");
            }
        }
    }
}
