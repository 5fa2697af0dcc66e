//! The physical machines of a zone, and how a Node says which one it runs on.

use serde::{Deserialize, Serialize};

use crate::model::{Bytes, Catalog, HOST_LABEL, HostName, Labels, ZONE_LABEL, ZoneName};

/// A host, as its zone's listing shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostState {
    pub(crate) cpus: Option<u32>,
    pub(crate) memory: Option<Bytes>,
    pub(crate) free_memory: Option<Bytes>,
    /// Why it takes no VM, as the end of a sentence that starts with its name.
    pub(crate) fault: Option<String>,
}

/// What the label `topology.kubernetes.io/zone` holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ZoneLabel {
    #[default]
    Zone,
    Host,
    None,
}

impl ZoneLabel {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::Zone
    }

    /// Makes the labels of a node, which name its zone, say where it is.
    pub(crate) fn place(self, labels: &mut Labels, host: Option<&HostName>) {
        if !self.is_default() {
            labels.remove(ZONE_LABEL);
        }
        let Some(host) = host else { return };
        labels.entry(HOST_LABEL.into()).or_insert_with(|| host.to_string());
        if self == Self::Host {
            labels.insert(ZONE_LABEL.into(), host.to_string());
        }
    }
}

impl Catalog {
    pub(crate) fn zone_label(&self, zone: &ZoneName) -> ZoneLabel {
        self.zones.get(zone).map(|zone| zone.zone_label).unwrap_or_default()
    }
}

impl HostName {
    /// From a host's own name, which need not be fit for a label.
    pub(crate) fn from_system(name: &str) -> Option<Self> {
        let fit = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '-' };
        let name: String = name.trim().chars().map(fit).take(63).collect();
        Some(name.trim_matches(['-', '_', '.'])).filter(|name| !name.is_empty()).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::check_label_value;

    #[test]
    fn any_host_name_becomes_a_label_value() {
        for name in ["pve1", "kvm.example.org.", "Büro Mac\n", &"long-".repeat(20)] {
            assert_eq!(check_label_value(HostName::from_system(name).unwrap().as_str()), Ok(()), "{name}");
        }
        assert_eq!(HostName::from_system(" \n"), None);
    }
}
