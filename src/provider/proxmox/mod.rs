//! Proxmox VE 8 and 9, through the API alone.
//!
//! Ids are reused at once, so a VM is found by name for each call, and its mark is read again before each change.
//! The seed is uploaded after the clone and deleted before it, so whatever a crash leaves shows in a listing.

mod client;
mod hosts;
mod images;
mod launch;
mod privileges;
mod seeds;
mod settings;
pub(crate) mod setup;
mod survey;
mod vm_config;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Weak,
};

use async_trait::async_trait;
use reqwest::Method;
use serde_json::Value;
pub use settings::ProxmoxSettings;
use tokio::{sync::Mutex, time::Instant};

use self::{
    client::{Client, Params},
    survey::{Resource, Survey},
    vm_config::VmConfig,
};
use super::{Launch, MachineTypes, Owner, Provider, Result, missing, not_ours};
use crate::model::{
    Failure, FailureCode::*, HostName, InstallationId, Inventory, Machine, Power, StoredImage, VmName,
};

/// So many of a name's first ids are watched for a clone that cannot be told by name.
const LIKELY_IDS: usize = 8;
/// Asking an agent that does not run holds one of a host's three API workers for seconds. This makes ten polls.
const PAUSES_AFTER_NO_AGENT: u32 = 100;

pub struct Proxmox {
    client: Client,
    settings: ProxmoxSettings,
    owner: Owner,
    claims: Mutex<Vec<Weak<hosts::Claim>>>,
    /// VMs seen with a mark. It spares listings, and is never trusted for a change.
    listed: Mutex<HashSet<(u64, VmName)>>,
    own_images: Mutex<BTreeSet<String>>,
    /// Until when each VM's agent is left alone.
    silent_agents: Mutex<HashMap<VmName, Instant>>,
}

impl Proxmox {
    pub fn new(installation: InstallationId, settings: ProxmoxSettings) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::new(&settings)?,
            settings,
            owner: Owner::new(installation),
            claims: Mutex::default(),
            listed: Mutex::default(),
            own_images: Mutex::default(),
            silent_agents: Mutex::default(),
        })
    }

    pub fn location(&self) -> String {
        format!("Proxmox at {}", self.settings.urls[0].origin().ascii_serialization())
    }

    fn seed_storage_path(&self, host: &str) -> String {
        format!("/nodes/{host}/storage/{}", self.settings.seed_storage)
    }

    async fn config(&self, vm: &Resource) -> Result<VmConfig> {
        self.client.get(&format!("{}/config", vm.path()), &[]).await
    }

    /// Another VM may have taken the id since it was found.
    async fn own_config(&self, vm: &Resource, name: &VmName) -> Result<VmConfig> {
        let config = self.config(vm).await?;
        let changed = || ProviderBusy.because(format!("VM {} is no longer {name}", vm.vmid));
        config.is_marked(name, vm.vmid).then_some(config).ok_or_else(changed)
    }

    async fn change(
        &self,
        vm: &Resource,
        name: &VmName,
        method: Method,
        path: &str,
        params: Params<'_>,
    ) -> Result<()> {
        self.own_config(vm, name).await?;
        let mut result = self.client.run(method, &format!("{}{path}", vm.path()), params).await;
        // A task that fails, such as a hibernation, can leave its lock. Only root may remove one.
        if let Some(failure) =
            result.as_mut().err().filter(|failure| failure.message.contains("VM is locked"))
        {
            failure.message +=
                &format!("; if no task is at work on it, run `qm unlock {}` on {}", vm.vmid, vm.node);
        }
        result
    }

    /// A VM that cannot be told by name yet, and that has an id which a launch of `name` would take.
    fn likely_holder<'s>(&self, survey: &'s Survey, name: &VmName) -> Option<&'s Resource> {
        self.ids_for(name)
            .take(LIKELY_IDS)
            .filter_map(|id| survey.guests.get(&id))
            .find(|vm| vm.could_be(name))
    }

    /// Our VMs of this name, a running one first. There are two only if a host died during a clone.
    async fn find<'s>(&self, survey: &'s Survey, name: &VmName) -> Result<Vec<&'s Resource>> {
        self.owner.group_of(name)?;
        let mut ours = Vec::new();
        let mut has_namesake = false;
        for vm in survey.guests.values().filter(|vm| vm.generated_name(&self.owner).as_ref() == Some(name)) {
            if !vm.is_live {
                return Err(silent(vm));
            }
            match self.config(vm).await {
                Ok(config) if config.is_marked(name, vm.vmid) => ours.push(vm),
                Ok(_) => has_namesake = true,
                Err(failure) if failure.code == VmVanished => {
                    return Err(ProviderBusy.because(format!("VM {} has just left {}", vm.vmid, vm.node)));
                }
                Err(failure) => return Err(failure),
            }
        }
        ours.sort_by_key(|vm| !vm.is_running());
        if ours.is_empty() && has_namesake { Err(not_ours(name)) } else { Ok(ours) }
    }

    async fn find_one(&self, name: &VmName) -> Result<Option<Resource>> {
        Ok(self.find(&self.survey().await?, name).await?.first().copied().cloned())
    }

    async fn stop(&self, vm: &Resource, name: &VmName) -> Result<()> {
        match self.change(vm, name, Method::POST, "/status/stop", &[("overrule-shutdown", "1")]).await {
            // Before Proxmox 8.2.
            Err(failure) if failure.message.contains("overrule-shutdown") => {
                self.change(vm, name, Method::POST, "/status/stop", &[]).await
            }
            result => result,
        }
    }

    async fn machines(&self, survey: &Survey) -> BTreeMap<VmName, Machine> {
        let mut listed = self.listed.lock().await;
        listed.retain(|(id, _)| survey.guests.contains_key(id));
        let mut machines = BTreeMap::new();
        for vm in survey.guests.values() {
            let Some(name) = vm.generated_name(&self.owner) else { continue };
            let mut power = vm.power();
            if vm.is_live && !listed.contains(&(vm.vmid, name.clone())) {
                match self.config(vm).await {
                    Ok(config) if config.is_marked(&name, vm.vmid) => {
                        _ = listed.insert((vm.vmid, name.clone()))
                    }
                    Ok(_) => continue,
                    Err(_) => power = Power::Unsettled,
                }
            }
            if power == Power::Running || !machines.contains_key(&name) {
                machines.insert(
                    name,
                    Machine {
                        host: Some(vm.node.as_str().into()),
                        id: Some(vm.vmid.to_string()),
                        ..Machine::new(power)
                    },
                );
            }
        }
        machines
    }

    /// The cluster's CA, which stays the same as hosts come and go.
    async fn identity(&self) -> Result<String> {
        let certificates: Vec<Value> = self.client.get("/nodes/localhost/certificates/info", &[]).await?;
        let authority = certificates.iter().find(|certificate| certificate["filename"] == "pve-root-ca.pem");
        let fingerprint = authority.and_then(|authority| authority["fingerprint"].as_str());
        fingerprint
            .map(String::from)
            .ok_or_else(|| ProviderFailed.because("the cluster shows no pve-root-ca.pem"))
    }
}

/// One failure that names them all.
fn all_of(mut faults: Vec<Failure>) -> Result<()> {
    let messages: BTreeSet<_> = faults.iter().map(|fault| fault.message.clone()).collect();
    faults
        .pop()
        .map_or(Ok(()), |fault| Err(Failure { message: Vec::from_iter(messages).join("; "), ..fault }))
}

fn silent(vm: &Resource) -> Failure {
    ZoneUnreachable.because(format!("host {}, which has VM {}, does not answer", vm.node, vm.vmid))
}

#[async_trait]
impl Provider for Proxmox {
    async fn list(&self) -> Result<Inventory> {
        let (identity, survey) = tokio::try_join!(self.identity(), self.survey())?;
        let fault = self.usable_hosts(&survey).err();
        let hosts = self.host_states(&survey);
        let free = hosts.values().filter(|host| host.fault.is_none()).map(|host| host.free_memory);
        let machines = self.machines(&survey).await;
        Ok(Inventory {
            free_memory: free.reduce(|a, b| Some(a? + b?)).flatten(),
            network_fault: fault.clone().filter(|fault| fault.code != StorageNotReady),
            storage_fault: fault.filter(|fault| fault.code == StorageNotReady),
            hosts,
            own_images: self.own_images(&survey).await,
            ..self.owner.inventory(identity, machines)
        })
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        self.create(launch).await
    }

    async fn park(&self, name: &VmName) -> Result<()> {
        let vm = self.find_one(name).await?.ok_or_else(|| missing(name))?;
        if !vm.is_running() {
            return Ok(());
        }
        match self.change(&vm, name, Method::POST, "/status/suspend", &[("todisk", "1")]).await {
            // It has a PCI device, a shared folder or encrypted memory, or HA manages it.
            Err(failure)
                if ["annot suspend", "or hibernate"].iter().any(|text| failure.message.contains(text)) =>
            {
                self.change(&vm, name, Method::POST, "/status/shutdown", &[("forceStop", "1")]).await
            }
            result => result,
        }
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        let vm = self.find_one(name).await?.ok_or_else(|| missing(name))?;
        if vm.is_running() {
            Ok(())
        } else {
            self.change(&vm, name, Method::POST, "/status/start", &[]).await
        }
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        let Some(vm) = self.find_one(name).await?.filter(Resource::is_running) else { return Ok(()) };
        self.client.call(Method::POST, &format!("{}/status/shutdown", vm.path()), &[]).await.map(drop)
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        let Some(vm) = self.find_one(name).await?.filter(Resource::is_running) else { return Ok(()) };
        self.stop(&vm, name).await
    }

    async fn delete(&self, name: &VmName) -> Result<()> {
        let survey = self.survey().await?;
        let ours = self.find(&survey, name).await?;
        if let Some(vm) = self.likely_holder(&survey, name).filter(|_| ours.is_empty()) {
            let id = vm.vmid;
            let cloning = format!(
                "VM {id} on {} is being cloned, and may be ours; if that was cut off, run `qm unlock {id}; qm destroy {id}`",
                vm.node
            );
            return Err(if vm.is_live { ProviderBusy.because(cloning) } else { silent(vm) });
        }
        for vm in ours.iter().filter(|vm| vm.is_running()) {
            self.stop(vm, name).await?;
        }
        // The VM may have moved, but broken storage on another host must not keep it alive.
        for host in survey
            .hosts
            .iter()
            .filter(|host| survey.storage(&host.node, &self.settings.seed_storage).is_some())
        {
            match self.delete_seed(&host.node, name).await {
                Err(failure) if ours.iter().any(|vm| vm.node == host.node) => return Err(failure),
                Err(failure) => {
                    tracing::warn!(host = host.node, vm = %name, %failure, "cannot look for a seed")
                }
                Ok(()) => {}
            }
        }
        for vm in ours {
            let config = self.own_config(vm, name).await?;
            if config.has_templates_protection(name) {
                self.client
                    .run(
                        Method::PUT,
                        &format!("{}/config", vm.path()),
                        &[("digest", config.text("digest")), ("protection", "0")],
                    )
                    .await?;
            }
            // Without `destroy-unreferenced-disks`: those would be from an earlier holder of the id.
            self.change(vm, name, Method::DELETE, "", &[("purge", "1")]).await?;
        }
        Ok(())
    }

    fn adopt(&self, name: &VmName) {
        self.owner.adopt(name);
    }

    async fn check_image(&self, image: &str) -> Result<()> {
        let survey = self.survey().await?;
        let mut without = Vec::new();
        let mut used = BTreeSet::new();
        let mut faults = Vec::new();
        for host in self.usable_hosts(&survey)? {
            match self.template_for(&survey, &host.node, image).await? {
                Some(template) => _ = used.insert(template.vmid),
                None => without.push(host.node.as_str()),
            }
        }
        if !without.is_empty() {
            faults.push(
                ImageNotFound.because(format!("there is no template {image} for {}", without.join(", "))),
            );
        }
        // A missing privilege may be why a host has none.
        for template in hosts::templates(&survey, image).collect::<Vec<_>>() {
            if !without.is_empty() || used.contains(&template.vmid) {
                faults.extend(self.missing_for_template(template).await?);
            }
        }
        all_of(faults)
    }

    async fn check_import(&self) -> Result<()> {
        let survey = self.survey().await?;
        let mut faults = self.missing_for_import().await?;
        for host in self
            .usable_hosts(&survey)?
            .into_iter()
            .filter(|host| self.host_fault(&survey, host).is_none())
            .collect::<Vec<_>>()
        {
            faults.extend(self.import_storage(&survey, &host.node).await?.err());
        }
        let about: Value = self.client.get("/version", &[]).await?;
        let version = about["version"].as_str().unwrap_or_default();
        if ["8.0.", "8.1.", "8.2.", "8.3."].iter().any(|old| version.starts_with(old)) {
            let fault = ImageNotFound.because(format!("Proxmox {version} takes no uploaded disk image"));
            faults.push(Failure { hint: "Upgrade to 8.4 or later, or use a template.".into(), ..fault });
        }
        all_of(faults)
    }

    async fn stored_images(&self) -> Result<Vec<StoredImage>> {
        self.copies().await
    }

    async fn remove_image(&self, image: &StoredImage) -> Result<bool> {
        self.remove_copy(image).await
    }

    async fn sweep_seeds(&self) -> Result<()> {
        self.delete_stray_seeds().await
    }

    async fn hosts_without(&self, image: &str) -> Result<Vec<HostName>> {
        self.hosts_without_template(image).await
    }

    async fn keep_as_image(&self, name: &VmName, image: &str) -> Result<()> {
        self.make_template(name, image).await
    }

    async fn guest_log(&self, name: &VmName) -> Result<String> {
        let Some(vm) = self.find_one(name).await?.filter(Resource::is_running) else {
            return Ok(String::new());
        };
        let is_left_alone = {
            let mut silent = self.silent_agents.lock().await;
            silent.retain(|_, until| *until > Instant::now());
            silent.contains_key(name)
        };
        if is_left_alone || !self.own_config(&vm, name).await?.has_agent() {
            return Ok(String::new());
        }
        // The agent is optional, starts late, and at first finds no log.
        let file = [("file", "/var/log/nodeherd-join.log")];
        let reply = self.client.get::<Value>(&format!("{}/agent/file-read", vm.path()), &file).await;
        if reply.as_ref().is_err_and(|failure| failure.message.contains("agent is not running")) {
            let until = Instant::now() + self.settings.pause * PAUSES_AFTER_NO_AGENT;
            self.silent_agents.lock().await.insert(name.clone(), until);
        }
        Ok(reply.unwrap_or_default()["content"].as_str().unwrap_or_default().into())
    }

    async fn diagnose(&self, machine_types: &MachineTypes) -> Result<Vec<Failure>> {
        self.missing_privileges(machine_types).await
    }
}
