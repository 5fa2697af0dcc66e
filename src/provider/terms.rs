//! What a launch is told beside the machine itself: which hosts it may use, and where its fetched image is.

use std::{collections::BTreeSet, path::PathBuf};

use crate::model::{HostName, ImageBuild};

#[derive(Clone, Default)]
pub struct LaunchTerms {
    /// Without one, the launch names an image that the provider has.
    pub(crate) image: Option<ImageFile>,
    pub(crate) closed_hosts: BTreeSet<HostName>,
    /// No other will do.
    pub(crate) host: Option<HostName>,
}

/// A download that has been checked.
#[derive(Clone)]
pub(crate) struct ImageFile {
    pub build: ImageBuild,
    pub path: PathBuf,
}

impl LaunchTerms {
    /// Why the machine may not go there, as the end of a sentence that starts with the host's name.
    pub(crate) fn objection_to(&self, host: &HostName) -> Option<&'static str> {
        match &self.host {
            _ if self.closed_hosts.contains(host) => Some("is cordoned"),
            Some(wanted) if wanted != host => Some("is not the host that is asked for"),
            _ => None,
        }
    }
}
