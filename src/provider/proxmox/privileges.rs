//! Which of the privileges that a zone needs its token lacks.

use serde_json::Value;

use super::Proxmox;
use crate::{
    model::{Failure, FailureCode},
    provider::{MachineTypes, Result},
};

const ON_OWN_VMS: [&str; 9] = [
    "VM.Allocate",
    "VM.PowerMgmt",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Disk",
    "VM.Config.CDROM",
    "VM.Config.Network",
    "VM.Config.Cloudinit",
    "VM.Config.Options",
];

impl Proxmox {
    pub(super) async fn lacking(&self, path: &str, wanted: &[&str]) -> Result<Vec<Failure>> {
        let granted: Value = self.client.get("/access/permissions", &[("path", path)]).await?;
        let fault = |privilege| Failure {
            hint: "Grant it to the token, and to its user too. docs/proxmox.md has the commands.".into(),
            ..FailureCode::ProviderForbidden.because(format!("the token lacks {privilege} on {path}"))
        };
        Ok(wanted.iter().filter(|privilege| granted[path].get(**privilege).is_none()).map(fault).collect())
    }

    pub(super) async fn missing_privileges(&self, machine_types: &MachineTypes) -> Result<Vec<Failure>> {
        let settings = &self.settings;
        let is_everywhere = self.lacking("/vms", &ON_OWN_VMS).await?.is_empty();
        let own = settings
            .pool
            .as_ref()
            .filter(|_| !is_everywhere)
            .map_or("/vms".into(), |pool| format!("/pool/{pool}"));
        let mut needs: Vec<(String, &[&str])> = vec![
            ("/vms".into(), &["VM.Audit"]),
            ("/nodes".into(), &["Sys.Audit"]),
            (own.clone(), &ON_OWN_VMS),
            (
                format!("/storage/{}", settings.seed_storage),
                &["Datastore.Audit", "Datastore.AllocateTemplate", "Datastore.Allocate"],
            ),
        ];
        if let Some(storage) = &settings.storage {
            needs.push((format!("/storage/{storage}"), &["Datastore.Audit", "Datastore.AllocateSpace"]));
        }
        if let Some(bridge) = &settings.bridge {
            needs.push((
                self.bridge_path(bridge, settings.vlan.map(|vlan| vlan.to_string()).as_deref()).await,
                &["SDN.Use"],
            ));
        }
        for mapping in machine_types.values().flat_map(|machine| &machine.proxmox).flat_map(|size| &size.pci)
        {
            needs.extend([
                (format!("/mapping/pci/{mapping}"), &["Mapping.Use"][..]),
                (own.clone(), &["VM.Config.HWType"]),
            ]);
        }
        needs.sort();
        needs.dedup();
        self.lacking_any(&needs).await
    }

    /// What cloning this template takes, beside what the zone does.
    pub(super) async fn missing_for_template(
        &self,
        template: &super::survey::Resource,
    ) -> Result<Vec<Failure>> {
        let config = self.config(template).await?;
        let mut needs: Vec<(String, &[&str])> = vec![(format!("/vms/{}", template.vmid), &["VM.Clone"])];
        if self.settings.storage.is_none() {
            needs.extend(config.disk_storages().map(|name| {
                (format!("/storage/{name}"), &["Datastore.Audit", "Datastore.AllocateSpace"][..])
            }));
        }
        let card = config.text("net0");
        if let Some(bridge) = super::vm_config::option(card, "bridge") {
            needs.push((self.bridge_path(bridge, super::vm_config::option(card, "tag")).await, &["SDN.Use"]));
        }
        self.lacking_any(&needs).await
    }

    async fn lacking_any(&self, needs: &[(String, &[&str])]) -> Result<Vec<Failure>> {
        let mut faults = Vec::new();
        for (path, wanted) in needs {
            faults.extend(self.lacking(path, wanted).await?);
        }
        Ok(faults)
    }

    /// A bridge that is no SDN network, or one that the token may not see, belongs to the zone `localnetwork`.
    async fn bridge_path(&self, bridge: &str, vlan: Option<&str>) -> String {
        let network: Value =
            self.client.get(&format!("/cluster/sdn/vnets/{bridge}"), &[]).await.unwrap_or_default();
        let zone = network["zone"].as_str().unwrap_or("localnetwork");
        format!("/sdn/zones/{zone}/{bridge}{}", vlan.map(|vlan| format!("/{vlan}")).unwrap_or_default())
    }
}
