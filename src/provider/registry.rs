//! The list of providers, and what each one's folder has to give to be on it.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Provider, ZoneReader, sim::Sim};
use crate::{
    bootstrap::ZoneSettings,
    model::{DecodeError, InstallationId, MachineType, ProviderKind, Zone, ZoneName, decode, keys_of},
};

/// Implemented by a provider's settings, in its `settings.rs`.
pub(crate) trait Driver: Sized {
    /// Its own keys of `[zones.NAME]`. It must deny unknown ones. The fields' comments go into the manual.
    type Table: DeserializeOwned;

    /// Reports each fault to `zone`. The result is used only if there was none.
    fn read(table: Self::Table, zone: &mut ZoneReader) -> Self;

    /// Makes no call to the provider yet.
    fn open(self, zone: &ZoneName, common: &Zone, installation: InstallationId) -> anyhow::Result<Opened>;

    /// What a VM's first boot has to do differently here.
    fn first_boot(&self) -> ZoneSettings {
        ZoneSettings::default()
    }

    /// Checks the provider's own part of a machine type.
    fn check_machine_settings(_machine: &MachineType) -> Result<(), String> {
        Ok(())
    }
}

pub(crate) struct Opened {
    pub provider: Arc<dyn Provider>,
    /// Where the configuration points.
    pub location: String,
    /// A simulated zone, whose guests someone has to play.
    pub sim: Option<Sim>,
}

impl Opened {
    pub fn new(location: String, provider: impl Provider + 'static) -> Self {
        Self { provider: Arc::new(provider), location, sim: None }
    }
}

macro_rules! providers {
    ($($name:ident($settings:ty),)*) => {

        /// How to reach a zone.
        #[derive(Clone, Debug)]
        pub enum Backend {
            $($name($settings),)*
        }

        impl ProviderKind {

            pub(crate) fn keys(self) -> Vec<&'static str> {
                match self { $(Self::$name => keys_of::<<$settings as Driver>::Table>(),)* }
            }

            pub(crate) fn read(self, table: &Value, zone: &mut ZoneReader) -> Result<Backend, DecodeError> {
                Ok(match self { $(Self::$name => Backend::$name(<$settings>::read(decode(table)?, zone)),)* })
            }


            pub(crate) fn check_machine_settings(self, machine: &MachineType) -> Result<(), String> {
                match self { $(Self::$name => <$settings>::check_machine_settings(machine),)* }
            }

            #[cfg(test)]
            pub(crate) fn documented_keys(self) -> Vec<crate::manual::Key> {
                match self { $(Self::$name => crate::manual::keys::<<$settings as Driver>::Table>(""),)* }
            }
        }

        impl Backend {
            pub(crate) fn open(self, zone: &ZoneName, common: &Zone, installation: InstallationId) -> anyhow::Result<Opened> {
                match self { $(Self::$name(settings) => settings.open(zone, common, installation),)* }
            }

            pub(crate) fn first_boot(&self) -> ZoneSettings {
                match self { $(Self::$name(settings) => settings.first_boot(),)* }
            }
        }
    };
}

providers! {
    Libvirt(super::libvirt::LibvirtSettings),
    Multipass(super::multipass::MultipassSettings),
    Proxmox(super::proxmox::ProxmoxSettings),
    Hetzner(super::hetzner::HetznerSettings),
    Sim(super::sim::SimSettings),
}
