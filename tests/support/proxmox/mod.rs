//! A Proxmox VE cluster, after the sources of qemu-server, pve-storage, pve-manager and pve-access-control.
//!
//! Time passes by requests: a task takes a few, and the cluster's statistics lag by several.

mod routes;
mod schema;
mod vms;

use std::collections::{BTreeMap, BTreeSet};

use nodeherd::internals::provider::{
    proxmox::ProxmoxSettings,
    web::{ApiToken, Trust},
};

use super::{Value, fake_api::*, json};

pub const TOKEN: &str = "nodeherd@pve!main=0f0e0d0c-0b0a-4908-8706-050403020100";
pub const GIB: u64 = 1 << 30;

/// As in docs/proxmox.md.
const GRANTS: [(&str, &str); 8] = [
    ("/", "Sys.Audit"),
    ("/vms", "VM.Audit"),
    ("/nodes", "Sys.Audit"),
    (
        "/pool/herd",
        "VM.Allocate VM.Clone VM.PowerMgmt VM.Config.CPU VM.Config.Memory VM.Config.Disk VM.Config.CDROM \
      VM.Config.Network VM.Config.Cloudinit VM.Config.Options VM.Config.HWType VM.GuestAgent.FileRead VM.Monitor",
    ),
    ("/storage/local-lvm", "Datastore.Audit Datastore.AllocateSpace"),
    ("/storage/seeds", "Datastore.Audit Datastore.AllocateTemplate Datastore.Allocate"),
    ("/sdn/zones/localnetwork", "SDN.Use"),
    ("/mapping/pci/gpu", "Mapping.Use"),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guest {
    pub node: String,
    pub config: BTreeMap<String, String>,
    pub is_running: bool,
    pub in_pool: bool,
}

pub struct Host {
    pub is_online: bool,
    pub memory: u64,
    pub cpus: u64,
    pub gpus: usize,
    pub is_in_maintenance: bool,
    pub dead_storage: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Release {
    /// Errors are only in the reason phrase. It has no `overrule-shutdown`, and takes no disk images.
    Early8,
    Late8,
    #[default]
    Nine,
}

/// The status and the text of an error.
type Refusal = (u16, String);
type Work = Box<dyn FnOnce(&mut Pve) -> Result<(), Refusal> + Send>;

struct Task {
    due: u64,
    work: Option<Work>,
    end: String,
}

#[derive(Default)]
pub struct Pve {
    pub hosts: BTreeMap<String, Host>,
    pub guests: BTreeMap<u64, Guest>,
    /// By host and volume.
    pub isos: BTreeMap<(String, String), Vec<u8>>,
    pub imports: BTreeMap<(String, String), Vec<u8>>,
    /// The name and the content types of the storage for seeds and images.
    pub files: (String, String),
    pub pool: String,
    pub grants: BTreeSet<(String, String)>,
    pub release: Release,
    /// The datacenter's `user-tag-access` is not `free`.
    pub limits_tags: bool,
    pub registered_tags: Vec<&'static str>,
    /// The next hibernation runs out of room.
    pub cannot_save: bool,
    pub shares_disks: bool,
    pub cannot_link: bool,
    /// The next task ends with this.
    pub task_fault: Option<&'static str>,
    pub guest_log: Option<String>,
    statistics: BTreeMap<u64, Guest>,
    tasks: BTreeMap<String, Task>,
    clock: u64,
}

impl Guest {
    pub fn get(&self, key: &str) -> &str {
        self.config.get(key).map_or("", String::as_str)
    }

    /// The drive that has the seed.
    pub fn seed(&self) -> Option<(&str, &str)> {
        let mut drives =
            self.config.iter().map(|(key, value)| (key.as_str(), value.split(',').next().unwrap()));
        drives.find(|(_, volume)| volume.contains(":iso/nodeherd-"))
    }

    /// What would keep a stock Debian cloud image from reading its seed.
    pub fn boot_fault(&self) -> Option<&'static str> {
        let faults = [
            (!self.config.contains_key("serial0"), "it panics without a serial port"),
            (!self.seed().is_some_and(|(key, _)| key.starts_with("scsi")), "it sees no IDE or SATA drive"),
            (!self.get("scsihw").starts_with("virtio"), "it has no driver for the controller"),
            (self.config.values().any(|drive| drive.contains("-cloudinit")), "two seeds compete"),
            (self.get("bios") == "ovmf" && !self.config.contains_key("efidisk0"), "UEFI has no variables"),
        ];
        faults.into_iter().find_map(|(is_so, fault)| is_so.then_some(fault))
    }

    fn memory(&self) -> u64 {
        self.get("memory").parse::<u64>().unwrap_or(512) << 20
    }
}

impl Pve {
    /// Hosts with 8 GiB, each with a template `debian` on its own disk.
    pub fn new(hosts: &[&str]) -> Self {
        let grants = GRANTS
            .iter()
            .flat_map(|(path, all)| all.split_whitespace().map(|one| (path.to_string(), one.into())));
        let mut pve = Self {
            grants: grants.collect(),
            files: ("seeds".into(), "iso,import".into()),
            pool: "herd".into(),
            ..Self::default()
        };
        for (id, host) in (9000..).zip(hosts) {
            pve.hosts.insert(
                host.to_string(),
                Host {
                    is_online: true,
                    memory: 8 * GIB,
                    cpus: 8,
                    gpus: 0,
                    is_in_maintenance: false,
                    dead_storage: None,
                },
            );
            let disk = format!("local-lvm:base-{id}-disk-0,size=3G");
            let config = [
                ("name", "debian"),
                ("template", "1"),
                ("protection", "1"),
                ("tags", "golden"),
                ("agent", "1"),
                ("balloon", "2048"),
                ("memory", "2048"),
                ("boot", "order=scsi0"),
                ("scsihw", "virtio-scsi-pci"),
                ("scsi0", &disk),
                ("ide2", "local-lvm:vm-0-cloudinit,media=cdrom"),
                ("net0", "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1"),
            ];
            let config = config.map(|(key, value)| (key.into(), value.into())).into();
            pve.guests.insert(id, Guest { node: host.to_string(), config, in_pool: true, is_running: false });
        }
        pve
    }

    /// Someone else's running VM.
    pub fn plant(&mut self, id: u64, name: &str) {
        let node = self.hosts.keys().next().unwrap().clone();
        self.guests.insert(
            id,
            Guest { node, config: [("name".into(), name.into())].into(), is_running: true, in_pool: true },
        );
    }

    pub fn named(&mut self, name: &str) -> Option<(u64, &mut Guest)> {
        self.guests.iter_mut().find(|(_, guest)| guest.get("name") == name).map(|(id, guest)| (*id, guest))
    }

    pub fn trace(&self, name: &str) -> Option<String> {
        let guests: Vec<_> =
            self.guests.values().filter(|guest| guest.get("name").starts_with(name)).collect();
        let isos: Vec<_> = self.isos.keys().filter(|(_, volume)| volume.contains(name)).collect();
        (guests.len() + isos.len() > 0).then(|| format!("{guests:?} {isos:?}"))
    }

    /// The number of VMs that are no templates, by host.
    pub fn load(&self) -> Vec<usize> {
        let on = |host: &String| {
            self.guests
                .values()
                .filter(|guest| guest.node == *host && guest.get("template").is_empty())
                .count()
        };
        self.hosts.keys().map(on).collect()
    }

    fn privileges(&self, path: &str) -> BTreeSet<&str> {
        let is_pooled = path
            .strip_prefix("/vms/")
            .and_then(|id| self.guests.get(&id.parse().ok()?))
            .is_some_and(|guest| guest.in_pool);
        let at = |path: &str| -> BTreeSet<&str> {
            self.grants.iter().filter(|(at, _)| at == path).map(|(_, privilege)| privilege.as_str()).collect()
        };
        // The nearest ACL replaces those above it. The one on `/` does not propagate.
        let upwards = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        let mut privileges = upwards.map(at).find(|granted| !granted.is_empty()).unwrap_or_default();
        privileges.extend(at(&format!("/pool/{}", self.pool)).into_iter().filter(|_| is_pooled));
        privileges
    }

    fn check(&self, path: &str, privilege: &str) -> Result<(), Refusal> {
        self.privileges(path)
            .contains(privilege)
            .then_some(())
            .ok_or((403, format!("Permission check failed ({path}, {privilege})")))
    }

    fn fork(
        &mut self,
        node: &str,
        kind: &str,
        work: impl FnOnce(&mut Self) -> Result<(), Refusal> + Send + 'static,
    ) -> Value {
        let id = format!("UPID:{node}:{:08X}:0001E240:676D0000:{kind}::nodeherd@pve!main:", self.clock);
        let task = match self.task_fault.take() {
            Some(end) => Task { due: self.clock + 2, work: None, end: end.into() },
            None => Task { due: self.clock + 2, work: Some(Box::new(work)), end: "WARNINGS: 1".into() },
        };
        self.tasks.insert(id.clone(), task);
        id.into()
    }

    fn tick(&mut self) {
        self.clock += 1;
        if self.clock.is_multiple_of(37) {
            self.statistics = self.guests.clone();
        }
        let due = self.tasks.iter_mut().filter(|(_, task)| task.due <= self.clock);
        for (id, work) in
            due.filter_map(|(id, task)| Some((id.clone(), task.work.take()?))).collect::<Vec<_>>()
        {
            let end = work(self).map_or_else(
                |(_, text)| text,
                |()| if self.release == Release::Early8 { "OK" } else { "WARNINGS: 1" }.into(),
            );
            self.tasks.get_mut(&id).unwrap().end = end;
        }
    }
}

impl Api for Pve {
    fn answer(&mut self, request: &Request) -> Response {
        self.tick();
        let (status, reason, body) = match self.route(request) {
            Ok(data) => (200, "OK".into(), json!({"data": data})),
            Err((400, key)) => (
                400,
                "Parameter verification failed.".into(),
                json!({"data": null, "errors": {key: "is not allowed or not valid"}}),
            ),
            Err((status, text)) if self.release == Release::Early8 => (status, text, json!({"data": null})),
            Err((status, text)) => {
                (status, text.clone(), json!({"data": null, "message": format!("{text}\n")}))
            }
        };
        Response { status, reason, headers: Vec::new(), body }
    }
}

pub fn settings(url: &str) -> ProxmoxSettings {
    ProxmoxSettings {
        urls: vec![url.parse().unwrap()],
        token: ApiToken::new(TOKEN),
        trust: Trust::System,
        hosts: Vec::new(),
        storage: None,
        seed_storage: "seeds".into(),
        bridge: None,
        vlan: None,
        pool: Some("herd".into()),
        vmids: 100_000..=999_999,
        pause: std::time::Duration::from_millis(2),
    }
}

/// A zone whose token is in the environment variable `PVE`.
pub fn zone(name: &str, url: &str) -> String {
    format!(
        "\n[zones.{name}]\nprovider = 'proxmox'\nurl = '{url}'\ntoken_env = 'PVE'\nimage = 'debian'\npool = 'herd'\nseed_storage = 'seeds'\npoll_interval = '100ms'\n"
    )
}
