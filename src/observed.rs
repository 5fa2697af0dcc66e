//! The latest view of the cluster and the zones, shared by those who watch and those who read.

use std::{
    collections::BTreeMap,
    sync::{PoisonError, RwLock, RwLockReadGuard},
};

use jiff::Timestamp;

use crate::{
    clock,
    model::{Catalog, ClusterState, ZoneName, ZoneState},
};

#[derive(Debug, Default)]
pub struct View {
    pub cluster: ClusterState,
    pub zones: BTreeMap<ZoneName, ZoneState>,
    latest: Timestamp,
}

impl View {
    /// The time, for whatever is compared with a listing's. Once the clock has gone back, no listing so far counts as new.
    pub fn now(&mut self) -> Timestamp {
        let now = clock::now();
        if now < std::mem::replace(&mut self.latest, now) {
            self.zones
                .values_mut()
                .for_each(|zone| (zone.listed_at, zone.listing_since) = Default::default());
        }
        now
    }
}

#[derive(Debug)]
pub struct Observed(RwLock<View>);

impl Observed {
    pub fn new(catalog: &Catalog) -> Self {
        let zones = catalog.zones.keys().map(|name| (name.clone(), ZoneState::default())).collect();
        Self(RwLock::new(View { zones, ..View::default() }))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, View> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut View) -> T) -> T {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner))
    }
}
