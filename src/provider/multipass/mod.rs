//! A Multipass daemon, through its command-line client.
//!
//! Multipass has no tags, so the name is the only mark. Every command names its instance, because a bare one
//! acts on the user's `primary`.

mod client;
mod launch;
mod settings;

use std::{
    collections::HashMap,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use client::{Client, State};
pub use settings::MultipassSettings;

use super::{Launch, MachineTypes, Owner, Provider, Result};
use crate::model::{
    Failure, FailureCode, HostName, HostState, InstallationId, Inventory, Machine, Power, VmName,
};

const JOIN_LOG: &str = "/var/log/nodeherd-join.log";

pub struct Multipass {
    client: Client,
    settings: MultipassSettings,
    owner: Owner,
    /// As found at the launch. Listings leave addresses out, because asking for them can hang the daemon.
    addresses: Mutex<HashMap<VmName, IpAddr>>,
}

/// Whether the client on `PATH` reaches a daemon.
pub async fn answers() -> bool {
    Client { program: "multipass".into() }.list().await.is_ok()
}

/// It is confined to removable media, and to what is not hidden at the top of a home directory.
fn snap_can_see(folder: &Path) -> bool {
    let in_home = folder.strip_prefix("/home").map(|rest| rest.iter().nth(1));
    in_home.is_ok_and(|top| top.is_none_or(|top| !top.to_string_lossy().starts_with('.')))
        || ["/media", "/mnt", "/run/media"].iter().any(|media| folder.starts_with(media))
}

impl Multipass {
    pub fn new(installation: InstallationId, settings: MultipassSettings) -> Self {
        Self {
            client: Client { program: settings.program.clone() },
            settings,
            owner: Owner::new(installation),
            addresses: Mutex::default(),
        }
    }

    /// A daemon has no identity but its address.
    pub fn location(&self) -> String {
        format!(
            "Multipass at {}",
            std::env::var("MULTIPASS_SERVER_ADDRESS").unwrap_or("its local socket".into())
        )
    }

    fn addresses(&self) -> MutexGuard<'_, HashMap<VmName, IpAddr>> {
        self.addresses.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those with any installation's name.
    async fn named_instances(&self) -> Result<HashMap<VmName, State>> {
        let mut instances = self.client.list().await?;
        instances.retain(|name, _| self.owner.maker_of(name).is_some());
        Ok(instances)
    }

    async fn state(&self, name: &VmName) -> Result<Option<State>> {
        self.owner.group_of(name)?;
        Ok(self.named_instances().await?.remove(name))
    }

    fn boot_limit(&self) -> String {
        self.settings.boot_limit.as_secs().max(1).to_string()
    }

    async fn stop(&self, name: &VmName, flags: &[&str]) -> Result<()> {
        match self.state(name).await? {
            None | Some(State::Stopped | State::Deleted) => Ok(()),
            Some(State::Suspended) if flags.is_empty() => Ok(()),
            Some(_) => self.client.run(&[&["stop"], flags, &[name.as_str()]].concat()).await.map(drop),
        }
    }
}

#[async_trait]
impl Provider for Multipass {
    async fn list(&self) -> Result<Inventory> {
        let instances = self.named_instances().await?;
        let addresses = self.addresses();
        let machine = |(name, state): (VmName, State)| {
            let power = match state {
                State::Running => Power::Running,
                State::Stopped | State::Suspended => Power::Off,
                State::Deleted => return None,
                State::Starting | State::Unknown | State::Other => Power::Unsettled,
            };
            Some((name.clone(), Machine { address: addresses.get(&name).copied(), ..Machine::new(power) }))
        };
        let inventory =
            self.owner.inventory(self.location(), instances.into_iter().filter_map(machine).collect());
        let host =
            nix::unistd::gethostname().ok().and_then(|name| HostName::from_system(&name.to_string_lossy()));
        Ok(inventory.on_one_host(host, HostState::default(), VmName::to_string))
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        self.create(launch).await
    }

    /// Some drivers cannot suspend.
    async fn park(&self, name: &VmName) -> Result<()> {
        match self.state(name).await? {
            None | Some(State::Deleted) => Err(super::missing(name)),
            Some(State::Stopped | State::Suspended) => Ok(()),
            Some(State::Running) if self.client.run(&["suspend", name.as_str()]).await.is_ok() => Ok(()),
            Some(_) => self.stop(name, &[]).await,
        }
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        match self.state(name).await? {
            None | Some(State::Deleted) => Err(super::missing(name)),
            Some(_) => {
                self.client.run(&["start", "--timeout", &self.boot_limit(), name.as_str()]).await.map(drop)
            }
        }
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        self.stop(name, &[]).await
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        self.stop(name, &["--force"]).await
    }

    /// An instance that is still being prepared cannot be seen or deleted; the sweep finds it when it surfaces.
    async fn delete(&self, name: &VmName) -> Result<()> {
        match self.state(name).await? {
            None => {}
            Some(State::Starting) => {
                return Err(FailureCode::ProviderBusy
                    .because("the instance is starting, and a purge now can crash the daemon"));
            }
            Some(_) => match self.client.run(&["delete", "--purge", name.as_str()]).await {
                Err(failure) if self.state(name).await?.is_some() => return Err(failure),
                _ => {}
            },
        }
        self.addresses().remove(name);
        Ok(())
    }

    fn adopt(&self, name: &VmName) {
        self.owner.adopt(name);
    }

    async fn diagnose(&self, _: &MachineTypes) -> Result<Vec<Failure>> {
        let program = &self.settings.program;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let found =
            std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.exists());
        let is_snap =
            found.is_some_and(|file| file.parent().is_some_and(|folder| folder.ends_with("snap/bin")));
        let unseen = self.settings.mount_roots.iter().filter(|root| is_snap && !snap_can_see(root));
        let fault = |root: &PathBuf| {
            FailureCode::MountFailed
                .because(format!("the Multipass snap cannot see {}, of `mount_roots`", root.display()))
        };
        Ok(unseen.map(fault).collect())
    }

    async fn check_image(&self, image: &str) -> Result<()> {
        // The daemon reads a file or a URL only at a launch.
        let is_known = image.contains("://") || self.client.knows_image(image).await?;
        is_known.then_some(()).ok_or_else(|| {
            FailureCode::ImageNotFound.because(format!("multipass find does not know {image}"))
        })
    }

    /// Not through `exec`, which would start a stopped instance.
    async fn guest_log(&self, name: &VmName) -> Result<String> {
        if self.state(name).await? != Some(State::Running) {
            return Ok(String::new());
        }
        match self.client.run(&["transfer", &format!("{name}:{JOIN_LOG}"), "-"]).await {
            // The join has not begun.
            Err(failure) if failure.code == FailureCode::ProviderFailed => Ok(String::new()),
            log => log,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn doctor_names_the_folders_that_the_snap_cannot_see() {
        let root = tempfile::tempdir().unwrap();
        for (program, expected) in [("snap/bin/multipass", 2), ("bin/multipass", 0)] {
            let program = root.path().join(program);
            std::fs::create_dir_all(&program).unwrap();
            let settings = MultipassSettings {
                program,
                network: None,
                mount_roots: ["/home/me/src/.cache", "/mnt/big", "/srv/data", "/home/me/.ci"]
                    .map(Into::into)
                    .into(),
                is_serial: true,
                poll_interval: Default::default(),
                boot_limit: Default::default(),
            };
            let faults =
                Multipass::new("bcdfgh".into(), settings).diagnose(&MachineTypes::new()).await.unwrap();
            assert_eq!(faults.len(), expected);
            assert!(
                faults
                    .iter()
                    .zip(["/srv/data", "/home/me/.ci"])
                    .all(|(fault, root)| fault.message.contains(root))
            );
        }
    }
}
