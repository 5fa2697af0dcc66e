//! A VM's configuration: the ownership mark, and the edit that makes a node of a clone.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::ProxmoxSettings;
use crate::{
    model::{Bytes, Firmware, VmName},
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

/// The name for which [`seed_volume`] gives this volume.
pub fn vm_of_seed(settings: &ProxmoxSettings, volume: &str) -> Option<VmName> {
    let file = volume.strip_prefix(&settings.seed_storage)?.strip_prefix(":iso/")?;
    Some(file.strip_prefix("nodeherd-")?.strip_suffix(".iso")?.into())
}

/// From a value such as `virtio=BC:24:11:00:00:01,bridge=vmbr0`.
pub fn option<'a>(value: &'a str, key: &str) -> Option<&'a str> {
    value.split(',').find_map(|part| part.strip_prefix(key)?.strip_prefix('='))
}

/// What a template would have, for a VM whose disk is imported from `volume`.
pub fn new_vm(
    settings: &ProxmoxSettings,
    launch: &Launch,
    storage: &str,
    volume: &str,
) -> Vec<(&'static str, String)> {
    vec![
        ("ostype", "l26".into()),
        ("machine", "q35".into()),
        ("scsihw", "virtio-scsi-single".into()),
        ("scsi0", format!("{storage}:0,import-from={volume},discard=on,iothread=1")),
        ("boot", "order=scsi0".into()),
        ("net0", VmConfig(BTreeMap::new()).card(settings, &launch.name).0),
    ]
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
        let agent = self.0.get("agent").map(|value| value.as_str().map_or(value.to_string(), String::from));
        agent.is_some_and(|agent| {
            agent
                .split(',')
                .any(|part| matches!(part.trim_start_matches("enabled="), "1" | "on" | "yes" | "true"))
        })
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

    /// Each network card's bridge and VLAN.
    pub fn networks(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.numbered(&["net"]).filter_map(|(_, card)| Some((option(card, "bridge")?, option(card, "tag"))))
    }

    /// The ACL paths of the resource mappings that it uses.
    pub fn mapping_paths(&self) -> Vec<String> {
        let usb = self.numbered(&["usb"]).filter_map(|(_, device)| Some(("usb", option(device, "mapping")?)));
        let folders = self
            .numbered(&["virtiofs"])
            .filter_map(|(_, share)| Some(("dir", option(share, "dirid").or(share.split(',').next())?)));
        let all = self.pci_mappings().map(|id| ("pci", id)).chain(usb).chain(folders);
        all.map(|(kind, id)| format!("/mapping/{kind}/{id}")).collect()
    }

    pub fn seed_drive(&self, settings: &ProxmoxSettings, name: &VmName) -> Option<&str> {
        let seed = seed_volume(settings, name);
        self.drives().find(|(_, drive)| drive.starts_with(&seed)).map(|(key, _)| key)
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
        // The template's tags stay, because removing a registered one takes Sys.Modify.
        let mut tags: Vec<_> =
            self.text("tags").split([';', ',', ' ']).filter(|tag| !tag.is_empty()).collect();
        tags.retain(|tag| !["nodeherd", name.as_str()].contains(tag));
        tags.extend(["nodeherd", name.as_str()]);
        let mut edit = vec![
            ("digest", self.text("digest").to_owned()),
            ("cores", machine.cpus.to_string()),
            ("sockets", "1".into()),
            ("memory", machine.memory.mib().to_string()),
            ("net0", self.card(settings, name).0),
            ("tags", tags.join(";")),
            ("protection", "0".into()),
            ("onboot", "0".into()),
        ];
        // Debian 12 panics without one when it grows its disk.
        edit.extend((!self.0.contains_key("serial0")).then(|| ("serial0", "socket".into())));
        // The seed goes on SCSI, because cloud kernels miss IDE and SATA drives. They also miss the default controller.
        if self.numbered(&["scsi"]).all(|(_, drive)| option(drive, "media") == Some("cdrom")) {
            edit.push(("scsihw", "virtio-scsi-single".into()));
        }
        if let Some(firmware) = machine.firmware {
            edit.push(("bios", if firmware == Firmware::Uefi { "ovmf" } else { "seabios" }.into()));
        }
        // Proxmox's default CPU is too old for many container images.
        let cpu = size.cpu.or_else(|| self.text("cpu").is_empty().then(|| "x86-64-v2-AES".into()));
        edit.extend(cpu.map(|cpu| ("cpu", cpu)));
        // Proxmox's own cloud-init drive would compete with the seed.
        let dropped =
            self.drives().filter(|(_, drive)| drive.contains("cloudinit") && !drive.contains(":iso/"));
        let dropped: Vec<_> =
            dropped.map(|(key, _)| key).chain(self.0.contains_key("vcpus").then_some("vcpus")).collect();
        edit.extend((!dropped.is_empty()).then(|| ("delete", dropped.join(","))));
        // The template's least memory may be more than this VM has. 0 turns the balloon off.
        let has_balloon = self.0.get("balloon").is_some_and(|least| *least != 0 && least != "0");
        edit.extend(has_balloon.then(|| ("balloon", machine.memory.mib().to_string())));
        let express = if self.text("machine").contains("q35") { ",pcie=1" } else { "" };
        let devices = size
            .pci
            .iter()
            .enumerate()
            .map(|(slot, id)| (format!("hostpci{slot}"), format!("mapping={id}{express}")));
        edit.into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .chain(devices)
            .chain(self.new_drives(settings, launch))
            .collect()
    }

    /// The seed, the data disks and UEFI's variables, as far as an earlier try has not added them.
    fn new_drives(
        &self,
        settings: &ProxmoxSettings,
        Launch { name, machine, .. }: &Launch,
    ) -> Vec<(String, String)> {
        let storage =
            self.boot_disk().and_then(|(key, _)| self.text(key).split_once(':')).unwrap_or_default().0;
        let mut free = (1..=30).map(|slot| format!("scsi{slot}")).filter(|key| !self.0.contains_key(key));
        let mut drives = Vec::new();
        if self.seed_drive(settings, name).is_none() {
            drives.extend(
                free.next_back().map(|key| (key, format!("{},media=cdrom", seed_volume(settings, name)))),
            );
        }
        for (index, size) in machine.data_disks.iter().enumerate() {
            let serial = format!("data{index}");
            let gib = size.0.div_ceil(1 << 30);
            if !self.drives().any(|(_, drive)| option(drive, "serial") == Some(&serial)) {
                drives.extend(
                    free.next().map(|key| (key, format!("{storage}:{gib},serial={serial},discard=on"))),
                );
            }
        }
        if machine.firmware == Some(Firmware::Uefi) && !self.0.contains_key("efidisk0") {
            drives.push(("efidisk0".into(), format!("{storage}:1,efitype=4m,pre-enrolled-keys=0")));
        }
        drives
    }
}
