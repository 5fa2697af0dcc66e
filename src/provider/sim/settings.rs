//! A simulated zone's keys.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::Sim;
use crate::{
    model::{FaultType, HostName, InstallationId, Zone, ZoneName},
    provider::{
        ZoneReader,
        registry::{Driver, Opened},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SimFault {
    Launch,
    Join,
    Ready,
    Resume,
}

#[derive(Clone, Debug)]
pub struct SimSettings {
    pub dir: PathBuf,
    pub boot_time: Duration,
    /// From a start to the kubelet being back.
    pub resume_time: Duration,
    pub fail: Option<SimFault>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Table {
    /// The folder that holds one `NAME.json` for each machine. To try repair, delete such a file, or set its `power` to
    /// `"Off"`. Default: `DATA_DIR/sim/ZONE`
    dir: Option<PathBuf>,
    /// The time from a launch to a registered Node.
    #[serde(deserialize_with = "crate::model::deserialize_duration")]
    boot_time: Duration,
    /// The time from a start to a Ready Node.
    #[serde(deserialize_with = "crate::model::deserialize_duration")]
    resume_time: Duration,
    /// A fault to simulate. With `launch` or `join`, that step fails after `boot_time`. With `ready`, the Node never
    /// becomes Ready. With `resume`, every start fails.
    fail: Option<SimFault>,
    /// The names of the zone's hosts. To move a machine, change the `host` in its file. Default: one, named as the zone
    hosts: Vec<HostName>,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            dir: None,
            boot_time: Duration::from_secs(2),
            resume_time: Duration::from_millis(100),
            fail: None,
            hosts: Vec::new(),
        }
    }
}

impl Driver for SimSettings {
    type Table = Table;

    fn read(Table { dir, boot_time, resume_time, fail, hosts }: Table, zone: &mut ZoneReader) -> Self {
        zone.check_duration("boot_time", boot_time, Duration::ZERO);
        zone.check_duration("resume_time", resume_time, Duration::ZERO);
        if hosts.iter().any(|host| HostName::from_system(host.as_str()).as_ref() != Some(host)) {
            zone.fault(
                "hosts",
                FaultType::Invalid,
                "each must be a name of letters, digits, `.`, `_` and `-`",
            );
        }
        zone.common.simulated_hosts = hosts;
        let dir = dir.map_or(zone.data_dir.join("sim").join(zone.name.as_str()), |dir| zone.path(dir));
        Self { dir, boot_time, resume_time, fail }
    }

    fn open(self, zone: &ZoneName, common: &Zone, installation: InstallationId) -> anyhow::Result<Opened> {
        let mut sim =
            Sim::open(zone.clone(), installation, self).with_context(|| format!("zones.{zone}.dir"))?;
        if !common.simulated_hosts.is_empty() {
            sim.hosts.clone_from(&common.simulated_hosts);
        }
        Ok(Opened { sim: Some(sim.clone()), ..Opened::new(sim.location(), sim) })
    }
}
