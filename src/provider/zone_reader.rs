//! Lets a provider read its own keys of a zone, and report their faults.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    model::{FaultType, Faults, Timeouts, Zone, ZoneName, check_duration},
    system::paths,
};

/// What a provider gets for reading its keys of one zone.
pub(crate) struct ZoneReader<'a> {
    pub name: &'a ZoneName,
    /// The values of the keys that every zone has.
    pub common: Zone,
    pub data_dir: &'a Path,
    pub timeouts: &'a Timeouts,
    /// The folder of the configuration file.
    pub folder: &'a Path,
    pub faults: &'a mut Faults,
}

impl ZoneReader<'_> {
    pub fn full_key(&self, key: &str) -> String {
        format!("zones.{}.{key}", self.name)
    }

    pub fn fault(&mut self, key: &str, kind: FaultType, detail: impl Into<String>) {
        self.faults.add(&self.full_key(key), kind, detail);
    }

    pub fn fault_of_whole(&mut self, kind: FaultType, detail: impl Into<String>) {
        self.faults.add(&format!("zones.{}", self.name), kind, detail);
    }

    pub fn check<T>(&mut self, key: &str, result: Result<T, String>) -> Option<T> {
        self.faults.check(&self.full_key(key), result)
    }

    pub fn check_duration(&mut self, key: &str, duration: Duration, shortest: Duration) {
        self.check(key, check_duration(duration, shortest));
    }

    /// Where a path in the file points.
    pub fn path(&self, path: PathBuf) -> PathBuf {
        paths::resolve(self.folder, path)
    }
}
