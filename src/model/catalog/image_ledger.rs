//! What is remembered of each fetched image: the build that it is pinned to, and how its download stands.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Failure, ImageBuild, NamedImage};

/// By [`NamedImage::key`].
pub type ImageLedger = BTreeMap<String, ImageRecord>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageRecord {
    pub(crate) pin: Option<Pin>,
    /// A download that has been asked for, or is under way.
    pub(crate) download: Option<Download>,
    /// Of the last download.
    pub(crate) failure: Option<FailedDownload>,
    /// Since when no group has named it.
    pub(crate) unused_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub build: ImageBuild,
    /// The fingerprint of the source that it came from.
    pub source: String,
    pub fetched_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Download {
    pub done: Bytes,
    pub total: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedDownload {
    pub cause: Failure,
    pub at: Timestamp,
    /// How many have failed in a row.
    pub rounds: u32,
    /// The fingerprint of the source that was tried.
    pub source: String,
}

impl ImageRecord {
    /// Unless the configuration has since named another source.
    pub(crate) fn pin_for(&self, image: &NamedImage) -> Option<&Pin> {
        self.pin.as_ref().filter(|pin| pin.source == image.source.fingerprint())
    }

    pub(crate) fn failure_for(&self, image: &NamedImage) -> Option<&FailedDownload> {
        self.failure.as_ref().filter(|failure| failure.source == image.source.fingerprint())
    }
}

impl Download {
    /// In steps that are worth telling, since each is written to every VM that waits.
    pub fn rounded(self) -> Self {
        let step = self.total.map_or(Bytes::from_mib(32).0, |total| total.0.div_ceil(20).max(1));
        Self { done: Bytes(self.done.0 - self.done.0 % step), ..self }
    }
}

impl std::fmt::Display for Download {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.total {
            Some(total) => {
                write!(f, "{}% of {} MiB", self.done.0 * 100 / total.0.max(1), total.0.div_ceil(1 << 20))
            }
            None => write!(f, "{} MiB so far", self.done.mib()),
        }
    }
}
