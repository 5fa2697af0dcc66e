//! Kubernetes versions.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A minor release such as `1.34`, or one of its patch releases such as `1.34.3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KubernetesVersion {
    pub minor: u16,
    pub patch: Option<u16>,
}

impl KubernetesVersion {
    pub fn without_patch(self) -> Self {
        Self { patch: None, ..self }
    }
}

impl FromStr for KubernetesVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As `kubectl get nodes` shows the first build of a release. Which build a node gets is not ours to store.
        let (text, build) = text.split_once('+').unwrap_or((text, "k3s1"));
        if !["k3s1", "rke2r1"].contains(&build) {
            return Err("leave out the part from `+` on; a node gets the server's build of that version, or else its first".into());
        }
        let parts: Result<Vec<u16>, _> =
            text.strip_prefix('v').unwrap_or(text).split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err("must read like \"1.34\" or \"1.34.3\"".into()),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl Serialize for KubernetesVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for KubernetesVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A number would turn 1.30 into 1.3.
        crate::model::deserialize_text(deserializer, "a version in quotes, such as \"1.34\"")
    }
}
