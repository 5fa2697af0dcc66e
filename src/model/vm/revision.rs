//! What a VM was made from, so that it can be told when and why the VM is out of date.

use std::collections::BTreeMap;

use internment::ArcIntern;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::model::{
    Catalog, Definition, Firmware, ImageLedger, KubernetesVersion, MachineType, MachineTypeName, Mount,
    NamedImage, Placement, ZoneName,
};

/// Of the way in which [`Revision::current`] hashes. Running VMs hold these keys and hashes, so to reword a key or to
/// change what goes into a hash takes a new version. To add a key does not. A VM of an older version is no longer
/// seen to be out of date, so a new version comes with a migration that hashes the up-to-date VMs anew.
const VERSION: u32 = 1;

fn first_version() -> u32 {
    1
}

/// By the name that a user knows it under: a hash of each thing that only a new VM can take up.
type Fingerprints = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revision {
    #[serde(default = "first_version")]
    version: u32,
    group: ArcIntern<Fingerprints>,
    /// The configuration's and the cluster's share.
    surroundings: ArcIntern<Fingerprints>,
}

/// What differs between a VM and one that would be launched now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drift {
    /// The group was edited, so the VM is replaced without a `/roll`.
    pub is_edit: bool,
    pub changed: Vec<String>,
}

pub fn fingerprint(value: &Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..8])
}

fn fingerprints<const N: usize>(values: [(&str, Value); N]) -> Fingerprints {
    values.into_iter().map(|(name, value)| (name.to_owned(), fingerprint(&value))).collect()
}

impl Revision {
    /// Of a VM launched now in `zone`. Without the cluster's version, that is left out.
    pub fn current(
        group: &Definition,
        catalog: &Catalog,
        zone: &ZoneName,
        cluster: Option<KubernetesVersion>,
    ) -> Self {
        Self::of_type(group, &group.machine_type, catalog, zone, cluster)
    }

    /// As [`Self::current`], for one of the machine types that the group lists.
    pub(crate) fn of_type(
        group: &Definition,
        machine_type: &MachineTypeName,
        catalog: &Catalog,
        zone: &ZoneName,
        cluster: Option<KubernetesVersion>,
    ) -> Self {
        // Each input is spelt out here, so that no change to a type's fields or their names reaches a hash.
        let size = |it: &MachineType| {
            let mut size = vec![
                json!(it.cpus),
                json!(it.memory.to_string()),
                json!(it.disk.to_string()),
                json!(it.resources),
            ];
            size.extend(it.data_disks.iter().map(|disk| json!(disk.to_string())));
            size.extend(it.firmware.map(|firmware| json!(firmware == Firmware::Uefi)));
            size
        };
        let mount = |it: &Mount| json!({"hostPath": it.host_path, "guestPath": it.guest_path});
        let placement = match group.placement {
            Placement::Any => "any",
            Placement::Spread => "spread",
        };
        let machine = catalog.machine_types.get(machine_type);
        let zone = catalog.zones.get(zone);
        let mut surroundings = fingerprints([
            ("the machine type's size", json!(machine.map(size))),
            (
                "the machine type's provider settings",
                json!(machine.zip(zone).map(|(machine, zone)| zone.provider.machine_settings(machine))),
            ),
            ("the zone's image", json!(zone.map(|zone| zone.resolve_image(group.image.as_ref())))),
            ("the bootstrap settings", json!(zone.map(|zone| &zone.bootstrap_fingerprint))),
        ]);
        if group.kubernetes_version.is_none() {
            surroundings.extend(cluster.map(|version| ("the cluster's version".into(), version.to_string())));
        }
        let group = fingerprints([
            ("machineType", json!(group.machine_type)),
            ("image", json!(group.image)),
            ("kubernetesVersion", json!(group.kubernetes_version)),
            ("kubeletArgs", json!(group.kubelet_args)),
            ("cloudInit", json!(group.cloud_init)),
            ("mounts", group.mounts.iter().map(mount).collect()),
            ("placement", json!(placement)),
        ]);
        Self { version: VERSION, group: group.into(), surroundings: surroundings.into() }
    }

    /// Adds the build that a fetched image is pinned to.
    pub(crate) fn with_image(self, image: Option<&NamedImage>, ledger: &ImageLedger) -> Self {
        let Some((image, record)) = image.and_then(|image| Some((image, ledger.get(&image.key())?))) else {
            return self;
        };
        let build = match (record.pin_for(image), &record.pin) {
            (Some(pin), _) => pin.build.checksum.short(),
            (None, Some(_)) => "from another source",
            (None, None) => return self,
        };
        let mut surroundings = Fingerprints::clone(&self.surroundings);
        surroundings.insert("the image's build".into(), build.into());
        Self { surroundings: surroundings.into(), ..self }
    }

    /// Only what both know is compared, so a release that tracks something new, or hashes anew, replaces nothing.
    pub fn drift_to(&self, current: &Self) -> Option<Drift> {
        if self == current || self.version != current.version {
            return None;
        }
        let differing = |old: &Fingerprints, new: &Fingerprints| -> Vec<String> {
            old.iter()
                .filter(|(name, hash)| new.get(*name).is_some_and(|now| now != *hash))
                .map(|(name, _)| name.clone())
                .collect()
        };
        let edited = differing(&self.group, &current.group);
        let is_edit = !edited.is_empty();
        let changed = if is_edit { edited } else { differing(&self.surroundings, &current.surroundings) };
        (!changed.is_empty()).then_some(Drift { is_edit, changed })
    }
}
