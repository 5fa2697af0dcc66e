//! What differs between the operating systems that VMs run.

use std::net::IpAddr;

use async_trait::async_trait;

use super::{Bootstrap, Settings, ZoneSettings, request::JoinRequest};
use crate::model::{Build, Definition, GuestReport, StepName, Vm};

/// The VM whose user data is being made.
pub(crate) struct FirstBoot<'a> {
    pub(super) vm: &'a Vm,
    pub(super) build: &'a Build,
    pub(super) group: &'a Definition,
    pub(super) zone: &'a ZoneSettings,
    pub(super) request: JoinRequest<'a>,
}

#[async_trait]
pub(crate) trait GuestOs: Send + Sync {
    fn user_data(&self, bootstrap: &Bootstrap, boot: &FirstBoot) -> Result<String, String>;

    /// A hash of the settings that stay with a VM for life. Running VMs hold it, so its form must stay.
    fn fingerprint(&self, settings: &Settings, zone: &ZoneSettings) -> String;

    /// Reads a log or a console, and removes `secrets` from it.
    fn read_progress(&self, log: &str, secrets: &[&str]) -> GuestReport;

    /// The steps that a VM has reached, if the network can tell them where there is no log.
    async fn probe_progress(&self, _address: IpAddr) -> Vec<StepName> {
        Vec::new()
    }

    /// The secrets in its own configuration, which no log may show.
    fn secrets(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The cluster's CA in PEM, if VMs take it from the configuration and not from the cluster.
    fn configured_authority(&self) -> Option<String> {
        None
    }
}
