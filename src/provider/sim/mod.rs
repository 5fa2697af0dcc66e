//! Machines that exist only as files: one `NAME.json` each, outside the database, so that they outlive a crash.

mod hosts;
mod settings;

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    sync::{
        Arc, LazyLock, Mutex, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::SystemTime,
};

use async_trait::async_trait;
use internment::ArcIntern;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use settings::{SimFault, SimSettings};
use tokio::sync::watch;

use crate::{
    model::{
        Failure, FailureCode, HostName, ImageBuild, InstallationId, Inventory, Machine, MachineType, Power,
        Registration, StoredImage, VmName, ZoneName, spell,
    },
    provider::{Launch, Owner, Provider, Result, not_ours},
    system::clock,
};

/// Tells this folder from another, or from an empty one made in its place.
const IDENTITY_FILE: &str = ".identity";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SimMachine {
    pub name: VmName,
    /// The ownership mark.
    pub installation: InstallationId,
    pub zone: ZoneName,
    pub machine: ArcIntern<MachineType>,
    pub image: Option<String>,
    pub address: IpAddr,
    pub registration: Registration,
    pub power: Power,
    pub started_at: Timestamp,
    /// When its kubelet comes up.
    pub booted_at: Timestamp,
    pub fault: Option<SimFault>,
    pub registered: bool,
    /// Without one, it is on the zone's first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
}

pub type SimMachines = BTreeMap<VmName, SimMachine>;

#[derive(Clone)]
pub struct Sim {
    zone: ZoneName,
    owner: Owner,
    settings: SimSettings,
    /// At least one.
    hosts: Vec<HostName>,
    /// This zone's machines as last read or written, for their guests.
    machines: watch::Sender<SimMachines>,
    /// When each of their files had last been changed when it was read.
    stamps: Arc<Mutex<HashMap<VmName, SystemTime>>>,
}

impl Sim {
    pub fn open(zone: ZoneName, installation: InstallationId, settings: SimSettings) -> io::Result<Self> {
        fs::create_dir_all(&settings.dir)?;
        let identity = settings.dir.join(IDENTITY_FILE);
        if !identity.exists() {
            fs::write(identity, spell(rand::random(), 16))?;
        }
        let sim = Self {
            hosts: vec![zone.as_str().into()],
            zone,
            owner: Owner::new(installation),
            settings,
            machines: watch::Sender::default(),
            stamps: Arc::default(),
        };
        sim.read_all()?;
        Ok(sim)
    }

    pub fn location(&self) -> String {
        format!("sim folder {}", self.settings.dir.display())
    }

    pub fn machines(&self) -> watch::Receiver<SimMachines> {
        self.machines.subscribe()
    }

    /// Changes a machine, and tells whether it exists.
    pub async fn update(
        &self,
        name: &VmName,
        change: impl FnOnce(&mut SimMachine) + Send + 'static,
    ) -> Result<bool> {
        let name = name.clone();
        self.with_files(move |sim| {
            let Some(mut machine) = sim.read(&name)? else { return Ok(false) };
            change(&mut machine);
            sim.write(machine).map(|()| true)
        })
        .await
    }

    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let sim = self.clone();
        let locked = move || {
            // A hypervisor takes each call whole, also when two processes share it.
            let identity = fs::File::open(sim.settings.dir.join(IDENTITY_FILE));
            let _only_one = identity
                .and_then(|file| file.lock().map(|()| file))
                .map_err(|error| sim.unreachable(&error))?;
            work(&sim)
        };
        tokio::task::spawn_blocking(locked)
            .await
            .map_err(|error| FailureCode::Internal.because(error.to_string()))?
    }

    fn unreachable(&self, error: &io::Error) -> Failure {
        FailureCode::ZoneUnreachable.because(format!("{}: {error}", self.settings.dir.display()))
    }

    fn path(&self, name: &VmName) -> PathBuf {
        self.settings.dir.join(format!("{name}.json"))
    }

    pub(crate) fn may_touch(&self, name: &VmName) -> bool {
        self.owner.group_of(name).is_ok()
    }

    fn read(&self, name: &VmName) -> Result<Option<SimMachine>> {
        self.read_marked(name)?.map(|machine| self.owner.group_of(name).map(|_| machine)).transpose()
    }

    /// As [`Self::read`], for a machine of whichever installation its name gives.
    fn read_marked(&self, name: &VmName) -> Result<Option<SimMachine>> {
        let bytes = match fs::read(self.path(name)) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(self.unreachable(&error)),
        };
        let maker = self.owner.maker_of(name).ok_or_else(|| not_ours(name))?;
        let damaged = |error| {
            if self.may_touch(name) {
                FailureCode::ProviderFailed.because(format!("{}: {error}", self.path(name).display()))
            } else {
                not_ours(name)
            }
        };
        let machine: SimMachine = serde_json::from_slice(&bytes).map_err(damaged)?;
        if machine.installation != maker {
            return Err(not_ours(name));
        }
        Ok(Some(SimMachine { name: name.clone(), ..machine }))
    }

    fn write(&self, machine: SimMachine) -> Result<()> {
        let draft = self.settings.dir.join(format!(".{}.draft", self.zone));
        let written = serde_json::to_vec_pretty(&machine).map_err(io::Error::from).and_then(|json| {
            fs::write(&draft, json)?;
            fs::rename(&draft, self.path(&machine.name))
        });
        written.map_err(|error| self.unreachable(&error))?;
        self.machines.send_modify(|machines| drop(machines.insert(machine.name.clone(), machine)));
        Ok(())
    }

    /// Every marked machine in the folder, which other zones may share.
    fn read_all(&self) -> io::Result<BTreeMap<VmName, Machine>> {
        let mut stamps = self.stamps.lock().unwrap_or_else(PoisonError::into_inner);
        let listed = |sim: &SimMachine| Machine { address: Some(sim.address), ..Machine::new(sim.power) };
        let mut all = BTreeMap::new();
        let mut changed = Vec::new();
        let known = self.machines.borrow();
        for entry in fs::read_dir(&self.settings.dir)? {
            let entry = entry?;
            let Some(name) =
                entry.file_name().to_str().and_then(|name| name.strip_suffix(".json")).map(VmName::from)
            else {
                continue;
            };
            let stamp = entry.metadata().and_then(|file| file.modified()).ok();
            if let Some(machine) =
                known.get(&name).filter(|_| stamp.is_some() && stamps.get(&name) == stamp.as_ref())
            {
                all.insert(name, listed(machine));
                continue;
            }
            match self.read_marked(&name) {
                Ok(Some(machine)) => {
                    // An edit in the same tick of the file system's clock would leave the same stamp.
                    stamps.extend(
                        stamp
                            .filter(|at| at.elapsed().is_ok_and(|age| age.as_secs() > 0))
                            .map(|at| (name.clone(), at)),
                    );
                    all.insert(name, listed(&machine));
                    changed.extend(Some(machine).filter(|machine| {
                        machine.zone == self.zone && known.get(&machine.name) != Some(machine)
                    }));
                }
                Err(failure) if failure.code != FailureCode::NameTaken => {
                    return Err(io::Error::other(failure.message));
                }
                _ => {}
            }
        }
        drop(known);
        stamps.retain(|name, _| all.contains_key(name));
        self.machines.send_if_modified(|machines| {
            let before = machines.len();
            machines.retain(|name, _| all.contains_key(name));
            let is_news = machines.len() != before || !changed.is_empty();
            machines.extend(changed.into_iter().map(|machine| (machine.name.clone(), machine)));
            is_news
        });
        Ok(all)
    }
}

/// One after another from the range set aside for benchmarks, which no real host has.
fn made_up_address() -> Ipv4Addr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| rand::random_range(0..0x1ffff).into());
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + NEXT.fetch_add(1, Relaxed) % 0x1fffe)
}

#[async_trait]
impl Provider for Sim {
    async fn list(&self) -> Result<Inventory> {
        self.with_files(|sim| {
            let identity = fs::read_to_string(sim.settings.dir.join(IDENTITY_FILE));
            let machines = sim.read_all().map_err(|error| sim.unreachable(&error))?;
            Ok(sim
                .on_hosts(sim.owner.inventory(identity.map_err(|error| sim.unreachable(&error))?, machines)))
        })
        .await
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        if self.settings.fail == Some(SimFault::Launch) {
            tokio::time::sleep(self.settings.boot_time).await;
            return Err(
                FailureCode::ProviderFailed.because("this simulated zone is set to fail every launch")
            );
        }
        let now = clock::now();
        let machine = SimMachine {
            name: launch.name.clone(),
            installation: self.owner.id.clone(),
            zone: self.zone.clone(),
            machine: launch.machine.clone().into(),
            image: launch.image.clone(),
            address: launch
                .static_address
                .as_ref()
                .map_or_else(made_up_address, |(address, _)| *address)
                .into(),
            registration: launch.registration.clone(),
            power: Power::Running,
            started_at: now,
            booted_at: now + self.settings.boot_time,
            fault: self.settings.fail,
            registered: false,
            host: None,
        };
        let launch = launch.clone();
        self.with_files(move |sim| {
            if sim.read(&machine.name)?.is_some() {
                return Ok(());
            }
            // An empty file stands for the zone's copy.
            if let Some(image) = &launch.image_file {
                let copy = sim.settings.dir.join(image.build.file_name(&sim.owner.id));
                fs::write(copy, "").map_err(|error| sim.unreachable(&error))?;
            }
            sim.write(SimMachine { host: sim.choose_host(&launch)?, ..machine })
        })
        .await
    }

    async fn stored_images(&self) -> Result<Vec<StoredImage>> {
        self.with_files(|sim| {
            let entries = fs::read_dir(&sim.settings.dir).map_err(|error| sim.unreachable(&error))?;
            let files = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
            let ours = files.filter(|file| ImageBuild::is_file_of(&sim.owner.id, file));
            Ok(ours.map(|file| StoredImage { file, host: None }).collect())
        })
        .await
    }

    async fn remove_image(&self, image: &StoredImage) -> Result<bool> {
        let path = self.settings.dir.join(&image.file);
        self.with_files(|sim| fs::remove_file(path).map(|()| true).map_err(|error| sim.unreachable(&error)))
            .await
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        self.update(name, |machine| machine.power = Power::Off).await.map(drop)
    }

    async fn park(&self, name: &VmName) -> Result<()> {
        let park = |machine: &mut SimMachine| (machine.power, machine.registered) = (Power::Off, false);
        self.update(name, park).await?.then_some(()).ok_or_else(|| crate::provider::missing(name))
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        if self.settings.fail == Some(SimFault::Resume) {
            return Err(
                FailureCode::ProviderFailed.because("this simulated zone is set to fail every resume")
            );
        }
        let now = clock::now();
        let resume_time = self.settings.resume_time;
        let switch_on = move |machine: &mut SimMachine| {
            if machine.power != Power::Running {
                machine.power = Power::Running;
                machine.registered = false;
                machine.started_at = now;
                machine.booted_at = now + resume_time;
            }
        };
        self.update(name, switch_on).await?.then_some(()).ok_or_else(|| crate::provider::missing(name))
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        self.shut_down(name).await
    }

    async fn delete(&self, name: &VmName) -> Result<()> {
        let name = name.clone();
        self.with_files(move |sim| {
            if sim.read(&name)?.is_some() {
                fs::remove_file(sim.path(&name)).map_err(|error| sim.unreachable(&error))?;
            }
            sim.machines.send_if_modified(|machines| machines.remove(&name).is_some());
            Ok(())
        })
        .await
    }

    fn adopt(&self, name: &VmName) {
        self.owner.adopt(name);
    }

    // A simulated machine boots from any name.
    async fn check_image(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn guest_log(&self, name: &VmName) -> Result<String> {
        let name = name.clone();
        let machine = self.with_files(move |sim| sim.read(&name)).await?;
        Ok(machine.map(|machine| machine.log_at(clock::now())).unwrap_or_default())
    }
}

impl SimMachine {
    /// What the join script would have written by `now`; each line with the share of the boot that precedes it.
    fn log_at(&self, now: Timestamp) -> String {
        const START: [(f64, &str); 5] = [
            (0.0, "This machine is simulated, and so is its log."),
            (0.4, "nodeherd-step: Packages"),
            (0.55, "nodeherd-step: Preflight"),
            (0.7, "nodeherd-step: KubeletStart"),
            (0.7, "[kubelet-start] Starting the kubelet"),
        ];
        const SUCCESS: [(f64, &str); 2] = [(0.85, "nodeherd-step: TlsBootstrap"), (1.0, "nodeherd: joined")];
        let image = self.image.as_ref().map(|image| format!(", here of image {image}")).unwrap_or_default();
        let error =
            format!("\"command failed\" err=\"this simulated zone is set to fail every join{image}\"");
        let failure = [
            (1.0, error.as_str()),
            (1.0, "nodeherd: the kubelet keeps exiting"),
            (1.0, "nodeherd-failed: exit=1"),
        ];
        let end: &[_] = if self.fault == Some(SimFault::Join) { &failure } else { &SUCCESS };
        let boot = self.booted_at.duration_since(self.started_at);
        let written =
            START.iter().chain(end).filter(|(share, _)| self.started_at + boot.mul_f64(*share) <= now);
        written.map(|(_, line)| format!("{line}\n")).collect()
    }
}
