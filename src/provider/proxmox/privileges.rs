//! Which of the privileges that a zone needs its token lacks.

use serde_json::Value;

use super::Proxmox;
use crate::{
    model::{Failure, FailureCode},
    provider::{MachineTypes, Result},
};

pub(super) const TAG_POLICY_HINT: &str = "nodeherd tags each VM with its name, so that it knows the VM while its host is down. \
    In Datacenter, Options, set User Tag Access to `free`, and do not register the tag `nodeherd`.";

pub(super) const ON_OWN_VMS: [&str; 10] = [
    "VM.Allocate",
    "VM.PowerMgmt",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Disk",
    "VM.Config.CDROM",
    "VM.Config.Network",
    "VM.Config.Cloudinit",
    "VM.Config.Options",
    "VM.Config.HWType",
];

impl Proxmox {
    pub(super) async fn lacking(&self, path: &str, wanted: &[&str]) -> Result<Vec<Failure>> {
        let granted: Value = self.client.get("/access/permissions", &[("path", path)]).await?;
        let fault = |privilege| Failure {
            hint: "Grant it to the token, and to its user too. docs/proxmox.md#privileges has an example."
                .into(),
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
            needs.push((format!("/mapping/pci/{mapping}"), &["Mapping.Use"]));
        }
        needs.sort();
        needs.dedup();
        let mut faults = self.lacking_any(&needs).await?;
        faults.extend(self.tag_fault().await?);
        Ok(faults)
    }

    /// Proxmox shows its tag policy only to a token that has Sys.Audit on `/`.
    async fn tag_fault(&self) -> Result<Option<Failure>> {
        let options: Value = self.client.get("/cluster/options", &[]).await.unwrap_or_default();
        let is_limited = options["user-tag-access"]["user-allow"]
            .as_str()
            .is_some_and(|allowed| allowed != "free")
            || options["registered-tags"].as_array().is_some_and(|tags| tags.contains(&"nodeherd".into()));
        let is_refused = is_limited && !self.lacking("/", &["Sys.Modify"]).await?.is_empty();
        let fault = FailureCode::ProviderForbidden
            .because("the datacenter's tag policy does not let the token tag its VMs");
        Ok(is_refused.then(|| Failure { hint: TAG_POLICY_HINT.into(), ..fault }))
    }

    /// What a VM that has no template takes, beside what the zone does.
    pub(super) async fn missing_for_import(&self) -> Result<Vec<Failure>> {
        let bridge = self.settings.bridge.as_deref().unwrap_or("vmbr0");
        let path = self.bridge_path(bridge, self.settings.vlan.map(|vlan| vlan.to_string()).as_deref()).await;
        self.lacking(&path, &["SDN.Use"]).await
    }

    /// What cloning this template takes, beside what the zone does.
    pub(super) async fn missing_for_template(
        &self,
        template: &super::survey::Resource,
    ) -> Result<Vec<Failure>> {
        let config = self.config(template).await?;
        let mut needs: Vec<(String, &[&str])> = vec![(format!("/vms/{}", template.vmid), &["VM.Clone"])];
        // Even for a full clone: only a storage that can be seen is known to be shared.
        let on_disks: &[&str] = match self.settings.storage {
            Some(_) => &["Datastore.Audit"],
            None => &["Datastore.Audit", "Datastore.AllocateSpace"],
        };
        needs.extend(config.disk_storages().map(|name| (format!("/storage/{name}"), on_disks)));
        for (bridge, vlan) in config.networks().collect::<Vec<_>>() {
            needs.push((self.bridge_path(bridge, vlan).await, &["SDN.Use"]));
        }
        needs.extend(config.mapping_paths().into_iter().map(|path| (path, &["Mapping.Use"][..])));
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
