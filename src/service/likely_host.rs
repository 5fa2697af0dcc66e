//! The host that a zone's next VM is expected on, also before the zone has been listed.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{sleep, timeout};

use super::{Result, Service};
use crate::model::{HostName, HostState, Reach, ZoneMode, ZoneName};

/// Cluster Autoscaler gives up on a call after five seconds.
const FIRST_LISTING_LIMIT: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// An error in its place would stop Cluster Autoscaler for the groups of every other zone too.
const UNKNOWN_HOST: &str = "unknown";

impl Service {
    /// There is none only in a zone whose nodes do not name their host.
    pub(crate) async fn likely_host(&self, zone: &ZoneName) -> Result<Option<HostName>> {
        let catalog = self.catalog();
        if !catalog.zones.get(zone).is_some_and(|zone| zone.provider.capabilities().names_hosts) {
            return Ok(None);
        }
        let stored = self.store.read().await?.zone(zone).await?.hosts;
        if stored.is_empty() {
            timeout(FIRST_LISTING_LIMIT, self.first_answer_of(zone)).await.ok();
        }
        let listed = self.observed.read().zones.get(zone).and_then(|zone| roomiest(&zone.inventory.hosts));
        Ok(Some(listed.or_else(|| first_open(&stored)).unwrap_or_else(|| UNKNOWN_HOST.into())))
    }

    async fn first_answer_of(&self, zone: &ZoneName) {
        while self.observed.read().zones.get(zone).is_none_or(|zone| zone.reach == Reach::Unknown) {
            sleep(LOOK_INTERVAL).await;
        }
    }
}

fn roomiest(hosts: &BTreeMap<HostName, HostState>) -> Option<HostName> {
    let best = hosts.iter().rev().max_by_key(|(_, host)| (host.fault.is_none(), host.free_memory));
    best.map(|(name, _)| name.clone())
}

fn first_open(hosts: &BTreeMap<HostName, ZoneMode>) -> Option<HostName> {
    hosts.iter().min_by_key(|(_, mode)| **mode != ZoneMode::Open).map(|(name, _)| name.clone())
}
