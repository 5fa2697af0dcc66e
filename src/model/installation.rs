//! This installation's identity, and the secrets that it derives for each VM.

use std::collections::BTreeSet;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::{InstallationId, SecretHash, VmName, spell};

/// Secrets are derived rather than stored, so a launch that is repeated after a crash hands out the same ones.
#[derive(Clone, Serialize, Deserialize)]
pub struct Installation {
    pub id: InstallationId,
    key: [u8; 32],
}

/// A Kubernetes bootstrap token.
#[derive(Clone)]
pub struct JoinToken {
    pub id: String,
    pub secret: String,
}

impl Installation {
    pub fn new(id: InstallationId, key: [u8; 32]) -> Self {
        Self { id, key }
    }

    pub fn join_token(&self, vm: &VmName) -> JoinToken {
        JoinToken {
            id: spell(self.derive("token-id", vm), 6),
            secret: spell(self.derive("token-secret", vm), 16),
        }
    }

    /// Lets a guest report its own progress, and nothing else.
    pub fn guest_secret(&self, vm: &VmName) -> String {
        format!("{:032x}", self.derive("guest", vm))
    }

    fn derive(&self, purpose: &str, vm: &VmName) -> u128 {
        let mac = Hmac::<Sha256>::new_from_slice(&self.key).expect("HMAC takes a key of any length");
        let digest = mac.chain_update(format!("{purpose}/{vm}")).finalize().into_bytes();
        u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
    }
}

/// `nodeherd migrate` has copied the installation elsewhere. The records that it left are out of date since.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Move {
    pub at: jiff::Timestamp,
    /// For people, such as `PostgreSQL at db:5432/nodeherd`.
    pub to: String,
}

/// The name of an installation whose configuration gives none.
pub(crate) const DEFAULT_INSTALLATION: &str = "default";

/// Rises after each change, first in the database and then in the cluster. So a database with a lower one has lost changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counter {
    pub value: u64,
    /// The database is known to be behind, and everything has been paused for that.
    pub is_restored: bool,
}

/// What the cluster keeps of an installation, under its ID.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InstallationEntry {
    /// From `cluster.installation`. Only one installation of a name is meant to run.
    pub name: String,
    /// Of those with one name, the one that came last has the highest.
    pub order: u64,
    pub counter: u64,
    /// The [`token_digest`] of each of its API tokens.
    pub tokens: BTreeSet<String>,
    /// A token that is younger cannot be in that list.
    pub written_at: jiff::Timestamp,
}

/// Tells one token from another, and is of no use in finding its secret.
pub(crate) fn token_digest(hash: &SecretHash) -> String {
    hex::encode(&Sha256::digest(format!("digest/{}", hash.0))[..8])
}
