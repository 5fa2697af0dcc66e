//! Names, and how a VM's name carries its group and installation.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

struct AnyText(CompactString);

impl std::str::FromStr for AnyText {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }
}

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, utoipa::ToSchema)]
        #[serde(transparent)]
        #[schema(value_type = String)]
        pub struct $name(CompactString);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                super::deserialize_text(deserializer, "text; put it in quotes").map(|AnyText(name)| Self(name))
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name.into())
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name_type!(
    /// Up to 40 lower-case letters, digits and dashes, starting with a letter.
    GroupName
);
name_type!(
    /// `GROUP-INSTALLATION-RANDOM`; also the name of the machine and of its Node.
    VmName
);
name_type!(ZoneName);
name_type!(
    /// A physical machine of a zone, as a label's value.
    HostName
);
name_type!(MachineTypeName);
name_type!(
    /// Tells this installation's machines from those of any other on the same host.
    InstallationId
);

/// Leaves room for the installation and the random part within a host name's 63 characters.
pub const MAX_GROUP_NAME: usize = 40;
const INSTALLATION_LENGTH: usize = 6;
const RANDOM_LENGTH: usize = 8;

/// No vowels, so that a generated name never spells a word.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz23456789";

/// Spells `length` base-28 digits of `entropy`.
pub fn spell(mut entropy: u128, length: usize) -> String {
    let base = NAME_ALPHABET.len() as u128;
    let mut next_digit = || {
        let digit = NAME_ALPHABET[(entropy % base) as usize];
        entropy /= base;
        char::from(digit)
    };
    (0..length).map(|_| next_digit()).collect()
}

impl InstallationId {
    pub fn generate(entropy: u128) -> Self {
        Self::from(spell(entropy, INSTALLATION_LENGTH))
    }
}

impl VmName {
    pub fn generate(group: &GroupName, installation: &InstallationId, entropy: u128) -> Self {
        Self::from(format!("{group}-{installation}-{}", spell(entropy, RANDOM_LENGTH)))
    }

    /// Known before the machine exists, so that its first boot can name the card.
    pub fn mac_address(&self) -> String {
        let hash = Sha256::digest(&self.0);
        format!("52:54:{:02x}:{:02x}:{:02x}:{:02x}", hash[0], hash[1], hash[2], hash[3])
    }

    /// The group, if `installation` could have generated this name.
    pub fn group_in(&self, installation: &InstallationId) -> Option<GroupName> {
        self.parts().filter(|(_, owner)| *owner == installation.as_str()).map(|(group, _)| group.into())
    }

    /// The group and the installation, if any installation could have generated this name.
    pub(crate) fn origin(&self) -> Option<(GroupName, InstallationId)> {
        let (group, owner) = self.parts().filter(|(_, owner)| is_spelt(owner, INSTALLATION_LENGTH))?;
        Some((group.into(), owner.into()))
    }

    /// Other nodes are never removed.
    pub(crate) fn is_vm(&self) -> bool {
        self.origin().is_some()
    }

    fn parts(&self) -> Option<(&str, &str)> {
        let (rest, random) = self.0.rsplit_once('-')?;
        rest.rsplit_once('-')
            .filter(|(group, _)| is_spelt(random, RANDOM_LENGTH) && check_name(group).is_ok())
    }
}

fn is_spelt(part: &str, length: usize) -> bool {
    part.len() == length && part.bytes().all(|c| NAME_ALPHABET.contains(&c))
}

/// The rule for the names of groups and tokens.
pub fn check_name(name: &str) -> Result<(), String> {
    if name.len() > MAX_GROUP_NAME {
        return Err(format!("must be at most {MAX_GROUP_NAME} characters"));
    }
    if name.starts_with(|c: char| c.is_ascii_lowercase()) && is_dns_label(name) {
        return Ok(());
    }
    Err("must be lower-case letters, digits and dashes, start with a letter and not end with a dash".into())
}

pub(crate) fn is_dns_label(label: &str) -> bool {
    !label.is_empty()
        && !label.starts_with('-')
        && !label.ends_with('-')
        && label.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_vm_name_is_a_host_name_and_gives_its_group_back() {
        let group = GroupName::from(format!("a-{}", "b".repeat(MAX_GROUP_NAME - 2)));
        let installation = InstallationId::generate(7);
        let name = VmName::generate(&group, &installation, u128::MAX);
        assert!(name.as_str().len() <= 63 && is_dns_label(name.as_str()));
        assert_eq!(name.group_in(&installation), Some(group));
    }

    #[test]
    fn similar_names_are_not_ours() {
        let installation = InstallationId::from("bcdfgh");
        assert!(VmName::from("web-bcdfgh-22222222").group_in(&installation).is_some());
        for name in
            ["web-bcdfgj-22222222", "web-bcdfgh-22222222-copy", "web-bcdfgh-database", "-bcdfgh-22222222"]
        {
            assert_eq!(VmName::from(name).group_in(&installation), None, "{name}");
        }
    }
}
