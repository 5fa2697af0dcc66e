//! Who is calling, and what they may do.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

/// Each role may do all that the ones before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Viewer,
    Scaler,
    Admin,
}

/// A token without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub token: Token,
    pub token_hash: SecretHash,
}

impl Caller {
    /// A part of nodeherd that acts as an admin would. No secret opens it.
    pub fn internal(name: &str) -> Self {
        let token = Token { name: name.into(), role: Role::Admin, created_at: Timestamp::UNIX_EPOCH };
        Self { token, token_hash: SecretHash(String::new()) }
    }

    pub fn actor(&self) -> String {
        format!("token:{}", self.token.name)
    }

    pub fn is(&self, role: Role) -> bool {
        self.token.role >= role
    }
}

/// All that is stored of a token or session. Their secrets are random, so a fast hash is enough.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SecretHash(pub String);

impl SecretHash {
    pub fn of(secret: &str) -> Self {
        Self(hex::encode(Sha256::digest(secret)))
    }
}
