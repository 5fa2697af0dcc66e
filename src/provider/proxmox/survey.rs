//! The cluster's hosts, guests and storage at one moment.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{TryFutureExt, future::join_all};
use serde::Deserialize;

use super::{Proxmox, client::loose};
use crate::{
    model::{Bytes, FailureCode, HostName, HostState, Power, VmName},
    provider::{Owner, Result},
};

/// A host that has just died still counts as online, and must not hold up the rest.
const HOST_LIMIT: Duration = Duration::from_secs(10);

/// An entry of `/cluster/resources`, or of a host's own list of VMs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    #[serde(rename = "type")]
    kind: String,
    pub node: String,
    #[serde(deserialize_with = "loose")]
    pub vmid: u64,
    pub name: String,
    pub status: String,
    lock: String,
    tags: String,
    #[serde(deserialize_with = "loose")]
    template: u64,
    #[serde(deserialize_with = "loose")]
    pub maxmem: u64,
    #[serde(deserialize_with = "loose")]
    pub mem: u64,
    #[serde(deserialize_with = "loose")]
    pub maxcpu: u64,
    #[serde(deserialize_with = "loose")]
    maxdisk: u64,
    #[serde(deserialize_with = "loose")]
    disk: u64,
    hastate: String,
    pub storage: String,
    pub content: String,
    #[serde(deserialize_with = "loose")]
    pub shared: u64,
    /// Its host has just said so. Otherwise only its id, host, lock and tags can be believed.
    #[serde(skip)]
    pub is_live: bool,
}

impl Resource {
    pub fn path(&self) -> String {
        format!("/nodes/{}/qemu/{}", self.node, self.vmid)
    }

    pub fn is_running(&self) -> bool {
        self.status == "running"
    }

    pub fn is_template(&self) -> bool {
        self.is_live && self.template == 1
    }

    /// Of a storage.
    pub fn takes(&self, content: &str) -> bool {
        self.content.split(',').any(|kind| kind == content)
    }

    /// A storage that is down is listed all the same.
    pub fn is_available(&self) -> bool {
        self.status != "unknown"
    }

    pub fn free_space(&self) -> u64 {
        self.maxdisk.saturating_sub(self.disk)
    }

    pub fn is_being_made(&self) -> bool {
        matches!(self.lock.as_str(), "clone" | "create")
    }

    /// A clone has no name while its first disk is copied, and no tag until it is configured.
    pub fn could_be(&self, name: &VmName) -> bool {
        let is_nameless = self.name.is_empty() || self.name == format!("VM {}", self.vmid);
        if self.is_live {
            is_nameless && self.is_being_made()
        } else {
            self.kind == "qemu"
                && (is_nameless || self.name == name.as_str())
                && !self.tags.contains("nodeherd")
        }
    }

    /// The name, if it could be any installation's. A VM whose host is silent shows it as a tag.
    pub fn generated_name(&self, owner: &Owner) -> Option<VmName> {
        let names = if self.is_live { &self.name } else { &self.tags };
        let is_generated = |name: &VmName| owner.maker_of(name).is_some() && !self.is_template();
        names.split([';', ',', ' ']).map(VmName::from).find(is_generated)
    }

    /// The tag still tells of a VM that someone has renamed, or whose host is silent.
    pub fn is_named_or_tagged(&self, name: &VmName) -> bool {
        self.name == name.as_str() || self.tags.split([';', ',', ' ']).any(|tag| tag == name.as_str())
    }

    pub fn power(&self) -> Power {
        match self.status.as_str() {
            _ if !self.is_live || self.is_being_made() || self.lock == "suspending" => Power::Unsettled,
            "running" => Power::Running,
            "stopped" => Power::Off,
            _ => Power::Unsettled,
        }
    }
}

#[derive(Default)]
pub struct Survey {
    /// Those that answer.
    pub hosts: Vec<Resource>,
    /// Also those that do not.
    pub all_hosts: Vec<Resource>,
    /// VMs and containers, by id.
    pub guests: BTreeMap<u64, Resource>,
    pub storages: Vec<Resource>,
}

impl Survey {
    pub fn storage(&self, host: &str, name: &str) -> Option<&Resource> {
        self.storages.iter().find(|storage| storage.node == host && storage.storage == name)
    }

    /// Net of what our VMs have yet to touch. Unknown without `Sys.Audit`.
    pub fn free_memory(&self, host: &Resource, owner: &Owner) -> Option<Bytes> {
        let ours = self
            .guests
            .values()
            .filter(|vm| vm.node == host.node && vm.is_running() && vm.generated_name(owner).is_some());
        let untouched: u64 = ours.map(|vm| vm.maxmem.saturating_sub(vm.mem)).sum();
        (host.maxmem > 0).then(|| Bytes(host.maxmem.saturating_sub(host.mem + untouched)))
    }
}

impl Proxmox {
    pub(super) async fn survey(&self) -> Result<Survey> {
        let resources: Vec<Resource> = self.client.get("/cluster/resources", &[]).await?;
        let online =
            resources.iter().filter(|resource| resource.kind == "node" && resource.status == "online");
        let answers = join_all(online.map(async |host| {
            let path = format!("/nodes/{}/qemu", host.node);
            // It fails if a VM is destroyed or moved while it is being made.
            let list = || self.client.get::<Vec<Resource>>(&path, &[]);
            let listing = tokio::time::timeout(HOST_LIMIT, list().or_else(|_| list())).await;
            Some((host.clone(), listing.ok()?.ok()?))
        }))
        .await;
        // Without this privilege the listings succeed, and are empty.
        if let Some(fault) = self.lacking("/vms", &["VM.Audit"]).await?.pop() {
            return Err(fault);
        }

        let mut survey = Survey::default();
        for resource in resources {
            match resource.kind.as_str() {
                "qemu" | "lxc" => _ = survey.guests.insert(resource.vmid, resource),
                "storage" => survey.storages.push(resource),
                "node" => survey.all_hosts.push(resource),
                _ => {}
            }
        }
        for (host, vms) in answers.into_iter().flatten() {
            survey.guests.extend(
                vms.into_iter()
                    .map(|vm| (vm.vmid, Resource { node: host.node.clone(), is_live: true, ..vm })),
            );
            survey.hosts.push(host);
        }
        Ok(survey)
    }

    /// The zone's hosts that answer and have its storage, or why there is none.
    pub(super) fn usable_hosts<'s>(&self, survey: &'s Survey) -> Result<Vec<&'s Resource>> {
        let mut hosts: Vec<_> = survey.hosts.iter().filter(|host| self.is_in_zone(host)).collect();
        if hosts.is_empty() {
            let online: Vec<_> = survey.hosts.iter().map(|host| host.node.as_str()).collect();
            return Err(FailureCode::ZoneUnreachable
                .because(format!("none of its hosts is among those online: {}", online.join(", "))));
        }
        for (name, content) in self.needed_storages() {
            hosts.retain(|host| {
                survey.storage(&host.node, name).is_some_and(|storage| storage.takes(content))
            });
            if hosts.is_empty() {
                let why =
                    format!("no host has a storage {name} that takes `{content}` and that the token may see");
                return Err(FailureCode::StorageNotReady.because(why));
            }
        }
        Ok(hosts)
    }

    fn is_in_zone(&self, host: &Resource) -> bool {
        self.settings.hosts.is_empty() || self.settings.hosts.contains(&host.node)
    }

    /// Each with the content that it must take.
    fn needed_storages(&self) -> impl Iterator<Item = (&String, &str)> {
        self.settings
            .storage
            .iter()
            .map(|name| (name, "images"))
            .chain([(&self.settings.seed_storage, "iso")])
    }

    /// Why the host takes no VM at all, as the end of a sentence that starts with its name.
    pub(super) fn host_fault(&self, survey: &Survey, host: &Resource) -> Option<String> {
        if !survey.hosts.iter().any(|answering| answering.node == host.node) {
            return Some("does not answer".into());
        }
        // It stays online, and has the most free memory just before its reboot.
        if host.hastate == "maintenance" {
            return Some("is in maintenance mode".into());
        }
        self.needed_storages().find_map(|(name, content)| match survey.storage(&host.node, name) {
            Some(storage) if storage.takes(content) && storage.is_available() => None,
            Some(storage) if storage.takes(content) => Some(format!("cannot reach its storage {name}")),
            _ => Some(format!("has no storage {name} that takes `{content}`")),
        })
    }

    pub(super) fn host_states(&self, survey: &Survey) -> BTreeMap<HostName, HostState> {
        let state = |host: &Resource| HostState {
            cpus: host.maxcpu.try_into().ok().filter(|cpus| *cpus > 0),
            memory: (host.maxmem > 0).then_some(Bytes(host.maxmem)),
            free_memory: survey.free_memory(host, &self.owner).map(|free| Bytes::from_mib(free.mib())),
            fault: self.host_fault(survey, host),
        };
        let own = survey.all_hosts.iter().filter(|host| self.is_in_zone(host));
        own.map(|host| (host.node.as_str().into(), state(host))).collect()
    }
}
