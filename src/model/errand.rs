//! The commands that launch a machine beside the service, each as an installation of its own.

use sha2::{Digest, Sha256};

use crate::model::{InstallationId, VmName};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Errand {
    /// `nodeherd bake`.
    Bake,
    /// `nodeherd doctor --launch`.
    Trial,
}

impl Errand {
    /// The names of its machines begin with this.
    pub const fn group(self) -> &'static str {
        match self {
            Self::Bake => "bake",
            Self::Trial => "doctor",
        }
    }

    /// It is derived, so that the service knows the errand's machines without any record of them.
    pub fn installation(self, service: &InstallationId) -> InstallationId {
        let digest = Sha256::digest(format!("{}/{service}", self.group()));
        InstallationId::generate(u128::from_be_bytes(std::array::from_fn(|index| digest[index])))
    }

    /// The errand of this service that has launched the machine, if one has.
    pub fn of(machine: &VmName, service: &InstallationId) -> Option<Self> {
        let (group, installation) = machine.origin()?;
        let errand = [Self::Bake, Self::Trial].into_iter().find(|errand| errand.group() == group.as_str())?;
        (errand.installation(service) == installation).then_some(errand)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_release_knows_the_machines_of_this_one() {
        let errand_of = |name: &str| Errand::of(&name.into(), &"bcdfgh".into());
        assert_eq!(errand_of("bake-68sxhv-22222222"), Some(Errand::Bake));
        assert_eq!(errand_of("doctor-ljt6n9-22222222"), Some(Errand::Trial));
        for other in ["web-68sxhv-22222222", "doctor-68sxhv-22222222", "bake-bcdfgh-22222222"] {
            assert_eq!(errand_of(other), None, "{other}");
        }
    }
}
