//! A VM as libvirt sees it: its XML, and the names of its volumes.

use askama::Template;

use super::{Attachment, LibvirtSettings};
use crate::model::{InstallationId, MachineType, PciAddress, VmName};

pub const MARK_NAMESPACE: &str = "https://nodeherd.io/xmlns/libvirt/1";

#[derive(Template)]
#[template(path = "libvirt-domain.xml")]
pub struct DomainXml<'a> {
    pub name: &'a VmName,
    pub installation: &'a InstallationId,
    pub machine: &'a MachineType,
    pub settings: &'a LibvirtSettings,
    pub folder: &'a str,
    pub volumes: &'a Volumes,
    pub kvm: bool,
    /// As libvirt names it.
    pub arch: &'a str,
    pub devices: &'a [PciAddress],
}

/// The only volumes that nodeherd makes, and so the only ones that it deletes.
pub struct Volumes {
    pub disk: String,
    pub seed: String,
    /// A volume rather than a plain file, so that it can be read and deleted on a remote host too.
    pub console: String,
    data_prefix: String,
}

impl Volumes {
    pub fn of(vm: &VmName) -> Self {
        Self {
            disk: format!("{vm}.qcow2"),
            seed: format!("{vm}-seed.img"),
            console: format!("{vm}-console.log"),
            data_prefix: format!("{vm}-data"),
        }
    }

    pub fn data(&self, index: usize) -> String {
        format!("{}{index}.qcow2", self.data_prefix)
    }

    pub fn include(&self, volume: &str) -> bool {
        let rotated = volume.strip_prefix(&self.console).and_then(|rest| rest.strip_prefix('.'));
        let data = volume.strip_prefix(&self.data_prefix).and_then(|rest| rest.strip_suffix(".qcow2"));
        [&self.disk, &self.seed, &self.console].iter().any(|ours| *ours == volume)
            || rotated.or(data).is_some_and(|number| number.parse::<u8>().is_ok())
    }
}

impl DomainXml<'_> {
    fn is_arm(&self) -> bool {
        self.arch == "aarch64"
    }

    fn mark_namespace(&self) -> &'static str {
        MARK_NAMESPACE
    }
}
