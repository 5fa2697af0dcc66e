//! How much of a machine is left for pods: as configured, else as a real node showed it, else estimated.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::model::{Definition, MachineType, check_label_key, fingerprint};

const MIB: f64 = 1024.0 * 1024.0;
const HUGE_PAGES: &str = "hugepages-";
const DEFAULT_PODS: f64 = 110.0;

/// In cores, bytes and pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Allocatable {
    #[serde(deserialize_with = "read_quantity")]
    pub cpu: Option<f64>,
    #[serde(deserialize_with = "read_quantity")]
    pub memory: Option<f64>,
    #[serde(deserialize_with = "read_quantity")]
    pub ephemeral_storage: Option<f64>,
    #[serde(deserialize_with = "read_quantity")]
    pub pods: Option<f64>,
}

/// What a group's last new node showed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    /// It holds only while this is the group's [`Learned::key`].
    pub key: String,
    pub allocatable: Allocatable,
    pub arch: Option<String>,
}

impl Learned {
    pub fn key(group: &Definition, machine: &MachineType) -> String {
        fingerprint(&json!([machine.cpus, machine.memory, machine.disk, group.kubelet_args, group.image]))
    }
}

/// A Kubernetes quantity such as `1900m`, `4Gi` or `1e3`.
pub fn quantity(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    let binary = |power: u32| (1u64 << (10 * power)) as f64;
    let scale = match unit {
        "" => 1.0,
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "T" => 1e12,
        "P" => 1e15,
        "E" => 1e18,
        "Ki" => binary(1),
        "Mi" => binary(2),
        "Gi" => binary(3),
        "Ti" => binary(4),
        "Pi" => binary(5),
        "Ei" => binary(6),
        _ => return None,
    };
    number
        .parse::<f64>()
        .ok()
        .map(|number| number * scale)
        .filter(|amount| amount.is_finite() && *amount >= 0.0)
}

fn read_quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let Some(value) = Option::<Value>::deserialize(deserializer)? else { return Ok(None) };
    let amount = value.as_str().map_or_else(|| quantity(&value.to_string()), quantity);
    amount.map(Some).ok_or_else(|| {
        serde::de::Error::custom("must be a Kubernetes quantity, such as \"1900m\" or \"3700Mi\"")
    })
}

pub(super) fn read_amounts<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, u64>, D::Error> {
    #[derive(Deserialize)]
    struct Amount(#[serde(deserialize_with = "read_quantity")] Option<f64>);
    let whole = |(name, Amount(amount)): (String, Amount)| match amount.filter(|amount| amount.fract() == 0.0)
    {
        Some(amount) => Ok((name, amount as u64)),
        None => {
            Err(serde::de::Error::custom(format!("{name} must be a whole number, or a size such as \"1Gi\"")))
        }
    };
    BTreeMap::<String, Amount>::deserialize(deserializer)?.into_iter().map(whole).collect()
}

impl MachineType {
    /// These bytes are no longer there for pods as ordinary memory.
    pub(super) fn huge_pages(&self) -> f64 {
        let pages = self.resources.iter().filter(|(name, _)| name.starts_with(HUGE_PAGES));
        pages.map(|(_, bytes)| *bytes as f64).sum()
    }
}

/// Huge pages count as such, too.
pub fn is_extended_resource(name: &str) -> bool {
    match name.strip_prefix(HUGE_PAGES) {
        Some(size) if !name.contains('/') => quantity(size).is_some(),
        _ => name.contains('/') && check_label_key(name).is_ok(),
    }
}

impl Allocatable {
    pub fn by_name(read: impl Fn(&str) -> Option<f64>) -> Self {
        Self {
            cpu: read("cpu"),
            memory: read("memory"),
            ephemeral_storage: read("ephemeral-storage"),
            pods: read("pods"),
        }
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        self.entries().find(|(known, _)| *known == name).map(|(_, amount)| amount)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [
            ("cpu", self.cpu),
            ("memory", self.memory),
            ("ephemeral-storage", self.ephemeral_storage),
            ("pods", self.pods),
        ];
        all.into_iter().filter_map(|(name, amount)| Some((name, amount?)))
    }

    /// The whole machine.
    pub fn capacity(machine: &MachineType) -> Self {
        let cpu = f64::from(machine.cpus);
        let memory = machine.memory.0 as f64;
        let disk = machine.disk.0 as f64;
        Self { cpu: Some(cpu), memory: Some(memory), ephemeral_storage: Some(disk), pods: Some(DEFAULT_PODS) }
    }

    /// A kubelet without reserves shows this.
    pub(crate) fn without_reserves(machine: &MachineType) -> Self {
        let memory = (machine.memory.0 as f64 - machine.huge_pages()).max(0.0);
        Self { memory: Some(memory), ..Self::capacity(machine) }
    }

    pub fn expected(group: &Definition, machine: &MachineType, learned: Option<&Learned>) -> Self {
        let learned = learned.filter(|learned| learned.key == Learned::key(group, machine));
        Self::by_name(|name| {
            machine
                .allocatable
                .get(name)
                .or(learned.and_then(|learned| learned.allocatable.get(name)))
                .or(estimate(group, machine, name))
        })
    }
}

/// Low on purpose: with too high a figure, an autoscaler adds nodes that the pod then does not fit.
fn estimate(group: &Definition, machine: &MachineType, name: &str) -> Option<f64> {
    let whole = Allocatable::capacity(machine).get(name)?;
    let argument = |flag| group.kubelet_args.get(flag);
    let usable = match name {
        "cpu" => whole - 0.1,
        "memory" => whole - guessed_loss(whole) - machine.huge_pages(),
        "ephemeral-storage" => whole * 0.8 - 1024.0 * MIB,
        _ => argument("max-pods").and_then(|pods| quantity(pods)).unwrap_or(whole),
    };
    Some((usable - reserved(group, name)).max(0.0))
}

/// The kernel's own share of so much memory, and the kubelet's eviction threshold.
pub(super) fn guessed_loss(memory: f64) -> f64 {
    memory * super::overhead::MOST_SHARE + 200.0 * MIB
}

/// What the group's `kubeletArgs` set aside of a resource.
pub(super) fn reserved(group: &Definition, name: &str) -> f64 {
    let lists =
        ["kube-reserved", "system-reserved"].into_iter().filter_map(|flag| group.kubelet_args.get(flag));
    let pairs = lists.flat_map(|list| list.split(','));
    pairs.filter_map(|pair| quantity(pair.strip_prefix(name)?.strip_prefix('=')?)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bytes;

    #[test]
    fn quantities_keep_kubernetes_meaning() {
        assert_eq!(
            ["500m", "4G", "4Gi", "1e3", "2", "4gb", "-1", "inf"].map(quantity),
            [Some(0.5), Some(4e9), Some(4_294_967_296.0), Some(1e3), Some(2.0), None, None, None]
        );
    }

    #[test]
    fn configured_beats_learned_beats_estimated() {
        let configured = Allocatable { pods: Some(50.0), ..Allocatable::default() };
        let machine = MachineType {
            cpus: 2,
            memory: Bytes::from_mib(4096),
            allocatable: configured,
            ..MachineType::default()
        };
        let mut group = Definition::default();
        let learned = Learned {
            key: Learned::key(&group, &machine),
            allocatable: Allocatable::capacity(&machine),
            arch: None,
        };
        let expected = |group: &Definition| Allocatable::expected(group, &machine, Some(&learned));
        assert_eq!((expected(&group).cpu, expected(&group).pods), (Some(2.0), Some(50.0)));
        group.kubelet_args.insert("kube-reserved".into(), "memory=1Gi,cpu=400m".into());
        assert_eq!(expected(&group).cpu, Some(1.5));
    }
}
