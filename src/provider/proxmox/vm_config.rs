//! A VM's configuration: the ownership mark, and the edit that makes a node of a clone.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::ProxmoxSettings;
use crate::{
    model::{Bytes, VmName},
    provider::Launch,
};

/// It has the id, because a copy of the VM gets its description too.
pub fn mark(name: &VmName, vmid: u64) -> String {
    format!("Managed by nodeherd: {name}/{vmid}.")
}

pub fn seed_file(name: &VmName) -> String {
    format!("nodeherd-{name}.iso")
}

pub fn seed_volume(settings: &ProxmoxSettings, name: &VmName) -> String {
    format!("{}:iso/{}", settings.seed_storage, seed_file(name))
}

/// From a value such as `virtio=BC:24:11:00:00:01,bridge=vmbr0`.
pub fn option<'a>(value: &'a str, key: &str) -> Option<&'a str> {
    value.split(',').find_map(|part| part.strip_prefix(key)?.strip_prefix('='))
}

#[derive(Deserialize)]
pub struct VmConfig(BTreeMap<String, Value>);

impl VmConfig {
    pub fn text(&self, key: &str) -> &str {
        self.0.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn is_marked(&self, name: &VmName, vmid: u64) -> bool {
        self.text("name") == name.as_str() && self.text("description").contains(&mark(name, vmid))
    }

    /// The edit that tags a clone also lifts this. Protection that is set later is a person's, and stays.
    pub fn has_templates_protection(&self, name: &VmName) -> bool {
        self.0.contains_key("protection") && !self.text("tags").contains(name.as_str())
    }

    pub fn has_agent(&self) -> bool {
        self.0.contains_key("agent")
    }

    /// The entries whose key is one of `kinds` and a number.
    fn numbered<'a>(&'a self, kinds: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a str)> {
        let is_such = |key: &&String| {
            key.ends_with(|c: char| c.is_ascii_digit())
                && kinds.contains(&key.trim_end_matches(|c: char| c.is_ascii_digit()))
        };
        self.0.keys().filter(is_such).map(|key| (key.as_str(), self.text(key)))
    }

    fn drives(&self) -> impl Iterator<Item = (&str, &str)> {
        self.numbered(&["scsi", "virtio", "sata", "ide", "efidisk", "tpmstate"])
    }

    pub fn storages(&self) -> impl Iterator<Item = &str> {
        self.drives().filter_map(|(_, drive)| Some(drive.split_once(':')?.0))
    }

    pub fn disk_storages(&self) -> impl Iterator<Item = &str> {
        let disks = self.drives().filter(|(_, drive)| option(drive, "media") != Some("cdrom"));
        disks.filter_map(|(_, drive)| Some(drive.split_once(':')?.0))
    }

    pub fn pci_mappings(&self) -> impl Iterator<Item = &str> {
        self.numbered(&["hostpci"]).filter_map(|(_, device)| option(device, "mapping"))
    }

    /// Its key and its size.
    pub fn boot_disk(&self) -> Option<(&str, Bytes)> {
        let order = option(self.text("boot"), "order").unwrap_or_default().split(';');
        order.chain([self.text("bootdisk"), "scsi0", "virtio0", "sata0", "ide0"]).find_map(|key| {
            let drive = Some(self.text(key)).filter(|drive| option(drive, "media") != Some("cdrom"))?;
            let size = option(drive, "size")?;
            Some((key, size.parse().map(Bytes).or_else(|_| size.parse()).ok()?))
        })
    }

    /// The template's first card on the zone's network, and its MAC address.
    pub fn card(&self, settings: &ProxmoxSettings, name: &VmName) -> (String, String) {
        let fresh = format!("virtio={},bridge=vmbr0", name.mac_address());
        let card = Some(self.text("net0")).filter(|card| !card.is_empty()).unwrap_or(&fresh);
        let ours: Vec<_> = settings
            .bridge
            .iter()
            .map(|bridge| format!("bridge={bridge}"))
            .chain(settings.vlan.map(|vlan| format!("tag={vlan}")))
            .collect();
        let is_kept = |part: &&str| !ours.iter().any(|own| own.split('=').next() == part.split('=').next());
        let mac = card.split([',', '=']).find(|part| part.matches(':').count() == 5).unwrap_or_default();
        (
            card.split(',')
                .filter(is_kept)
                .chain(ours.iter().map(String::as_str))
                .collect::<Vec<_>>()
                .join(","),
            mac.to_lowercase(),
        )
    }

    /// Refused if the configuration has changed since it was read.
    pub fn edit(&self, settings: &ProxmoxSettings, launch: &Launch) -> Vec<(String, String)> {
        let Launch { name, machine, .. } = launch;
        let size = machine.proxmox.clone().unwrap_or_default();
        let seed = seed_volume(settings, name);
        // Ours replaces Proxmox's own cloud-init drive, or the two would compete.
        let taken = self.drives().find(|(_, drive)| drive.contains("cloudinit") || drive.starts_with(&seed));
        // Cloud kernels often have no driver for IDE.
        let spare = if self.0.contains_key("scsi0") { "scsi30" } else { "ide3" };
        let mut edit = vec![
            ("digest", self.text("digest").to_owned()),
            ("cores", machine.cpus.to_string()),
            ("sockets", "1".into()),
            ("memory", machine.memory.mib().to_string()),
            ("net0", self.card(settings, name).0),
            ("tags", format!("nodeherd;{name}")),
            ("protection", "0".into()),
            ("onboot", "0".into()),
            (taken.map_or(spare, |(key, _)| key), format!("{seed},media=cdrom")),
        ];
        // Proxmox's default CPU is too old for many container images.
        let cpu = size.cpu.or_else(|| self.text("cpu").is_empty().then(|| "x86-64-v2-AES".into()));
        edit.extend(cpu.map(|cpu| ("cpu", cpu)));
        edit.extend(self.0.contains_key("vcpus").then(|| ("delete", "vcpus".into())));
        // The template's least memory may be more than this VM has. 0 turns the balloon off.
        let has_balloon = self.0.get("balloon").is_some_and(|least| *least != 0 && least != "0");
        edit.extend(has_balloon.then(|| ("balloon", machine.memory.mib().to_string())));
        let express = if self.text("machine").contains("q35") { ",pcie=1" } else { "" };
        let devices = size
            .pci
            .iter()
            .enumerate()
            .map(|(slot, id)| (format!("hostpci{slot}"), format!("mapping={id}{express}")));
        edit.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(devices).collect()
    }
}
